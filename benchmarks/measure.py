"""Runs processes, and sets a figure beside its baseline."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).absolute().parents[1]
WORKLOADS = ROOT / "benchmarks" / "workloads"
PASSLIGHT = str(Path(sys.executable).with_name("passlight"))
_OURS = ("PASSLIGHT_", "OTEL_", "TRACEPARENT")


@dataclass(frozen=True)
class Finished:
    stdout: str
    wall: float
    cpu: float
    peak_mb: float

    @property
    def said(self) -> Any:
        """The JSON on its last line of output."""
        return json.loads(self.stdout.splitlines()[-1])


def environment_with(**variables: object) -> dict[str, str]:
    inherited = {name: v for name, v in os.environ.items() if not name.startswith(_OURS)}
    return inherited | {name: str(value) for name, value in variables.items()}


def run(*words: object, cwd: str = ".", **variables: object) -> Finished:
    environment = environment_with(**variables)
    os.makedirs(cwd, exist_ok=True)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        arguments = list(map(str, words))
        process = subprocess.Popen(arguments, cwd=cwd, env=environment, stdout=out, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        out.seek(0), errors.seek(0)
        if process.returncode:
            raise RuntimeError(errors.read())
        return Finished(out.read(), wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def python(source: str, *arguments: object, **options: Any) -> Finished:
    return run(sys.executable, "-c", source, *arguments, **options)


Job = Callable[[], Finished]


def interleaved(rounds: int, *jobs: Job) -> list[list[Finished]]:
    """The results of each job. They take turns, in an order that flips every round."""
    results: list[list[Finished]] = [[] for _ in jobs]
    for number in range(rounds):
        for index, job in list(enumerate(jobs))[:: -1 if number % 2 else 1]:
            results[index].append(job())
    return results


def time_sliced(rounds: int, *jobs: Callable[[int], Finished]) -> list[list[Finished]]:
    """Likewise, but a round's jobs run at once on one core, and are given the round's number.

    The scheduler then interleaves them every few milliseconds, so that their CPU times stay
    comparable while the machine's speed drifts.
    """
    cores = sorted(os.sched_getaffinity(0))[:2]

    def one_round(number: int) -> list[Finished]:
        os.sched_setaffinity(0, {cores[number % len(cores)]})
        with ThreadPoolExecutor(len(jobs)) as pool:
            return list(pool.map(lambda job: job(number), jobs))

    results = []
    for first in range(0, rounds, len(cores)):
        with ThreadPoolExecutor(len(cores)) as pool:
            results += pool.map(one_round, range(first, min(rounds, first + len(cores))))
    return list(map(list, zip(*results, strict=True)))


def _row(name: str, baseline: str, ours: str, result: str, target: str, met: bool) -> str:
    return f"| {name} | {baseline} | {ours} | {result} | {target}{'' if met else ': **missed**'} |"


def _median(values: Sequence[float], unit: str) -> str:
    middle = statistics.median(values)
    return f"{middle:{',.0f' if middle >= 100 else '.3g'}} {unit}".strip()


def ratio(
    name: str,
    baseline: Sequence[float],
    ours: Sequence[float],
    unit: str,
    target: float | None,
    faster: bool = False,
) -> str:
    """The median and the range of each round's own ratio."""
    ratios = [b / o if faster else o / b for b, o in zip(baseline, ours, strict=True)]
    middle, digits = statistics.median(ratios), 0 if faster else 3
    spread = f"({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"
    result = f"{middle:.{digits}f}×{' faster' * faster} {spread}"
    goal = f"{'at least' if faster else 'at most'} {target}×" if target else ""
    met = target is None or (middle >= target if faster else middle <= target)
    return _row(name, _median(baseline, unit), _median(ours, unit), result, goal, met)


def counts(name: str, baseline: int, ours: int) -> str:
    return _row(name, str(baseline), str(ours), "", "", True)


def limit(
    name: str, values: Sequence[float], unit: str, target: float | None, at_least: bool = False
) -> str:
    if target is None:
        return _row(name, "", _median(values, unit), "", "", True)
    middle = statistics.median(values)
    goal = f"{'at least' if at_least else 'at most'} {target} {unit}"
    return _row(
        name,
        "",
        _median(values, unit),
        "",
        goal,
        middle >= target if at_least else middle <= target,
    )


def newest_run(cwd: str) -> Path:
    return max(Path(cwd, "passlight-runs").glob("*/"))


def records(folder: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, (folder / "events.jsonl").read_text().splitlines()))
