"""passlight in someone else's process."""

import asyncio
import importlib
import json
import logging
import sys
import types
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest
import structlog
import torch
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import passlight
from passlight.probes import patch_table
from passlight_exporters._sdk import logs_export, logs_sdk
from passlight_exporters.mirror import SpanEventMirror
from passlight_exporters.values import Cleaner
from tests.support import models
from tests.support.collectors import Collector, host
from tests.support.models import IMAGE, ROWS, Calls
from tests.support.runs import BIN, command, line_of, only_run, script, tracing, write_script


@pytest.mark.compat
def test_our_spans_nest_under_the_hosts_and_go_where_they_go(small_run):
    provider, exporter = host()
    tracer = provider.get_tracer("server")
    with tracer.start_as_current_span("job") as job, tracing(provider=provider) as run:
        program = models.Runtime.get().load_program(small_run.pte)
        method = program.load_method("forward")
        for _ in range(30):
            with tracer.start_as_current_span("request"):
                method.execute(IMAGE)
        with passlight.span("ours"):
            assert trace.get_current_span() is job
            for _ in range(300):
                passlight.event("tick")
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    assert {int(span["span_id"], 16) for span in run.spans()} < set(spans)
    assert {span.context.trace_id for span in spans.values()} == {job.context.trace_id}
    parents = [spans[span.parent.span_id].name for span in spans.values() if span.name == "execute"]
    assert parents == ["request"] * 30
    assert [len(span.events) for span in spans.values() if span.name == "ours"] == [300]


def test_the_hosts_sampler_governs_only_what_it_gets():
    provider, exporter = host(sampler=ALWAYS_OFF)
    with tracing(provider=provider) as run, passlight.span("ours"):
        pass
    assert run.spans(name="ours") and not exporter.get_finished_spans()


@pytest.mark.parametrize("first", ["passlight.event('early')", "pass"])
def test_a_global_provider_and_structlog_set_up_in_either_order(first):
    source = f"""
        import logging, structlog, passlight
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        {first}
        assert not structlog.is_configured()
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
        with trace.get_tracer("host").start_as_current_span("theirs"), passlight.span("nested"):
            passlight.event("fact")
        with passlight.span("alone"):
            pass
        assert trace.get_tracer_provider() is provider
    """
    with Collector() as collector:
        done = script(source, **collector.environment)
    assert done.returncode == 0, done.stderr
    assert sorted(span.name for span in collector.spans) == [
        "alone",
        "nested",
        "script.py",
        "theirs",
    ]
    spans = {span.name: span for span in collector.spans}
    assert spans["nested"].parent_span_id == spans["theirs"].span_id
    assert only_run().one("fact")


def test_uninstrument_restores_every_patched_object():
    models.compiled(Calls(lambda m, x: x.relu()), ROWS)
    for patch in patch_table.patches():
        importlib.import_module(patch.module)

    def everything():
        modules = [
            m
            for name, m in sys.modules.items()
            if name.startswith(("executorch", "torch.fx", "torch.export", "tests"))
        ]
        owners = modules + [v for m in modules for v in vars(m).values() if isinstance(v, type)]
        return {
            (id(owner), name): value
            for owner in owners
            for name, value in vars(owner).items()
            if callable(value) or isinstance(value, classmethod)
        }

    before, configured = everything(), (structlog.get_config(), logging.getLogger().handlers[:])
    run = passlight.instrument("all")
    try:
        assert passlight.instrument() == run
        assert sum(value is not before.get(key) for key, value in everything().items()) > 100
    finally:
        passlight.uninstrument()
    after = everything()
    assert after.keys() == before.keys() and all(after[key] is before[key] for key in before)
    assert (structlog.get_config(), logging.getLogger().handlers) == configured


def test_a_fault_turns_one_probe_off_and_is_said_once(monkeypatch, capsys):
    monkeypatch.setattr("passlight.observers.graph.graph_changes._change", lambda *_: 1 / 0)
    plain = models.compiled(Calls(lambda m, x: x.erf()), ROWS)
    with tracing(PASSLIGHT_STRICT="0") as run:
        assert models.compiled(Calls(lambda m, x: x.erf()), ROWS) == plain
    assert "ZeroDivisionError" in run.one("probe.unavailable", probe="graph_changes")["reason"]
    assert capsys.readouterr().err.count("probe graph_changes is unavailable") == 1
    assert run.one("op.fallback")


def test_a_missing_target_is_reported(monkeypatch):
    from passlight.probes.core.watchers import Patch

    patches = [*patch_table.patches(), Patch("future", "torch.export", "no_such_function", None)]
    monkeypatch.setattr(patch_table, "patches", lambda: patches)
    with tracing() as run:
        models.exported(torch.nn.ReLU(), ROWS)
    assert "no_such_function" in run.one("probe.unavailable")["reason"]


def test_checker():
    check = passlight.Checker("planning")
    node = models.exported(Calls(lambda m, x: x.sin()), ROWS).graph.output_node().args[0][0]

    def use():
        assert check(True, "invalid_shape", "unused")
        assert not check(False, "invalid_shape", "rank must be 3", node=node, rank=2, x=ROWS[0])
        with pytest.raises(passlight.CheckFailed, match="planning: too_big: no room"):
            check.require(False, "too_big", "no room", code=1)

    use()
    with tracing("check,filter=other") as filtered:
        use()
    with tracing("check,filter=plan") as run:
        use()
    first, _ = run.events("check.failed")
    assert (first["op"], first["values"]["rank"], first["values"]["x"]["sizes"]) == (
        "aten.sin.default",
        2,
        [4, 8],
    )
    assert (first["code.file.path"], first["code.line.number"]) == (
        __file__,
        line_of(use, "rank=2"),
    )
    assert not filtered.events("check.failed")


