"""Cures that change what a script chose: its examples, its Dims, its dtypes and its modes."""

import contextlib
import dataclasses

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.pass_base import PassResult
from torch import nn
from torch.export import Dim
from torchao import quantization

from passlight.advice.changes import Change
from tests.support import models
from tests.support.advice import follows
from tests.support.models import ROWS, Calls
from tests.support.runs import tracing

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unchecked_reproducers")]


@dataclasses.dataclass
class Pair:
    left: torch.Tensor
    right: torch.Tensor


def checked_in_training(m, x):
    if torch.is_grad_enabled() and x.isnan().any():
        raise ValueError("NaN")
    return x.sin()


def rows(**bounds):
    return {"dynamic_shapes": (({0: Dim("rows", **bounds)},),)}


EXPORTS = {
    "example_of_one": (lambda m, x: x.sin(), (torch.ones(1, 8),), rows(max=9)),
    "size_constrained": (lambda m, x: x.view(-1, 2, 8).sum(1), ROWS, rows(min=4, max=16)),
    "tensor_inputs": (lambda m, x: Pair(x.right.sin(), x.left), (Pair(*ROWS, ROWS[0] + 1),), {}),
    "in_float32": (lambda m, x: m.conv(x), (models.IMAGE[0].double(),), {}),
    "other_grad_mode": (checked_in_training, ROWS, {}),
}


def exported_with(trial, model, inputs, options):
    """Exports as the script would with a trial's code pasted before its export."""
    with torch.enable_grad():
        names, keywords = Change("", trial["snippet"]).run(model=model, example_inputs=inputs)
        options = options | keywords.get("export", {})
        return torch.export.export(names["model"], names["example_inputs"], **options)


@follows(**{name: name for name in EXPORTS})
@pytest.mark.parametrize("name", EXPORTS)
def test_a_failure_in_export_is_cured_and_the_code_works_untraced(name):
    function, inputs, options = EXPORTS[name]
    model = Calls(function, conv=nn.Conv2d(3, 2, 1))
    with tracing("diagnose") as run, contextlib.suppress(Exception):
        models.exported(model, inputs, **options)
    program = exported_with(run.one("trial", remedy=name, outcome="cured"), model, inputs, options)
    examples = program.example_inputs[0]
    got = models.execute(to_edge(program).to_executorch().buffer, examples)[0]
    expected = program.module()(*examples)
    assert torch.allclose(got, expected[0] if type(expected) is tuple else expected, atol=1e-5)


def hates_a_double_norm(module):
    for node in module.graph.nodes:
        if "layer_norm" in str(node.target) and node.args[0].meta["val"].dtype == torch.float64:
            raise ValueError("no float64")
    return PassResult(module, False)


def test_one_layer_is_computed_in_float32_and_its_result_is_cast_back():
    model = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 2)).double()
    inputs = (ROWS[0].double(),)
    with tracing("diagnose") as run, pytest.raises(Exception, match=r"hates|float64"):
        models.lowered(model, inputs, [], transform_passes=[hates_a_double_norm])
    expected = model(*inputs)
    program = exported_with(run.one("trial", remedy="in_float32"), model, inputs, {})
    assert [layer.weight.dtype for layer in model] == [torch.float32, torch.float64]
    assert torch.allclose(program.module()(*inputs), expected, atol=1e-5)


@follows("input_dtype")
def test_a_call_that_is_refused_for_two_reasons_is_cured_in_two_steps():
    model = nn.Linear(8, 2)
    call = (torch.ones(6, 8, dtype=torch.float64),)
    with tracing("diagnose") as run, pytest.raises(RuntimeError):
        models.execute(models.compiled(model, ROWS, []), call)
    cure = run.one("trial", outcome="cured")
    assert "after step 2 it builds" in cure["reason"]
    expected = model(call[0].float())
    program = to_edge(exported_with(cure, model, ROWS, {})).to_executorch().buffer
    assert torch.allclose(models.execute(program, call)[0], expected, atol=1e-5)


def test_each_stage_is_replayed_with_its_own_flags():
    def needs_both(module):
        if torch.is_grad_enabled() and not torch.backends.mkldnn.enabled:
            raise ValueError("these flags")
        return PassResult(module, False)

    with tracing("diagnose") as run, pytest.raises(Exception, match=r"needs_both|these flags"):
        program = models.exported(nn.Tanh(), ROWS)
        with torch.backends.mkldnn.flags(enabled=False):
            to_edge(program).transform([needs_both])
    assert run.one("diagnosis")["extent"] == "piece"
    assert run.one("trial", remedy="option_off")["outcome"] == "cured"


@follows("weight_only")
def test_weights_that_the_backend_misreads_are_cured_by_quantizing_the_inputs_too():
    model, inputs = nn.Sequential(nn.Linear(32, 16, bias=False)).eval(), (torch.randn(1, 5, 32),)
    with tracing("diagnose") as run:
        config = quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(32))
        quantization.quantize_(model, config)
        models.execute(models.compiled(model, inputs), inputs)
    assert run.events("mismatch") and not run.events("warning", code="poor_accuracy")

    cured = nn.Sequential(nn.Linear(32, 16, bias=False)).eval()
    exec(run.one("trial", outcome="cured", remedy="weight_only")["snippet"], {"model": cured})
    (output,) = models.execute(models.compiled(cured, inputs), inputs)
    torch.testing.assert_close(output, cured(*inputs), atol=0.05, rtol=0)


@follows("untraceable")
def test_an_op_that_only_export_fails_on_is_to_be_written_otherwise():
    with tracing("diagnose") as run, pytest.raises(RuntimeError):
        models.exported(Calls(lambda m, x: x * torch._shape_as_tensor(x)[1]), ROWS)
    assert "runs in plain PyTorch" in run.one("diagnosis")["hint"]
    program = models.compiled(Calls(lambda m, x: x * torch.tensor(x.shape[1])), ROWS, [])
    torch.testing.assert_close(models.execute(program, ROWS)[0], ROWS[0] * 8)


def test_a_kernel_that_refuses_what_pytorch_refuses_too_gets_pytorchs_reason():
    pixels = (torch.ones(4, dtype=torch.uint8),)
    model = Calls(lambda m, x: nn.functional.hardtanh(x, 16, 256))
    with tracing("diagnose") as run, pytest.raises(RuntimeError):
        models.execute(models.compiled(model, pixels, []), pixels)
    assert "without overflow" in run.one("diagnosis", extent="module")["reason"]
