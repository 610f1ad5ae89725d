"""Which run and trace a process belongs to. It is settled before anything is written."""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from passlight.settings import PARENT, Settings

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
# `-m`, which may follow other flags and run into its value, as in `-umpkg`.
_MODULE_OPTION = re.compile(r"-[^-cmWX]*m(.*)")


def _module_being_run() -> str:
    words = iter(sys.orig_argv[1:])
    for word in words:
        if found := _MODULE_OPTION.fullmatch(word):
            return found[1] or next(words, "")
    return ""


def script_name() -> str:
    """The script, module, folder or archive that Python was told to run. Otherwise `python`."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    name = os.path.basename(os.path.normpath((sys.argv or [""])[0]))
    if spec is not None and spec.name != "__main__":
        name = str(spec.name)
    elif name == "-m":
        # Python is still importing the module's package, and has not yet found the module.
        name = _module_being_run()
    return "python" if name in ("", ".", "-", "-c") else name.removesuffix(".__main__")


def random_id(size: int) -> int:
    """A trace or span id of `size` bytes, which is never zero."""
    # Not from `random`, whose state belongs to the user's program.
    return int.from_bytes(os.urandom(size)) or 1


@dataclass(frozen=True)
class Identity:
    """A run's folder and ids, which all of its processes share."""

    folder: Path
    trace_id: int
    root_id: int
    owner: int
    """The process that holds the root span, and writes `events.jsonl`."""
    name: str
    started: int
    """When the root span began, in Unix ns."""
    remote_parent_id: int | None = None
    sampled: bool = True
    trace_state: str | None = None
    temporary: bool = False
    joined: bool = False
    """True in a child of the owner."""

    def in_temporary_folder(self) -> "Identity":
        """The same run, for when its folder cannot be made or is not to be kept."""
        folder = Path(tempfile.gettempdir(), f"passlight-{self.folder.name}")
        return replace(self, folder=folder, temporary=True)

    def for_children(self, verbose: str, environ: Mapping[str, str]) -> str:
        """The value of PASSLIGHT_PARENT, by which child processes join the run."""
        fields = vars(self) | {"folder": str(self.folder), "joined": True}
        return json.dumps([fields, verbose, _choices(environ)])


def _choices(environ: Mapping[str, str]) -> list[str]:
    return [environ.get("PASSLIGHT_DIR", ""), environ.get("TRACEPARENT", "")]


def inherited(environ: Mapping[str, str]) -> tuple[Identity | None, str]:
    """The parent process's run and verbosity. A child that was pointed elsewhere does not join."""
    try:
        fields, verbose, choices = json.loads(environ.get(PARENT, ""))
        identity = Identity(**fields | {"folder": Path(fields["folder"])})
    except (ValueError, TypeError, KeyError):
        return None, ""
    return identity if choices == _choices(environ) else None, str(verbose)


def fresh(name: str, settings: Settings, environ: Mapping[str, str]) -> Identity:
    """The identity of a new run. It continues the trace in TRACEPARENT, if that is valid."""
    root_id = random_id(8)
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", Path(name).stem)[:40]
    folder = f"{time.strftime('%Y%m%d-%H%M%S')}-{stem}-{root_id & 0xFFFFFF:06x}"
    identity = Identity(
        Path(settings.dir, folder), random_id(16), root_id, os.getpid(), name, time.time_ns()
    )
    found = _TRACEPARENT.fullmatch(environ.get("TRACEPARENT", "").strip())
    if found and int(found[1], 16) and int(found[2], 16):
        trace_id, span_id, flags = (int(part, 16) for part in found.groups()[:3])
        return replace(
            identity,
            trace_id=trace_id,
            remote_parent_id=span_id,
            sampled=flags & 1 > 0,
            trace_state=environ.get("TRACESTATE", "").strip() or None,
        )
    return identity
