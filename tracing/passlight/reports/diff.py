"""What changed between two runs, and whether any of it is a regression."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from passlight import text
from passlight.errors import InputError, nearest
from passlight.profiling.statistics import percentile
from passlight.reports import ops
from passlight.reports.fallbacks import grouped
from passlight.reports.passes import model_passes
from passlight.reports.profile import merged_durations
from passlight.reports.summary import time_by_stage
from passlight.reports.tables import Table
from passlight.reports.why import stops
from passlight.store.runs import Record, Run

Row = dict[str, Any]

MIN_CALLS = 5
_LATENCY_FLOOR_NS = 100_000
_STAGE_NOISE, _STAGE_FLOOR_NS = 0.3, 500_000_000
_UNITS = {"": 1, "b": 1, "kib": 2**10, "mib": 2**20, "kb": 1e3, "mb": 1e6}
_TIME_UNITS = {"us": 1e3, "ms": 1e6, "s": 1e9}
_COLUMNS = [
    "status",
    "metric",
    "name",
    "old",
    "new",
    "op",
    "model_file",
    "model_line",
    "module",
    "reason",
]
_ORDER = ("regression", "worse", "better", "changed", "noise", "same")
# Fallbacks pair off by the strictest of these first. None has a node's name, and only the first
# a line number, so renamed nodes, shifted lines and renamed modules all still match.
_SAMENESS = (
    ("method", "op", "module", "model_code", "model_line"),
    ("method", "op", "module", "model_code"),
    ("method", "op", "model_code"),
    ("method", "op", "module", "origin", "cause"),
    ("op", "origin", "cause"),
)


@dataclass(frozen=True)
class Threshold:
    """How much growth is allowed: an amount, or a fraction of the old value."""

    amount: float = 0
    relative: bool = False

    def is_exceeded(self, old: float, new: float) -> bool:
        return new - old > (self.amount * old if self.relative else self.amount)


GATES = {
    "fallback": Threshold(),
    "partitions": Threshold(),
    "size": Threshold(0.01, relative=True),
    "memory": Threshold(0.01, relative=True),
    "latency": Threshold(0.25, relative=True),
}


def parse_gates(spec: str) -> dict[str, Threshold]:
    """From `fallback,size=5%,memory=64KiB,latency=2ms`."""
    gates = {}
    for item in filter(None, map(str.strip, spec.lower().split(","))):
        name, *limit = map(str.strip, re.split(r"[=:]", item, maxsplit=1))
        if name not in GATES:
            raise InputError(
                f"--fail-on: unknown word {name!r}; did you mean {nearest(name, GATES)!r}?"
            )
        units = {"latency": _TIME_UNITS, "size": _UNITS, "memory": _UNITS}.get(name, {"": 1})
        found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(%|[a-z]*)", limit[0]) if limit else None
        if limit and (found is None or found[2] not in ("%", *units)):
            allowed = ", ".join(["%", *filter(None, units)])
            raise InputError(
                f"--fail-on: {limit[0]!r} is no threshold for {name}; its units are {allowed}"
            )
        scale = found and (0.01 if found[2] == "%" else units[found[2]])
        gates[name] = (
            Threshold(float(found[1]) * scale, found[2] == "%") if found and scale else GATES[name]
        )
    return gates


def _unmatched(old: list[Record], new: list[Record]) -> tuple[list[Record], list[Record]]:
    for keys in _SAMENESS:
        waiting = defaultdict(list)
        for record in old:
            waiting[tuple(map(record.get, keys))].append(record)
        new = [r for r in new if not (same := waiting[tuple(map(r.get, keys))]) or not same.pop()]
        old = [record for records in waiting.values() for record in records]
    return old, new


def _latencies(run: Run) -> dict[str, Counter[int]]:
    """By method. Where several programs have one of that name, they are numbered."""
    timings: dict[str, dict[Any, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for timing in run.events("method.timing"):
        timings[timing.get("method", "execute")][timing.get("fingerprint")].append(timing)
    return {
        method + (f" #{index}" if index > 1 else ""): merged_durations(records)
        for method, programs in timings.items()
        for index, records in enumerate(programs.values(), 1)
    }


def _totals(run: Run) -> dict[str, int | None]:
    lowered, plans = ops.counted(run, "lowered"), run.events("memory.planned")
    sizes = [s["size_bytes"] for s in run.spans if s["name"] == "serialize" and "size_bytes" in s]
    return {
        "partitions": ops.total(lowered, "delegates").total() if lowered else None,
        "size": sum(sizes) if sizes else None,
        "memory": sum(sum(plan["arenas"]) for plan in plans) if plans else None,
    }


def _row(metric: str, name: str, old: int, new: int, status: str) -> Row:
    return {"status": status, "metric": metric, "name": name, "old": old, "new": new}


class Diff:
    def __init__(self, old: Run, new: Run, gates: Mapping[str, Threshold]) -> None:
        self._old, self._new, self._gates = old, new, gates
        self._compared: set[str] = set()
        rows = [*self._failures(), *self._fallbacks(), *self._sizes(), *self._latency()]
        rows += [*self._ops(), *self._passes(), *self._stages()]
        self.rows = sorted(rows, key=lambda row: _ORDER.index(row["status"]))
        self.regressions = list(
            dict.fromkeys(r["metric"] for r in rows if r["status"] == "regression")
        )
        self.unchecked = [gate for gate in gates if gate not in self._compared]

    def _status(self, gate: str, old: float, new: float) -> str:
        if gate in self._gates and self._gates[gate].is_exceeded(old, new):
            return "regression"
        return "worse" if new > old else "better" if new < old else "same"

    def _failures(self) -> Iterator[Row]:
        """A run that broke has fewer fallbacks and no size, and must not pass a gate for that."""
        known = {record["failed_in"] for record in self._old.events("failure")}
        failures = {
            r["failed_in"]: r for r in self._new.events("failure") if r["failed_in"] not in known
        }
        status = "regression" if self._gates else "worse"
        for name, record in failures.items():
            yield record | _row("failure", name, 0, 1, status)
        for stop in () if stops(self._old) else stops(self._new)[:1]:
            yield stop | _row("failure", stop["failed_in"], 0, 1, status)

    def _fallbacks(self) -> Iterator[Row]:
        runs = self._old, self._new
        # With no partitioner there are no fallback records, though every op has fallen back.
        old, new = (
            {w.get("method"): w for w in run.events("warning") if w["code"] == "no_partitioner"}
            for run in runs
        )
        for method in new.keys() - old.keys():
            count = ops.total(
                [r for r in ops.counted(self._new, "lowered") if r["method"] == method]
            ).total()
            self._compared.add("fallback")
            yield new[method] | _row(
                "fallback", "every op", 0, count, self._status("fallback", 0, max(count, 1))
            )
        if not all(
            run.recorded("check") and any(s["kind"] == "partition" for s in run.spans)
            for run in runs
        ):
            return
        self._compared.add("fallback")
        before = self._old.events("op.fallback")
        resolved, added = _unmatched(before, self._new.events("op.fallback"))
        worse = self._status("fallback", len(before), len(before) + len(added))
        for records, status in ((added, worse), (resolved, "better")):
            for group in grouped(records, "op", "model_file", "model_line", "reason"):
                counts = (0, len(group.records)) if records is added else (len(group.records), 0)
                yield group.row() | _row("fallback", group.first["op"], *counts, status)

    def _sizes(self) -> Iterator[Row]:
        names = {"partitions": "delegate calls", "size": ".pte", "memory": "planned arenas"}
        old, new = _totals(self._old), _totals(self._new)
        for gate, name in names.items():
            if (before := old[gate]) is not None and (after := new[gate]) is not None:
                self._compared.add(gate)
                yield _row(gate, name, before, after, self._status(gate, before, after))

    def _latency(self) -> Iterator[Row]:
        """A median has changed only when the middle 80% of the two runs' calls do not overlap."""
        old, new = _latencies(self._old), _latencies(self._new)
        for method in (method for method in new if method in old):
            before, after = (percentile(each[method], 50) for each in (old, new))
            fast, slow = (old[method], new[method])[:: 1 if after >= before else -1]
            enough = min(fast.total(), slow.total()) >= MIN_CALLS
            self._compared.update(["latency"] * enough)
            apart = (
                percentile(slow, 10) > percentile(fast, 90)
                and abs(after - before) > _LATENCY_FLOOR_NS
            )
            status = self._status("latency", before, after) if enough and apart else "noise"
            yield _row("latency", method, before, after, status)

    def _ops(self) -> Iterator[Row]:
        for stage in ("edge", "final"):
            counted = [ops.counted(run, stage) for run in (self._old, self._new)]
            old, new = map(ops.total, counted)
            for op in sorted(old | new) if all(counted) else ():
                if old[op] != new[op]:
                    yield _row(f"{stage} ops", op, old[op], new[op], "changed") | {"op": op}

    def _passes(self) -> Iterator[Row]:
        old, new = (Counter(s["name"] for s in model_passes(run)) for run in (self._old, self._new))
        for name in sorted(old.keys() ^ new.keys()) if old and new else ():
            yield _row(
                "pass added" if new[name] else "pass removed", name, old[name], new[name], "changed"
            )

    def _stages(self) -> Iterator[Row]:
        """Each run has one sample of these, so only a large difference is more than noise."""
        old, new = (time_by_stage(run).total() for run in (self._old, self._new))
        if old and new:
            real = abs(new - old) > max(_STAGE_NOISE * min(old, new), _STAGE_FLOOR_NS)
            status = self._status("time", old, new) if real else "noise"
            yield _row("time", "compile and load", old, new, status)

    def table(self) -> Table:
        differing = sum(row["status"] not in ("noise", "same") for row in self.rows)
        lead = f"{text.plural(differing, 'difference')}, and no regression." if self._gates else ""
        lead = f"Regression: {', '.join(self.regressions)}." if self.regressions else lead
        cells = {side: lambda row, side=side: _amount(row, side) for side in ("old", "new")}
        shown = ["status", "metric", "name", "old", "new", "line", "reason"]
        return Table(
            _COLUMNS,
            self.rows,
            shown,
            [lead or f"{text.plural(differing, 'difference')}."],
            (),
            cells,
        )


def _amount(row: Mapping[str, Any], side: str) -> str:
    if row["metric"] in ("latency", "time"):
        return text.duration(row[side])
    return f"{row[side]:,} B" if row["metric"] in ("size", "memory") else str(row[side])
