"""Runs the experiments of `diagnose` in a worker, within their time budget, and records them."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from passlight.advice.recipes import Recipe
from passlight.backends.registry import CURES, HOSTS, REWRITES
from passlight.errors import uncaught_exception
from passlight.events import Context, Diagnosis, Reproducer, Trial
from passlight.experiments.diagnosing import Case, Problem, diagnose
from passlight.experiments.outcomes import Outcome
from passlight.experiments.replays import Replayer
from passlight.experiments.reproducing import Written
from passlight.numerics.quantizer_trials import try_advice
from passlight.numerics.reports import QuantizerAdvice
from passlight.numerics.wrong_ops import referee
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.running import worker
from passlight.running.budget import Budget
from passlight.store import run_folder
from passlight.tuning import schedule
from passlight.tuning.programs import RightProgram

MOST_PROBLEMS = 8

R = TypeVar("R", Diagnosis, Reproducer, Trial)


def _about(problem: Problem, record: R) -> R:
    """Returns the record of an experiment, with the problem that it is about."""
    return replace(record, problem=problem.reason, problem_id=problem.problem_id)


def _with_hint(diagnosis: Diagnosis, problem: Problem) -> Diagnosis:
    """Returns the diagnosis with its problem's hint, unless it has found a better one."""
    if diagnosis.hint:
        return diagnosis
    return replace(diagnosis, hint=problem.hint, advice=problem.advice)


def _with_stages(trial: Trial, recipe: Recipe) -> Trial:
    """Returns a trial with the script's calls that `passlight apply` is to change."""
    return replace(trial, stages=recipe.refs(trial.method))


def _replayer(recipe: Recipe) -> Replayer:
    return Replayer(recipe.completed(), referee, HOSTS, announce=worker.send)


