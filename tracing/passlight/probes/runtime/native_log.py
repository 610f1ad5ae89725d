"""Hears what the runtime logs during a call, which still goes on to the user's stderr."""

import collections
import sys
import threading
import time
import weakref
from typing import Any

_heard = collections.deque[tuple[int, int, str]](maxlen=1000)
"""The last writes, each with its thread and time."""
LISTENING: set[int] = set()
"""The threads that need the tee to stay in place."""


class Tee:
    """Stands in for `sys.stderr`, which the bindings look up as each call begins."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> Any:
        _heard.append((threading.get_ident(), time.perf_counter_ns(), text))
        return self.stream.write(text)

    def flush(self) -> Any:
        # The bindings look this up on every call, and `__getattr__` is the slow way there.
        return self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


_tees = weakref.WeakValueDictionary[int, Tee]()


def tee_of_stderr() -> Tee:
    """One for all threads, so that they can tell that it is in place."""
    stream: Any = sys.stderr
    return stream if isinstance(stream, Tee) else _tees.setdefault(id(stream), Tee(stream))


class NativeLog:
    def __init__(self) -> None:
        self.text = ""

    def __enter__(self) -> None:
        self._since = time.perf_counter_ns()
        LISTENING.add(threading.get_ident())
        tee = tee_of_stderr()
        if sys.stderr is tee.stream is not None:
            sys.stderr = tee

    def __exit__(self, *_: object) -> None:
        LISTENING.discard(threading.get_ident())
        if isinstance(stream := sys.stderr, Tee) and not LISTENING:
            sys.stderr = stream.stream
        self.take(self._since)

    def take(self, since: int) -> None:
        """Sets `text` to what this thread has logged since that `perf_counter_ns`."""
        if _heard and _heard[-1][1] >= since:
            thread = threading.get_ident()
            self.text = "".join(s for by, at, s in list(_heard) if by == thread and at >= since)
