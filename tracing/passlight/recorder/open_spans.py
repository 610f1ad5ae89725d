"""A span while it is open, and the place in the run that new records belong to."""

import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from passlight import text
from passlight.events import CompileLink, Context, ExceptionInfo, GraphChange, SpanDetails, TimedOp
from passlight.events.codec import fields_of
from passlight.recorder import withheld
from passlight.recorder.identity import Identity

if TYPE_CHECKING:
    from passlight.recorder.pipeline import Ids, Pipeline

SpanFields = SpanDetails | GraphChange | CompileLink | TimedOp | ExceptionInfo | Context
"""The groups of fields that a span can be given."""

_LONGEST_MESSAGE = 500


def message_of(error: BaseException) -> str:
    """Returns an exception's text, unless it is withheld or its `__str__` is broken."""
    if withheld.covers(error):
        return withheld.MESSAGE
    try:
        return str(error)
    except Exception:
        return "<unprintable>"


def _ends_normally(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        return error.code is None or error.code == 0
    return isinstance(error, GeneratorExit)


class SpanOwner(Protocol):
    """What an open span needs from the recorder that began it."""

    identity: Identity
    abandoned: bool

    @property
    def pipeline(self) -> "Pipeline":
        """The pipeline that ends the span."""

    def guard(self, probe: str) -> AbstractContextManager[None]:
        """Keeps a fault of ours in the block from reaching the user's program."""

    def clean(self, fields: Mapping[str, object]) -> dict[str, Any]:
        """Returns the fields in a form that is safe to record."""


@dataclass
class OpenSpan:
    """A span that has begun. What is added to it meanwhile is written when it ends."""

    recorder: SpanOwner
    ids: "Ids"
    host_ids: "Ids | None" = None
    """The host's span that was current when this one began."""
    sdk_span: Any = None
    error: str | None = None
    """The class of the exception that failed it."""
    _added: dict[str, Any] = field(default_factory=dict)

    def add(self, fields: SpanFields) -> None:
        """Gives the span those of these fields that are not None."""
        self._added |= fields_of(fields)

    def fail(self, error: BaseException | None) -> None:
        """Marks the span as failed, unless `error` is just a way of ending normally."""
        if error is None or _ends_normally(error):
            return
        self.error = type(error).__name__
        message = text.shorten(message_of(error), _LONGEST_MESSAGE)
        self.add(ExceptionInfo(exception_type=self.error, exception_message=message))

    def end(self, at: int | None = None) -> None:
        """Ends the span now, or at the Unix time `at` in ns. Ending it again does nothing."""
        # A forked child inherits its parent's open spans, and must not end them a second time.
        if self.sdk_span is not None and not self.recorder.abandoned:
            fields = self.recorder.clean(self._added)
            self.recorder.pipeline.end_span(self.sdk_span, fields, self.error, at or time.time_ns())
            self.sdk_span = None


@dataclass(frozen=True)
class Position:
    """The span that a new record belongs to, and the context that it inherits."""

    span: OpenSpan | None = None
    context: Context = field(default_factory=Context)

    def further_in(self, span: OpenSpan | None, context: Context | None) -> "Position":
        """Returns this position with another span, or with more context, or both."""
        if context is None:
            return Position(span or self.span, self.context)
        added = {name: value for name, value in vars(context).items() if value is not None}
        return Position(span or self.span, Context(**(vars(self.context) | added)))


AT_ROOT = Position()
position = ContextVar("passlight_position", default=AT_ROOT)
"""A context variable, so that each thread and each asyncio task has its own."""


class Visit:
    """A context manager that moves to a position, and back."""

    def __init__(self, target: Position) -> None:
        self._target = target

    def __enter__(self) -> None:
        self._outer = position.get()
        position.set(self._target)

    def __exit__(self, *_: object) -> None:
        # Not `reset`: a generator may be resumed in another task's context.
        position.set(self._outer)
