"""Lines and fallbacks on real models."""

import collections
import re
import runpy
from pathlib import Path

import pytest
import torch
from executorch.examples.models.llama.norm import RMSNorm
from transformers import AutoModel

from passlight.graphs.places import line_of
from survey import models
from tests.support.models import decoded, execute
from tests.support.runs import ROOT, tracing


def dinov2():
    model = AutoModel.from_pretrained("facebook/dinov2-small", num_hidden_layers=2)
    return models.FirstOutput(model).eval(), (torch.ones(1, 3, 112, 112),)


def minilm():
    model, inputs = models.encoder()
    del model.model.encoder.layer[2:]
    return model, inputs


def resnet():
    model, inputs = models.resnet50()
    for stage in model.model.resnet.encoder.stages:
        stage.layers = stage.layers[:1]
    return model, inputs


def lines_by_op(program, place_of):
    program.graph.eliminate_dead_code()
    calls = (node for node in program.graph.nodes if node.op == "call_function")
    return {(str(node.target), *place_of(node)) for node in calls if node.stack_trace}


def last_frame(node):
    frames = re.findall(r'File "(.+)", line (\d+)', node.stack_trace)
    return next(((f, int(n)) for f, n in reversed(frames) if "/torch/" not in f), (None, None))


@pytest.mark.parametrize("make", [minilm, resnet, dinov2])
def test_ops_have_the_lines_of_a_strict_export_and_the_program_is_unchanged(make):
    model, inputs = make()
    strict = lines_by_op(torch.export.export(model, inputs, strict=True), last_frame)
    with tracing("1"):
        exported, program = torch.export.export(model, inputs), models.compiled(model, inputs)
    ours = lines_by_op(exported, lambda node: (line_of(node).model_file, line_of(node).model_line))
    assert ours == strict
    assert program == models.compiled(model, inputs)


def test_each_of_llamas_tensor_kernels_has_one_fallback_and_its_numbers_are_right(monkeypatch):
    # The example leaves its norms' weights as it found the memory, which may hold NaNs.
    monkeypatch.setattr(RMSNorm, "reset_parameters", lambda m: m.weight.data.fill_(1), False)
    with tracing("1,numerics") as run:
        runpy.run_path(str(ROOT / "benchmarks" / "workloads" / "llama.py"))
    plans = decoded(Path("llama.pte").read_bytes()).execution_plan
    (plan,) = (each for each in plans if each.name == "forward")
    calls = [each.instr_args for each in plan.chains[0].instructions]
    names = [plan.operators[each.op_index].name for each in calls if hasattr(each, "op_index")]
    kernels = collections.Counter(
        name.replace("::", ".")
        for name in names
        if not re.match("executorch_prim|aten::(sym_size|_local_scalar_dense)", name)
    )
    left = collections.Counter(each["op"].rpartition(".")[0] for each in run.events("op.fallback"))
    print(kernels.total(), "kernels;", left.total(), "fallbacks;", kernels - left, left - kernels)
    assert set(kernels - left) <= {"aten.copy_"} and set(left - kernels) <= {"aten.view_copy"}
    assert not run.events("op.fallback", cause="excluded") and not run.events("mismatch")

    with tracing("1", PASSLIGHT_DIR=run.folder.parent) as later, pytest.raises(RuntimeError):
        execute("llama.pte", (torch.ones(1, 20, dtype=torch.long), torch.tensor([120])))
    overflow = later.one("failure")
    print(overflow["reason"], overflow["model_file"], overflow["model_line"])
    assert "input1[" in overflow["reason"] and "is 120" in overflow["reason"]
