"""The steps that are running, and the state that probes share."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from passlight.explain.failures import Explanation
from passlight.graphs.snapshot import Snapshot
from passlight.probes.core.patching import Call
from passlight.recorder.core import Fields, Recorder, Span

T = TypeVar("T")


@dataclass(eq=False)
class Step:
    """One running call of a stage, pass, partitioner, backend, verifier or method."""

    name: str
    kind: str
    call: Call
    python_name: str | None = None
    """What `failed_in` says, where that is not the name of the function."""
    subject: Any = None
    """The pass or partitioner object, so that its own inner calls make no second step."""
    internal: bool = False
    context: Fields = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)
    graph: Snapshot | None = None
    """What went in."""
    explain: Callable[[BaseException], Explanation] | None = None
    notes: list[Any] = field(default_factory=list)
    """State for the steps inside this one, found by its type."""
    parent: "Step | None" = None
    span: Span | None = None
    began: int = 0

    def lineage(self) -> Iterator["Step"]:
        step: Step | None = self
        while step is not None:
            yield step
            step = step.parent

    def find(self, kind: type[T]) -> T | None:
        notes = (note for step in self.lineage() for note in step.notes)
        return next((note for note in notes if isinstance(note, kind)), None)


_current = ContextVar[Step | None]("passlight_step", default=None)


class Part:
    """A probe's state. There is one of each kind, made when it is first asked for."""

    def __init__(self, tracing: "Tracing") -> None:
        self.tracing = tracing
        self.recorder = tracing.recorder

    def on_failure(self) -> None:
        """A traced call has failed, and the script may be about to end."""

    def on_fault(self) -> None:
        """A probe is about to be turned off."""

    def close(self, exiting: bool) -> None:
        """Tracing is ending; `exiting` says that the process is too."""


P = TypeVar("P", bound=Part)


class Tracing:
    def __init__(self, recorder: Recorder, on_error: Callable[["Tracing", Step], None]) -> None:
        self.recorder = recorder
        self.wants = recorder.wants
        self.own_ns = 0
        self.unavailable: dict[str, str] = {}
        self.parts: dict[type, Any] = {}
        self._on_error = on_error

    def fault(self, probe: str, error: Exception) -> None:
        for part in list(self.parts.values()):
            part.on_fault()
        self.recorder.fault(probe, error)

    def missing(self, probe: str, reason: str) -> None:
        self.unavailable.setdefault(probe, reason)
        if self.recorder.is_open:
            self.recorder.unavailable(probe, reason)

    def part(self, kind: type[P]) -> P:
        part: P = self.parts.get(kind) or self.parts.setdefault(kind, kind(self))
        return part

    @property
    def step(self) -> Step | None:
        return _current.get()

    def find(self, kind: type[T]) -> T | None:
        """A note of the steps that are running, unless they are working on a hidden graph."""
        step = _current.get()
        return step.find(kind) if step and not step.internal else None

    def span_for(self, step: Step) -> Span:
        """The step's span, begun now if it only turns out to deserve one once it has run."""
        if step.span is None:
            step.span = self.recorder.start(step.name, step.kind, step.fields, step.began)
            for probe, reason in self.unavailable.items():
                self.recorder.unavailable(probe, reason)
        return step.span

    @contextlib.contextmanager
    def running(self, step: Step, recorded: bool = True) -> Iterator[None]:
        outer = step.parent = _current.get()
        step.internal = step.internal or bool(outer and outer.internal)
        step.began = time.time_ns()
        context = {**step.context, "internal": True} if step.internal else step.context
        with self.recorder.inside(None, context):
            span = self.span_for(step) if recorded else None
            _current.set(step)
            try:
                with self.recorder.inside(span, {}):
                    yield
                    if step.call.error is not None:
                        with self.recorder.guard("failures"):
                            self._on_error(self, step)
            finally:
                _current.set(outer)
                if step.span is not None:
                    step.span.end()
