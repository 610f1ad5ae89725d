"""An op in a helper gets the line that a strict export gives it, and nothing else can tell."""

import copy
import io
import pickle

import pytest
import torch

from tests.support import models
from tests.support.models import ROWS
from tests.support.runs import line_of, tracing

pytestmark = pytest.mark.slow


def squash(x):
    return x.erf()


class Helped(torch.nn.Module):
    def forward(self, x):
        return squash(x + x) + x


def test_fallbacks_timings_and_memory_have_the_helpers_line():
    untraced = models.compiled(Helped(), ROWS)
    with tracing("1") as run:
        program = models.compiled(Helped(), ROWS)
        models.execute(program, ROWS)
        models.compiled(Helped(), ROWS, [])
    tensors = run.one("memory.planned", program=2)["tensors"]
    records = [run.one("op.fallback"), *run.timings(kind="op")]
    records += [each for each in tensors if "erf" in each["op"]]
    assert [each["model_line"] for each in records] == [line_of(squash, "erf")] * 3
    assert program == untraced


def test_the_line_outlasts_quantization_and_a_second_export():
    with tracing("check") as run:
        models.lowered(models.quantized(Helped(), ROWS), ROWS)
    record = run.one("op.fallback", op="aten.erf.default")
    assert record["model_line"] == line_of(squash, "erf") and "line_from" not in record


def test_a_trace_reads_and_pickles_as_torchs_own():
    def traces():
        nodes = models.exported(Helped(), ROWS).graph.nodes
        return [node.stack_trace for node in nodes if node.stack_trace]

    with tracing("check"):
        traced = traces()
        torch.export.save(models.exported(Helped(), ROWS), io.BytesIO())
    assert copy.deepcopy(traced) == traces() and b"passlight" not in pickle.dumps(traced)
    assert {type(each) for each in pickle.loads(pickle.dumps(traced))} == {str}


def test_a_program_that_was_exported_untraced_says_that_its_lines_may_be_callers():
    untraced = models.exported(Helped(), ROWS)
    with tracing("check") as run:
        strict = models.exported(torch.nn.Sequential(models.Thinner()), models.IMAGE, strict=True)
        for program in (untraced, strict):
            models.to_edge_transform_and_lower(program, partitioner=[models.XnnpackPartitioner()])
    record = run.one("op.fallback", program=1)
    assert (record["line_from"], record["model_line"]) == ("caller", line_of(Helped, "squash"))
    assert [each.get("line_from") for each in run.events("op.fallback", program=2)] == [None] * 2
