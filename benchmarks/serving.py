"""What tracing adds to a program that is left running."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.measure import WORKLOADS, environment_with, limit, newest_run, python, ratio, run

_SCRIPT = WORKLOADS / "serve_loop.py"
_CALLS_A_TURN = 10
_TURNS = WORKLOADS / "taking_turns.py"
_BLOCKS = 200
# It stops itself between turns, so that what its other threads do is charged to a turn too.
_SERVER = f"""
import os, runpy, signal, sys
sys.argv.pop(0)
served = runpy.run_path(sys.argv[0])
while True:
    os.kill(os.getpid(), signal.SIGSTOP)
    for _ in range({_CALLS_A_TURN}):
        served["forward"].execute(served["sample"])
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
# Each round prints the microseconds a call when one method repeats, and when two alternate.
_TWO_METHODS = """
import os, signal, time, torch
from executorch.exir import to_edge
from executorch.runtime import Runtime

sample = (torch.ones(4),)
layers = {"first": torch.nn.Tanh(), "second": torch.nn.Sigmoid()}
exported = {
    name: torch.export.export(torch.nn.Sequential(torch.nn.ReLU(), layer), sample)
    for name, layer in layers.items()
}
program = Runtime.get().load_program(to_edge(exported).to_executorch().buffer)
first, second = map(program.load_method, layers)
while True:
    for methods in ([first, first], [first, second]):
        began = time.perf_counter()
        for method in methods * 1000:
            method.execute(sample)
        print((time.perf_counter() - began) * 500, end=" ")
    print(flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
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


def _times_a_call(calls: int) -> list[float]:
    """Milliseconds untraced and traced, in two new processes that take turns."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with contextlib.ExitStack() as stack:
        spent = {}
        for verbosity in ("0", "1"):
            arguments = [sys.executable, "-c", _SERVER, _SCRIPT, "1"]
            environment = environment_with(PASSLIGHT_VERBOSE=verbosity)
            server = stack.enter_context(subprocess.Popen(arguments, env=environment, **quiet))
            stack.callback(server.kill)
            spent[server] = 0.0
        for server in spent:
            _until_stopped(server)
        for turn in range(calls // _CALLS_A_TURN):
            for server in list(spent)[:: -1 if turn % 2 else 1]:
                began = time.perf_counter()
                server.send_signal(signal.SIGCONT)
                _until_stopped(server)
                spent[server] += time.perf_counter() - began
    return [1000 * seconds / calls for seconds in spent.values()]


def _added_to_a_call(rounds: int) -> tuple[list[float], list[float]]:
    """Microseconds that tracing adds in each round: repeating one method, and alternating two."""
    with contextlib.ExitStack() as stack:
        times: dict[subprocess.Popen, list[list[float]]] = {}
        for verbose in (0, 1):
            server = subprocess.Popen(
                [sys.executable, "-c", _TWO_METHODS],
                env=environment_with(PASSLIGHT_VERBOSE=verbose),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(server)
            stack.callback(server.kill)
            times[server] = []
        for server in times:
            # Its first round is the warm-up.
            _until_stopped(server)
            server.stdout.readline()
        for _ in range(rounds):
            for server, each in times.items():
                server.send_signal(signal.SIGCONT)
                _until_stopped(server)
                each.append(list(map(float, server.stdout.readline().split())))
    pairs = list(zip(*times.values(), strict=True))
    repeating, alternating = ([ours[i] - plain[i] for plain, ours in pairs] for i in (0, 1))
    return repeating, alternating


def serving(rounds: int) -> Iterator[str]:
    """The table's rows on a running program.

    One process calls `serve_loop.py`'s model in blocks of 8 calls, which take turns among the bare
    runtime, a plain wrapper that notes shapes and time, and passlight. There are 200 blocks of each
    in a round, and 12 rounds for each verbosity. "As whole processes" has 4 rounds, in which two
    processes take turns at 10 calls, each stopped while the other runs. Those include the timed
    writes. The tiny model has two ops, and its memory is read after 5,000 calls and after 105,000.
    """
    run(sys.executable, _SCRIPT, 1, PASSLIGHT_VERBOSE=1)
    for verbosity, target in (("latency", 1.025), ("1", None)):
        turns = [run(sys.executable, _TURNS, verbosity, _BLOCKS).said for _ in range(3 * rounds)]
        bare, wrapped, traced = zip(*turns, strict=True)
        yield ratio(f"`serve_loop.py` under `{verbosity}`: time a call", bare, traced, "ms", target)
        extra = ", with ETDump on" if verbosity == "1" else ""
        yield ratio(f"A plain wrapper in place of passlight{extra}", bare, wrapped, "ms", None)
    yield ratio("`serve_loop.py` under `1`, against that wrapper", wrapped, traced, "ms", 1.025)
    sides = zip(*(_times_a_call(10_000) for _ in range(rounds)), strict=True)
    yield ratio("`serve_loop.py` under `1`: 10,000 calls, as whole processes", *sides, "ms", None)
    name = "A tiny model: time added when two methods alternate, against one that repeats"
    yield ratio(name, *_added_to_a_call(8 * rounds), "µs", 2)

    plain, traced = (
        python(_TINY, cwd="tiny", PASSLIGHT_VERBOSE=verbose).said for verbose in (0, 1)
    )
    yield limit("A tiny model: memory growth over 100,000 calls", [traced[0]], "MB", 1)
    yield limit("A tiny model: time added to a call", [traced[1] - plain[1]], "µs", None)
    size = (newest_run("tiny") / "events.jsonl").stat().st_size
    yield limit("A tiny model: the log after those calls", [size / 1e3], "kB", None)
    yield limit("A passing `Checker` call", [python(_CHECK).said], "µs", 1)
