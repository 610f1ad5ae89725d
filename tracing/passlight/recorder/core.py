"""The recorder, which turns durations into spans, and facts into events on the current span.

Nothing is opened until the first record, because every child Python inherits PASSLIGHT_VERBOSE,
and most
never touch ExecuTorch. From then on each record passes through the pipeline, and so is in the run
folder, before the call that made it returns.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from passlight import text
from passlight.events import (
    CheckFailure,
    Context,
    Event,
    Kind,
    ProbeUnavailable,
    SpanDetails,
    UserEvent,
)
from passlight.events.codec import fields_of
from passlight.findings import Finding
from passlight.interruptions import Held
from passlight.recorder.identity import Identity
from passlight.recorder.open_spans import AT_ROOT, OpenSpan, SpanFields, Visit, position
from passlight.settings import Settings
from passlight_exporters.values import Cleaner

if TYPE_CHECKING:
    from passlight.recorder.pipeline import Ids, Pipeline


class Host(Protocol):
    """The OpenTelemetry set-up of the application that we run in."""

    def current(self) -> "Ids | None":
        """Returns the ids of the application's current span, or None if it has none."""

    def is_recording(self) -> bool:
        """Whether the application has a current span that is recording."""


class Recorder:
    """Writes one process's part of a run."""

    def __init__(
        self, settings: Settings, identity: Identity, connect: "Callable[[], Pipeline]"
    ) -> None:
        """Sets up a recorder. `connect` builds the pipeline when the first record needs it."""
        self.settings = settings
        self.identity = identity
        self.wants = settings.verbose.wants
        self.host: Host | None = None
        self.root = OpenSpan(self, (identity.trace_id, identity.root_id))
        self.root_details = SpanDetails(verbose=sorted(settings.verbose.topics))
        self.root_parent: Ids | None = None
        if identity.remote_parent_id:
            self.root_parent = (identity.trace_id, identity.remote_parent_id)
            self.root_details = replace(
                self.root_details, sampled=identity.sampled, trace_state=identity.trace_state
            )
        self.abandoned = False
        """True in a forked child, which has a recorder of its own."""
        self._cleaner = Cleaner()
        self._connect = connect
        self._pipeline: Pipeline | None = None
        self._said: set[object] = set()
        self._warned: set[object] = set()
        self._lock = threading.RLock()

    @property
    def is_open(self) -> bool:
        """Whether anything has been recorded."""
        return self._pipeline is not None

    @property
    def pipeline(self) -> "Pipeline":
        """The pipeline. Asking for it opens the run, and begins its root span."""
        return self._pipeline or self._open()

    def _open(self) -> "Pipeline":
        """Builds the pipeline and, unless this process joined another's run, begins the
        root span.
        """
        with self._lock:
            if self._pipeline is None:
                pipeline = self._connect()
                if not self.identity.joined:
                    fields = {
                        "name": self.identity.name,
                        "kind": "run",
                        **fields_of(self.root_details),
                    }
                    fields = self.clean(fields)
                    self.root.sdk_span = pipeline.start_span(
                        fields.pop("name"),
                        fields,
                        self.root_parent,
                        self.identity.started,
                        self.root.ids,
                    )
                self._pipeline = pipeline
            return self._pipeline

    @property
    def folder(self) -> Path:
        """The run folder. Asking for it opens the run, so the folder then exists."""
        _ = self.pipeline
        return self.identity.folder

    def _is_first_time(self, key: object) -> bool:
        is_new = key not in self._said
        self._said.add(key)
        return is_new

    def save(self, path: Path, write: Callable[[], object]) -> bool:
        """Makes the folder of `path` and calls `write`. Returns False if the disk refuses."""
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
        """Warns of the first failed write on stderr, since the run folder cannot hold
        the warning.
        """
        if self._is_first_time(OSError):
            text.say(f"warning: cannot write {text.path(path)} ({error.strerror}); {outcome}")

    def nest_under(self, parent: "Ids") -> None:
        """Makes the root, which must not have begun, a child of one of the host's spans."""
        self.identity = replace(self.identity, trace_id=parent[0])
        self.root.ids = parent[0], self.identity.root_id
        self.root.host_ids = self.root_parent = parent

    def backdate(self, started: int) -> None:
        """Makes the root, which must not have begun, start at that Unix time in ns."""
        self.identity = replace(self.identity, started=started)

    def clean(self, fields: Mapping[str, object]) -> dict[str, Any]:
        """Returns the fields as bounded JSON data, with no tensor data and no secret."""
        return self._cleaner(fields)

    def prepare(self, _: object, level: str, event: dict[str, Any]) -> dict[str, Any]:
        """Adds the context to an event and cleans its values. This is a structlog processor."""
        event["fields"] = self.clean(fields_of(self.context) | event["fields"])
        return event

    @property
    def current(self) -> OpenSpan:
        """The span that a record made now belongs to."""
        span = position.get().span
        if span is None or span.recorder.identity.root_id != self.identity.root_id:
            return self.root
        return span

    @property
    def context(self) -> Context:
        """The context that a record made now inherits."""
        return position.get().context

    def start(
        self,
        name: str,
        kind: Kind,
        *details: SpanFields,
        at: int | None = None,
        parent: OpenSpan | None = None,
    ) -> OpenSpan:
        """Begins a span under `parent`, or under the innermost of ours and the host's.

        It begins now, or at the Unix time `at`, in ns. It is not current until it is visited.
        """
        pipeline = self.pipeline
        under = parent or self.current
        host = self.host.current() if self.host and parent is None else None
        host_ids = host or under.host_ids
        fields: dict[str, object] = {"name": name, "kind": kind}
        for group in (self.context, *details):
            fields |= fields_of(group)
        cleaned = self.clean(fields)
        parent_ids = under.ids if host_ids == under.host_ids else host_ids
        span = pipeline.start_span(cleaned.pop("name"), cleaned, parent_ids, at or time.time_ns())
        return OpenSpan(self, (span.context.trace_id, span.context.span_id), host_ids, span)

    def inside(self, span: OpenSpan | None = None, context: Context | None = None) -> Visit:
        """Makes `span` current, and adds `context` to every record made meanwhile."""
        return Visit(position.get().further_in(span, context))

    def at_root(self) -> Visit:
        """Makes the root span current, for recording facts about the whole run."""
        return Visit(AT_ROOT)

    def emit(self, event: Event) -> None:
        """Records a fact on the current span, if the verbosity asks for its kind."""
        component = event.component if isinstance(event, CheckFailure) else None
        if self.wants(event.TOPIC, component):
            self._log(event.NAME, event)

    def emit_users(self, name: str, values: Mapping[str, object]) -> None:
        """Records a fact that the user has named."""
        self._log(name, UserEvent(values=values))

    def _log(self, name: str, event: Event) -> None:
        log = getattr(self.pipeline.log, event.LEVEL)
        log(name, fields=fields_of(event), ids=self.current.ids, at=time.time_ns())

    def warn(self, finding: Finding) -> None:
        """Records a finding as a warning, unless its program has one with the same identity."""
        identity = finding.identity or (finding.reason, finding.method or self.context.method)
        key = finding.rule, identity, self.context.program
        if key not in self._warned:
            self._warned.add(key)
            self.emit(finding.warning())

    def forget_warnings(self) -> None:
        """Lets each warning be recorded once more."""
        self._warned = set()

    @contextlib.contextmanager
    def guard(self, probe: str) -> Iterator[None]:
        """Keeps a fault of ours in the block from the user's program, and reports it."""
        with Held():
            try:
                yield
            except Exception as error:
                self.fault(probe, error)

    def fault(self, probe: str, error: Exception) -> None:
        """Handles a fault in passlight itself: raises it under `strict`, and otherwise
        reports it.
        """
        if self.settings.strict:
            raise error
        self.unavailable(probe, f"a fault: {type(error).__name__}: {error}")

    def unavailable(self, probe: str, reason: str) -> None:
        """Says, once, that a probe or an observer is off."""
        if self._is_first_time(probe):
            try:
                self.emit(ProbeUnavailable(probe=probe, reason=reason))
            except Exception:
                text.say(f"probe {probe} is unavailable: {reason}")
