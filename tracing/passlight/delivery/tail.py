"""Follows the event files of a run while they grow."""

from pathlib import Path

from passlight.store import runs
from passlight.store.runs import Record

_START, _END = (b'","event":"span.%s","trace_id"' % edge for edge in (b"start", b"end"))


class Tail:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets: dict[Path, int] = {}

    def read(self, most_lines: int, most_bytes: int, last: bool) -> list[Record] | None:
        """The next records, or None when there is nothing new. `last` takes an unended line too."""
        # Children first: their facts may belong to a span that the owner's file is about to end.
        for path in reversed(runs.event_files(self._folder)):
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                lines = file.readlines(most_bytes)[:most_lines]
            if lines and not lines[-1].endswith(b"\n") and not last:
                lines.pop()
            if lines:
                self._offsets[path] = self._offsets.get(path, 0) + sum(map(len, lines))
                return list(filter(None, map(runs.parse, lines)))
        return None


def count_records(folder: Path) -> tuple[int, int]:
    """How many ended spans and how many facts a run holds, counted without parsing it."""
    spans = facts = 0
    for path in runs.event_files(folder):
        with path.open("rb") as file:
            while lines := file.readlines(1 << 22):
                text = b"".join(lines)
                ended = text.count(_END)
                spans, facts = spans + ended, facts + len(lines) - ended - text.count(_START)
    return spans, facts
