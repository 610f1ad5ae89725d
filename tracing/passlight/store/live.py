"""A run that is still being written: following its files, and telling whether it has ended.

Writers only append, so a follower needs one offset a file. It never moves an offset past a line
that has no newline yet, until it is told that nothing more will come.
"""

import os
from pathlib import Path

from passlight.store import layout
from passlight.store.records import Record, decode, to_record
from passlight_exporters.lines import SPAN_END

_END_BYTES = 65536
"""How far from the end of the owner's file the root's end is looked for."""


class Follower:
    """Gives each record of a run once, a batch at a time, while its files grow."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets: dict[Path, int] = {}

    def read(self, most_lines: int, most_bytes: int, last: bool) -> list[Record] | None:
        """The next records, or None when there is nothing new. `last` takes an unended line too."""
        # Children first: their facts may belong to a span that the owner's file is about to end.
        for path in reversed(layout.event_files(self._folder)):
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                lines = file.readlines(most_bytes)[:most_lines]
            if lines and not lines[-1].endswith(b"\n") and not last:
                lines.pop()
            if lines:
                self._offsets[path] = self._offsets.get(path, 0) + sum(map(len, lines))
                process = path.name
                records = (to_record(decode(data), process) for data in lines)
                return [record for record in records if record is not None]
        return None


def has_ended(folder: Path, owner_pid: int) -> bool:
    """Whether the run's owner has died, or has written the end of the root span."""
    try:
        os.kill(owner_pid, 0)
        with (folder / layout.OWNER_EVENTS).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _END_BYTES))
            lines = filter(None, map(decode, file))
            return any(
                each.get("event") == SPAN_END and each.get("kind") == "run" for each in lines
            )
    except OSError as error:
        return isinstance(error, ProcessLookupError)