def test_any_value_can_be_logged_and_no_tensor_data_is():
    class Hostile:
        def __repr__(self):
            raise RuntimeError

    loop = []
    loop.append(loop)
    values = {
        "nan": float("nan"),
        "huge": 10**5000,
        "big": 2**64,
        "text": "\ud800\n",
        "n": np.int64(3),
    }
    values |= {
        "tensor": torch.full((2,), 0.4242),
        "hostile": Hostile(),
        "loop": loop,
        "name": "mine",
    }
    with tracing() as run:
        passlight.event("span.end", **values, boxed=ValueError(torch.full((2,), 0.4242)))
    found = run.one("user.span.end")
    assert found["cut"] and "4242" not in json.dumps(found["values"])
    expected = {
        "nan": "nan",
        "big": str(2**64),
        "text": "\\ud800\n",
        "n": 3,
        "tensor": "float32[2]",
        "name": "mine",
    }
    assert expected.items() <= found["values"].items()


_LEAVES = st.none() | st.floats() | st.integers() | st.binary() | st.text(st.characters())


@given(st.recursive(_LEAVES, lambda inner: st.lists(inner) | st.dictionaries(_LEAVES, inner)))
def test_cleaned_values_are_strict_json(value):
    cleaned = Cleaner()({"value": value})
    assert json.loads(json.dumps(cleaned, allow_nan=False, ensure_ascii=False).encode()) == cleaned


_NAMES = st.sampled_from(["", "é", "\ud800", "tensor([1])", "hunter2222"]) | st.text()


@given(st.dictionaries(_NAMES, st.integers() | st.just(2**63)))
def test_a_dict_of_counts_is_cleaned_as_any_mapping_is(counts):
    clean = Cleaner(("hunter2222",))
    assert clean({"counts": counts}) == clean({"counts": types.MappingProxyType(counts)})


@pytest.mark.compat
def test_the_exporters_work_alone_from_their_entry_points(capsys):
    def ours(signal):
        found = entry_points(group=f"opentelemetry_{signal}_exporter")
        return [found[name].load()() for name in ("passlight_jsonl", "passlight_console")]

    memory, spans, logs = InMemorySpanExporter(), TracerProvider(), logs_sdk.LoggerProvider()
    mirror = SpanEventMirror(SimpleSpanProcessor(memory))
    for processor in (mirror, *map(SimpleSpanProcessor, ours("traces"))):
        spans.add_span_processor(processor)
    for processor in (mirror, *map(logs_export.SimpleLogRecordProcessor, ours("logs"))):
        logs.add_log_record_processor(processor)
    with spans.get_tracer("app").start_as_current_span("work", attributes={"rows": 3}):
        logs.get_logger("app").emit(event_name="loaded")
    logs.shutdown()
    fact, span = map(json.loads, Path("events.jsonl").read_text().splitlines())
    assert (fact["event"], span["name"], span["rows"], fact["span_id"]) == (
        "loaded",
        "work",
        3,
        span["span_id"],
    )
    assert [event.name for event in memory.get_finished_spans()[0].events] == ["loaded"]
    assert "rows=3" in capsys.readouterr().err


def test_opentelemetry_instrument_switches_tracing_on():
    write_script("import passlight\nwith passlight.span('ours'): pass")
    with Collector() as collector:
        done = command(
            BIN / "opentelemetry-instrument", sys.executable, "script.py", **collector.environment
        )
    assert done.returncode == 0, done.stderr
    assert sorted(span.name for span in collector.spans) == ["ours", "script.py"]


def test_our_calls_inside_a_model_do_not_break_a_strict_export():
    check = passlight.Checker("model")

    def forward(m, x):
        with passlight.span("inner"):
            passlight.event("called")
            return x if check(False, "never", "always refuses") else x.sin()

    plain = models.exported(Calls(forward), ROWS, strict=True)
    with tracing():
        assert (
            models.exported(Calls(forward), ROWS, strict=True).graph_module.code
            == plain.graph_module.code
        )


def test_overlapping_blocks_and_decorated_coroutines():
    class Odd(Exception):
        code = None

    @passlight.span("awaited")
    async def work(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        passlight.event("late", turns=turns)
        raise Odd

    async def task(turns):
        with passlight.trace(), pytest.raises(Odd):
            await work(turns)

    async def both():
        await asyncio.gather(task(1), task(5))

    asyncio.run(both())
    run = only_run()
    spans = run.spans(name="awaited", status="error")
    assert [fact["span_id"] for fact in run.events("late")] == [span["span_id"] for span in spans]
    assert len(spans) == 2


def test_tensor_text_and_secret_keys_are_hidden_however_long():
    message = f"got tensor([{'0.4242, ' * 5000}]) and tensor(0.4242)"
    cleaned = Cleaner()({"message": message, "values": {"accessToken": "4242", "tokens": "many"}})
    assert "4242" not in json.dumps(cleaned) and cleaned["values"]["tokens"] == "many"


def test_a_hosts_faulty_processor_costs_no_timings(small_run):
    class Faulty(SpanProcessor):
        def on_end(self, span):
            raise ZeroDivisionError

    provider, _ = host()
    provider.add_span_processor(Faulty())
    with tracing(provider=provider, PASSLIGHT_STRICT=0) as run:
        models.execute(small_run.pte, IMAGE, times=4)
    assert {timing["calls"] for timing in run.timings()} == {4}
