"""Finds the graph dumps that the page can use, and explains why a dump is absent."""

from collections.abc import Sequence
from dataclasses import dataclass

from passlight import text
from passlight.errors import InputError
from passlight.events import GraphDumped
from passlight.store import run_folder
from passlight.store.runs import Run
from passlight.views import coverage, saved_graphs
from passlight.views.coverage import Missing

_LINE_WIDTH = 240


@dataclass(frozen=True)
class Excerpt:
    """The beginning of a dump or a diff."""

    lines: Sequence[str] = ()
    note: str | None = None
    """How to get the rest, or why there are no lines."""

    @classmethod
    def of(cls, lines: Sequence[str], most: int, command: str) -> "Excerpt":
        """Keeps at most `most` lines. `command` is the command that prints them all."""
        shown = [text.shorten(line, _LINE_WIDTH) for line in lines[:most]]
        if shown == list(lines):
            return cls(shown)
        return cls(shown, f"For all of it: {command}")


def at_hand(run: Run) -> list[GraphDumped]:
    """Returns the run's dumps, or none if the run was shared without its graphs folder."""
    if not (run.folder / run_folder.GRAPHS).is_dir():
        return []
    return saved_graphs.dumps(run)


def why_absent(run: Run, what: str) -> Missing:
    """Explains why the page has no dump of a step that did run."""
    if saved_graphs.dumps(run) and not at_hand(run):
        return coverage.cannot_tell(
            f"{what} need the run's {run_folder.GRAPHS} folder, which is gone"
        )
    if not run.recorded("graph"):
        return coverage.not_recorded(what, "graph")
    return Missing("Not recorded", f"{what} of this step, though graph was on")


def unreadable(error: InputError) -> str:
    """Words the note that stands in for a lost or damaged dump. The rest of the page stays."""
    return str(coverage.cannot_tell(str(error)))
