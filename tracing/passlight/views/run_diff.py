"""The view of what changed between two runs, and whether any of it is a regression."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import asdict

from passlight import text
from passlight.events import (
    Fallback,
    MemoryPlanned,
    Mismatch,
    RunWarning,
    WarningCode,
    codec,
)
from passlight.events.accuracy import Subject
from passlight.store.runs import Run
from passlight.views import coverage, op_totals
from passlight.views.closeness import Accuracy
from passlight.views.fallback_answer import FallbackAnswer
from passlight.views.fallback_groups import FallbackGroup
from passlight.views.gates import Threshold
from passlight.views.latency_changes import MIN_CALLS, pair_up, slower_lines
from passlight.views.new_failures import new_failures, new_stop
from passlight.views.pass_costs import model_passes
from passlight.views.program_size import Size, grown_weights, shipped_sizes
from passlight.views.rows import Row
from passlight.views.run_time import RunTime
from passlight.views.stage_times import time_by_stage

_EXACT_ENOUGH_DB = 90.0

_OUTPUTS: tuple[Subject, ...] = ("stage", "program", "call", "float")
_LEAST_WEIGHT_SHARE = 0.001
_STAGE_NOISE = 0.3
_STAGE_FLOOR_NS = 500_000_000
_ORDER = ("regression", "worse", "better", "changed", "noise", "same")
# The keys that match an old fallback with a new one, the strictest first. No key holds a node's
# name and only the first holds a line number,
# so renamed nodes, shifted lines and renamed modules all still match.
_SAMENESS: tuple[Callable[[Fallback], Hashable], ...] = (
    lambda op: (op.method, op.place.op, op.place.module, op.place.model_code, op.place.model_line),
    lambda op: (op.method, op.place.op, op.place.module, op.place.model_code),
    lambda op: (op.method, op.place.op, op.place.model_code),
    lambda op: (op.method, op.place.op, op.place.module, op.origin, op.cause),
    lambda op: (op.place.op, op.origin, op.cause),
)


def _unmatched(old: list[Fallback], new: list[Fallback]) -> tuple[list[Fallback], list[Fallback]]:
    """Matches the fallbacks of two runs, and returns those of each run that have no match."""
    for key in _SAMENESS:
        waiting = defaultdict(list)
        unpaired = []
        for fallback in old:
            waiting[key(fallback)].append(fallback)
        for fallback in new:
            if same := waiting[key(fallback)]:
                same.pop()
            else:
                unpaired.append(fallback)
        old = [fallback for left in waiting.values() for fallback in left]
        new = unpaired
    return old, new


def _by_op_and_line(fallbacks: list[Fallback]) -> list[FallbackGroup]:
    return FallbackGroup.untimed(fallbacks).split(
        lambda fallback: (
            fallback.place.op,
            fallback.place.model_file,
            fallback.place.model_line,
            fallback.reason,
        )
    )


def _recorded_fallbacks(run: Run) -> list[Fallback] | None:
    """Returns the run's fallbacks, or None if the run cannot say which ops fell back."""
    answer = FallbackAnswer.of(run, RunTime(()))
    # A method that has no partitioner is no reason to leave the others unchecked.
    is_partitioned = answer.delegation and any(span.kind == "partition" for span in run.spans)
    is_known = answer.missing is None or (is_partitioned and run.recorded("check"))
    if not is_known:
        return None
    return answer.fallbacks.fallbacks


def _totals(run: Run) -> dict[str, int]:
    """Returns the figure for each gate on a total. A figure that the run lacks is left out."""
    totals = {}
    if lowered := op_totals.counted(run, "lowered") or op_totals.counted(run, "final"):
        totals["partitions"] = op_totals.total(counts.delegates for counts in lowered).total()
    if sizes := shipped_sizes(run):
        totals["size"] = sum(sizes)
    if plans := run.events(MemoryPlanned):
        totals["memory"] = sum(sum(plan.arenas) for plan in plans)
    return totals


