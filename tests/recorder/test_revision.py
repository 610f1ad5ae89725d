"""The revision that a run records is the one that git itself gives."""

import contextlib
from pathlib import Path

import pytest

from passlight.recorder.revision import vcs_attributes
from tests.support.runs import DATA, cli, command, rows, script


def git(*words):
    done = command("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(autouse=True)
def repository(monkeypatch):
    git("init", "--initial-branch", "work/fix")
    git("commit", "--allow-empty", "--message", "first")
    monkeypatch.setattr("sys.argv", ["optimum-cli"])


@pytest.mark.parametrize(
    ("words", "folder", "branch"),
    [
        ("status", ".", "work/fix"),
        ("pack-refs --all", ".", "work/fix"),
        ("checkout --detach", ".", None),
        ("worktree add -b other tree", "tree", "other"),
    ],
)
def test_the_revision_is_gits_own(words, folder, branch):
    git(*words.split())
    with contextlib.chdir(folder):
        found = vcs_attributes()
        assert found["vcs.ref.head.revision"] == git("rev-parse", "HEAD")
    assert found.get("vcs.ref.head.name") == branch


def test_a_script_has_the_revision_of_its_own_folder(monkeypatch):
    git("init", "other")
    monkeypatch.setattr("sys.argv", [str(Path("ship.py").absolute())])
    wanted = git("rev-parse", "HEAD")
    with contextlib.chdir("other"):
        assert vcs_attributes()["vcs.ref.head.revision"] == wanted
        monkeypatch.setattr("sys.argv", ["optimum-cli"])
        assert vcs_attributes() == {}


def test_a_scripts_run_has_the_revision_and_a_devices_file_has_none():
    script("import passlight\nwith passlight.trace():\n    pass")
    cli("ingest", DATA / "onednn" / "verbose_all.txt")
    revisions = {row["run"].split("-")[2]: row["revision"] for row in rows("runs")}
    assert revisions.pop("script") == git("rev-parse", "HEAD")
    assert list(revisions.values()) == [None]
