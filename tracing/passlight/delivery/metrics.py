"""Derives a few metrics from a run's records, and stamps them with those records' times."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from opentelemetry.sdk import metrics as instruments
from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation

from passlight.compat import otel
from passlight.delivery.histograms import Tally, fresh_durations
from passlight.delivery.replay import SCOPE, RunHeader
from passlight.events import Event, Fallback, MethodTiming, OpsCounted, Span
from passlight.store.records import Record
from passlight_exporters.lines import parse_time, to_attributes

_EVERY = 60.0
"""The seconds between two exports of the metrics."""
_DELTA = export.AggregationTemporality.DELTA
_CUMULATIVE = export.AggregationTemporality.CUMULATIVE

Labels = tuple[tuple[str, str], ...]


def _labels(**values: str | None) -> Labels:
    return tuple((key, value) for key, value in values.items() if value is not None)


class MetricEncoder:
    """Adds records up into metrics, and gives those once a minute and at the end."""

    def __init__(self, header: RunHeader, exporter: export.MetricExporter) -> None:
        temporality, aggregation = (
            preferences or {} for preferences in otel.metric_preferences(exporter)
        )
        self._sums = temporality.get(instruments.Counter, _CUMULATIVE)
        self._histograms = temporality.get(instruments.Histogram, _CUMULATIVE)
        wanted = aggregation.get(instruments.Histogram)
        self._exponential = isinstance(wanted, ExponentialBucketHistogramAggregation)
        self._resource = header.resource
        self._ops: dict[Labels, int] = {}
        self._fallbacks = Counter[Labels]()
        self._passes: dict[Labels, Tally] = defaultdict(Tally)
        self._executions: dict[Labels, Tally] = defaultdict(Tally)
        self._counted: dict[Hashable, MethodTiming] = {}
        self._began = self._given = parse_time(header.root.time) if header.root else 0
        self._latest = ""
        self._collected = time.monotonic()
        self.skipped = 0

    def _count_executions(self, timing: MethodTiming) -> None:
        """Adds the calls that a cumulative timing has gained since the one before it."""
        key = timing.pid, timing.fingerprint, timing.method
        before = self._counted.get(key)
        self._counted[key] = timing
        if before is None:
            durations = timing.durations
            total_ns = timing.total_ns
        else:
            calls = timing.calls - before.calls
            durations = fresh_durations(before.durations, timing.durations, calls)
            total_ns = timing.total_ns - before.total_ns
        if durations:
            self._executions[_labels(method=timing.method)].add(durations, total_ns)

    def _count(self, event: Event) -> None:
        if isinstance(event, OpsCounted):
            for op, count in event.counts.items():
                self._ops[_labels(stage=event.stage, method=event.method, op=op)] = count
        elif isinstance(event, Fallback):
            self._fallbacks[_labels(backend=event.backend, cause=event.cause)] += 1
        elif isinstance(event, Span) and event.kind == "pass":
            tally = self._passes[_labels(**{"pass": event.pass_name})]
            tally.add({event.duration_ns: 1}, event.duration_ns)
        elif isinstance(event, MethodTiming):
            self._count_executions(event)

    def feed(self, records: Sequence[Record]) -> list[Any]:
        """Counts the records. Returns the metrics so far once a minute, and otherwise nothing."""
        for record in records:
            self._latest = max(self._latest, record.event.time)
            if not record.event.internal:
                self._count(record.event)
        if time.monotonic() - self._collected > _EVERY:
            return self.finish()
        return []

    def _stamps(self, labels: Labels, temporality: export.AggregationTemporality) -> dict[str, Any]:
        return {
            "attributes": to_attributes(dict(labels)),
            "start_time_unix_nano": self._given if temporality is _DELTA else self._began,
            "time_unix_nano": parse_time(self._latest),
        }

    def _numbers(
        self, values: dict[Labels, int], temporality: export.AggregationTemporality
    ) -> list[export.NumberDataPoint]:
        return [
            export.NumberDataPoint(value=value, **self._stamps(labels, temporality))
            for labels, value in values.items()
        ]

    def _histogram(self, what: str, tallies: dict[Labels, Tally]) -> export.Metric:
        form: Any = export.Histogram
        point: Callable[..., object] = Tally.explicit_point
        if self._exponential:
            form = export.ExponentialHistogram
            point = Tally.exponential_point
        points = [
            point(tally, **self._stamps(labels, self._histograms))
            for labels, tally in tallies.items()
        ]
        if self._histograms is _DELTA:
            tallies.clear()
        return export.Metric(f"passlight.{what}.duration", "", "s", form(points, self._histograms))

    def finish(self) -> list[Any]:
        """Returns the metrics as one item, or no item if nothing is new since the last call."""
        self._collected = time.monotonic()
        if not self._latest or parse_time(self._latest) == self._given:
            return []
        ops = export.Gauge(self._numbers(self._ops, _CUMULATIVE))
        fallbacks = export.Sum(self._numbers(self._fallbacks, self._sums), self._sums, True)
        metrics = [
            export.Metric("passlight.ops", "Ops outside delegates", "{op}", ops),
            export.Metric("passlight.fallbacks", "Ops left undelegated", "{op}", fallbacks),
            self._histogram("pass", self._passes),
            self._histogram("execute", self._executions),
        ]
        if self._sums is _DELTA:
            self._fallbacks.clear()
        self._given = parse_time(self._latest)
        if not (metrics := [metric for metric in metrics if metric.data.data_points]):
            return []
        scope = export.ScopeMetrics(SCOPE, metrics, "")
        return [export.MetricsData([export.ResourceMetrics(self._resource, [scope], "")])]
