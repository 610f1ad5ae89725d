"""Compares a program with its reference, and where they part, looks for the root cause.

The order matters, since each cause looks like the ones after it: the inputs, then the passes, then
state, and only then the delegates and kernels. Each later search takes the graph before it as
right, so one fault gives one mismatch. Nothing is a fault if the `.pte` gives the right answer.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from passlight.events import Mismatch, NumericsCompared, RunWarning, WarningCode
from passlight.events.accuracy import Source, Subject
from passlight.explain.compile_errors import summary_of
from passlight.explain.runtime_errors import missing_from
from passlight.graphs.ops import DELEGATE_CALL, target_name
from passlight.graphs.tensors import is_tensor
from passlight.numerics.cuts import KeepOut
from passlight.numerics.examples import EXAMPLES, RANDOM_INPUT, example_series
from passlight.numerics.findings import Finding, OwnFault, Progress, with_effect
from passlight.numerics.gaps import Gap
from passlight.numerics.judging import Judge
from passlight.numerics.pte_runner import Binary, RuntimeFailed, run_binary, runtime_registry
from passlight.numerics.runnables import Runnable
from passlight.numerics.site_ranking import against_float
from passlight.numerics.states import wrong_state
from passlight.numerics.trails import Series, Trail
from passlight.numerics.wrong_instructions import wrong_instructions
from passlight.numerics.wrong_passes import wrong_passes
from passlight.readers import pte

PTE = ".pte"
_LEAST_PATIENCE = 20.0
"""The runtime gets at least this many seconds before it is taken to hang."""
_TIMES_THE_REFERENCE = 2000
"""Portable kernels can be a thousand times slower than PyTorch's, and that is no hang."""


@dataclass(frozen=True)
class Compiled:
    """A program's trails by method, and its `.pte` if it has come that far."""

    trails: Mapping[str, Trail]
    keep_out: KeepOut
    not_in_a_fork: frozenset[str]
    """The backends whose runtime cannot be used in a worker."""
    program: pte.Program | None = None
    binary: Binary | None = None
    why_no_binary: str = "the script did not call to_executorch"


def _runtime_source(trail: Trail) -> Source:
    """What a gap on the runtime is put down to until its cause is known: a delegate or a kernel."""
    targets = (row.target for row in trail.checkpoints[-1].graph.rows)
    return "delegate" if DELEGATE_CALL in map(target_name, targets) else "kernel"


def _is_tagged_random(graph: Runnable) -> bool:
    tags = (tag for row in graph.all_rows() for tag in getattr(row.target, "tags", ()))
    return any(tag.name == "nondeterministic_seeded" for tag in tags)


def _is_all_nan(value: Any) -> bool:
    return is_tensor(value) and value.numel() > 1 and bool(value.isnan().all())


def user_outputs(series: Series, results: Sequence[Sequence[Any]]) -> list[Any]:
    """The runtime also returns the inputs that a method changes, ahead of its outputs."""
    outputs: list[Any] = []
    for call, result in zip(series.calls, results, strict=True):
        kinds = [kind for kind, _ in series.trails[call.method].reference.outputs]
        outputs += result[len(result) - kinds.count("USER_OUTPUT") :]
    return outputs


