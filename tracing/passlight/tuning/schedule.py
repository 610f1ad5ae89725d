"""Orders the trials for speed and size, so that the long compiles are few and run side by side."""

from collections.abc import Iterator, Sequence

from passlight.advice.situations import Situation
from passlight.events import Trial
from passlight.experiments.replays import Replayer
from passlight.findings import Advice
from passlight.running import worker
from passlight.running.budget import attempt
from passlight.running.runnables import MethodCall
from passlight.tuning.accuracy import AccuracyTuner
from passlight.tuning.builds import run_jobs
from passlight.tuning.costs import Costs, profile
from passlight.tuning.programs import RightProgram
from passlight.tuning.size import SizeTuner
from passlight.tuning.speed import MethodTuner


def _has_advice(program: RightProgram, method: str, rewrites: Sequence[Advice]) -> bool:
    situation = Situation(program.recipe.only(method), lowered=program.built.lowered)
    return any(any(advice.changes_for(situation)) for advice in rewrites)


def _profiled(program: RightProgram, call: MethodCall) -> Costs:
    worker.send(f"profiling {call.method}")
    with attempt(f"profiling {call.method}"):
        (costs,) = worker.in_fork(lambda: profile(program, call), worker.INNER_SECONDS)
    return costs


def _method_tuners(program: RightProgram, rewrites: Sequence[Advice]) -> list[MethodTuner]:
    """Profiles each method that some advice suits, and puts the costliest first."""
    calls = [call for call in program.examples if _has_advice(program, call.method, rewrites)]
    profiles = [(call, _profiled(program, call)) for call in calls]
    profiles.sort(key=lambda pair: -pair[1].total_ns)
    return [MethodTuner(program, call, costs, rewrites) for call, costs in profiles]


def trials(
    program: RightProgram, replayer: Replayer, rewrites: Sequence[Advice]
) -> Iterator[Trial]:
    """Yields each trial as soon as its outcome is known. Only a worker may call this."""
    program.restore_weights()
    size_bytes = program.built.size_bytes or 0
    yield from AccuracyTuner(program, replayer).trials()
    finalists = []
    for tuner in _method_tuners(program, rewrites):
        yield from tuner.screen()
        if (rewrite := tuner.finalist()) is not None:
            finalists.append((tuner, rewrite))
    smaller = SizeTuner(program, replayer)
    yield from smaller.screen()

    # The compile for size has all the methods, and so is the longest. It starts first.
    for_size = [smaller.job()] if smaller.finalist else []
    for_speed = [tuner.job(rewrite) for tuner, rewrite in finalists]
    builds = run_jobs([*for_size, *for_speed], size_bytes)
    for (tuner, rewrite), made in zip(finalists, builds[len(for_size) :], strict=True):
        yield from tuner.confirm(rewrite, made)
    while smaller.finalist:
        trial = smaller.measured(builds[0])
        yield trial
        if trial.outcome == "improved":
            return
        yield from smaller.screen()
        builds = run_jobs([smaller.job()] if smaller.finalist else [], size_bytes)
