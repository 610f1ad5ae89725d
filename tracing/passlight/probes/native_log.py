"""Hears what the runtime logs during a call, which still goes on to the user's stderr."""

import sys
from threading import get_ident
from typing import Any

_MAX_PIECES = 1000


class _Tee:
    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> Any:
        heard = _listening.get(get_ident())
        if heard is not None and len(heard) < _MAX_PIECES:
            heard.append(text)
        return self.stream.write(text)

    def flush(self) -> Any:
        # The bindings look this up on every call, and `__getattr__` is the slow way there.
        return self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


_listening: dict[int, list[str]] = {}


class NativeLog:
    """The bindings send their log to whatever `sys.stderr` is when they are called."""

    __slots__ = ("_heard", "_tee")

    def __init__(self) -> None:
        self._heard: list[str] = []
        self._tee = _Tee(None)

    def start(self) -> None:
        _listening[get_ident()] = self._heard = []
        stream = sys.stderr
        if stream is not None and type(stream) is not _Tee:
            if stream is not self._tee.stream:
                self._tee = _Tee(stream)
            sys.stderr = self._tee

    def stop(self, *_: object) -> None:
        _listening.pop(get_ident(), None)
        stream: Any = sys.stderr
        if not _listening and type(stream) is _Tee:
            sys.stderr = stream.stream

    __enter__, __exit__ = start, stop

    @property
    def text(self) -> str:
        return "".join(self._heard)
