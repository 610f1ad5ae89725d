"""The one recorder: durations become spans, and facts become events on the current span."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from passlight import schema, text
from passlight.recorder.identity import Identity
from passlight.settings import Settings
from passlight_exporters.values import Cleaner

if TYPE_CHECKING:
    from passlight.recorder.pipeline import Ids, Pipeline

Fields = Mapping[str, Any]


class Host(Protocol):
    """The OpenTelemetry set-up of the application that we run in."""

    context: Callable[[], object]
    """Gives its current context. If that is empty, it has no current span."""

    def current(self) -> "Ids | None":
        """The ids of its current span."""

    def is_recording(self) -> bool:
        """Whether it has a current span that is recording."""


def exception_fields(error: BaseException) -> dict[str, str]:
    try:
        message = str(error)
    except Exception:
        message = "<unprintable>"
    return {"exception.type": type(error).__name__, "exception.message": message}


@dataclass
class Span:
    recorder: "Recorder"
    ids: "Ids"
    host_ids: "Ids | None" = None
    """The host's span that was current when this one began."""
    sdk_span: Any = None
    fields: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    def fail(self, error: BaseException | None) -> None:
        """Marks the span as failed, unless `error` is just a way of ending normally."""
        clean_exit = isinstance(error, SystemExit) and (error.code is None or error.code == 0)
        if error is None or clean_exit or isinstance(error, GeneratorExit):
            return
        self.fields |= exception_fields(error)
        self.fields["exception.message"] = text.shorten(self.fields["exception.message"], 500)
        self.error = type(error).__name__

    def end(self, at: int | None = None) -> None:
        # A forked child inherits its parent's open spans, and must not end them a second time.
        if self.sdk_span is not None and not self.recorder.abandoned:
            fields = self.recorder.clean(self.fields)
            self.recorder.pipeline.end_span(self.sdk_span, fields, self.error, at or time.time_ns())
            self.sdk_span = None


class _Position(NamedTuple):
    span: Span | None
    context: Fields


_NOWHERE = _Position(None, {})
_position = ContextVar("passlight_position", default=_NOWHERE)


class _Visit:
    def __init__(self, position: _Position) -> None:
        self._position = position

    def __enter__(self) -> None:
        self._outer = _position.get()
        _position.set(self._position)

    def __exit__(self, *_: object) -> None:
        # Not `reset`: a generator may be resumed in another task's context.
        _position.set(self._outer)