class SeriesCheck:
    """Compares one series of calls with the reference, and finds the root causes of a gap."""

    def __init__(self, compiled: Compiled, series: Series, inputs: str) -> None:
        self._compiled = compiled
        self.series = series
        self.inputs = inputs
        """What the records call the series' inputs."""
        self._method = series.calls[-1].method
        self._trail = series.trails[self._method]
        self._patience = _LEAST_PATIENCE
        """The seconds after which the runtime is taken to hang."""

    def progress(self, name: str, subject: Subject) -> Progress:
        """Announces the comparison of the `.pte`, or of a call."""
        return Progress(self._method, _runtime_source(self._trail), name, subject)

    def reference(self) -> Judge | str:
        """Runs the reference, and gives its judge, or else the reason why it cannot serve."""
        began = time.monotonic()
        try:
            judge = self.series.judge({})
        except Exception as error:
            return f"PyTorch cannot run the exported program: {summary_of(error)}"
        self._patience += _TIMES_THE_REFERENCE * (time.monotonic() - began)
        if any(map(_is_all_nan, judge.expected)):
            return "an output or a buffer is all NaN in PyTorch itself, so nothing can be compared"
        graphs = (self.series.trails[method].reference for method in self.series.methods)
        if any(map(_is_tagged_random, graphs)) and judge.is_random():
            return "the model draws random numbers"
        return judge

    def _boundaries(self, judge: Judge, pte_is_right: bool) -> Iterator[Finding]:
        """Compares the graph at each boundary, such as `edge`, with the reference."""
        for method in self.series.methods:
            for checkpoint in self.series.trails[method].checkpoints:
                if not checkpoint.is_boundary:
                    continue
                work = Progress(method, "pass", checkpoint.graph.name, "stage")
                yield work
                try:
                    judgement = judge.judge(self.series.run({method: checkpoint.graph}))
                except Exception as error:
                    yield work.skipped(f"PyTorch cannot run this graph: {summary_of(error)}")
                    continue
                if judgement.wrong and pte_is_right:
                    yield work.skipped("it means something else in PyTorch, and the .pte is right")
                else:
                    yield work.compared(judgement.gap, bool(judgement.wrong), self.inputs)

    def _lowered(self) -> dict[str, Runnable]:
        """Each method's graph as it went into `to_executorch`."""
        trails = self.series.trails
        return {
            name: trails[name].lowered or trails[name].checkpoints[-1].graph
            for name in self.series.methods
        }

    def _wrong_passes(self) -> Iterator[Finding]:
        for method in self.series.methods:
            yield Progress(method, "pass", "the search among the passes")
            graphs = [checkpoint.graph for checkpoint in self.series.trails[method].checkpoints]
            yield from wrong_passes(self.series, method, graphs)

    def _wrong_instructions(self, failed: bool) -> Iterator[Finding]:
        if obstacle := self._why_it_cannot_run():
            yield Progress(self._method, "kernel", "each delegate and kernel alone").skipped(
                obstacle
            )
            return
        for call, graph, state in self.series.steps(self._lowered()):
            has_cause = False
            keep_out = self._compiled.keep_out
            for finding in wrong_instructions(
                call.method, graph, call.inputs, state, failed, keep_out
            ):
                has_cause |= isinstance(finding, Mismatch)
                yield finding
            if has_cause:
                return

    def _last_runnable(self) -> tuple[dict[str, Runnable], Judge]:
        """Each method's last graph that PyTorch can run, and a judge with those as reference."""
        graphs = {
            name: self.series.trails[name].checkpoints[-1].graph for name in self.series.methods
        }
        try:
            return graphs, self.series.judge(graphs)
        except Exception:
            return self._lowered(), self.series.judge(self._lowered())

    def _causes(self, outputs: Sequence[Any] | None) -> Iterator[Finding]:
        graphs, judge = self._last_runnable()
        reference = self.series.judge({})
        if reference.judge(judge.expected).wrong:
            yield from self._wrong_passes()
        if outputs is None or not judge.judge(outputs).wrong:
            return
        yield Progress(self._method, "state", "the search in the state")
        in_state = list(wrong_state(self.series, graphs, outputs))
        yield from in_state or self._wrong_instructions(failed=False)

    def causes(self, outputs: Sequence[Any] | None, gap: Gap) -> Iterator[Finding]:
        """The root causes of a gap, in the runtime's outputs or else in the last graph's."""
        has_cause = False
        is_complete = True
        for finding in self._causes(outputs):
            if isinstance(finding, Mismatch):
                finding = with_effect(replace(finding, method=finding.method or self._method), gap)
                has_cause = True
            elif isinstance(finding, OwnFault | NumericsCompared):
                is_complete = False
            yield finding
        if not has_cause and outputs is not None:
            yield with_effect(self._unexplained(is_complete), gap)

    def _unexplained(self, is_complete: bool) -> Mismatch:
        """The mismatch for a gap whose cause the searches did not find."""
        if not is_complete:
            reason = "the cause is not known, because a part of the search for it was skipped"
            return Mismatch(method=self._method, source=_runtime_source(self._trail), reason=reason)
        is_stateful = any(self.series.buffers[method] for method in self.series.methods)
        reason = (
            "each delegate and kernel that can run alone is right, so the gap comes from how "
            f"they are put together: {'the state, ' if is_stateful else ''}the memory plan, "
            "control flow, or sizes that change"
        )
        return Mismatch(
            method=self._method, source="state" if is_stateful else "pass", reason=reason
        )

    def _why_it_cannot_run(self) -> str | None:
        """Says why a worker cannot run these methods on this host's runtime, if it cannot."""
        program = self._compiled.program
        if program is None:
            return self._compiled.why_no_binary
        registry = runtime_registry()
        for name in self.series.methods:
            method = program.methods[name]
            for missing in missing_from(registry, method, ()):
                return missing.reason("this host's runtime")
            for backend in sorted(self._compiled.not_in_a_fork & method.delegates().keys()):
                return f"{backend} cannot run in the forked process that passlight uses"
        return None

    def _run_binary(self, work: Progress) -> Iterator[Finding | list[Any]]:
        """Runs the `.pte`. Gives its outputs as a list, or findings that say why it has none."""
        binary = self._compiled.binary
        if binary is None:
            yield work.skipped(self._compiled.why_no_binary)
            return
        if obstacle := self._why_it_cannot_run():
            yield work.skipped(obstacle)
            return
        try:
            yield user_outputs(self.series, run_binary(binary, self.series.calls, self._patience))
        except RuntimeFailed as error:
            reason = f"on {self.inputs}, {self._method} {error}"
            yield work.skipped(reason)
            yield from self.failure_causes(reason, error.is_crash)

    def failure_causes(self, reason: str, is_crash: bool) -> Iterator[Finding]:
        """Finds the op that the runtime fails on. A crash is a mismatch, and an error a warning."""
        for finding in self._wrong_instructions(failed=True):
            if not isinstance(finding, Mismatch):
                yield finding
                continue
            if is_crash:
                yield replace(finding, effect=reason)
            else:
                yield RunWarning(
                    method=finding.method,
                    code=WarningCode.CANNOT_RUN,
                    reason=finding.reason,
                    hint=finding.hint,
                    place=finding.place,
                )
            return
        yield RunWarning(method=self._method, code=WarningCode.CANNOT_RUN, reason=reason)

    def whole(self, searches: bool, with_float: bool) -> Iterator[Finding]:
        """Compares every boundary and the `.pte`, and with `with_float` the float model too.

        With `searches`, it then looks for the causes of a gap.
        """
        work = self.progress(PTE, "program")
        yield work
        if isinstance(judge := self.reference(), str):
            yield work.skipped(judge)
            return
        if with_float:
            yield from against_float(self.series, self.inputs, judge.expected)
        outputs = None
        for item in self._run_binary(work):
            if isinstance(item, list):
                outputs = item
            else:
                yield item
        final = judge.judge(self._last_runnable()[1].expected if outputs is None else outputs)
        yield from self._boundaries(judge, outputs is not None and not final.wrong)
        if outputs is not None:
            yield work.compared(final.gap, bool(final.wrong), self.inputs)
        if final.wrong and searches:
            yield from self.causes(outputs, final.gap)


def check_examples(compiled: Compiled) -> Iterator[Finding]:
    """Checks each method on the inputs that it was exported with."""
    trails = {name: trail for name, trail in compiled.trails.items() if trail.examples is not None}
    for method in compiled.trails.keys() - trails.keys():
        work = Progress(method, _runtime_source(compiled.trails[method]), PTE, "program")
        yield work.skipped("the exported program has no example inputs")
    explained: set[str | None] = set()
    for series, is_random in example_series(trails):
        check = SeriesCheck(compiled, series, RANDOM_INPUT if is_random else EXAMPLES)
        for finding in check.whole(explained.isdisjoint(series.methods), with_float=not is_random):
            if isinstance(finding, Mismatch):
                explained.add(finding.method)
            yield finding
