"""How numbers, places and messages read wherever a person sees them."""

import os
import shlex
from collections.abc import Iterable, Mapping
from typing import Protocol

from passlight_exporters.terminal import printable, write_stderr

_DERIVED_LINES = {
    "input": "the line of the op that feeds it",
    "name": "the one kernel of that name",
    "neighbour": "its neighbour's line",
    "replaced": "the line of the op that it replaced",
}


def say(message: str) -> None:
    """One line of our own on stderr."""
    write_stderr(f"passlight: {printable(message)}\n")


def say_block(lines: str) -> None:
    """Several lines on stderr, as they are."""
    write_stderr("".join(f"{printable(line)}\n" for line in lines.splitlines()))


def duration(ns: float) -> str:
    """`1.5 ms`, in the largest unit that fits."""
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(ns) >= size:
            return f"{ns / size:.{0 if abs(ns) >= 100 * size else 1}f} {unit}"
    return f"{ns:.0f} ns"


def size(count: float) -> str:
    """`2.0 MiB`, in the largest unit that fits."""
    for unit, factor in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= factor:
            return f"{count / factor:.1f} {unit}"
    return f"{count:.0f} B"


def plural(count: int, noun: str) -> str:
    """`1 op`, `2,000 ops`, `3 passes`."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def some(items: Iterable[str], most: int) -> str:
    """The first few of `items`, and how many more there are."""
    listed = list(items)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def counted(counts: Mapping[str, int], most: int) -> str:
    """The first few names, each with its count if that is not 1."""
    return some((f"{name} ×{count}" if count > 1 else name for name, count in counts.items()), most)


def shorten(text: str, width: int) -> str:
    """At most `width` characters, the last an ellipsis if any were cut."""
    return text if len(text) <= width else text[: width - 1] + "…"


class _HasModelLine(Protocol):
    @property
    def model_file(self) -> str | None: ...

    @property
    def model_line(self) -> int | None: ...


def _file_and_line(file: object, line: object) -> str:
    return f"{os.path.basename(str(file))}:{line}" if file else ""


def model_line(where: _HasModelLine) -> str:
    """`model.py:12` for an event's `place`, or the empty string if its line is unknown."""
    return _file_and_line(where.model_file, where.model_line)


def place(row: Mapping[str, object]) -> str:
    """The same as `model_line`, for a table's row or a node of a graph dump."""
    return _file_and_line(row.get("model_file"), row.get("model_line"))


def caveat(line_from: object) -> str:
    """Such as ` (its neighbour's line)`, where a line is derived. Otherwise empty.

    That lines may be callers' is true of a whole program, so reports say it once instead.
    """
    if line_from in (None, "caller"):
        return ""
    return f" ({_DERIVED_LINES.get(str(line_from), 'a derived line')})"


def qualified_place(row: Mapping[str, object]) -> str:
    """`place`, with its caveat."""
    return place(row) and place(row) + caveat(row.get("line_from"))


def path(folder: str | os.PathLike[str]) -> str:
    """Relative when it lies under the working directory."""
    try:
        relative = os.path.relpath(folder)
    except (OSError, ValueError):
        return os.fspath(folder)
    return os.fspath(folder) if relative.startswith("..") else relative


def quoted(folder: str | os.PathLike[str]) -> str:
    """A path as it can be pasted into a shell."""
    return shlex.quote(path(folder))
