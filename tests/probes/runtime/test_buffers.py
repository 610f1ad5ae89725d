"""Every execution in a program's one ETDump buffer counts once, under its own method."""

import functools
import gc
import multiprocessing
import random
import signal
import sys
import threading
import weakref
from collections import Counter
from pathlib import Path

import pytest
import torch
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

from passlight.probes.runtime.native_log import NativeLog
from tests.probes.runtime.serving import GOOD, calls_of, served
from tests.support import models
from tests.support.models import IMAGE, ROWS, Calls
from tests.support.runs import only_run, tracing, write_script
from tests.support.warm import run_script


def blocks(path):
    dump = deserialize_from_etdump_flatcc(Path(path).read_bytes())
    return Counter(block.name for block in dump.run_data)


def test_threads_methods_and_both_apis_lose_no_call():
    functions = {"forward": lambda m, x: x.erf(), "other": lambda m, x: x.relu().cumsum(0)}
    programs = {name: models.exported(Calls(each), ROWS) for name, each in functions.items()}
    buffer = models.to_edge_transform_and_lower(programs).to_executorch().buffer
    stderr = sys.stderr
    with tracing("runtime") as run:
        program = Runtime.get().load_program(buffer)
        module = portable_lib._load_for_executorch_from_buffer(buffer)
        calls = [functools.partial(program.load_method(name).execute, ROWS) for name in functions]
        calls += [lambda: module.forward(ROWS), lambda: module.run_method("other", ROWS)]
        threads = [threading.Thread(target=lambda c=c: [c() for _ in range(300)]) for c in calls]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
    found = {(t["method"], t["op"]): t["calls"] for t in run.timings()}
    expected = [
        ("forward", "aten.erf.out"),
        ("other", "aten.relu.out"),
        ("other", "aten.cumsum.out"),
    ]
    assert found == dict.fromkeys(expected, 600)
    assert len(run.records) < 200 and sys.stderr is stderr


def test_a_script_that_writes_its_own_etdump_gets_all_of_it(small_run):
    with tracing() as run:
        program = Runtime.get().load_program(small_run.pte, enable_etdump=True)
        method = program.load_method("forward")
        for name, times in (("first", 5), ("second", 2)):
            with pytest.raises(RuntimeError):
                method.execute(ROWS)
            for _ in range(times):
                method.execute(IMAGE)
            program.write_etdump_result_to_file(name, "debug")
        method.execute(IMAGE)
    program.write_etdump_result_to_file("after", "debug")
    assert [blocks(name)["Execute"] for name in ("first", "second", "after")] == [5, 2, 1]
    assert {timing["calls"] for timing in run.timings()} == {7}
    assert run.one("warning", code="own_etdump")


def test_a_scripts_own_etdump_has_every_late_call(buffer):
    with tracing() as run:
        program, method = served(buffer, 150, enable_etdump=True)
        program.write_etdump_result_to_file("first", "debug")
        for _ in range(10):
            method.execute(GOOD)
        program.write_etdump_result_to_file("second", "debug")
    dumps = [deserialize_from_etdump_flatcc(Path(n).read_bytes()) for n in ("first", "second")]
    assert [Counter(b.name for b in dump.run_data)["Execute"] for dump in dumps] == [150, 10]
    assert calls_of(run) == {"aten.gather.out": 160}


def test_failures_loads_and_a_dropped_module_between_batches_lose_no_call(small_run):
    indexes = torch.ones(4), torch.tensor([1])
    buffer = models.compiled(Calls(lambda m, x, i: x.erf().gather(0, i)), indexes)
    with tracing() as run:
        module = portable_lib._load_for_executorch_from_buffer(buffer)
        for _ in range(5):
            for _ in range(150):
                module.forward(indexes)
            for bad in ((indexes[0], torch.tensor([9])), ROWS):
                with pytest.raises(RuntimeError):
                    module.forward(bad)
        for _ in range(7):
            module.forward(indexes)
        alive = weakref.ref(module)
        del module
        gc.collect()
        portable_lib._load_program(str(small_run.pte))
        assert alive() is None
    assert {t["op"]: t["calls"] for t in run.timings()} == {
        "aten.erf.out": 757,
        "aten.gather.out": 757,
    }


