"""Right programs raise no alarm, what is not checked is said, and checking changes nothing."""

import re

import pytest
import torch
import torch.nn.functional as F
from executorch.exir import to_edge
from torchao.quantization import Int8WeightOnlyConfig, quant_api

from tests.numerics import deep
from tests.support import models
from tests.support.models import ROWS, Calls, Thinner
from tests.support.runs import cli, rows, tracing

pytestmark = pytest.mark.slow


def verdicts(run):
    return {each["name"]: each["verdict"] for each in run.events("numerics.compared")}


RIGHT = {
    "float": lambda: (Thinner(), deep.NOISE),
    "half": lambda: (torch.nn.Linear(8, 8).half(), (ROWS[0].half(),)),
    "int8": lambda: (models.quantized(Thinner(), deep.NOISE), deep.NOISE),
    "dynamic int8": lambda: (
        models.quantized(deep.Block(), deep.ROWS, is_per_channel=True, is_dynamic=True),
        deep.ROWS,
    ),
    "cancelling": lambda: (Calls(lambda m, x: x.sigmoid() + (-x).sigmoid() - 1), ROWS),
    "branches": lambda: (
        Calls(lambda m, x: torch.cond(x.sum() > 1, torch.sin, torch.cos, (x,))),
        ROWS,
    ),
    "infinite": lambda: (Calls(lambda m, x: (x.masked_fill(x > 0, -torch.inf), x.argmax())), ROWS),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_program_is_the_same_everywhere(name):
    with tracing("numerics") as run:
        model, inputs = RIGHT[name]()
        program = models.compiled(model, inputs)
        forward = (loaded := models.Runtime.get().load_program(program)).load_method("forward")
        for number in range(5):
            forward.execute([inputs[0].roll(number, -1)])
    assert loaded
    assert not run.events("mismatch") and set(verdicts(run).values()) == {"same"}
    assert {"edge", "lowered", "final", ".pte", "call 3"} <= set(verdicts(run))
    assert "call 4" not in verdicts(run) and "Same as PyTorch" in cli("numerics", run.folder).stdout


def test_an_input_is_checked_once_and_only_after_its_calls_have_returned():
    with tracing("numerics") as run:
        models.execute(models.compiled(torch.nn.Tanh(), ROWS, []), ROWS, times=3)
    compared = run.one("numerics.compared", subject="call")
    assert (compared["name"], compared["verdict"]) == ("call 1", "same")
    last_call = run.spans(kind="execute")[-1]
    assert run.records.index(compared) > run.records.index(last_call)


def test_a_program_whose_reference_was_let_go_is_not_called_foreign(monkeypatch):
    monkeypatch.setattr("passlight.observers.accuracy.program_checks.KEPT_PROGRAMS", 1)
    with tracing("numerics") as run:
        first = models.compiled(torch.nn.Tanh(), ROWS, [])
        models.compiled(torch.nn.ReLU(), ROWS, [])
        models.execute(first, ROWS)
    assert "only for the last 1 program" in run.one("numerics.compared", subject="call")["reason"]


def test_int4_weights_and_an_int8_embedding_are_compared_with_the_float_model():
    model = torch.nn.Sequential(torch.nn.Embedding(50, 64), torch.nn.Linear(64, 50, bias=False))
    model[1].weight = model[0].weight
    tokens = (torch.arange(8)[None],)
    in_float = model(*tokens).detach()
    with tracing("numerics") as run:
        deep.quantize_like_an_llm(model)
        to_edge(models.exported(model, tokens))
    error = (model(*tokens) - in_float).square().sum() / in_float.square().sum()
    compared = run.one("numerics.compared", subject="float")
    assert compared["sqnr_db"] == pytest.approx(-10 * error.log10().item(), abs=0.1)


def test_the_portable_layer_norm_really_loses_digits_on_nearly_equal_values():
    model, inputs = torch.nn.LayerNorm(8), (ROWS[0] / 10 + 9,)
    with tracing("numerics") as run:
        output = models.execute(models.compiled(model, inputs), inputs)[0]
    exact = F.layer_norm(inputs[0].double(), [8])
    assert (output - exact).abs().max() > 20 * (model(*inputs) - exact).abs().max()
    assert run.one("mismatch", source="kernel")["op"] == "aten.native_layer_norm.default"


def test_it_changes_nothing():
    def script():
        torch.manual_seed(0)
        model = deep.Smoothed(0.0)
        exported = models.exported(model, deep.ROWS)
        model(*deep.ROWS)
        program = to_edge(exported).to_executorch().buffer
        output = models.execute(program, deep.ROWS, times=3)[0]
        return program, output.tolist(), model.average.tolist(), torch.rand(1).item()

    with tracing("1,numerics") as run:
        traced = script()
    assert traced == script() and set(verdicts(run).values()) == {"same"}
    assert not run.events("warning", code="uninitialized_state")
    assert {path.suffix for path in run.folder.rglob("*.*")} == {".jsonl", ".json"}


@pytest.mark.parametrize(
    ("function", "partitioners", "variables", "words"),
    [
        (lambda m, x: x + torch.rand(8), list, {}, "random numbers, in rand (test_right.py:"),
        (lambda m, x: x + x, lambda: [models.vulkan()], {}, "needs the backend VulkanBackend"),
        (lambda m, x: (x - 9).log(), list, {}, "all NaN in PyTorch"),
        (lambda m, x: x + x, list, {"PASSLIGHT_NUMERICS_TIMEOUT": 0}, "TIMEOUT"),
    ],
)
def test_what_cannot_be_checked_is_skipped_with_its_reason(
    function, partitioners, variables, words
):
    with tracing("numerics", **variables) as run:
        models.compiled(Calls(function), ROWS, partitioners())
    assert words in run.one("numerics.compared", name=".pte", verdict="skipped")["reason"]
    assert "not checked, .pte" in cli("why", run.folder).stdout


def test_examples_of_ones_get_a_random_input_and_a_new_mismatch_fails_the_gate():
    folders = []
    for ending in (torch.tanh, F.hardtanh):
        with tracing("numerics") as run:
            dense = torch.nn.Linear(8, 8, bias=False)
            torch.nn.init.constant_(dense.weight, 0.1)
            models.compiled(
                Calls(lambda m, x, f=ending: f(m.dense(x).relu()), dense=dense), (torch.ones(4, 8),)
            )
        folders.append(run.folder)
    compared = {
        each["inputs"]: each["verdict"] for each in run.events("numerics.compared", name=".pte")
    }
    assert compared == {"export's examples": "same", "a seeded random input": "differs"}
    assert "mismatch" in cli("diff", *folders, "--fail-on", "accuracy", status=1).stdout
    cli("diff", *folders[::-1], "--fail-on", "accuracy")


def test_quantize_gives_each_layers_weight_error():
    model = deep.Block()
    before = model.up.weight.detach().clone()
    with tracing("numerics") as run:
        quant_api.quantize_(model, Int8WeightOnlyConfig())
        model.to(torch.float32)
    error = (model.up.weight.dequantize() - before).square().sum() / before.square().sum()
    sites = {row["module"]: row for row in rows("numerics", run.folder) if row["module"]}
    assert sites["up"]["sqnr_db"] == pytest.approx(-10 * error.log10().item(), abs=0.1)
    assert set(sites) == {"up", "down"} and not run.events("mismatch")


def test_the_free_checks_need_no_numerics(capsys):
    half = torch.export.Dim("half", min=3, max=8)
    with tracing("1") as run:
        models.compiled(deep.Smoothed(1.0), deep.ROWS, [])
        images = torch.ones(1, 2, 8, 4), torch.ones(1, 2, 4, 4)
        model = Calls(lambda m, x, y: (x + x, y + y))
        program = models.compiled(model, images, [], dynamic_shapes=(({2: 2 * half}, {2: half}),))
        for height, other in ((7, 4), (8, 5), (4, 2)):
            models.execute(program, (torch.ones(1, 2, height, 4), torch.ones(1, 2, other, 4)))
        models.execute(program, [each.to(memory_format=torch.channels_last) for each in images])
    reasons = [each["reason"] for each in run.events("warning", code="input_constraint")]
    for reason, words in zip(reasons, ("as 2*half, which", "half is 4", "at least 3"), strict=True):
        assert words in reason
    assert "channels_last" in run.one("warning", code="input_layout")["reason"]
    assert "average" in run.one("warning", code="uninitialized_state")["reason"]
    assert "Outputs were not checked" in capsys.readouterr().err and not run.events(
        "numerics.compared"
    )


def masked_twice(m, x):
    for _ in range(2):
        x = m.mix((x + m.mask).clamp(min=-9))
    return x


def test_the_hint_also_leaves_out_what_would_ruin_the_output_in_its_turn():
    mix, mask = torch.nn.Linear(8, 8), torch.tensor([-1e9, *[0.0] * 7])
    mix.weight.data = 2 * torch.eye(8)
    model = Calls(masked_twice, mix=mix, mask=torch.nn.Parameter(mask))
    with tracing("numerics") as run:
        models.quantized(model, (torch.randn(16, 8) * 4,))
    hint = run.events("mismatch", source="quantization")[0]["hint"]
    assert "Leave it and the next" in hint and float(re.search(r"for (\S+) dB", hint)[1]) > 15
    assert verdicts(run) == {"your module": "same", "quantized": "differs"}
