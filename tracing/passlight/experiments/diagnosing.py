"""Diagnoses one problem in a worker: shrinks it, tries the remedies, and writes the reproducer."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from passlight import text
from passlight.advice import trial_order
from passlight.advice.dtypes import INPUT_DTYPES
from passlight.advice.example_source import flat_examples
from passlight.advice.input_sizes import DYNAMIC_SHAPES, LARGER_MAX, SMALLER_MIN
from passlight.advice.recipes import EXPORT
from passlight.advice.situations import Situation
from passlight.events import Diagnosis, Failure, Mismatch, Place, RunWarning, Trial
from passlight.events.common import NOWHERE
from passlight.events.diagnoses import About
from passlight.experiments.blame import blame
from passlight.experiments.curing import Behind, Curer, Step
from passlight.experiments.model_graphs import ModelGraph
from passlight.experiments.outcomes import Outcome
from passlight.experiments.plain_calls import PlainCall, plain_call
from passlight.experiments.replays import Replayer
from passlight.experiments.reproducing import Reproduction, Written
from passlight.experiments.shrinking import Shrinker, Shrunk
from passlight.findings import Advice, Finding
from passlight.rules.wrong_ops import REFUSED_INPUTS, UNTRACEABLE
from passlight.running import worker
from passlight.running.runnables import MethodCall, State
from passlight.running.runner import refusal
from passlight.running.symptoms import RUNTIME, Symptom

Problem = Failure | Mismatch | RunWarning
_REFUSALS = ("NotSupported", "InvalidArgument")
"""The error codes with which the runtime refuses an input's sizes or its dtype."""
_NEED_A_RUNNING_MODULE = (DYNAMIC_SHAPES.name, LARGER_MAX.name, SMALLER_MIN.name)


@dataclass(frozen=True)
class Case:
    """A problem, with all that is known of it before the experiments."""

    symptom: Symptom
    method: str | None = None
    calls: Sequence[MethodCall] = ()
    """The calls that lead to the problem. Empty if the problem comes before any call."""
    state: State = field(default_factory=dict)
    """The buffers as they are before the last call."""
    problem: Problem | None = None
    """The record that reported the problem, once there is one."""
    shrunk_to: Sequence[str] = ()
    """The names of the fewest nodes that show the problem, if it has been shrunk already."""
    is_explained: bool = False
    """Whether the problem's cause is known, so that the piece need not be described."""
    is_the_callers: bool = False
    """True if the fault is in how the script calls the program."""
    examples_at: Place | None = None
    """For a failure in export, the script's line that made the examples."""

    @property
    def about(self) -> About:
        """What the records of its experiments say that they are about."""
        return "mismatch" if isinstance(self.problem, Mismatch) else "failure"

    @property
    def place(self) -> Place:
        """Where the problem's record puts it."""
        return self.problem.place if self.problem else NOWHERE

    def about_record(self, record: Problem) -> "Case":
        """The case of a problem that a record has explained."""
        return replace(
            self,
            problem=record,
            # A pass that is blamed may only be the first to show what the ops need to go wrong.
            is_explained=bool(self.shrunk_to) or getattr(record, "source", None) != "pass",
        )


def graph_of(replayer: Replayer, method: str, case: Case) -> ModelGraph | None:
    """A method's graph with the values of the case's last call. None if it cannot be cut."""
    given = replayer.recipe.methods[method]
    if given.graph is None or given.examples is None:
        return None
    inputs = case.calls[-1].inputs if case.calls else given.examples
    # Only compiling sees autograd, and not in the blocks under `no_grad`, which have been inlined.
    may_see_grad = case.symptom.stage != RUNTIME and given.graph.edited_rows is None
    has_grad = may_see_grad and any(stage.modes.get("grad") for stage in replayer.recipe.stages)
    return ModelGraph(given.graph, given.examples, inputs, case.state, has_grad)


def _shrunk(replayer: Replayer, case: Case) -> tuple[Shrinker, Shrunk] | None:
    """Shrinks the case in its own method, or else in the first method that shows the symptom."""
    methods = replayer.recipe.methods
    for method in [case.method] if case.method in methods else methods:
        assert method is not None
        if (graph := graph_of(replayer, method, case)) is None:
            continue
        shrinker = Shrinker(replayer, method, graph, case.symptom)
        suspects = graph.ops_at(case.place)
        known = [row for row in graph.ops if row.node.name in case.shrunk_to]
        if case.is_the_callers:
            # The line that the input does not suit is what a reproducer should have.
            known = suspects
        shrunk = shrinker.as_it_is(known) or shrinker.shrink(graph.ops, suspects)
        if shrunk is not None:
            return shrinker, shrunk
    return None