def test_a_fork_counts_no_call_twice(buffer):
    with tracing() as run:
        _program, method = served(buffer)
        child = multiprocessing.get_context("fork").Process(target=method.execute, args=[GOOD])
        child.start()
        child.join()
    last = {timing["pid"]: timing["calls"] for timing in run.events("method.timing")}
    assert child.exitcode == 0 and sorted(last.values()) == [1, 100]


def test_methods_in_any_order_keep_their_own_ops(buffer):
    names = random.Random(0).choices(["forward", "other"], k=1000)
    with tracing() as run:
        program = Runtime.get().load_program(buffer)
        methods = {name: program.load_method(name) for name in ("forward", "other")}
        for name in names:
            methods[name].execute(GOOD)
    assert {(t["method"], t["op"]): t["calls"] for t in run.timings()} == {
        ("forward", "aten.gather.out"): names.count("forward"),
        ("other", "aten.erf.out"): names.count("other"),
    }


def execute_with_a_signal(method, handler):
    """The signal arrives as the runtime returns, like one sent while it was running."""

    def send(frame, event, _):
        if event == "call" and frame.f_code is NativeLog.__exit__.__code__:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGUSR1)

    outer = signal.signal(signal.SIGUSR1, lambda *_: handler())
    sys.setprofile(send)
    try:
        method.execute(GOOD)
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGUSR1, outer)


@pytest.mark.parametrize("earlier", [6, 25])
def test_a_signal_handler_may_load_a_program_in_the_midst_of_a_call(
    buffer, earlier, no_timed_writes
):
    with tracing(PASSLIGHT_RUNTIME_SPANS=3) as run:
        _program, method = served(buffer, earlier)
        # Nothing executes after it, so one more drain would crash the runtime.
        execute_with_a_signal(method, lambda: Runtime.get().load_program(buffer))
    assert run.events("method.timing")[-1]["calls"] == earlier + 1
    assert run.one("warning", code="interrupted_call")["method"] == "forward"
    assert calls_of(run) == {"aten.gather.out": earlier}


def test_a_signal_handler_may_execute_another_method(buffer, no_timed_writes):
    with tracing(PASSLIGHT_RUNTIME_SPANS=0) as run:
        program, method = served(buffer, 0)
        other = program.load_method("other")
        for each in (other, method, other):
            each.execute(GOOD)
        execute_with_a_signal(method, lambda: other.execute(GOOD))
        method.execute(GOOD)
    assert run.one("warning", code="interrupted_call")
    assert {(t["method"], t["op"]): t["calls"] for t in run.timings()} == {
        ("forward", "aten.gather.out"): 2,
        ("other", "aten.erf.out"): 3,
    }


@pytest.mark.slow
def test_the_drain_at_exit_leaves_a_buffer_that_another_thread_holds(small_run):
    source = f"""
        import gc, threading, torch
        from executorch.runtime import Runtime
        from passlight.probes.runtime.buffers import EtdumpBuffer
        program = Runtime.get().load_program({str(small_run.pte)!r}, enable_etdump=True)
        method = program.load_method("forward")
        method.execute([torch.ones({list(IMAGE[0].shape)})])
        (buffer,) = (each for each in gc.get_objects() if type(each) is EtdumpBuffer)
        held = threading.Event()
        def hold():
            with buffer.lock:
                held.set()
                threading.Event().wait()
        threading.Thread(target=hold, daemon=True).start()
        held.wait()
    """
    done = run_script(write_script(source), PASSLIGHT_VERBOSE="1")
    assert done.returncode == 0, done.stderr
    assert only_run().one("warning", code="own_etdump") and not only_run().timings()
