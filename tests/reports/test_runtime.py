"""Time by input shape and by line, in `profile`, `why`, the summary and `diff`."""

import json
import runpy
import sys
from dataclasses import replace
from unittest import mock

import pytest
import torch

from passlight.events import Place
from tests.reports.built import (
    at,
    method_timing,
    op_timing,
    shape_timing,
    summary_of,
    write_run,
)
from tests.support.runs import DATA, cli, refusal, rows, tracing

PREFILL, DECODE = "[1024, 256]", "[1, 256]"


def prefill_and_decode(folder, *arguments, verbose="1"):
    script = str(DATA / "answers" / "prefill_and_decode.py")
    with (
        torch.random.fork_rng(),
        mock.patch.object(sys, "argv", [script, *arguments]),
        tracing(verbose, PASSLIGHT_DIR=folder) as run,
    ):
        runpy.run_path(script)
    return run.folder


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return prefill_and_decode(tmp_path_factory.mktemp("slow"), "slow")


def test_a_slow_prefill_fails_the_gate_at_its_line(slow):
    done = cli(
        "diff", prefill_and_decode("fast"), slow, "--fail-on", "latency", "-f", "json", status=1
    )
    found = json.loads(done.stdout)
    assert (found[0]["status"], found[0]["name"]) == ("regression", f"forward {PREFILL}")
    assert next(row for row in found if row["metric"] == "line time")["model_line"] == 18


def test_each_view_keeps_the_shapes_apart(slow):
    for shown in (summary_of(slow), cli("why", slow).stdout, cli("profile", slow).stdout):
        assert f"forward {PREFILL}: 8 calls" in shown and f"forward {DECODE}: 320 calls" in shown
    split = rows("profile", slow, "--by", "shape,line")
    assert sum(r["total_ns"] for r in split) == pytest.approx(
        sum(r["total_ns"] for r in rows("profile", slow)), rel=0.01
    )
    top = rows("profile", slow, "--by", "line", "--shape", "1024x256")[0]
    assert (top["model_line"], top["per_call_ns"]) == (18, round(top["total_ns"] / 8))
    assert top["p50_ns"] is None and top["total_ns"] == split[0]["total_ns"]
    assert PREFILL in refusal("profile", slow, "--shape", "7")


def test_latency_alone_gives_a_profile_by_shape():
    run = prefill_and_decode("runs", verbose="latency")
    assert {row["shape"]: row["calls"] for row in rows("profile", run)} == {PREFILL: 8, DECODE: 320}
    assert "Record them with runtime" in cli("profile", run, "--by", "line").stdout


def test_a_line_shows_its_time_in_one_call_of_the_method():
    run = write_run("run", *(op_timing(n, at(1), 1000) for n in range(12)), method_timing(12_000))
    (row,) = rows("profile", run, "--by", "line")
    assert (row["per_call_ns"], row["p50_ns"], row["calls"]) == (12_000, 1000, 120)
    shown = cli("profile", run, "--by", "line").stdout
    assert "12.0 µs" in shown and "p50" not in shown


def test_a_run_without_shapes_is_compared_on_all_calls():
    old = write_run("old", method_timing(10**6))
    shapes = [shape_timing(shape, 10**7, 5) for shape in (PREFILL, DECODE)]
    new = write_run("new", method_timing(10**7), *shapes)
    assert (
        "all input shapes together"
        in cli("diff", old, new, "--fail-on", "latency", status=1).stdout
    )


def test_a_shape_with_too_few_calls_is_not_passed_in_silence():
    old, new = (
        write_run(
            name, method_timing(10**6), shape_timing(DECODE, 10**6), shape_timing(PREFILL, ns, 1)
        )
        for name, ns in (("old", 10**7), ("new", 10**9))
    )
    done = cli("diff", old, new, "--fail-on", "latency", status=1)
    assert f"fewer than 5 calls of forward {PREFILL}" in done.stderr


def test_a_line_that_only_moved_is_not_slower():
    moved = at(8, model_code="step_1(x)")
    old = write_run(
        "old", op_timing(0, at(1), 10**6), op_timing(1, at(2), 10**6), method_timing(2 * 10**6)
    )
    new = write_run(
        "new",
        op_timing(0, moved, 10**6),
        op_timing(1, at(2, model_code="edited"), 10**7),
        method_timing(11 * 10**6),
    )
    lines = [row for row in rows("diff", old, new) if row["metric"] == "line time"]
    assert [(r["model_line"], r["old"], r["new"]) for r in lines] == [(2, 10**6, 10**7)]


def test_the_summary_says_of_each_delegate_whether_its_kernels_were_timed():
    whole = op_timing(0, Place(op="prediction"), 900, kind="delegate")
    whole = replace(whole, name="CoreMLBackend")
    split = op_timing(1, Place(op="XnnpackBackend"), 500, kind="delegate")
    kernel = op_timing(1, at(3), 200, kind="kernel")
    shown = summary_of(write_run("run", whole, replace(split, self_ns=3000), kernel))
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert "slowest 64.3% prediction no kernel inside it was timed" in lines
    assert "21.4% XnnpackBackend outside its kernels" in lines
