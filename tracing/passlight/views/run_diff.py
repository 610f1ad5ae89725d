"""What changed between two runs, and whether any of it is a regression."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import asdict

from passlight import text
from passlight.events import (
    Failure,
    Fallback,
    MemoryPlanned,
    Mismatch,
    RunWarning,
    WarningCode,
    codec,
)
from passlight.store.runs import Run
from passlight.views import coverage, op_totals
from passlight.views.closeness import Accuracy
from passlight.views.fallback_answer import FallbackAnswer
from passlight.views.fallback_groups import FallbackGroup
from passlight.views.gates import Threshold
from passlight.views.latency_changes import MIN_CALLS, pair_up, slower_lines
from passlight.views.pass_costs import model_passes
from passlight.views.program_size import Size, grown_weights
from passlight.views.rows import Row
from passlight.views.run_time import RunTime
from passlight.views.stage_times import time_by_stage
from passlight.views.stops import stops

_EXACT_ENOUGH_DB = 90.0
_LEAST_WEIGHT_SHARE = 0.001
_STAGE_NOISE, _STAGE_FLOOR_NS = 0.3, 500_000_000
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


def _recorded_fallbacks(run: Run) -> list[Fallback] | None:
    """None if the run cannot say which ops fell back."""
    answer = FallbackAnswer.of(run, RunTime(()))
    # A method that has no partitioner is no reason to leave the others unchecked.
    is_partitioned = answer.delegation and any(span.kind == "partition" for span in run.spans)
    is_known = answer.missing is None or (is_partitioned and run.recorded("check"))
    return answer.fallbacks.fallbacks if is_known else None


def _totals(run: Run) -> dict[str, int | None]:
    lowered = op_totals.counted(run, "lowered") or op_totals.counted(run, "final")
    plans = run.events(MemoryPlanned)
    sizes = [span.size_bytes for span in run.serialized if span.size_bytes]
    return {
        "partitions": op_totals.total(each.delegates for each in lowered).total()
        if lowered
        else None,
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
        self.remarks: list[str] = []
        self._pairing = pair_up(RunTime.of(old), RunTime.of(new))
        rows = [
            *self._failures(),
            *self._accuracy(),
            *self._latency(),
            *self._fallbacks(),
            *self._sizes(),
            *self._weights(),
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
            {
                each.method: each
                for each in run.events(RunWarning)
                if each.code == WarningCode.NO_PARTITIONER
            }
            for run in (self._old, self._new)
        )
        lowered = op_totals.counted(self._new, "lowered")
        for method in new.keys() - old.keys():
            count = op_totals.total(
                each.counts for each in lowered if each.method == method
            ).total()
            self._compared.add("fallback")
            status = self._status("fallback", 0, max(count, 1))
            yield codec.fields_of(new[method]) | _row("fallback", "every op", 0, count, status)

    def _fallbacks(self) -> Iterator[Row]:
        yield from self._dropped_partitioners()
        before, after = _recorded_fallbacks(self._old), _recorded_fallbacks(self._new)
        if before is None or after is None:
            return (yield from self._kernels())
        self._compared.add("fallback")
        resolved, added = _unmatched(before, after)
        if resolved and added:
            counts = f"{len(before)} fallbacks became {len(after)}"
            self.remarks.append(f"{counts}: {len(resolved)} are gone, and {len(added)} are new.")
        worse = self._status("fallback", len(before), len(before) + len(added))
        for group in _by_op_and_line(added):
            yield group.row() | _row("fallback", group.place.op or "", 0, len(group), worse)
        for group in _by_op_and_line(resolved):
            yield group.row() | _row("fallback", group.place.op or "", len(group), 0, "better")

    def _kernels(self) -> Iterator[Row]:
        """A `.pte` has no reasons, but each call of a kernel in it is an op that fell back."""
        counted = [op_totals.counted(run, "final") for run in (self._old, self._new)]
        if all(counted) and any(map(coverage.is_program, (self._old, self._new))):
            self._compared.add("fallback")
            old, new = (op_totals.total(each.counts for each in events) for events in counted)
            status = self._status("fallback", old.total(), old.total() + (new - old).total())
            for op in new - old:
                yield _row("fallback", op, old[op], new[op], status) | {"op": op}

    def _weights(self) -> Iterator[Row]:
        old, new = Size.of(self._old), Size.of(self._new)
        if old.parts and new.parts and old.programs == new.programs == 1:
            least = _LEAST_WEIGHT_SHARE * max(old.total, new.total)
            for name, before, after, part in grown_weights(old, new):
                if abs(after - before) < least:
                    continue
                status = "worse" if after > before else "better"
                yield asdict(part.place) | _row("weight", name, before, after, status)

    def _sizes(self) -> Iterator[Row]:
        names = {"partitions": "delegate calls", "size": ".pte", "memory": "planned arenas"}
        old, new = _totals(self._old), _totals(self._new)
        for gate, name in names.items():
            if (before := old[gate]) is not None and (after := new[gate]) is not None:
                self._compared.add(gate)
                yield _row(gate, name, before, after, self._status(gate, before, after))

    def _latency(self) -> Iterator[Row]:
        """Each pair's row, and after it the lines that account for a slowdown."""
        for pair in self._pairing.pairs:
            before, after = pair.medians
            if pair.has_enough_calls:
                self._compared.add("latency")
            status = self._status("latency", before, after) if pair.has_changed else "noise"
            remark = pair.remark if pair.has_enough_calls else f"fewer than {MIN_CALLS} calls"
            about = {"shape": pair.new.shape, "reason": remark}
            yield about | _row("latency", pair.name, before, after, status)
            for each in slower_lines(pair) if status in ("regression", "worse") else ():
                about = {"shape": pair.new.shape, "reason": text.shorten(each.name, 60)}
                row = _row("line time", pair.name, each.old_ns, each.new_ns, "worse")
                yield asdict(each.place) | about | row

    def _ops(self) -> Iterator[Row]:
        for stage in ("edge", "final"):
            counted = [op_totals.counted(run, stage) for run in (self._old, self._new)]
            old, new = (op_totals.total(each.counts for each in events) for events in counted)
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

    @property
    def unjudged(self) -> list[str]:
        """The methods and shapes that the latency gate, though it ran, could not judge."""
        if "latency" not in self._gates or "latency" in self.unchecked:
            return []
        few = [pair.name for pair in self._pairing.pairs if not pair.has_enough_calls]
        return [*few, *self._pairing.unpaired]

    def verdict(self) -> str:
        """Regressions lead. It is no all-clear for a gate that had nothing to look at."""
        if self.regressions:
            return f"Regression: {', '.join(self.regressions)}."
        if not self.rows and not self._compared:
            return "Nothing was compared: the two runs have no kind of record in common."
        differing = sum(row["status"] not in ("noise", "same") for row in self.rows)
        differences = text.plural(differing, "difference")
        if checked := [gate for gate in self._gates if gate not in self.unchecked]:
            scope = f" in {', '.join(checked)}" if self.unchecked or self.unjudged else ""
            return f"{differences}, and no regression{scope}."
        worse = dict.fromkeys(row["metric"] for row in self.rows if row["status"] == "worse")
        worse.pop("line time", None)
        worse.pop("weight", None)
        return f"Worse: {', '.join(worse)}. {differences}." if worse else f"{differences}."

    @property
    def gaps(self) -> list[str]:
        """What the gates did not check."""
        gaps = []
        if self.unchecked:
            gaps.append(f"not checked, since a run lacks the data: {', '.join(self.unchecked)}")
        if self.unjudged:
            why = f"latency not checked, since a run has fewer than {MIN_CALLS} such calls"
            gaps.append(f"{why}: {text.some(self.unjudged, 3)}")
        return gaps