def _cause(mismatch: Mismatch) -> Hashable:
    """Returns a key that is equal for the same mismatch in two runs."""
    return mismatch.source, mismatch.pass_name, mismatch.place.op, mismatch.place.model_code


def _row(metric: str, name: str, old: float, new: float, status: str) -> Row:
    return {"status": status, "metric": metric, "name": name, "old": old, "new": new}


def _unpartitioned(run: Run) -> dict[str | None, RunWarning]:
    """Returns the warning of each method that was lowered without a partitioner."""
    return {
        warning.method: warning
        for warning in run.events(RunWarning)
        if warning.code == WarningCode.NO_PARTITIONER
    }


def _op_counts(run: Run, stage: str) -> Counter[str] | None:
    """Returns the run's op counts at a stage, or None if it has none for that stage."""
    events = op_totals.counted(run, stage)
    if not events:
        return None
    return op_totals.total(event.counts for event in events)


class Diff:
    """The differences between two runs, the worst first, and the gates that they fail.

    `rows` holds the differences, `regressions` the gates that failed, and `unchecked` the gates for
    which a run lacks the data. With `strict`, a gate that lacks any of its data fails.
    """

    def __init__(
        self, old: Run, new: Run, gates: Mapping[str, Threshold], strict: bool = False
    ) -> None:
        self._strict = strict
        self._old = old
        self._new = new
        self._gates = gates
        self._compared: set[str] = set()
        self.remarks: list[str] = []
        self._pairing = pair_up(RunTime.of(old), RunTime.of(new))
        rows = [
            *self._failures(),
            *self._mismatches(),
            *self._accuracy(),
            *self._latency(),
            *self._fallbacks(),
            *self._sizes(),
            *self._weights(),
            *self._ops(),
            *self._passes(),
            *self._stages(),
        ]
        self.rows = sorted(rows, key=lambda row: _ORDER.index(row["status"]))
        self.regressions = list(
            dict.fromkeys(row["metric"] for row in rows if row["status"] == "regression")
        )
        self.unchecked = [gate for gate in gates if gate not in self._compared]

    def _status(self, gate: str, old: float, new: float) -> str:
        """Judges a change in a figure for which more is worse."""
        if gate in self._gates and self._gates[gate].is_exceeded(old, new):
            return "regression"
        if new == old:
            return "same"
        return "worse" if new > old else "better"

    def _failures(self) -> Iterator[Row]:
        """Yields a row for each new failure.

        A run that broke has fewer fallbacks and no size, and must not pass a gate because of that.
        """
        status = "regression" if self._gates else "worse"
        failures = new_failures(self._old, self._new)
        for failure in failures:
            yield codec.fields_of(failure) | _row("failure", failure.failed_in, 0, 1, status)
        stop = new_stop(self._old, self._new)
        if stop is not None and (stop.event == "unfinished" or not failures):
            yield {"reason": stop.reason} | _row("failure", stop.failed_in, 0, 1, status)

    def _mismatches(self) -> Iterator[Row]:
        """Yields a row for each mismatch that is new, and for each that has gone."""
        old = Accuracy.of(self._old)
        new = Accuracy.of(self._new)
        old_causes = set(map(_cause, old.mismatches))
        new_causes = set(map(_cause, new.mismatches))
        status = "regression" if "accuracy" in self._gates else "worse"
        for mismatch in new.mismatches:
            if _cause(mismatch) not in old_causes:
                self._compared.add("accuracy")
                yield codec.fields_of(mismatch) | _row("mismatch", mismatch.source, 0, 1, status)
        for mismatch in old.mismatches:
            if not new.gaps and _cause(mismatch) not in new_causes:
                yield codec.fields_of(mismatch) | _row("mismatch", mismatch.source, 1, 0, "better")

    def _accuracy(self) -> Iterator[Row]:
        """Yields a row for the change in the output's SQNR, if both runs measured it.

        If either run left some of its program unchecked, only a loss in the rest is reported.
        """
        old = Accuracy.of(self._old)
        new = Accuracy.of(self._new)
        is_whole = not old.gaps and not new.gaps
        before = old.output_sqnr_db
        after = new.output_sqnr_db
        if not is_whole:
            common = [
                subject for subject in _OUTPUTS if old.done([subject]) and new.done([subject])
            ]
            before = old.lowest_db(common)
            after = new.lowest_db(common)
        if before is None or after is None:
            return
        # Above this figure, a change comes only from the order in which float32 sums are taken.
        baseline = min(before, _EXACT_ENOUGH_DB)
        loss = baseline - min(after, _EXACT_ENOUGH_DB)
        status = self._status("accuracy", baseline, baseline + loss)
        if is_whole or status == "regression":
            self._compared.add("accuracy")
        if is_whole:
            yield _row("accuracy", "output SQNR", before, after, status)
        elif loss > 0:
            yield _row("accuracy", "SQNR of what was compared", before, after, status)

    def _dropped_partitioners(self) -> Iterator[Row]:
        """Yields a row for each method that has lost its partitioner.

        Such a method has no fallback records, although every one of its ops has fallen back.
        """
        old = _unpartitioned(self._old)
        new = _unpartitioned(self._new)
        lowered = op_totals.counted(self._new, "lowered")
        for method in new.keys() - old.keys():
            count = op_totals.total(
                event.counts for event in lowered if event.method == method
            ).total()
            self._compared.add("fallback")
            status = self._status("fallback", 0, max(count, 1))
            yield codec.fields_of(new[method]) | _row("fallback", "every op", 0, count, status)

    def _fallbacks(self) -> Iterator[Row]:
        """Yields a row for each group of fallbacks that is new or has gone."""
        yield from self._dropped_partitioners()
        before = _recorded_fallbacks(self._old)
        after = _recorded_fallbacks(self._new)
        if before is None or after is None:
            yield from self._kernels()
            return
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
        """Compares the kernel calls instead of the fallbacks, where one side is a bare `.pte`.

        A `.pte` has no fallback records, but each kernel call in it is an op that fell back.
        """
        old = _op_counts(self._old, "final")
        new = _op_counts(self._new, "final")
        has_program = coverage.is_program(self._old) or coverage.is_program(self._new)
        if old is None or new is None or not has_program:
            return
        self._compared.add("fallback")
        added = new - old
        status = self._status("fallback", old.total(), old.total() + added.total())
        for op in added:
            yield _row("fallback", op, old[op], new[op], status) | {"op": op}

    def _weights(self) -> Iterator[Row]:
        """Yields a row for each weight whose size changed noticeably."""
        old = Size.of(self._old)
        new = Size.of(self._new)
        if old.parts and new.parts and old.programs == new.programs == 1:
            least = _LEAST_WEIGHT_SHARE * max(old.total, new.total)
            for name, before, after, part in grown_weights(old, new):
                if abs(after - before) < least:
                    continue
                status = "worse" if after > before else "better"
                yield asdict(part.place) | _row("weight", name, before, after, status)

    def _sizes(self) -> Iterator[Row]:
        """Yields rows for the delegate calls, the file's size and the planned memory."""
        names = {"partitions": "delegate calls", "size": ".pte", "memory": "planned arenas"}
        if any(span.data_bytes for span in (*self._old.serialized, *self._new.serialized)):
            names["size"] = ".pte and .ptd"
        old = _totals(self._old)
        new = _totals(self._new)
        for gate, name in names.items():
            if gate in old and gate in new:
                self._compared.add(gate)
                status = self._status(gate, old[gate], new[gate])
                yield _row(gate, name, old[gate], new[gate], status)

    def _latency(self) -> Iterator[Row]:
        """Yields a row for each method or input shape, and then the lines that made it slower."""
        for pair in self._pairing.pairs:
            before, after = pair.medians
            if pair.has_enough_calls:
                self._compared.add("latency")
            status = self._status("latency", before, after) if pair.has_changed else "noise"
            remark = pair.remark if pair.has_enough_calls else f"fewer than {MIN_CALLS} calls"
            about = {"shape": pair.new.shape, "reason": remark}
            yield about | _row("latency", pair.name, before, after, status)
            if status not in ("regression", "worse"):
                continue
            for line in slower_lines(pair):
                about = {"shape": pair.new.shape, "reason": text.shorten(line.name, 60)}
                row = _row("line time", pair.name, line.old_ns, line.new_ns, "worse")
                yield asdict(line.place) | about | row

    def _ops(self) -> Iterator[Row]:
        """Yields a row for each op whose count changed in the edge program or in the `.pte`."""
        for stage in ("edge", "final"):
            old = _op_counts(self._old, stage)
            new = _op_counts(self._new, stage)
            if old is None or new is None:
                continue
            for op in sorted(old | new):
                if old[op] != new[op]:
                    yield _row(f"{stage} ops", op, old[op], new[op], "changed") | {"op": op}

    def _passes(self) -> Iterator[Row]:
        """Yields a row for each pass that ran in only one of the runs."""
        old = Counter(span.name for span in model_passes(self._old))
        new = Counter(span.name for span in model_passes(self._new))
        if not old or not new:
            return
        for name in sorted(old.keys() ^ new.keys()):
            metric = "pass added" if new[name] else "pass removed"
            yield _row(metric, name, old[name], new[name], "changed")

    def _stages(self) -> Iterator[Row]:
        """Yields a row for the compile time. Each run is one sample, so a small change is noise."""
        old = time_by_stage(self._old).total()
        new = time_by_stage(self._new).total()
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

    def _worse_metrics(self) -> list[str]:
        """Lists the metrics that got worse, without those that only explain another metric."""
        metrics = dict.fromkeys(row["metric"] for row in self.rows if row["status"] == "worse")
        return [metric for metric in metrics if metric not in ("line time", "weight")]

    @property
    def has_failed(self) -> bool:
        """Whether a gate found a regression or, under `strict`, lacked some of its data."""
        return bool(self.regressions or (self._strict and self.gaps))

    def verdict(self) -> str:
        """Sums up the diff in a sentence. It gives no all-clear for a gate that had no data."""
        if self.regressions:
            return f"Regression: {', '.join(self.regressions)}."
        if self.has_failed:
            return f"Failed: {', '.join(self.unchecked or ['latency'])} could not be checked."
        if not self.rows and not self._compared:
            return "Nothing was compared: the two runs have no kind of record in common."
        differing = sum(row["status"] not in ("noise", "same") for row in self.rows)
        differences = text.plural(differing, "difference")
        if checked := [gate for gate in self._gates if gate not in self.unchecked]:
            scope = f" in {', '.join(checked)}" if self.unchecked or self.unjudged else ""
            return f"{differences}, and no regression{scope}."
        if worse := self._worse_metrics():
            return f"Worse: {', '.join(worse)}. {differences}."
        return f"{differences}."

    @property
    def gaps(self) -> list[str]:
        """A sentence on each thing that the gates could not check."""
        gaps = []
        if self.unchecked:
            gaps.append(f"not checked, since a run lacks the data: {', '.join(self.unchecked)}")
        if "accuracy" in self.unchecked:
            for age, run in (("old", self._old), ("new", self._new)):
                accuracy = Accuracy.of(run)
                if accuracy.was_asked and accuracy.gaps:
                    gaps.append(f"in the {age} run, {accuracy.gaps[0].removesuffix('.')}")
        if self.unjudged:
            why = f"latency not checked, since a run has fewer than {MIN_CALLS} such calls"
            gaps.append(f"{why}: {text.some(self.unjudged, 3)}")
        return gaps
