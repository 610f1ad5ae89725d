"""Turns saved records back into OpenTelemetry spans and log records, ids and times unchanged."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import orjson
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Status, StatusCode

from passlight.recorder import pipeline
from passlight.store import runs
from passlight.store.runs import Record
from passlight.version import __version__
from passlight_exporters._sdk import logs_api, logs_sdk
from passlight_exporters.lines import SPAN_END, SPAN_START, attributes_of, parse_time
from passlight_exporters.mirror import OVERFLOW_SPAN, SpanEventMirror

_SCOPE = InstrumentationScope(pipeline.SCOPE, __version__)


@dataclass(frozen=True)
class Origin:
    """What the start of a run's root span says about all of the run."""

    resource: Resource
    root: Record

    @classmethod
    def of(cls, folder: Path) -> "Origin":
        lines = (line for path in runs.event_files(folder)[:1] for line in runs.lines_of(path))
        root = next(filter(None, map(runs.parse, lines)), {})
        saved = Resource(root["resource"]) if root.get("resource") else pipeline.make_resource()
        return cls(saved.merge(OTELResourceDetector().detect()), root)


class Encoder(Protocol):
    """Turns records into the items of one signal."""

    skipped: int
    """Records that were left out on purpose."""

    def feed(self, records: Sequence[Record]) -> list[Any]: ...

    def finish(self) -> list[Any]: ...


def _ids(record: Record, key: str = "span_id") -> pipeline.Ids:
    return int(record["trace_id"], 16), int(record[key], 16)


def is_fact(record: Record) -> bool:
    return record["event"] not in (SPAN_START, SPAN_END)


def _attributes(record: Record, flat: bool) -> dict[str, Any]:
    attributes = {k: v for k, v in attributes_of(record).items() if k != "passlight.resource"}
    for key, value in attributes.items() if flat else ():
        if isinstance(value, dict | list):
            attributes[key] = orjson.dumps(value).decode()
    return attributes


def log_record(record: Record, resource: Resource) -> Any:
    at = parse_time(record["time"])
    fact = logs_api.LogRecord(
        timestamp=at,
        observed_timestamp=at,
        context=pipeline.context_under(_ids(record)),
        severity_text=record["level"].upper(),
        severity_number=pipeline.SEVERITIES.get(record["level"]),
        body=record["event"],
        event_name=record["event"],
        attributes=_attributes(record, flat=False),
    )
    return logs_sdk.ReadableLogRecord(fact, resource, _SCOPE)


class LogEncoder:
    def __init__(self, origin: Origin) -> None:
        self._resource = origin.resource
        self.skipped = 0

    def feed(self, records: Sequence[Record]) -> list[Any]:
        return [log_record(record, self._resource) for record in records if is_fact(record)]

    def finish(self) -> list[Any]:
        return []


def saved_spans(batch: Sequence[ReadableSpan]) -> int:
    """How many of these spans have a `span.end` in the run."""
    made_up = (
        s.name == OVERFLOW_SPAN or "passlight.unfinished" in (s.attributes or {}) for s in batch
    )
    return len(batch) - sum(made_up)


class SpanEncoder(SpanProcessor):
    def __init__(self, origin: Origin, flat: bool, skip_hosted: bool, sample: bool) -> None:
        self._origin = origin
        self._flat = flat
        self._skip_hosted = skip_hosted
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler if sample else ALWAYS_ON
        self._is_sampled = functools.lru_cache(1024)(self._ask_sampler)
        self._mirror = SpanEventMirror(self)
        self._open: dict[str, Record] = {}
        self._roots: list[Record] = []
        self._ready: list[ReadableSpan] = []
        self._last_time = ""
        self.skipped = 0

    def _ask_sampler(self, trace_id: str) -> bool:
        root = self._origin.root
        remote = root.get("trace_id") == trace_id and root.get("parent_span_id")
        parent = _ids(root, "parent_span_id") if remote else None
        context = pipeline.context_under(parent, root.get("sampled", True), remote=True)
        result = self._sampler.should_sample(context, int(trace_id, 16), "run")
        return result.decision is Decision.RECORD_AND_SAMPLE

    def on_end(self, span: ReadableSpan) -> None:
        self._ready.append(span)

    def _end(self, record: Record) -> None:
        if (self._skip_hosted and record.get("hosted")) or not self._is_sampled(record["trace_id"]):
            self.skipped += not record.get("unfinished")
            return self._mirror.forget(_ids(record)[1])
        why = "unfinished" if record.get("unfinished") else record.get("exception.type", "error")
        parent = _ids(record, "parent_span_id") if record.get("parent_span_id") else None
        span = ReadableSpan(
            record["name"],
            pipeline.span_context(_ids(record)),
            parent and pipeline.span_context(parent),
            self._origin.resource,
            _attributes(record, self._flat),
            links=pipeline.compile_links(record),
            status=Status(StatusCode.ERROR, why) if record["status"] == "error" else Status(),
            start_time=runs.start_ns(record),
            end_time=parse_time(record["time"]),
            instrumentation_scope=_SCOPE,
        )
        return self._mirror.on_end(span)

    def feed(self, records: Sequence[Record]) -> list[Any]:
        for record in records:
            self._last_time = max(self._last_time, record["time"])
            if record["event"] == SPAN_START:
                self._open[record["span_id"]] = record
            elif record["event"] == SPAN_END:
                self._open.pop(record["span_id"], None)
                # The root goes last, since any process may still have facts for it.
                self._roots.append(record) if record["kind"] == "run" else self._end(record)
            elif self._is_sampled(record["trace_id"]):
                self._mirror.on_emit(log_record(record, self._origin.resource))
        ready, self._ready = self._ready, []
        return ready

    def finish(self) -> list[Any]:
        for start in reversed(self._open.values()):
            self._end(runs.close_unfinished(start, self._last_time))
        for root in self._roots:
            self._end(root)
        self._mirror.shutdown()
        return self._ready