class Recorder:
    def __init__(
        self, name: str, settings: Settings, identity: Identity, connect: "Callable[[], Pipeline]"
    ) -> None:
        """`connect` builds the pipeline. It is called when the first record needs one."""
        self.name = name
        self.settings = settings
        self.identity = identity
        self.wants = settings.verbose.wants
        self.host: Host | None = None
        self.root = Span(self, (identity.trace_id, identity.root_id))
        self.root_fields: dict[str, Any] = {"verbose": sorted(settings.verbose.topics)}
        self.root_parent: Ids | None = None
        if identity.remote_parent_id:
            self.root_parent = (identity.trace_id, identity.remote_parent_id)
            self.root_fields["sampled"] = identity.sampled
        self.abandoned = False
        self.started = time.time_ns()
        self._cleaner = Cleaner()
        self._connect = connect
        self._pipeline: Pipeline | None = None
        self._said: set[str] = set()
        self._lock = threading.RLock()

    @property
    def is_open(self) -> bool:
        return self._pipeline is not None

    @property
    def pipeline(self) -> "Pipeline":
        return self._pipeline or self._open()

    def _open(self) -> "Pipeline":
        with self._lock:
            if self._pipeline is None:
                pipeline = self._connect()
                if not self.identity.joined:
                    fields = self.clean({"kind": "run", **self.root_fields})
                    name = self.clean({"name": self.name})["name"]
                    self.root.sdk_span = pipeline.start_span(
                        name, fields, self.root_parent, self.started, self.root.ids
                    )
                self._pipeline = pipeline
            return self._pipeline

    @property
    def folder(self) -> Path:
        """The run folder, which exists once this has been asked."""
        _ = self.pipeline
        return self.identity.folder

    def save(self, path: Path, write: Callable[[], object]) -> bool:
        """Makes the folder of `path` and calls `write`. A full or read-only disk is no fault."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write()
        except OSError as error:
            self.cannot_write(path, error)
            return False
        return True

    def cannot_write(
        self, path: Path, error: OSError, outcome: str = "records are being lost"
    ) -> None:
        if "disk" not in self._said:
            self._said.add("disk")
            text.say(f"warning: cannot write {text.path(path)} ({error.strerror}); {outcome}")

    def nest_under(self, parent: "Ids") -> None:
        """Makes the root, which must not have begun, a child of one of the host's spans."""
        self.identity = replace(self.identity, trace_id=parent[0])
        self.root.ids = parent[0], self.identity.root_id
        self.root.host_ids = self.root_parent = parent

    def under_recording_host(self) -> bool:
        return self.host is not None and self.host.is_recording()

    def clean(self, fields: Fields) -> dict[str, Any]:
        return self._cleaner({key: value for key, value in fields.items() if value is not None})

    def prepare(self, _: object, level: str, event: Any) -> Any:
        """The structlog processor that binds the context and cleans the values."""
        event["fields"] = self.clean({**_position.get().context, **event["fields"]})
        return event

    @property
    def current(self) -> Span:
        span = _position.get().span
        same_run = span is not None and span.recorder.identity.root_id == self.identity.root_id
        return span if span is not None and same_run else self.root

    @property
    def context(self) -> Fields:
        return _position.get().context

    def start(
        self,
        name: str,
        kind: str,
        fields: Fields,
        at: int | None = None,
        parent: Span | None = None,
    ) -> Span:
        """Begins a span under `parent`, or under the innermost of ours and the host's."""
        pipeline = self.pipeline
        under = parent or self.current
        host = self.host.current() if self.host and parent is None else None
        host_ids = host or under.host_ids
        cleaned = self.clean({"name": name, "kind": kind, **self.context, **fields})
        sdk_span = pipeline.start_span(
            cleaned.pop("name"),
            cleaned,
            under.ids if host_ids == under.host_ids else host_ids,
            at or time.time_ns(),
            None,
        )
        return Span(self, (sdk_span.context.trace_id, sdk_span.context.span_id), host_ids, sdk_span)

    def inside(self, span: Span | None, context: Fields) -> "_Visit":
        """Makes `span` current, and adds `context` to every record made meanwhile."""
        outer = _position.get()
        return _Visit(_Position(span or outer.span, {**outer.context, **context}))

    def at_root(self) -> "_Visit":
        """For facts about the whole run, whatever happens to be running."""
        return _Visit(_NOWHERE)

    def event(self, name: str, fields: Fields, at: int | None = None) -> None:
        declared = schema.EVENTS.get(name)
        if declared is None or self.wants(declared.topic, fields.get("component")):
            log = getattr(self.pipeline.log, declared.level if declared else "info")
            log(name, fields=fields, ids=self.current.ids, at=at or time.time_ns())

    def warn(self, code: str, reason: str, fields: Fields | None = None) -> None:
        """A warning, made once for each code and reason."""
        if f"{code} {reason}" not in self._said:
            self._said.add(f"{code} {reason}")
            self.event("warning", {"code": code, "reason": reason, **(fields or {})})

    @contextlib.contextmanager
    def guard(self, probe: str) -> Iterator[None]:
        """The one place where a fault of ours is kept from the user's program."""
        try:
            yield
        except Exception as error:
            self.fault(probe, error)

    def fault(self, probe: str, error: Exception) -> None:
        if self.settings.strict:
            raise error
        self.unavailable(probe, f"a fault: {type(error).__name__}: {error}")

    def unavailable(self, probe: str, reason: str) -> None:
        if probe not in self._said:
            self._said.add(probe)
            try:
                self.event("probe.unavailable", {"probe": probe, "reason": reason})
            except Exception:
                text.say(f"probe {probe} is unavailable: {reason}")
