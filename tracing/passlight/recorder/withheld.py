"""Remembers the exceptions whose text must stay out of every record, as it may quote a prompt.

Such an exception goes on to fail the script's own spans and the run, perhaps inside another
exception that repeats its text. Marking the exception would change it, and exceptions allow no weak
references. So it is recognised by its class and a hash of its text.
"""

import collections
import contextlib
from collections.abc import Iterator

MESSAGE = "(withheld: it may quote a prompt or generated text)"
_recent: collections.deque[int] = collections.deque(maxlen=4096)


def _keys(error: BaseException) -> Iterator[int]:
    """Yields a key for the exception, its causes and contexts, and the members of a group."""
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        if (linked := waiting.pop()) is None or id(linked) in seen:
            continue
        seen.add(id(linked))
        waiting += [linked.__cause__, linked.__context__]
        if isinstance(linked, BaseExceptionGroup):
            waiting += linked.exceptions
        # What has no text cannot give any away.
        with contextlib.suppress(Exception):
            if message := str(linked):
                yield hash((type(linked), message))


def add(error: BaseException) -> None:
    """Keeps the text of `error`, and of any exception that it leads to, out of later records."""
    _recent.extend(_keys(error))


def covers(error: BaseException) -> bool:
    """Whether the text of `error` is withheld."""
    return bool(_recent) and any(key in _recent for key in _keys(error))
