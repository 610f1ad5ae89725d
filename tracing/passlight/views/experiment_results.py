"""The view of what `diagnose` found out: each problem's trials, cures and reproducer."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from passlight import text
from passlight.events import Diagnosis, Event, Failure, Mismatch, Reproducer, RunWarning, Trial
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.commands import command_on

Problem = Failure | Mismatch | RunWarning
P = TypeVar("P", bound=Problem)

GAINS = {"accuracy": "more accurate", "speed": "faster", "size": "smaller"}
"""What a gain is called, by what its trial is about."""
TURN_ON = "To shrink this and try remedies, run again with PASSLIGHT_VERBOSE=diagnose"
OUTSTANDING = (
    "Failed calls, speed and size are diagnosed at the script's end, which was not reached."
)


def cost_of(trial: Trial) -> str:
    """Says what a change does to the partitions and the size, as in `1 partition becomes 2`."""
    costs = []
    partitions = trial.partitions_after
    if partitions is not None and (partitions or trial.partitions_before):
        before = trial.partitions_before
        was = "" if before in (None, partitions) else f" in place of {before}"
        costs.append(text.plural(partitions, "partition") + was)
    if trial.size_after_bytes is not None and trial.about not in ("size", "accuracy"):
        size = text.size(trial.size_after_bytes)
        earlier = text.size(trial.size_before_bytes or trial.size_after_bytes)
        costs.append(size if size == earlier else f"{size} in place of {earlier}")
    return ", ".join(costs)


def _share_left(trial: Trial) -> tuple[int, float]:
    """A key that puts gains in accuracy first, then the largest in speed, and then in size."""
    if trial.about == "accuracy":
        return 0, -(trial.sqnr_db or 0)
    if trial.about == "size":
        return 2, (trial.size_after_bytes or 0) / (trial.size_before_bytes or 1)
    return 1, (trial.latency_after_ns or 0) / (trial.latency_before_ns or 1)


@dataclass(frozen=True)
class Diagnosed:
    """One problem's experiments, or one program's trials for speed and size."""

    diagnosis: Diagnosis
    trials: Sequence[Trial]
    reproducer: Reproducer | None = None
    number: int | None = None
    """Which of the run's reproducers it has, from 1, if the run has several."""
    command: str = "passlight repro"
    """The command that reads its run's reproducers."""

    @property
    def cures(self) -> list[Trial]:
        """The changes that cured the problem, the mildest first."""
        return [trial for trial in self.trials if trial.outcome == "cured"]

    @property
    def gains(self) -> list[Trial]:
        """The changes that made the program faster or smaller, the best first."""
        return sorted((t for t in self.trials if t.outcome == "improved"), key=_share_left)

    @property
    def others(self) -> list[Trial]:
        """The changes that did not help."""
        return [trial for trial in self.trials if trial.outcome not in ("cured", "improved")]

    @property
    def hint(self) -> str | None:
        """The advice that no trial has carried out on the program, marked as that."""
        has_helped = any(trial.remedy == self.diagnosis.advice for trial in self.gains)
        return (
            f"{self.diagnosis.hint} (untried)" if self.diagnosis.hint and not has_helped else None
        )

    @property
    def tried(self) -> str | None:
        """Says what was tried to no avail. If nothing helped, it names the changes."""
        if not self.others:
            return None
        if self.cures or self.gains:
            return f"{text.plural(len(self.others), 'other change')}, which did not help"
        names = text.some(dict.fromkeys(trial.remedy for trial in self.others), 8)
        return f"{text.plural(len(self.others), 'change')}, and none helped: {names}"

    @property
    def limit(self) -> str | None:
        """Says why the experiments tell less than they might, if they do."""
        diagnosis = self.diagnosis
        if diagnosis.extent == "not_shown":
            return f"not diagnosed: {diagnosis.reason}"
        if diagnosis.extent == "cut_short":
            return f"cut short: {diagnosis.reason}"
        if diagnosis.extent == "whole" and diagnosis.about in ("failure", "mismatch"):
            return "it was not shrunk, since no piece of the exported program shows it"
        return None

    @property
    def apply(self) -> str | None:
        """Says how to have the changes made with no edit to the script, if any of them helped."""
        helped = [trial for trial in (*self.cures, *self.gains) if trial.edits]
        if not helped:
            return None
        only = f" --only {helped[0].remedy}" if all(one.costs_accuracy for one in helped) else ""
        return f"passlight apply{only} -- COMMAND   (your unmodified command; nothing to paste)"

    @property
    def repro_command(self) -> str | None:
        """The command that writes the reproducer, if there is one."""
        if self.reproducer is None or self.reproducer.path is None:
            return None
        which = f" --number {self.number}" if self.number else ""
        return f"{self.command}{which} -o bug.py"

    @property
    def repro(self) -> str | None:
        """Says how to get the reproducer, or why there is none."""
        if self.reproducer is None:
            return None
        if self.repro_command is None:
            return f"none: {self.reproducer.reason}"
        return f"{self.repro_command}   ({self.reproducer.reason})"


