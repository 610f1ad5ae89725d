"""Exceptions whose text must stay out of every record, since it may quote a prompt.

Such an exception goes on to fail the script's own spans and the run, perhaps inside another that
repeats it. Marking it would change it, and it cannot be referred to weakly. So it is known again by
its class and a hash of its text.
"""

import collections
import contextlib
from collections.abc import Iterator

MESSAGE = "(withheld: it may quote a prompt or generated text)"
_recent: collections.deque[int] = collections.deque(maxlen=4096)


def _keys(error: BaseException) -> Iterator[int]:
    """Of the exception, those that it was raised from or during, and those in a group."""
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        if (each := waiting.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        waiting += [each.__cause__, each.__context__]
        if isinstance(each, BaseExceptionGroup):
            waiting += each.exceptions
        # What has no text cannot give any away.
        with contextlib.suppress(Exception):
            if message := str(each):
                yield hash((type(each), message))


def add(error: BaseException) -> None:
    """From now on, no record has the text of `error`, or of an exception that it leads to."""
    _recent.extend(_keys(error))


def covers(error: BaseException) -> bool:
    """Whether the text of `error` is withheld."""
    return bool(_recent) and any(key in _recent for key in _keys(error))
