"""Whose time an op's or a kernel's is, from a real compile to a real run."""

import pytest
import torch
import torch.nn.functional as F
from executorch.exir import to_edge
from executorch.runtime import Runtime
from torch import nn

from tests.support import models
from tests.support.models import ROWS, Calls, Thinner
from tests.support.runs import line_of, rows, tracing


def test_ops_and_kernels_have_spans_and_lines(small_run):
    lines = {t["op"]: t.get("model_line") for t in small_run.timings() if "op" in t}
    assert lines["aten.convolution.default"] == line_of(Thinner, "self.stem(image)")
    assert lines["aten.slice_copy.Tensor_out"] == line_of(Thinner, "::2")
    assert lines["aten.native_layer_norm.out"] == line_of(Thinner, "self.norm(maps)")
    assert lines["aten.linear.default"] == line_of(Thinner, "self.head(maps)")
    assert {timing["calls"] for timing in small_run.timings()} == {5}
    convolutions = small_run.spans(kind="kernel", op="aten.convolution.default")
    assert len(convolutions) == 3
    path = [span["kind"] for span in small_run.ancestors(convolutions[0])]
    assert path == ["delegate", "execute", "run"]


@pytest.mark.parametrize("by", ["op", "line", "module", "instruction", "op,line"])
def test_a_profile_counts_nothing_twice(small_run, by):
    instructions = [t for t in small_run.timings() if t["kind"] != "kernel"]
    table = rows("profile", small_run.folder, "--by", by)
    assert sum(row["total_ns"] for row in table) == sum(t["total_ns"] for t in instructions)
    assert sum(row["share"] for row in table) == pytest.approx(1)


class Dense(nn.Module):
    def __init__(self, heavy):
        super().__init__()
        self.layers = nn.ModuleList(Wide(nn.Linear, 16, index == heavy) for index in range(3))

    def forward(self, x):
        x = torch.relu(x + self.layers[0](x))
        x = self.layers[1](x.transpose(0, 1).reshape(-1, 16)).erf()
        return self.layers[2](x).softmax(-1)


class Convolutional(nn.Module):
    def __init__(self, heavy):
        super().__init__()
        self.layers = nn.ModuleList(Wide(nn.Conv2d, 16, index == heavy, 1) for index in range(3))

    def forward(self, x):
        x = torch.relu(x + self.layers[0](x))
        x = torch.relu(self.layers[1](F.pad(x, [1] * 4)) + 1.0)
        return F.max_pool2d(self.layers[2](torch.cat([x, x], 2)), 2)


class Wide(nn.Sequential):
    def __init__(self, layer, width, heavy, *kernel):
        inner = 2048 if heavy else 4
        super().__init__(layer(width, inner, *kernel), nn.ReLU(), layer(inner, width, *kernel))


@pytest.mark.slow
@pytest.mark.parametrize("heavy", range(3))
@pytest.mark.parametrize(
    ("architecture", "precision"),
    [
        (Dense, "float"),
        (Dense, "dynamic"),
        *((Convolutional, p) for p in ("float", "half", "int8")),
    ],
)
def test_the_dominant_layer_gets_the_blame(architecture, precision, heavy):
    model = architecture(heavy)
    inputs = (torch.randn(512, 16) if architecture is Dense else torch.randn(1, 16, 20, 20),)
    if precision == "half":
        model, inputs = model.half(), (inputs[0].half(),)
    elif precision != "float":
        model = models.quantized(
            model, inputs, is_per_channel=True, is_dynamic=precision == "dynamic"
        )
    with tracing("runtime") as run:
        models.execute(models.compiled(model, inputs), inputs, times=9)
    matmuls = [t for t in run.timings(kind="kernel") if "GEMM" in t["name"]]
    # In running order, so the names and not only the times show that each is in its place.
    assert [t["module"] for t in matmuls] == [f"layers.{i}.{j}" for i in range(3) for j in (0, 2)]
    slowest = max(matmuls, key=lambda timing: min(map(int, timing["durations"])))
    assert slowest["model_line"] == line_of(architecture, f"self.layers[{heavy}](")


def test_an_op_that_the_backend_rebuilt_keeps_its_line():
    # Decomposed to addmm first, each linear is put together again with no trace of its source.
    inputs = (torch.randn(2, 16),)
    with tracing("runtime") as run:
        edge = to_edge(models.exported(Dense(0), inputs)).to_backend(models.XnnpackPartitioner())
        models.execute(edge.to_executorch().buffer, inputs)
    modules = [t.get("module") for t in run.timings(kind="kernel") if "GEMM" in t["name"]]
    assert modules == [f"layers.{i}.{j}" for i in range(3) for j in (0, 2)]


def test_programs_of_one_shape_keep_their_own_lines():
    class First(nn.Module):
        def forward(self, x):
            return x.sin()

    class Second(nn.Module):
        def forward(self, x):
            return x.cos()

    with tracing("runtime") as run:
        for program in [models.compiled(model(), ROWS) for model in (First, Second)]:
            models.execute(program, ROWS)
    found = {t["op"]: t["model_line"] for t in run.timings(kind="kernel")}
    assert found == {
        "aten.sin.default": line_of(First, "sin"),
        "aten.cos.default": line_of(Second, "cos"),
    }


def test_each_branch_of_control_flow_is_counted_under_its_own_ops():
    model = Calls(lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]).erf())
    with tracing("runtime") as run:
        program = Runtime.get().load_program(models.compiled(model, ROWS, []))
        for sign in (1, -1, 1, 1):
            program.load_method("forward").execute((sign * torch.ones(4, 8),))
    calls = {timing["op"]: timing["calls"] for timing in run.timings()}
    assert [calls[f"aten.{op}.out"] for op in ("sin", "cos", "erf")] == [3, 1, 4]