class Diagnoses(SessionState):
    """Diagnoses the problems that it is handed. Without the word `diagnose`, it does nothing."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._budget = Budget(self.recorder, "diagnose", self.recorder.settings.diagnose_timeout)
        self._problems: list[object] = []
        self._saved = 0

    def diagnose(self, recipe: Recipe | None, case: Case, built: Outcome | None = None) -> None:
        """Shrinks a problem, tries the advice and writes a reproducer, once for each problem."""
        problem = case.problem
        assert problem is not None, "a case is diagnosed once it has been recorded"
        symptom = case.symptom
        key = (problem.code, symptom.signature, symptom.logged, case.place, case.method)
        # Without a line, nothing shows that two problems are the same one.
        is_known = key in self._problems and case.place.model_file is not None
        if not self.tracing.wants("diagnose") or is_known:
            return
        self._problems.append(key)
        diagnosis = _with_hint(Diagnosis(about=case.about, extent="cut_short"), problem)
        with self.recorder.inside(context=Context(method=case.method)):
            if recipe is None:
                reason = "passlight did not see all the steps that made this program"
                diagnosis = replace(diagnosis, extent="not_shown", reason=reason)
            elif len(self._problems) > MOST_PROBLEMS:
                reason = f"only the first {MOST_PROBLEMS} problems of a run are diagnosed"
                diagnosis = replace(diagnosis, reason=reason)
            else:
                diagnosis = self._experiment(_replayer(recipe), case, problem, built or Outcome())
            self.recorder.emit(_about(problem, diagnosis))

    def _experiment(
        self, replayer: Replayer, case: Case, problem: Problem, built: Outcome
    ) -> Diagnosis:
        allows_real_values = self.recorder.settings.repro_values is not None
        diagnosis = Diagnosis(about=case.about, extent="cut_short")
        trials = []
        reproducers = []
        for item in self._run(lambda: diagnose(replayer, case, built, CURES, allows_real_values)):
            if isinstance(item, Diagnosis):
                diagnosis = item
            elif isinstance(item, Trial):
                trials.append(_with_stages(item, replayer.recipe))
            elif isinstance(item, Written):
                reproducers.append(self._save(item))
            elif isinstance(item, str):
                reason = "; ".join(filter(None, [diagnosis.reason, item]))
                diagnosis = replace(diagnosis, extent="cut_short", reason=reason)
        # Any of a piece's ops may be blamed, so the one that a cure changes is the one to name.
        place = diagnosis.place if diagnosis.place.op else case.place
        cured = [trial.place for trial in trials if trial.outcome == "cured" and trial.place.op]
        if cured and cured[0].node != place.node:
            place = cured[0]
            diagnosis = replace(diagnosis, place=place)
        for trial in trials:
            self.recorder.emit(_about(problem, replace(trial, place=place)))
        for reproducer in reproducers:
            self.recorder.emit(_about(problem, reproducer))
        tried = {trial.remedy for trial in trials if trial.outcome != "skipped"}
        # Advice that was tried is no longer a hint: its trial says whether it works.
        return diagnosis if problem.advice in tried else _with_hint(diagnosis, problem)

    def try_quantizer(
        self, recipe: Recipe, batches: Sequence[Sequence[Any]], advice: QuantizerAdvice
    ) -> None:
        """Quantizes the model again with the code that a mismatch's hint gives."""
        problem = advice.mismatch
        diagnosis = Diagnosis(about="mismatch", extent="quantizer")
        for item in self._run(lambda: try_advice(recipe, batches, advice)):
            if isinstance(item, Trial):
                trial = replace(_with_stages(item, recipe), place=problem.place)
                self.recorder.emit(_about(problem, trial))
            else:
                diagnosis = replace(diagnosis, extent="cut_short", reason=str(item))
                diagnosis = _with_hint(diagnosis, problem)
        self.recorder.emit(_about(problem, diagnosis))

    def tune(self, program: RightProgram) -> None:
        """Tries the advice for speed and size on a program that is right."""
        trials = 0
        reason = None
        replayer = _replayer(program.recipe)
        for item in self._run(lambda: schedule.trials(program, replayer, REWRITES)):
            if isinstance(item, Trial):
                trials += 1
                self.recorder.emit(_with_stages(item, program.recipe))
            elif isinstance(item, str):
                reason = item
        if reason is not None:
            self.recorder.emit(Diagnosis(about="speed", extent="cut_short", reason=reason))
        elif trials:
            self.recorder.emit(Diagnosis(about="speed", extent="whole"))

    def _run(self, work: Callable[[], Iterable[object]]) -> Iterator[object]:
        """Yields a worker's findings. If the worker did not finish, the last item says why."""
        if isinstance(uncaught_exception() or sys.exc_info()[1], KeyboardInterrupt):
            # Work that was put off must not begin once the user has asked the script to stop.
            yield str(worker.Interrupted())
            return
        try:
            for item in self._budget.run(work):
                if isinstance(item, str):
                    self._budget.show(item)
                else:
                    yield item
        except worker.TimedOut:
            yield self._budget.ran_out
        except (worker.Interrupted, worker.Refused) as error:
            yield str(error)
        except (worker.WorkerError, OSError) as error:
            if self.recorder.settings.strict and isinstance(error, worker.Raised):
                raise
            yield f"passlight could not finish: {type(error).__name__} {error}".strip()

    def _save(self, written: Written) -> Reproducer:
        """Saves a reproducer. One with real values never goes into the run folder."""
        source = written.text
        if source is None:
            return written.record
        self._saved += 1
        name = f"{self.recorder.identity.writer}-{self._saved}.py"
        recorded = f"{run_folder.REPRODUCERS}/{name}"
        path = self.recorder.folder / recorded
        if written.has_real_values:
            # In a container every run has the same process id, and must not overwrite the last's.
            run = f"{self.recorder.identity.root_id:016x}"
            path = Path(str(self.recorder.settings.repro_values), f"reproducer-{run}-{name}")
            recorded = str(path)
        if self.recorder.save(path, lambda: path.write_text(source, encoding="utf-8")):
            return replace(written.record, path=recorded)
        return replace(written.record, reason="it could not be saved")
