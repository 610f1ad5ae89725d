"""Finds the rewrites that make one method faster.

A rewrite is tried only if the profile says that it could gain enough. It is measured on a piece,
which has one op of each kind that it rewrites, with their neighbours. The winners then go into one
compile of the whole method, and only that is reported as a gain.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from passlight import text
from passlight.advice.changes import Change
from passlight.advice.situations import Situation
from passlight.events import Trial
from passlight.events.diagnoses import TrialOutcome
from passlight.experiments.model_graphs import ModelGraph
from passlight.experiments.other_sizes import calls_at_another_size, real_calls
from passlight.experiments.outcomes import Outcome
from passlight.experiments.pieces import Piece
from passlight.experiments.replays import Programs
from passlight.explain.tracebacks import summary_of
from passlight.findings import Advice
from passlight.graphs.snapshot import Row
from passlight.numerics.wrong_ops import referee
from passlight.running.runnables import MethodCall, graphs_of
from passlight.running.runner import Graphs
from passlight.tuning.builds import Build, Job, build_and_run, run_jobs
from passlight.tuning.costs import Costs
from passlight.tuning.programs import LEAST_GAIN, RightProgram
from passlight.tuning.timing import timed

TOGETHER = "all_that_gained"
_SMALL_SHARE = 0.5
"""A piece is worth its two compiles only if it has under this share of the method's ops."""


@dataclass(frozen=True)
class Rewrite:
    """One piece of advice as code for one method, or several of them together."""

    name: str
    change: Change
    saving: float = 0.0
    """The share of the method's time that it saves: at most, or else as far as it was measured."""
    is_recorded: bool = False
    """Whether it has been measured on the whole method, and so has its trial."""

    @property
    def rows(self) -> tuple[Row, ...]:
        """The ops that it changes."""
        return tuple(self.change.rows)


def _with_neighbours(graph: ModelGraph, ops: Sequence[Row]) -> list[Row]:
    """Adds the ops next to these, with which a rewritten op may come to share a delegate."""
    nodes = {row.node for row in ops}
    nodes |= {row.node for row in graph.ops if nodes & {one.node for one in graph.sources(row)}}
    nodes |= {source.node for row in ops for source in graph.sources(row)}
    return [row for row in graph.ops if row.node in nodes]


