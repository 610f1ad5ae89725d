"""Finds the git revision of the script's code.

It reads git's own files, since a script can tell that a child process has run.
"""

import contextlib
import re
import sys
from pathlib import Path

_REVISION = re.compile("[0-9a-f]{40}([0-9a-f]{24})?")


def _code_folder() -> Path | None:
    """Returns the script's folder, or the working one if an installed program is running.

    passlight's own scripts, such as the demo, have none.
    """
    script = Path((sys.argv or [""])[0]).resolve()
    if script.is_relative_to(Path(__file__).resolve().parents[1]):
        return None
    is_installed = script.is_relative_to(Path(sys.prefix).resolve())
    return script.parent if script.suffix == ".py" and not is_installed else Path.cwd()


def _git_folder(start: Path) -> Path | None:
    """Returns the `.git` folder above `start`. In a worktree, `.git` is a file that names it."""
    for folder in (start, *start.parents):
        if (git := folder / ".git").is_file():
            return folder / git.read_text().removeprefix("gitdir:").strip()
        if git.is_dir():
            return git
    return None


def _resolved(git: Path, reference: str) -> str:
    """Returns the revision of a branch, from its own file or else from the packed ones."""
    if (common := git / "commondir").exists():
        git /= common.read_text().strip()
    if (git / reference).exists():
        return (git / reference).read_text().strip()
    lines = (git / "packed-refs").read_text().splitlines()
    return next((line.split()[0] for line in lines if line.endswith(f" {reference}")), "")


def vcs_attributes() -> dict[str, str]:
    """Returns the revision and the branch under OpenTelemetry's names, as far as there are any."""
    with contextlib.suppress(OSError, ValueError):
        folder = _code_folder()
        if folder is None or (git := _git_folder(folder)) is None:
            return {}
        head = (git / "HEAD").read_text().strip()
        if _REVISION.fullmatch(head):
            return {"vcs.ref.head.revision": head}
        reference = head.removeprefix("ref: ")
        if _REVISION.fullmatch(revision := _resolved(git, reference)):
            branch = reference.removeprefix("refs/heads/")
            return {"vcs.ref.head.revision": revision, "vcs.ref.head.name": branch}
    return {}
