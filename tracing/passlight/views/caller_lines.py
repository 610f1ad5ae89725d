"""The note for model lines that may belong to an op's caller, and not to the op itself."""

from collections.abc import Iterable

from passlight.events import Place

CALLERS_LINES = (
    "The program was exported untraced, so its lines may be callers'. Trace the export too."
)


def caller_notes(places: Iterable[Place]) -> list[str]:
    """The one note for lines that may be callers', or nothing if none of these is."""
    return [CALLERS_LINES] if any(each.line_from == "caller" for each in places) else []
