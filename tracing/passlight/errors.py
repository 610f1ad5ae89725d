"""The one error that a user's input can cause."""

import os
from collections.abc import Iterable


class InputError(ValueError):
    """A file, option or setting cannot be used. The message names the cause, and is all we show."""


def require_file(path: str | os.PathLike[str]) -> None:
    """Raises InputError unless `path` is a regular file. Opening a FIFO would wait for ever."""
    if not os.path.isfile(path):
        problem = "is not a regular file" if os.path.exists(path) else "does not exist"
        raise InputError(f"{os.fspath(path)} {problem}")


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    """The choice that is spelled most like `word`."""
    import difflib

    return next(iter(difflib.get_close_matches(word, list(choices), 1, cutoff)), None)
