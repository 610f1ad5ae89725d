"""A program that is left running. Past its first executions, most calls take the shortcut."""

import contextlib
import io
import multiprocessing
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
import torch
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

from passlight.probes.runtime.pacing import Pacer
from passlight.profiling.templates import Template
from passlight.readers import etdump
from tests.support import models
from tests.support.collectors import host, wait_for
from tests.support.models import Calls
from tests.support.runs import only_run, tracing

GOOD = torch.ones(4), torch.tensor([1])
BAD = torch.ones(4), torch.tensor([9])


@pytest.fixture(scope="module")
def buffer():
    functions = {"forward": lambda m, x, i: x.gather(0, i), "other": lambda m, x, i: x.erf()}
    programs = {name: models.exported(Calls(each), GOOD) for name, each in functions.items()}
    return models.to_edge_transform_and_lower(programs).to_executorch().buffer


def served(buffer, calls=100, **options):
    program = Runtime.get().load_program(buffer, **options)
    method = program.load_method("forward")
    for _ in range(calls):
        method.execute(GOOD)
    return program, method


def calls_of(run):
    return {timing["op"]: timing["calls"] for timing in run.timings()}


@pytest.mark.compat
def test_a_late_failure_is_the_same_exception_and_is_explained(buffer):
    def failure():
        _program, method = served(buffer)
        with pytest.raises(RuntimeError) as raised:
            method.execute(BAD)
        frames = [(f.filename, f.lineno) for f in traceback.extract_tb(raised.tb)]
        return str(raised.value), frames, method.execute(GOOD)[0].tolist(), sys.stderr

    plain = failure()
    with tracing() as run:
        assert failure()[1:] == plain[1:]
    assert run.one("failure")["exception.message"].splitlines()[0] == plain[0].splitlines()[0]
    assert run.one("span.end", status="error", kind="execute")["execution"] == 101
    assert run.events("method.timing")[-1]["calls"] == 101


def test_a_late_failure_has_the_kernels_words_and_no_earlier_ones(buffer):
    with tracing() as run:
        _program, method = served(buffer)
        for stream in (sys.stderr, io.StringIO()):
            with contextlib.redirect_stderr(stream):
                for _ in range(5):
                    method.execute(GOOD)
                with pytest.raises(RuntimeError):
                    method.execute(BAD)
                assert sys.stderr is stream
    first, second = (
        run.events("check.failed", span_id=f["span_id"]) for f in run.events("failure")
    )
    assert len(first) == len(second) > 0 and "Check failed" in stream.getvalue()
    assert {failure["op"] for failure in run.events("failure")} == {"aten.gather.out"}
    assert calls_of(run) == {"aten.gather.out": 110}


def test_a_request_in_the_midst_of_other_calls_gets_its_span(buffer):
    provider, exporter = host()
    with tracing(provider=provider) as run:
        _program, method = served(buffer)
        with provider.get_tracer("server").start_as_current_span("request") as request:
            method.execute(GOOD)
        method.execute(GOOD)
    parents = {s.parent.span_id: s for s in exporter.get_finished_spans() if s.name == "execute"}
    assert parents[request.context.span_id].attributes["passlight.execution"] == 101
    assert calls_of(run) == {"aten.gather.out": 102}


def test_methods_that_are_called_by_name_are_told_apart(buffer):
    with tracing() as run:
        module = portable_lib._load_for_executorch_from_buffer(buffer)
        for name, times in (("forward", 150), ("other", 70), ("forward", 3)):
            for _ in range(times):
                module.run_method(name, GOOD)
        for _ in range(5):
            module.run_method(method_name="other", inputs=GOOD)
            module.forward(GOOD)
    assert calls_of(run) == {"aten.gather.out": 158, "aten.erf.out": 75}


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


