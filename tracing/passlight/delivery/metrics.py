"""The few metrics that are derived from a run's records."""

import time
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from passlight.compat import otel
from passlight.delivery.replay import RunHeader
from passlight.events import Fallback, MethodTiming, OpsCounted, Span
from passlight.recorder.pipeline import SCOPE
from passlight.store.records import Record
from passlight.version import __version__
from passlight_exporters.lines import to_attributes

_EVERY = 60.0
_SECONDS = [base * 10.0**power for power in range(-5, 3) for base in (1, 2.5, 5)]


def _labels(values: Mapping[str, str | None]) -> dict[str, Any]:
    return to_attributes({key: value for key, value in values.items() if value is not None})


class MetricEncoder:
    """Adds records up into metrics, and gives those once a minute and at the end."""

    def __init__(self, header: RunHeader, exporter: Any) -> None:
        self._reader = InMemoryMetricReader(*otel.metric_preferences(exporter))
        self._provider = MeterProvider(
            [self._reader], header.resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        meter = self._provider.get_meter(SCOPE, __version__)
        self._ops = meter.create_gauge("passlight.ops", "{op}", "Ops outside delegates")
        self._fallbacks = meter.create_counter(
            "passlight.fallbacks", "{op}", "Ops left undelegated"
        )
        self._passes, self._executions = (
            meter.create_histogram(
                f"passlight.{what}.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
            )
            for what in ("pass", "execute")
        )
        self._counted: dict[Hashable, Counter[int]] = {}
        self._collected = time.monotonic()
        self.skipped = 0

    def _count_executions(self, timing: MethodTiming) -> None:
        """A timing is cumulative, and its older values may have been rounded since the last."""
        seen = self._counted.setdefault((timing.pid, timing.fingerprint, timing.method), Counter())
        now = Counter(timing.durations)
        fresh = list((now - seen).elements())
        wanted, labels = timing.calls - seen.total(), _labels({"method": timing.method})
        for index in range(wanted if fresh else 0):
            self._executions.record(fresh[index * len(fresh) // wanted] / 1e9, labels)
        seen.clear()
        seen.update(now)

    def feed(self, records: Sequence[Record]) -> list[Any]:
        for event in (record.event for record in records if not record.event.internal):
            if isinstance(event, OpsCounted):
                where = {"stage": event.stage, "method": event.method}
                for op, count in event.counts.items():
                    self._ops.set(count, _labels(where | {"op": op}))
            elif isinstance(event, Fallback):
                self._fallbacks.add(1, _labels({"backend": event.backend, "cause": event.cause}))
            elif isinstance(event, Span) and event.kind == "pass":
                self._passes.record(event.duration_ns / 1e9, _labels({"pass": event.pass_name}))
            elif isinstance(event, MethodTiming):
                self._count_executions(event)
        return self.finish() if time.monotonic() - self._collected > _EVERY else []

    def finish(self) -> list[Any]:
        self._collected = time.monotonic()
        data = self._reader.get_metrics_data()
        return [data] if data and data.resource_metrics else []
