"""When statistics are counted and written."""

import itertools
import sys
import threading
from unittest import mock

import pytest
from executorch.runtime import Runtime

from passlight.readers import etdump
from tests.probes.runtime.serving import GOOD, calls_of, served
from tests.support import models
from tests.support.collectors import wait_for
from tests.support.models import IMAGE
from tests.support.runs import cli, only_run, tracing


def test_statistics_reach_the_disk_while_the_program_is_idle(small_run):
    with tracing(PASSLIGHT_TIMING_INTERVAL="0.1"):
        models.execute(small_run.pte, IMAGE, times=2)
        assert wait_for(lambda: [t for t in only_run().timings() if t["calls"] == 2])
        assert "aten.native_layer_norm.out" in cli("profile").stdout


def test_the_last_calls_reach_the_disk_once_the_program_is_idle(buffer):
    with tracing(PASSLIGHT_TIMING_INTERVAL="0.1"):
        _held = served(buffer)
        assert wait_for(lambda: calls_of(only_run()) == {"aten.gather.out": 100})


def test_threads_that_share_a_method_lose_no_call_to_the_timer(buffer):
    stderr = sys.stderr
    with tracing(PASSLIGHT_TIMING_INTERVAL="0.01") as run:
        loaded = [served(buffer, 0) for _ in range(2)]

        def serve(method):
            for _ in range(5000):
                method.execute(GOOD)

        threads = [threading.Thread(target=serve, args=[method]) for _, method in loaded * 2]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
    assert calls_of(run) == {"aten.gather.out": 20_000} and sys.stderr is stderr
    assert run.events("method.timing")[-1]["calls"] == 20_000


def test_calls_before_the_end_count_while_a_thread_runs_on(buffer):
    done, stop = [], threading.Event()

    def serve():
        while not stop.is_set():
            done.append(method.execute(GOOD))

    with tracing() as run:
        _program, method = served(buffer, 0)
        thread = threading.Thread(target=serve)
        thread.start()
        assert wait_for(lambda: len(done) > 500)
        before_the_end = len(done)
    stop.set()
    thread.join()
    assert before_the_end <= calls_of(only_run())["aten.gather.out"] <= len(done)
    assert not run.events("probe.unavailable")


@pytest.mark.parametrize("names", [["forward"], ["forward", "other"]])
def test_only_the_first_executions_are_decoded(buffer, names, no_timed_writes):
    with tracing(PASSLIGHT_RUNTIME_SPANS=3) as run:
        program = Runtime.get().load_program(buffer)
        calls = itertools.cycle([program.load_method(name) for name in names])
        for method in itertools.islice(calls, 300):
            method.execute(GOOD)
        with mock.patch.object(etdump, "decode", wraps=etdump.decode) as decode:
            for method in itertools.islice(calls, 1000):
                method.execute(GOOD)
    assert decode.call_count == 0
    assert calls_of(run)["aten.gather.out"] == 1300 // len(names)
