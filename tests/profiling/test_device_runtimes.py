"""ETDumps as the runners and backends of devices write them.

Those of runtimes that cannot run here are real dumps, with their events edited through upstream's
own serializer.
"""

import dataclasses
import json
from pathlib import Path

import pytest
import torch
from executorch.devtools.etdump.serialize import (
    deserialize_from_etdump_flatcc,
    serialize_to_etdump_flatcc,
)
from executorch.extension.pybindings import portable_lib

from passlight_exporters.lines import parse_time
from tests.support import language
from tests.support.runs import DATA, Saved, cli, refusal, rows

RECORDED = DATA / "vulkan" / "two_delegates.etdump"
PERIOD = 1 << 32


@pytest.fixture(scope="module")
def program():
    return language.multimodal_program()


def record_runner(program, steps=3):
    """Calls the methods as a runner does: the metadata first."""
    Path("llm.pte").write_bytes(program)
    module = portable_lib._load_for_executorch("llm.pte", enable_etdump=True)
    for name in language.METADATA:
        module.run_method(name, [])
    for _ in range(steps):
        (embedded,) = module.run_method("token_embedding", [torch.ones(1, 2, dtype=torch.long)])
        for _ in range(2):
            module.run_method("text_decoder", [embedded, torch.tensor([0])])
    module.write_etdump_result_to_file("llm.etdump")
    return deserialize_from_etdump_flatcc(Path("llm.etdump").read_bytes())


def events_of(dump):
    return [e.profile_event for block in dump.run_data for e in block.events if e.profile_event]


def saved(dump):
    Path("edited.etdump").write_bytes(serialize_to_etdump_flatcc(dump))
    return "edited.etdump"


def ingested(*words):
    return Saved(cli("ingest", *words).stdout.strip())


def test_each_block_goes_to_its_own_method_and_metadata_calls_to_none(program):
    dump = record_runner(program)
    whole = [e.end_time - e.start_time for e in events_of(dump) if e.name == "Method::execute"]
    embedding = sum(whole[4::3])
    expected = {"token_embedding": (3, embedding), "text_decoder": (6, sum(whole[4:]) - embedding)}

    def methods(run):
        return {t.get("method"): (t["calls"], t["total_ns"]) for t in run.events("method.timing")}

    run = ingested("llm.etdump", "--pte", "llm.pte")
    assert methods(run) == expected and len(run.spans(name="execute")) == 9
    assert "4 calls" in run.one("warning", code="metadata_calls")["reason"]
    picked = ingested("llm.etdump", "--pte", "llm.pte", "--method", "text_decoder")
    assert methods(picked) == {"text_decoder": expected["text_decoder"]}
    unnamed = ingested("llm.etdump")
    assert methods(unnamed) == {None: (9, sum(whole[4:]))}
    assert unnamed.events("warning", code="method_unknown")
    assert "only of text_decoder, token_embedding" in refusal(
        "profile", "llm.etdump", "--pte", "llm.pte", "--method", "use_kv_cache"
    )


def test_metadata_calls_alone_are_no_executions_of_the_model(program):
    record_runner(program, steps=0)
    words = "profile", "llm.etdump", "--pte", "llm.pte", "--method", "text_decoder"
    assert "only 4 calls that ran no instruction" in refusal(*words)


def test_a_kernel_may_log_its_namespace(program):
    dump = record_runner(program)
    kernels = [e for e in events_of(dump) if e.name == "native_call_mul.out"]
    for event in kernels:
        event.name = "native_call_aten::mul.out"
    assert rows("profile", saved(dump), "--pte", "llm.pte") == rows(
        "profile", "llm.etdump", "--pte", "llm.pte"
    )
    assert "aten.mul.out" in {row["name"] for row in rows("profile", "edited.etdump")}
    kernels[0].name = "native_call_other::mul.out"
    assert "not recorded from this" in refusal("profile", saved(dump), "--pte", "llm.pte")


def one_call(inner, began=1000, ended=2000, executions=2, every=5000, wrap=1 << 62):
    """Executions of one delegate call with the `inner` events: a name, a start and an end each."""
    dump = deserialize_from_etdump_flatcc(RECORDED.read_bytes())
    block = dump.run_data[-1]
    event = next(e for e in block.events if e.profile_event.name == "DELEGATE_CALL")

    def made(name, start, end, shift):
        is_inner = name not in ("DELEGATE_CALL", "Method::execute")
        shift = shift if start else 0
        edited = dataclasses.replace(
            event.profile_event,
            name=None if is_inner else name,
            delegate_debug_id_str=name if is_inner else None,
            start_time=(start + shift) % wrap,
            end_time=(end + shift) % wrap,
        )
        return dataclasses.replace(event, profile_event=edited)

    listed = [*inner, ("DELEGATE_CALL", began, ended), ("Method::execute", began - 5, ended + 5)]
    dump.run_data = [
        dataclasses.replace(block, events=[made(*each, number * every) for each in listed])
        for number in range(executions)
    ]
    return saved(dump)


