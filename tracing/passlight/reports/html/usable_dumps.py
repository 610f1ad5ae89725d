"""The run's graph dumps as far as the page can use them, and why one is absent."""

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
        """At most this many lines. `command` prints them all."""
        shown = [text.shorten(each, _LINE_WIDTH) for each in lines[:most]]
        return cls(shown, None if shown == list(lines) else f"For all of it: {command}")


def at_hand(run: Run) -> list[GraphDumped]:
    """A run may have been shared without its dumps."""
    return saved_graphs.dumps(run) if (run.folder / run_folder.GRAPHS).is_dir() else []


def why_absent(run: Run, what: str) -> Missing:
    """For a step that ran, and of which the page has no dump."""
    if saved_graphs.dumps(run) and not at_hand(run):
        return coverage.cannot_tell(
            f"{what} need the run's {run_folder.GRAPHS} folder, which is gone"
        )
    if not run.recorded("graph"):
        return coverage.not_recorded(what, "graph")
    return Missing("Not recorded", f"{what} of this step, though graph was on")


def unreadable(error: InputError) -> str:
    """One lost or damaged dump costs only its own part of the page."""
    return str(coverage.cannot_tell(str(error)))