def _plain_call(replayer: Replayer, case: Case) -> PlainCall:
    """Calls the module without export: on the call that has failed, or on its examples."""
    methods = replayer.recipe.methods
    call = methods.get(case.method or "", next(iter(methods.values()))).export
    has_failed_call = bool(case.calls) and case.symptom.kind != "wrong"
    if call is None or (case.calls and not case.is_the_callers and not has_failed_call):
        return PlainCall()
    inputs = case.calls[-1].inputs if case.calls else None
    if inputs is not None and len(inputs) != len(flat_examples(call)):
        return PlainCall()
    replayer.announce("calling the module without export")
    plain = plain_call(call, inputs)
    # A module may run only under export, as one with a custom op that has no kernel does.
    is_same_line = text.model_line(plain.place) == text.model_line(case.place)
    ran_the_model = has_failed_call or case.symptom.stage == EXPORT
    is_the_cause = case.is_the_callers or (ran_the_model and is_same_line)
    return plain if is_the_cause else replace(plain, refusal=None)


def _advice_for(
    replayer: Replayer, case: Case, plain: PlainCall, cures: Sequence[Advice]
) -> Sequence[Advice]:
    """The advice that could help. Little can, if PyTorch itself refuses the inputs."""
    if case.is_the_callers:
        return [INPUT_DTYPES] if plain.refusal else trial_order.FOR_CALLS
    if plain.refusal:
        return [] if case.calls else trial_order.FOR_REFUSED_EXAMPLES
    methods = replayer.recipe.methods
    graphs = {name: method.graph for name, method in methods.items() if method.graph}
    return [] if graphs and refusal(graphs, case.calls) else cures


@dataclass(frozen=True)
class _Treatment:
    """Tries the advice for a case, and for each problem that a change uncovers behind it."""

    about: About
    built: Outcome
    cures: Sequence[Advice]

    def trials(
        self,
        replayer: Replayer,
        case: Case,
        shrunk: Shrunk | None,
        blamed: Finding | None,
        plain: PlainCall,
        steps: Sequence[Step] = (),
    ) -> Iterator[Trial]:
        """Yields the trial of each change that is tried after these steps."""
        situation = Situation(
            replayer.recipe,
            case.symptom,
            shrunk.piece.ops if shrunk else (),
            (shrunk.outcome if shrunk else self.built).lowered,
            calls=case.calls,
            is_refused_call=case.is_the_callers,
            has_odd_outputs=plain.has_odd_outputs,
            borne_out=[advice.name for advice in blamed.candidates] if blamed else (),
        )
        go_on = functools.partial(self._behind, replayer, case)
        curer = Curer(replayer, self.about, situation, shrunk, self.built, go_on, steps)
        return curer.trials(_advice_for(replayer, case, plain, self.cures))

    def _behind(
        self, replayer: Replayer, case: Case, steps: Sequence[Step], symptom: Symptom
    ) -> Behind:
        behind = Behind()
        work = functools.partial(self._go_on, replayer, case, steps, symptom)
        with contextlib.suppress(worker.Crashed, worker.Stalled):
            for item in worker.in_fork(work, worker.INNER_SECONDS):
                if isinstance(item, Behind):
                    behind = item
                else:
                    # The name of an attempt, or its span.
                    worker.send(item)
        return behind

    def _go_on(
        self, replayer: Replayer, case: Case, steps: Sequence[Step], symptom: Symptom
    ) -> Iterator[Behind]:
        """Makes the last step in this worker, and diagnoses the problem that is then left."""
        replayer = replayer.after(steps[-1].change)
        # The runtime may refuse the same call for a second reason.
        is_refused = case.is_the_callers and symptom.error_code in _REFUSALS
        case = replace(case, symptom=symptom, shrunk_to=(), is_the_callers=is_refused)
        searcher = _searcher(replayer, case)
        found = None if is_refused else _shrunk(searcher, case)
        blamed = found and blame(searcher, *found)
        shrunk = found and found[1]
        plain = PlainCall() if found else _plain_call(replayer, case)
        behind = Behind(blamed.place if blamed else NOWHERE)
        yield behind
        for trial in self.trials(replayer, case, shrunk, blamed, plain, steps):
            is_better = trial.outcome == "improved" and behind.best is None
            if is_better or trial.outcome == "cured":
                behind = replace(behind, best=trial)
                yield behind


