"""What tracing adds to a program that is left running."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.measure import WORKLOADS, environment_with, limit, newest_run, python, ratio, run

_TURNS, _CALLS_A_TURN = 40, 25
# It stops itself between turns, so that what its other threads do is charged to a turn too.
_SERVER = f"""
import os, runpy, signal, sys
sys.argv.pop(0)
served = runpy.run_path(sys.argv[0])
if bare := sys.argv[2] == "etdump":
    program = served["Runtime"].get().load_program("serve_loop.pte", enable_etdump=True)
    served["forward"] = program.load_method("forward")
    served["forward"].execute(served["sample"])
for _ in range({_TURNS}):
    os.kill(os.getpid(), signal.SIGSTOP)
    for _ in range({_CALLS_A_TURN}):
        served["forward"].execute(served["sample"])
    if bare:
        program.write_etdump_result_to_file(os.devnull, os.devnull)
os.kill(os.getpid(), signal.SIGSTOP)
"""
_TINY = """
import json, time, torch
from executorch.exir import to_edge
from executorch.runtime import Runtime

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6

sample = (torch.ones(4),)
exported = torch.export.export(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh()), sample)
program = Runtime.get().load_program(to_edge(exported).to_executorch().buffer)
forward = program.load_method("forward")
for _ in range(5_000):
    forward.execute(sample)
before, began = resident(), time.perf_counter()
for _ in range(100_000):
    forward.execute(sample)
print(json.dumps([resident() - before, (time.perf_counter() - began) * 10]))
"""
_CHECK = """
import timeit, passlight
check = passlight.Checker("planning")
passing = 'check(True, "invalid_shape", "rank must be at least 1", node=None, rank=2)'
print(min(timeit.repeat(passing, number=10**6, repeat=3, globals=globals())))
"""


def _until_stopped(server: subprocess.Popen) -> None:
    if not os.WIFSTOPPED(os.waitpid(server.pid, os.WUNTRACED)[1]):
        raise RuntimeError("a server ended before its last turn")


def _times_a_call() -> list[float]:
    """Untraced, with ETDump alone, and traced, in new processes that take turns."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with contextlib.ExitStack() as stack:
        spent = {}
        for mode in ("plain", "etdump", "traced"):
            arguments = [sys.executable, "-c", _SERVER, WORKLOADS / "serve_loop.py", "1", mode]
            environment = environment_with(PASSLIGHT_VERBOSE=int(mode == "traced"))
            server = stack.enter_context(subprocess.Popen(arguments, env=environment, **quiet))
            stack.callback(server.kill)
            _until_stopped(server)
            spent[server] = 0.0
        for turn in range(_TURNS):
            for server in list(spent)[:: -1 if turn % 2 else 1]:
                began = time.perf_counter()
                server.send_signal(signal.SIGCONT)
                _until_stopped(server)
                spent[server] += time.perf_counter() - began
    return [1000 * seconds / (_TURNS * _CALLS_A_TURN) for seconds in spent.values()]


def serving(rounds: int) -> Iterator[str]:
    run(sys.executable, WORKLOADS / "serve_loop.py", 1, PASSLIGHT_VERBOSE=1)
    plain, etdump, traced = zip(*(_times_a_call() for _ in range(3 * rounds)), strict=True)
    yield ratio("`serve_loop.py`: time a call", plain, traced, "ms", 1.10)
    yield ratio("The same, against upstream's ETDump alone", etdump, traced, "ms", None)

    plain, traced = (
        python(_TINY, cwd="tiny", PASSLIGHT_VERBOSE=verbose).said for verbose in (0, 1)
    )
    yield limit("A tiny model: memory growth over 100,000 calls", [traced[0]], "MB", 1)
    yield limit("A tiny model: time added to a call", [traced[1] - plain[1]], "µs", None)
    size = (newest_run("tiny") / "events.jsonl").stat().st_size
    yield limit("A tiny model: the log after those calls", [size / 1e3], "kB", None)
    yield limit("A passing `Checker` call", [python(_CHECK).said], "µs", 1)
