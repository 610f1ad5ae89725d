"""What changed between two runs, and whether any of it is a regression."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

from passlight import text
from passlight.events import (
    Failure,
    Fallback,
    MemoryPlanned,
    MethodTiming,
    Mismatch,
    RunWarning,
    codec,
)
from passlight.profiling.statistics import percentile
from passlight.reports import ops
from passlight.reports.fallbacks import FallbackGroup
from passlight.reports.gates import Threshold
from passlight.reports.numerics import Accuracy, decibels
from passlight.reports.passes import model_passes
from passlight.reports.profile import merged_durations
from passlight.reports.stops import stops
from passlight.reports.summary import time_by_stage
from passlight.reports.tables import Row, Table
from passlight.store.runs import Run

MIN_CALLS = 5
_EXACT_ENOUGH_DB = 90.0
_LATENCY_FLOOR_NS = 100_000
_STAGE_NOISE, _STAGE_FLOOR_NS = 0.3, 500_000_000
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
_SAMENESS: tuple[Callable[[Fallback], Hashable], ...] = (
    lambda f: (f.method, f.place.op, f.place.module, f.place.model_code, f.place.model_line),
    lambda f: (f.method, f.place.op, f.place.module, f.place.model_code),
    lambda f: (f.method, f.place.op, f.place.model_code),
    lambda f: (f.method, f.place.op, f.place.module, f.origin, f.cause),
    lambda f: (f.place.op, f.origin, f.cause),
)


def _unmatched(old: list[Fallback], new: list[Fallback]) -> tuple[list[Fallback], list[Fallback]]:
    """The fallbacks of each run that are left once the same ones have paired off."""
    for key in _SAMENESS:
        waiting, unpaired = defaultdict(list), []
        for fallback in old:
            waiting[key(fallback)].append(fallback)
        for fallback in new:
            if same := waiting[key(fallback)]:
                same.pop()
            else:
                unpaired.append(fallback)
        old, new = [fallback for left in waiting.values() for fallback in left], unpaired
    return old, new


def _by_op_and_line(fallbacks: list[Fallback]) -> list[FallbackGroup]:
    return FallbackGroup.untimed(fallbacks).split(
        lambda each: (each.place.op, each.place.model_file, each.place.model_line, each.reason)
    )


def _has_fallback_records(run: Run) -> bool:
    return run.recorded("check") and any(span.kind == "partition" for span in run.spans)


def _latencies(run: Run) -> dict[str, Counter[int]]:
    """By method. Where several programs have one of that name, they are numbered."""
    timings: dict[str, dict[str | None, list[MethodTiming]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for timing in run.events(MethodTiming):
        timings[timing.method or "execute"][timing.fingerprint].append(timing)
    return {
        method + (f" #{index}" if index > 1 else ""): merged_durations(of_program)
        for method, programs in timings.items()
        for index, of_program in enumerate(programs.values(), 1)
    }


def _totals(run: Run) -> dict[str, int | None]:
    lowered, plans = ops.counted(run, "lowered"), run.events(MemoryPlanned)
    sizes = [s.size_bytes for s in run.spans if s.name == "serialize" and s.size_bytes is not None]
    return {
        "partitions": ops.total(each.delegates for each in lowered).total() if lowered else None,
        "size": sum(sizes) if sizes else None,
        "memory": sum(sum(plan.arenas) for plan in plans) if plans else None,
    }


def _cause(mismatch: Mismatch) -> Hashable:
    return mismatch.source, mismatch.pass_name, mismatch.place.op, mismatch.place.model_code


def _row(metric: str, name: str, old: float, new: float, status: str) -> Row:
    return {"status": status, "metric": metric, "name": name, "old": old, "new": new}


class Diff:
    """The differences between two runs, the worst first, and the gates that they fail."""

    def __init__(self, old: Run, new: Run, gates: Mapping[str, Threshold]) -> None:
        self._old, self._new, self._gates = old, new, gates
        self._compared: set[str] = set()
        rows = [
            *self._failures(),
            *self._accuracy(),
            *self._fallbacks(),
            *self._sizes(),
            *self._latency(),
        ]
        rows += [*self._ops(), *self._passes(), *self._stages()]
        self.rows = sorted(rows, key=lambda row: _ORDER.index(row["status"]))
        self.regressions = list(
            dict.fromkeys(r["metric"] for r in rows if r["status"] == "regression")
        )
        self.unchecked = [gate for gate in gates if gate not in self._compared]

    def _status(self, gate: str, old: float, new: float) -> str:
        if gate in self._gates and self._gates[gate].is_exceeded(old, new):
            return "regression"
        if new == old:
            return "same"
        return "worse" if new > old else "better"

    def _failures(self) -> Iterator[Row]:
        """A run that broke has fewer fallbacks and no size, and must not pass a gate for that."""
        known = {failure.failed_in for failure in self._old.events(Failure)}
        fresh = {f.failed_in: f for f in self._new.events(Failure) if f.failed_in not in known}
        status = "regression" if self._gates else "worse"
        for name, failure in fresh.items():
            yield codec.fields_of(failure) | _row("failure", name, 0, 1, status)
        if not stops(self._old):
            for stop in stops(self._new)[:1]:
                yield {"reason": stop.reason} | _row("failure", stop.failed_in, 0, 1, status)

    def _accuracy(self) -> Iterator[Row]:
        """Above the figure at which float32 is right, a change is only the order of sums."""
        old, new = Accuracy.of(self._old), Accuracy.of(self._new)
        known = {_cause(mismatch) for mismatch in old.mismatches}
        for mismatch in (each for each in new.mismatches if _cause(each) not in known):
            self._compared.add("accuracy")
            status = "regression" if "accuracy" in self._gates else "worse"
            yield codec.fields_of(mismatch) | _row("mismatch", mismatch.source, 0, 1, status)
        remaining = set(map(_cause, new.mismatches))
        for mismatch in (
            each for each in old.mismatches if new.compared and _cause(each) not in remaining
        ):
            yield codec.fields_of(mismatch) | _row("mismatch", mismatch.source, 1, 0, "better")
        if (before := old.output_sqnr_db) is not None and (after := new.output_sqnr_db) is not None:
            self._compared.add("accuracy")
            high, low = min(before, _EXACT_ENOUGH_DB), min(after, _EXACT_ENOUGH_DB)
            status = self._status("accuracy", high, 2 * high - low)
            yield _row("accuracy", "output SQNR", before, after, status)

    def _dropped_partitioners(self) -> Iterator[Row]:
        """With no partitioner there are no fallback records, though every op has fallen back."""
        old, new = (
            {each.method: each for each in run.events(RunWarning) if each.code == "no_partitioner"}
            for run in (self._old, self._new)
        )
        lowered = ops.counted(self._new, "lowered")
        for method in new.keys() - old.keys():
            count = ops.total(each.counts for each in lowered if each.method == method).total()
            self._compared.add("fallback")
            status = self._status("fallback", 0, max(count, 1))
            yield codec.fields_of(new[method]) | _row("fallback", "every op", 0, count, status)

    def _fallbacks(self) -> Iterator[Row]:
        yield from self._dropped_partitioners()
        if not (_has_fallback_records(self._old) and _has_fallback_records(self._new)):
            return
        self._compared.add("fallback")
        before = self._old.events(Fallback)
        resolved, added = _unmatched(before, self._new.events(Fallback))
        worse = self._status("fallback", len(before), len(before) + len(added))
        for group in _by_op_and_line(added):
            yield group.row() | _row("fallback", group.place.op or "", 0, len(group), worse)
        for group in _by_op_and_line(resolved):
            yield group.row() | _row("fallback", group.place.op or "", len(group), 0, "better")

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
            fast, slow = old[method], new[method]
            if after < before:
                fast, slow = slow, fast
            enough = min(fast.total(), slow.total()) >= MIN_CALLS
            if enough:
                self._compared.add("latency")
            apart = (
                percentile(slow, 10) > percentile(fast, 90)
                and abs(after - before) > _LATENCY_FLOOR_NS
            )
            status = self._status("latency", before, after) if enough and apart else "noise"
            yield _row("latency", method, before, after, status)

    def _ops(self) -> Iterator[Row]:
        for stage in ("edge", "final"):
            counted = [ops.counted(run, stage) for run in (self._old, self._new)]
            old, new = (ops.total(each.counts for each in events) for events in counted)
            for op in sorted(old | new) if all(counted) else ():
                if old[op] != new[op]:
                    yield _row(f"{stage} ops", op, old[op], new[op], "changed") | {"op": op}

    def _passes(self) -> Iterator[Row]:
        old, new = (Counter(s.name for s in model_passes(run)) for run in (self._old, self._new))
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
        """One row a difference, under a line that gives the verdict."""
        differing = sum(row["status"] not in ("noise", "same") for row in self.rows)
        if self.regressions:
            lead = f"Regression: {', '.join(self.regressions)}."
        elif self._gates:
            lead = f"{text.plural(differing, 'difference')}, and no regression."
        else:
            lead = f"{text.plural(differing, 'difference')}."
        cells = {side: functools.partial(_amount, side=side) for side in ("old", "new")}
        shown = ["status", "metric", "name", "old", "new", "line", "reason"]
        return Table(_COLUMNS, self.rows, shown, [lead], (), cells)


def _amount(row: Row, side: str) -> str:
    if row["metric"] == "accuracy":
        return decibels(row[side])
    if row["metric"] in ("latency", "time"):
        return text.duration(row[side])
    return f"{row[side]:,} B" if row["metric"] in ("size", "memory") else str(row[side])