def _searcher(replayer: Replayer, case: Case) -> Replayer:
    """The replayer for shrinking a case, which compares outputs only if those are its problem."""
    is_wrong = case.symptom.kind == "wrong"
    referee = replayer.referee if is_wrong else None
    return replace(replayer, referee=referee, loads_quantized_kernels=is_wrong)


def _with_refusal(diagnosis: Diagnosis, case: Case, plain: PlainCall) -> Diagnosis:
    """Adds to a diagnosis that the module fails without export too."""
    inputs = "this call's inputs" if case.calls else "these examples"
    reason = f"the module fails on {inputs} in plain PyTorch too, without export: {plain.refusal}"
    diagnosis = replace(diagnosis, extent="module", reason=reason)
    if case.problem and case.problem.advice not in (None, *_NEED_A_RUNNING_MODULE):
        return diagnosis
    said = Finding(REFUSED_INPUTS, reason).fields()
    return replace(diagnosis, hint=said["hint"], advice=said["advice"])


def _as_whole(diagnosis: Diagnosis, case: Case, plain: PlainCall) -> Diagnosis:
    """Marks a diagnosis as of the whole program. A line that only export fails on is advised."""
    diagnosis = replace(diagnosis, extent="whole")
    lacks_advice = case.problem is not None and case.problem.advice is None
    if case.symptom.stage == EXPORT and plain.has_returned and case.place.op and lacks_advice:
        said = Finding(UNTRACEABLE, "").fields()
        return replace(diagnosis, hint=said["hint"], advice=said["advice"])
    return diagnosis


def _with_blame(diagnosis: Diagnosis, case: Case, blamed: Finding) -> Diagnosis:
    """Adds to a diagnosis what its piece shows."""
    # A failure's hint speaks of the failure's own line.
    keeps_place = (
        case.about == "failure" and case.problem and case.problem.hint and case.place.model_file
    )
    place = case.place if keeps_place else blamed.place
    said = blamed.fields()
    return replace(
        diagnosis, reason=blamed.reason, place=place, hint=said["hint"], advice=said["advice"]
    )


def diagnose(
    replayer: Replayer,
    case: Case,
    built: Outcome,
    backends_cures: Sequence[Advice],
    allows_real_values: bool,
) -> Iterator[Diagnosis | Trial | Written]:
    """Yields the diagnosis as soon as it is known, and then the trials and the reproducer.

    `built` has the partitions and the size of the script's own program, if that was built.
    """
    searcher = _searcher(replayer, case)
    diagnosis = Diagnosis(about=case.about, extent="piece", error_code=case.symptom.error_code)
    shrinker, shrunk = _shrunk(searcher, case) or (None, None)
    plain = PlainCall() if shrunk and not case.is_the_callers else _plain_call(replayer, case)
    if plain.refusal:
        diagnosis = _with_refusal(diagnosis, case, plain)
    reproduction = None
    blamed = None
    if shrinker is not None and shrunk is not None:
        if not case.is_explained and (case.about == "failure" or len(shrunk.piece.ops) > 1):
            blamed = blame(searcher, shrinker, shrunk)
            diagnosis = _with_blame(diagnosis, case, blamed)
        yield diagnosis
        reproduction = Reproduction(searcher, case.about, shrunk, allows_real_values)
    elif plain.refusal:
        yield diagnosis if case.calls else replace(diagnosis, made_at=case.examples_at)
    else:
        built = searcher.whole("the whole program, unchanged", case.calls)
        if not case.symptom.is_like(built.symptom):
            reason = built.obstacle or "compiling and calling it again does not show the problem"
            yield replace(diagnosis, extent="not_shown", reason=reason)
            return
        yield _as_whole(diagnosis, case, plain)
    treatment = _Treatment(case.about, built, trial_order.cures(backends_cures))
    yield from treatment.trials(replayer, case, shrunk, blamed, plain)
    if reproduction is not None:
        replayer.announce("checking the reproducer in a new process")
        yield reproduction.finish()
