"""The view of what `diagnose` found out: each problem's trials, cures and reproducer."""

from collections.abc import Sequence
from dataclasses import dataclass

from passlight import text
from passlight.events import Diagnosis, Event, Failure, Mismatch, Reproducer, RunWarning, Trial
from passlight.store.runs import Run

TURN_ON = "To shrink this and try remedies, run again with PASSLIGHT_VERBOSE=diagnose"


def cost_of(trial: Trial) -> str:
    """Says what a change does to the partitions and the size, as in `1 partition becomes 2`."""
    costs = []
    partitions = trial.partitions_after
    if partitions is not None and (partitions or trial.partitions_before):
        before = trial.partitions_before
        was = "" if before in (None, partitions) else f" in place of {before}"
        costs.append(text.plural(partitions, "partition") + was)
    if trial.size_after_bytes is not None and trial.about != "size":
        size = text.size(trial.size_after_bytes)
        earlier = text.size(trial.size_before_bytes or trial.size_after_bytes)
        costs.append(size if size == earlier else f"{size} in place of {earlier}")
    return ", ".join(costs)


def _share_left(trial: Trial) -> tuple[bool, float]:
    """A key that puts the largest gain in speed first, and gains in size after those."""
    if trial.about == "size":
        return True, (trial.size_after_bytes or 0) / (trial.size_before_bytes or 1)
    return False, (trial.latency_after_ns or 0) / (trial.latency_before_ns or 1)


@dataclass(frozen=True)
class Diagnosed:
    """One problem's experiments, or one program's trials for speed and size."""

    diagnosis: Diagnosis
    trials: Sequence[Trial]
    reproducer: Reproducer | None = None
    number: int | None = None
    """Which of the run's reproducers it has, from 1, if the run has several."""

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
    def repro(self) -> str | None:
        """Says how to get the reproducer, or why there is none."""
        if self.reproducer is None:
            return None
        if self.reproducer.path is None:
            return f"none: {self.reproducer.reason}"
        which = f" --number {self.number}" if self.number else ""
        return f"passlight repro{which} -o bug.py   ({self.reproducer.reason})"


class Collector:
    """Gathers each diagnosis with the trials and the reproducer that were written before it."""

    def __init__(self) -> None:
        self._trials: dict[str, list[Trial]] = {}
        self._reproducers: dict[str, Reproducer] = {}

    def add(self, event: Event) -> Diagnosed | None:
        """Takes the next record, and gives the result that it completes, if it completes one."""
        if isinstance(event, Trial):
            self._trials.setdefault(event.process, []).append(event)
        elif isinstance(event, Reproducer):
            self._reproducers[event.process] = event
        elif isinstance(event, Diagnosis):
            trials = self._trials.pop(event.process, [])
            return Diagnosed(event, trials, self._reproducers.pop(event.process, None))
        return None


def offered_reproducers(run: Run) -> list[Reproducer]:
    """The reproducers that have a script, in the order in which `--number` counts them."""
    return [reproducer for reproducer in run.events(Reproducer) if reproducer.path]


@dataclass(frozen=True)
class Experiments:
    """All that `diagnose` recorded in a run."""

    results: list[Diagnosed]
    could_help: bool
    """Whether the word was off, in a run that compiled something which it could replay."""

    @classmethod
    def of(cls, run: Run) -> "Experiments":
        """Builds the view from a run."""
        events = [*run.events(Trial), *run.events(Reproducer), *run.events(Diagnosis)]
        offered = offered_reproducers(run)
        collector = Collector()
        results = []
        for result in filter(None, map(collector.add, sorted(events, key=lambda e: e.time))):
            is_one_of_several = len(offered) > 1 and result.reproducer in offered
            number = offered.index(result.reproducer) + 1 if is_one_of_several else None  # type: ignore[arg-type]
            results.append(Diagnosed(result.diagnosis, result.trials, result.reproducer, number))
        words = (run.root.verbose if run.root else None) or ()
        has_compiled = any(span.kind == "stage" for span in run.spans)
        is_ingested = run.root is not None and run.root.ingested is not None
        return cls(results, has_compiled and not is_ingested and "diagnose" not in words)

    def about(self, problem: Failure | Mismatch | RunWarning) -> Diagnosed | None:
        """The experiments on one problem.

        A program that fails on export's examples is diagnosed then, and not again when the script's
        own call fails with the same error code.
        """
        for result in self.results:
            if result.diagnosis.problem == problem.reason:
                return result
        if not isinstance(problem, Failure) or problem.error_code is None:
            return None
        alike = (r for r in self.results if r.diagnosis.error_code == problem.error_code)
        return next((r for r in alike if problem.method in (None, r.diagnosis.method)), None)

    @property
    def tunings(self) -> list[Diagnosed]:
        """The trials for speed and size, for each program."""
        return [result for result in self.results if result.diagnosis.about == "speed"]
