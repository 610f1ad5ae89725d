"""The few metrics that are derived from a run's records."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from passlight.delivery.replay import Origin
from passlight.recorder.pipeline import SCOPE
from passlight.store.runs import Record
from passlight.version import __version__
from passlight_exporters.lines import SPAN_END, to_attributes

_EVERY = 60.0
_SECONDS = [base * 10.0**power for power in range(-5, 3) for base in (1, 2.5, 5)]


def _labels(record: Record, *keys: str, **more: str) -> dict[str, Any]:
    return to_attributes({key: record[key] for key in keys if key in record} | more)


class MetricEncoder:
    def __init__(self, origin: Origin, exporter: Any) -> None:
        self._reader = InMemoryMetricReader(
            exporter._preferred_temporality, exporter._preferred_aggregation
        )
        self._provider = MeterProvider(
            [self._reader], origin.resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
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
        self._counted: dict[Any, Counter[int]] = {}
        self._collected = time.monotonic()
        self.skipped = 0

    def _count_executions(self, record: Record) -> None:
        """The record is cumulative, and its older values may have been rounded since the last."""
        key = tuple(map(record.get, ("pid", "fingerprint", "method")))
        seen = self._counted.setdefault(key, Counter())
        now = Counter({int(value): n for value, n in record.get("durations", {}).items()})
        fresh = list((now - seen).elements())
        wanted, labels = record["calls"] - seen.total(), _labels(record, "method")
        for index in range(wanted if fresh else 0):
            self._executions.record(fresh[index * len(fresh) // wanted] / 1e9, labels)
        seen.clear()
        seen.update(now)

    def feed(self, records: Sequence[Record]) -> list[Any]:
        for record in (record for record in records if not record.get("internal")):
            event = record["event"]
            if event == "ops.counted":
                for op, count in record["counts"].items():
                    self._ops.set(count, _labels(record, "stage", "method", op=op))
            elif event == "op.fallback":
                self._fallbacks.add(1, _labels(record, "backend", "cause"))
            elif event == SPAN_END and record["kind"] == "pass":
                self._passes.record(record["duration_ns"] / 1e9, _labels(record, "pass"))
            elif event == "method.timing":
                self._count_executions(record)
        return self.finish() if time.monotonic() - self._collected > _EVERY else []

    def finish(self) -> list[Any]:
        self._collected = time.monotonic()
        data = self._reader.get_metrics_data()
        return [data] if data and data.resource_metrics else []
