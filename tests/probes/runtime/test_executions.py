"""Which executions get spans, and what a failed one records."""

import contextlib
import functools
import io
import itertools
import sys
import traceback

import pytest
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

from passlight.probes.runtime import executions
from tests.probes.runtime.serving import BAD, GOOD, calls_of, served
from tests.support import models
from tests.support.collectors import host
from tests.support.models import IMAGE, ROWS
from tests.support.runs import tracing


@pytest.mark.parametrize(("setting", "expected"), [("0", 0), ("2", 2), ("all", 30)])
def test_runtime_spans_setting(small_run, setting, expected):
    with tracing(PASSLIGHT_RUNTIME_SPANS=setting) as run:
        models.execute(small_run.pte, IMAGE, times=30)
    assert len(run.spans(name="aten.native_layer_norm.out")) == expected
    assert {timing["calls"] for timing in run.timings()} == {30}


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


def test_endless_bad_inputs_are_counted_and_do_not_fill_the_log(small_run):
    with tracing() as run:
        program = Runtime.get().load_program(small_run.pte)
        for _ in range(300):
            with pytest.raises(RuntimeError):
                program.load_method("forward").execute(ROWS)
    assert len(run.events("failure")) == 50
    assert run.one("warning", code="many_failures")["reason"].startswith("300 executions")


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


def test_a_slow_execution_gets_op_spans(buffer, monkeypatch, no_timed_writes):
    # The clock is read as each execution begins and ends.
    durations = [1000] * 40 + [1_000_000, 1000]
    readings = itertools.chain.from_iterable((0, duration) for duration in durations)
    monkeypatch.setattr(executions, "perf_counter_ns", functools.partial(next, readings))
    with tracing() as run:
        _held = served(buffer, len(durations))
    slow = run.one("span.end", outlier=True)
    assert slow["execution"] == 41
    assert run.spans(parent_span_id=slow["span_id"], op="aten.gather.out")
    assert calls_of(run) == {"aten.gather.out": 42}
