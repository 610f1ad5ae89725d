"""Writing to a terminal that may be closed, colourless, or sent hostile text."""

import contextlib
import os
import sys
from typing import TextIO


def printable(text: object) -> str:
    """One line with control characters escaped, so that it cannot drive a terminal."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)


def wants_colour(stream: TextIO | None) -> bool:
    """Whether the stream is a terminal, and the environment does not forbid colour."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    try:
        return stream is not None and stream.isatty()
    except (ValueError, AttributeError):
        return False


def write_stderr(text: str) -> None:
    """Writes to the stderr of the moment. A closed one is no reason to stop a program."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
        sys.stderr.flush()