def totals(*words):
    table = json.loads(cli("profile", *words, "--format", "json").stdout)
    return {row["name"]: row["total_ns"] for row in table}


OPS = [("conv:OpId_20 (cycles)", 0, 6_000_000), ("relu:OpId_21 (cycles) (cycles)", 0, 2_000_000)]


def test_counters_are_read_in_their_own_units():
    counters = [
        ("Number of HVX threads used (count)", 0, 4),
        ("Spill fill (bytes)", 0, 1 << 30),
        ("Accelerator (execute) time (cycles)", 0, 10_000_000),
        *OPS,
        ("Accelerator (execute) time (us)", 0, 500),
        ("Time for HVX + HMX power on and acquire (us)", 0, 30),
        ("QNN (execute) time (us)", 0, 900),
    ]
    file = one_call(counters)
    expected = {"conv:OpId_20": 600_000, "relu:OpId_21": 200_000, "delegate": 1_200_000}
    assert totals(file, "--tick-unit", "us") == expected
    run = ingested(file, "--tick-unit", "us")
    assert {each["derived_from"] for each in run.timings(kind="kernel")} == {"cycles"}
    assert run.events("warning", code="derived_times")
    assert run.spans(name="QNN (execute) time")[0]["duration_ns"] == 900_000
    conv, relu = run.spans(kind="kernel")[:2]
    assert parse_time(relu["time"]) - relu["duration_ns"] == parse_time(conv["time"])


def test_cycles_with_no_total_share_the_calls_time_and_microseconds_are_kept():
    assert totals(one_call(OPS)) == {"conv:OpId_20": 1500, "relu:OpId_21": 500, "delegate": 0}
    timed = one_call([("conv (us)", 0, 3), ("QNN (execute) time (us)", 0, 4)], ended=6000)
    assert totals(timed) == {"conv": 6000, "delegate": 4000}


NESTED = [
    ("VGF_COPY_INPUTS", 1010, 1050),
    ("VGF_QUEUE_SUBMIT_AND_WAIT_FENCE", 1060, 1950),
    ("VGF_DISPATCH_AND_WAIT", 1050, 1960),
    ("VGF_EXECUTE", 1010, 1990),
]
INNERMOST = {"VGF_COPY_INPUTS": 80, "VGF_QUEUE_SUBMIT_AND_WAIT_FENCE": 1780, "delegate": 140}


@pytest.mark.parametrize("order", [1, -1])
def test_nested_events_count_once_and_all_have_spans(order):
    file = one_call(NESTED[::order])
    assert totals(file) == INNERMOST
    assert [each["duration_ns"] for each in ingested(file).spans(name="VGF_EXECUTE")] == [980] * 2


@pytest.mark.parametrize("wraps_at", [500, 998, 1055, 1500, 2002])
def test_a_32_bit_counter_may_wrap_anywhere(wraps_at):
    lead = PERIOD - wraps_at - 5000
    inner = [(name, start + lead, end + lead) for name, start, end in NESTED]
    file = one_call(inner, 1000 + lead, 2000 + lead, wrap=PERIOD)
    assert totals(file) == INNERMOST
    run = ingested(file)
    first, second = run.spans(name="execute")
    assert first["duration_ns"] == second["duration_ns"] == 1010
    assert parse_time(second["time"]) - parse_time(first["time"]) == 5000
    assert run.events("warning", code="clock_wrapped")


def test_an_execution_may_outlast_the_counters_period(program):
    dump = record_runner(program, steps=1)
    dump.run_data = dump.run_data[-1:]
    *ops, whole = events_of(dump)
    length = PERIOD * 3 // 4
    for event in ops:
        event.start_time = (10 + event.instruction_id * length) % PERIOD
        event.end_time = (event.start_time + length) % PERIOD
    count = ops[-1].instruction_id + 1
    whole.start_time, whole.end_time = 5, (15 + count * length) % PERIOD
    assert count > 1
    assert ingested(saved(dump)).one("method.timing")["total_ns"] == count * length + 10


def test_a_64_bit_time_that_runs_backwards_is_still_corrupt():
    file = one_call([], began=3 * PERIOD, ended=2 * PERIOD)
    assert "ends before it starts" in refusal("profile", file)
