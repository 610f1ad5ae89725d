"""The error for input that cannot be used, and helpers for raising it."""

import os
from collections.abc import Iterable


class InputError(ValueError):
    """A file, option or setting cannot be used. The message names the cause, and is all we show."""


def require_file(path: str | os.PathLike[str]) -> None:
    """Raises InputError unless `path` is a regular file. Opening a FIFO would wait for ever."""
    if not os.path.exists(path):
        raise InputError(f"{os.fspath(path)} does not exist")
    if not os.path.isfile(path):
        raise InputError(f"{os.fspath(path)} is not a regular file")


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    """Returns the choice that is spelled most like `word`, or None if none is close enough."""
    import difflib

    return next(iter(difflib.get_close_matches(word, list(choices), 1, cutoff)), None)