class MethodTuner:
    """Tries the advice for speed on one method. The program's other methods are never compiled."""

    def __init__(
        self, program: RightProgram, call: MethodCall, costs: Costs, advice: Sequence[Advice]
    ) -> None:
        """`call` is the method's call on export's examples, and `costs` is its profile."""
        self._program = program
        self._call = call
        self._costs = costs
        self._advice = advice
        self._method = call.method
        self._is_alone = len(program.recipe.methods) == 1
        self._recipe = program.recipe if self._is_alone else program.recipe.only(call.method)
        self._winners: dict[object, Rewrite] = {}
        """The best rewrite of each kind of op, by the first of those ops."""

    def _trial(self, rewrite: Rewrite, outcome: TrialOutcome, reason: str) -> Trial:
        trial = rewrite.change.trial("speed", rewrite.name, outcome, reason)
        return replace(trial, method=self._method)

    def _run(self, jobs: Sequence[Job]) -> list[Build]:
        return run_jobs(jobs, self._program.built.size_bytes or 0)

    def _checked(
        self, programs: Programs, graphs: Graphs, change: Change | None, calls: list[MethodCall]
    ) -> Build:
        """Compiles a program in this worker, and compares its outputs with those of `graphs`."""
        judge = referee(graphs, calls)
        if judge is None:
            return Build(Outcome(obstacle="it draws random numbers"))
        made, outputs = build_and_run(self._recipe, lambda: programs, change, calls)
        if made.binary is None:
            return made
        return replace(made, outcome=replace(made.outcome, symptom=judge(outputs)))

    def _build_piece(self, piece: Piece, call: MethodCall, change: Change | None) -> Build:
        try:
            programs = {self._method: piece.exported()}
            return self._checked(programs, graphs_of(programs), change, [call])
        except Exception as error:
            return Build(Outcome(obstacle=summary_of(error)))

    def job(self, rewrite: Rewrite) -> Job:
        """The compile of the whole method with a rewrite."""

        def work() -> Build:
            calls = [self._call, *real_calls(self._recipe), *calls_at_another_size(self._recipe)]
            program = self._recipe.methods[self._method].program
            assert program is not None, "`diagnose` keeps the exported programs"
            graphs = {self._method: self._program.graphs[self._method]}
            return self._checked({self._method: program}, graphs, rewrite.change, calls)

        return Job(f"{rewrite.name}, on {self._method}", work)

    def measured(self, rewrite: Rewrite, made: Build) -> Trial:
        """Times the whole method that `job` has compiled against the script's own."""
        outcome = made.outcome
        if made.binary is None:
            return self._trial(rewrite, "skipped", outcome.obstacle or "")
        if outcome.symptom is not None:
            reason = f"outputs {outcome.symptom.sqnr_db or 0:.0f} dB from the original's"
            return self._trial(rewrite, "worse", reason)
        timing = timed(
            rewrite.name, rewrite.change, self._program.binary, made.binary, [self._call]
        )
        if isinstance(timing, str):
            return self._trial(rewrite, "skipped", timing)
        return replace(
            self._trial(rewrite, timing.verdict, f"{timing.words}, same outputs"),
            latency_before_ns=timing.before_ns,
            latency_after_ns=timing.after_ns,
            size_before_bytes=self._program.built.size_bytes if self._is_alone else None,
            size_after_bytes=outcome.size_bytes if self._is_alone else None,
            partitions_before=self._program.partitions[self._method],
            partitions_after=outcome.partitions,
        )

    def _proposals(self) -> list[Rewrite]:
        """The rewrites that suit the method, with that of the costliest op first."""
        situation = Situation(self._recipe, lowered=self._program.built.lowered)
        rewrites = [
            Rewrite(advice.name, change, self._costs.share_of(change.rows))
            for advice in self._advice
            for change in advice.changes_for(situation)
        ]
        return sorted(rewrites, key=lambda rewrite: -rewrite.saving)

    @functools.cached_property
    def _graph(self) -> ModelGraph:
        inputs = self._call.inputs
        return ModelGraph(self._program.graphs[self._method], inputs, inputs, {})

    def _enter(self, rewrite: Rewrite) -> Iterator[Trial]:
        """Makes a rewrite that gains a winner, unless another one of the same op is as good.

        The earlier advice asks less of the device, so a later one must be clearly better.
        """
        rival = self._winners.setdefault(rewrite.change.at, rewrite)
        if rival is rewrite:
            return
        winner, loser = rival, rewrite
        if rewrite.saving >= rival.saving + LEAST_GAIN:
            winner, loser = rewrite, rival
        self._winners[rewrite.change.at] = winner
        if not loser.is_recorded:
            reason = f"{winner.name} does as well or better on {self._method}"
            yield self._trial(loser, "skipped", reason)

    def _on_whole(self, rewrites: Sequence[Rewrite]) -> Iterator[Trial]:
        builds = self._run(list(map(self.job, rewrites)))
        for rewrite, made in zip(rewrites, builds, strict=True):
            trial = self.measured(rewrite, made)
            yield trial
            if trial.outcome == "improved":
                saving = 1 - (trial.latency_after_ns or 0) / (trial.latency_before_ns or 1)
                yield from self._enter(replace(rewrite, saving=saving, is_recorded=True))

    def _on_a_piece(self, rivals: Sequence[Rewrite]) -> Iterator[Trial]:
        """Measures the rewrites of one op on a piece, or on the whole if no piece can tell."""
        graph = self._graph
        nodes = {row.node for row in rivals[0].rows}
        rows = [row for row in graph.ops if row.node in nodes]
        kinds = list({graph.likeness(row): row for row in reversed(rows)}.values())
        ops = _with_neighbours(graph, kinds)
        if not 0 < len(ops) < _SMALL_SHARE * len(graph.ops):
            yield from self._on_whole(rivals)
            return
        piece = graph.piece(ops)
        call = MethodCall(self._method, [given.value for given in piece.inputs])
        where = f"on a piece of {text.plural(len(ops), 'op')}"
        changes = {"no change": None} | {rewrite.name: rewrite.change for rewrite in rivals}
        unchanged, *builds = self._run(
            [
                Job(f"{name}, {where}", functools.partial(self._build_piece, piece, call, change))
                for name, change in changes.items()
            ]
        )
        untold = []
        for rewrite, made in zip(rivals, builds, strict=True):
            timing = None
            if unchanged.binary and made.binary and made.outcome.is_right:
                name = f"{rewrite.name}, {where}"
                timing = timed(name, rewrite.change, unchanged.binary, made.binary, [call])
            if timing is None or isinstance(timing, str):
                untold.append(rewrite)
                continue
            saving = timing.saved_ns * len(rows) / len(kinds) / self._costs.total_ns
            # A busy machine may hide a gain from the verdict, but not from the shortest times.
            if timing.verdict == "improved" or saving >= LEAST_GAIN:
                yield from self._enter(replace(rewrite, saving=saving))
            else:
                yield self._trial(rewrite, timing.verdict, f"{where}, {timing.words}")
        if len(rivals) > 1:
            yield from self._on_whole(untold)
        elif untold:
            # With no rival to choose from, the compile of all the winners can tell.
            yield from self._enter(untold[0])

    def screen(self) -> Iterator[Trial]:
        """Finds the winners, and yields the trial of each rewrite whose outcome is settled."""
        by_op: dict[object, list[Rewrite]] = {}
        for rewrite in self._proposals():
            if rewrite.saving >= LEAST_GAIN:
                by_op.setdefault(rewrite.change.at, []).append(rewrite)
            else:
                reason = f"its portable kernels take {rewrite.saving:.1%} of {self._method}'s time"
                yield self._trial(rewrite, "skipped", reason)
        for rivals in by_op.values():
            yield from self._on_a_piece(rivals)

    def finalist(self) -> Rewrite | None:
        """The winners as one change. None if that leaves nothing to measure."""
        order = [advice.name for advice in self._advice]
        winners = sorted(self._winners.values(), key=lambda winner: order.index(winner.name))
        if len(winners) > 1:
            changes = (winner.change for winner in winners)
            return Rewrite(TOGETHER, functools.reduce(Change.followed_by, changes))
        return next((winner for winner in winners if not winner.is_recorded), None)

    def confirm(self, finalist: Rewrite, made: Build) -> Iterator[Trial]:
        """Measures the finalist. If the winners fail together, each is measured alone."""
        trial = self.measured(finalist, made)
        yield trial
        if finalist.name == TOGETHER and trial.outcome != "improved":
            winners = list(self._winners.values())
            self._winners.clear()
            yield from self._on_whole([winner for winner in winners if not winner.is_recorded])
