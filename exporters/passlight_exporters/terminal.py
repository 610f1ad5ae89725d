"""Writes safely to a terminal that may be closed or colourless, whatever the text holds."""

import contextlib
import os
import sys
from typing import TextIO


def printable(text: object) -> str:
    """Returns the text as one line with control characters escaped, so it cannot drive
    a terminal.
    """
    line = str(text)
    if line.isprintable():
        return line
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in line
    )


def wants_colour(stream: TextIO | None) -> bool:
    """Whether the stream is a terminal, and the environment does not forbid colour."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    try:
        return stream is not None and stream.isatty()
    except (ValueError, AttributeError):
        return False


def write_stderr(text: str) -> None:
    """Writes to the current stderr. If that is closed, the text is dropped without an error."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
        sys.stderr.flush()