class Collector:
    """Gathers each diagnosis with the earlier trials and reproducer of the same problem."""

    def __init__(self) -> None:
        self._trials: dict[Hashable, list[Trial]] = {}
        self._reproducers: dict[Hashable, Reproducer] = {}

    def add(self, event: Trial | Reproducer | Diagnosis) -> Diagnosed | None:
        """Takes the next record, and gives the result that it completes, if it completes one."""
        key = event.process, event.problem_id
        if isinstance(event, Diagnosis):
            return Diagnosed(event, self._trials.pop(key, []), self._reproducers.pop(key, None))
        if isinstance(event, Trial):
            self._trials.setdefault(key, []).append(event)
        else:
            self._reproducers[key] = event
        return None


def offered_reproducers(run: Run) -> list[Reproducer]:
    """The reproducers that have a script, in the order in which `--number` counts them."""
    return [reproducer for reproducer in run.events(Reproducer) if reproducer.path]


def _recurs(diagnosed: Problem, diagnosis: Diagnosis, problem: Problem) -> bool:
    """Whether a problem is one that was diagnosed already, and so got no experiments of its own.

    That is so for the same rule at the same line. It is also so for a call that fails with the same
    error code as its program did on export's examples.
    """
    if problem.process != diagnosed.process or problem.method not in (None, diagnosis.method):
        return False
    lines = {(one.place.model_file, one.place.model_line) for one in (diagnosed, problem)}
    if isinstance(problem, Failure) and problem.error_code is not None:
        programs = {diagnosed.program, problem.program} - {None}
        may_be_same = len(lines - {(None, None)}) < 2 and len(programs) < 2
        return may_be_same and problem.error_code == diagnosis.error_code
    is_same_kind = type(problem) is type(diagnosed) and problem.code == diagnosed.code
    is_same_op = problem.place.op == diagnosed.place.op and len(lines) == 1
    return is_same_kind and is_same_op and problem.place.model_file is not None


@dataclass(frozen=True)
class Experiments:
    """All that `diagnose` recorded in a run."""

    results: list[Diagnosed]
    by_problem: dict[str | None, Diagnosed]
    """The experiments on each problem that has any, by its `problem_id`."""
    could_help: bool
    """Whether the word was off, in a run that compiled something which it could replay."""
    are_outstanding: bool
    """Whether the script has not reached its end, where the last experiments are made."""

    @classmethod
    def of(cls, run: Run) -> "Experiments":
        """Builds the view from a run."""
        collector = Collector()
        events: list[Trial | Reproducer | Diagnosis] = [*run.events(Trial), *run.events(Reproducer)]
        events = sorted([*events, *run.events(Diagnosis)], key=lambda event: event.time)
        completed = filter(None, map(collector.add, events))
        results = [replace(result, command=command_on(run, "repro")) for result in completed]
        offered = offered_reproducers(run)
        for position, result in enumerate(results if len(offered) > 1 else ()):
            if result.reproducer is not None and result.reproducer.path:
                results[position] = replace(result, number=offered.index(result.reproducer) + 1)
        can_replay = coverage.has_compiled(run) and not coverage.is_ingested(run)
        could_help = can_replay and not run.recorded_anywhere("diagnose")
        is_unfinished = bool(run.root and run.root.unfinished and run.serialized)
        are_outstanding = is_unfinished and run.recorded_anywhere("diagnose")
        return cls(results, _by_problem(run, results), could_help, are_outstanding)

    def about(self, problem: Event) -> Diagnosed | None:
        """The experiments on one problem."""
        return self.by_problem.get(problem.problem_id) if isinstance(problem, Problem) else None

    def located(self, problem: P) -> P:
        """Returns the problem at the place where its experiments found it, if they found one."""
        result = self.about(problem)
        if result is None or result.diagnosis.place.model_file is None:
            return problem
        return replace(problem, place=result.diagnosis.place)

    @property
    def tunings(self) -> list[Diagnosed]:
        """The trials for speed and size, for each program."""
        return [result for result in self.results if result.diagnosis.about == "speed"]


def _by_problem(run: Run, results: Sequence[Diagnosed]) -> dict[str | None, Diagnosed]:
    """Gives each problem its own experiments, or else the last ones on the problem it repeats."""
    own = {result.diagnosis.problem_id: result for result in results}
    problems: list[Problem] = [*run.events(RunWarning), *run.events(Mismatch), *run.events(Failure)]
    joined = {}
    earlier: list[tuple[Problem, Diagnosed]] = []
    for problem in sorted(problems, key=lambda problem: problem.time):
        if result := own.get(problem.problem_id):
            joined[problem.problem_id] = result
            earlier.append((problem, result))
            continue
        for diagnosed, result in earlier:
            if _recurs(diagnosed, result.diagnosis, problem):
                joined[problem.problem_id] = result
    return joined