@pytest.mark.parametrize("earlier", [5, 25])
def test_a_signal_handler_may_load_a_program_in_the_midst_of_a_call(buffer, earlier):
    large = (torch.ones(2_000_000),)
    slow = models.compiled(Calls(lambda m, x: x.erf()), large, [])
    outer = signal.signal(signal.SIGALRM, lambda *_: Runtime.get().load_program(buffer))
    with tracing() as run:
        program = Runtime.get().load_program(slow)
        method = program.load_method("forward")
        for _ in range(earlier):
            method.execute(large)
        # The handler runs once the runtime returns, and nothing executes after it.
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            method.execute(large)
            earlier += 1
    signal.signal(signal.SIGALRM, outer)
    assert run.events("method.timing")[-1]["calls"] == earlier
    untimed = len(run.events("warning", code="interrupted_call"))
    assert calls_of(run) == {"aten.erf.out": earlier - untimed}


def dump_of(program, method, inputs):
    for each in inputs:
        method.execute(each)
    program.write_etdump_result_to_file("dump", "debug")
    return Path("dump").read_bytes()


@pytest.mark.parametrize("count", [6, 7, 64])
def test_a_stretched_template_reads_the_times_that_upstream_does(small_run, count):
    program = Runtime.get().load_program(small_run.pte, enable_etdump=True)
    method = program.load_method("forward")
    _, seed, data, longer = (
        dump_of(program, method, [models.IMAGE] * n) for n in (1, 5, count, count + 1)
    )
    template = Template.of(seed, etdump.decode(seed)).stretched(count)
    blocks = deserialize_from_etdump_flatcc(data).run_data
    assert template.times_in(data).tolist() == [
        [[getattr(event.profile_event, time) for event in block.events] for block in blocks]
        for time in ("start_time", "end_time")
    ]
    assert template.times_in(longer) is None


def test_only_the_first_executions_are_decoded(buffer):
    with mock.patch.object(etdump, "decode", wraps=etdump.decode) as decode, tracing() as run:
        _held = served(buffer, 30)
        decoded_early = decode.call_count
        for _ in range(1000):
            _held[1].execute(GOOD)
    # An outlier, or the end, can cut a batch too short to stretch a template to.
    cut_short = len(run.spans(outlier=True)) + len(run.events("method.timing"))
    assert decode.call_count - decoded_early <= cut_short
    assert calls_of(run) == {"aten.gather.out": 1030}


def test_one_other_branch_anywhere_in_a_batch_does_not_fit_a_template():
    model = Calls(lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]))
    up, down = (torch.ones(4, 8),), (-torch.ones(4, 8),)
    buffer = models.compiled(model, up, [])
    program = Runtime.get().load_program(buffer, enable_etdump=True)
    method = program.load_method("forward")
    _, seed = (dump_of(program, method, [up] * n) for n in (1, 5))
    template = Template.of(seed, etdump.decode(seed)).stretched(8)
    dumps = [
        dump_of(program, method, [down if i == odd else up for i in range(8)]) for odd in range(9)
    ]
    assert [template.times_in(data) is not None for data in dumps] == [False] * 8 + [True]


def test_a_fork_counts_no_call_twice(buffer):
    with tracing() as run:
        _program, method = served(buffer)
        child = multiprocessing.get_context("fork").Process(target=method.execute, args=[GOOD])
        child.start()
        child.join()
    last = {timing["pid"]: timing["calls"] for timing in run.events("method.timing")}
    assert child.exitcode == 0 and sorted(last.values()) == [1, 100]


def test_the_last_calls_reach_the_disk_once_the_program_is_idle(buffer):
    with tracing(PASSLIGHT_TIMING_INTERVAL="0.1"):
        _held = served(buffer)
        assert wait_for(lambda: calls_of(only_run()) == {"aten.gather.out": 100})


@pytest.mark.parametrize(
    ("longest", "rows", "busy", "due"),
    [
        (300, 10**4, True, False),
        (300, 10**4, False, True),
        (300, 0, True, True),
        (0.001, 10**4, True, True),
    ],
)
def test_only_a_busy_program_with_many_rows_waits_to_write(longest, rows, busy, due):
    pacer = Pacer(longest, lambda: None)
    pacer.set()
    time.sleep(0.002)
    assert pacer.is_due(int(busy), rows) is due
    assert pacer.is_set is not due
    pacer.cancel()
