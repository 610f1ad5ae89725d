"""The note for model lines that may belong to an op's caller, and not to the op itself."""

from collections.abc import Iterable

from passlight.events import Place

CALLERS_LINES = (
    "The program was exported untraced, so its lines may be callers'. Trace the export too."
)


def caller_notes(places: Iterable[Place]) -> list[str]:
    """Returns the note if any of these places has a line that may be a caller's."""
    if any(place.line_from == "caller" for place in places):
        return [CALLERS_LINES]
    return []
