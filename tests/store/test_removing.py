"""`runs --prune` removes only what passlight wrote."""

import shutil
from pathlib import Path

from tests.support.runs import cli


def test_a_users_files_survive_even_a_forced_prune(small_run):
    def copy(name):
        return Path(shutil.copytree(small_run.folder, Path("runs", name)))

    ours = copy(small_run.folder.name)
    copy("baseline")
    (copy("20260101-000000-a-000001") / "notes.txt").write_text("mine")
    (copy("20260101-000000-a-000002") / "graphs" / "sketch.txt").write_text("mine")
    Path("runs/app").mkdir()
    Path("runs/app/events.jsonl").write_text('{"clicks": 3}\n')
    theirs = {path for path in Path("runs").rglob("*") if not path.is_relative_to(ours)}

    done = cli("runs", "runs", "--prune", "--force")
    assert set(Path("runs").rglob("*")) == theirs
    assert "Removed 1 run " in done.stdout
    assert "it holds notes.txt" in done.stderr
