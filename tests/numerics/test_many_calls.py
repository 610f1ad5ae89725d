"""`numerics` evaluates all of a script's calls, or real inputs from a file, and blames on those."""

import random
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quant_api

from tests.numerics import deep
from tests.support import models
from tests.support.advice import follows
from tests.support.runs import DATA, cli, line_of, tracing

pytestmark = pytest.mark.slow

CASES = DATA / "accuracy"


def sqnr(expected, got):
    return 10 * (expected.square().sum() / (got - expected).square().sum()).log10().item()


def called(program, inputs):
    forward = (loaded := models.Runtime.get().load_program(program)).load_method("forward")
    outputs = [forward.execute([each])[0] for each in inputs]
    assert loaded
    return outputs


def classifier():
    torch.manual_seed(0)
    return torch.nn.Linear(8, 10).requires_grad_(False), list(torch.randn(40, 4, 8).clamp(-2, 2))


def case(name):
    with tracing("1,numerics") as run:
        names = runpy.run_path(str(CASES / f"{name}.py"))
    return run, names


def test_every_call_is_evaluated_and_the_scripts_random_numbers_stay():
    model, inputs = classifier()
    with tracing("numerics") as run:
        program = models.compiled(models.quantized(model, (inputs[0],)), (inputs[0],))
        before = random.getstate()
        outputs = called(program, inputs)
        assert random.getstate() == before
    figures = list(map(sqnr, map(model, inputs), outputs))
    agreeing = model(torch.stack(inputs)).argmax(-1) == torch.stack(outputs).argmax(-1)
    found = run.one("evaluation", method="forward", program=1, calls=40, calls_made=40)
    assert found["plotted_sqnr_db"] == pytest.approx(figures, abs=0.1)
    assert found["worst_call"] == np.argmin(figures) + 1
    assert found["agreement"] == pytest.approx(agreeing.float().mean().item())
    assert found["fingerprint"] and not run.events("mismatch")
    assert run.spans(name="numerics", kind="trial")


def test_past_the_budget_a_sample_from_all_over_keeps_its_true_numbers(monkeypatch):
    monkeypatch.setattr("passlight.numerics.call_samples.MOST_BYTES", 30 * 4 * (32 + 40))
    model, inputs = classifier()
    with tracing("numerics") as run:
        program = models.compiled(models.quantized(model, (inputs[0],)), (inputs[0],))
        outputs = called(program, inputs * 10)
    found = run.one("evaluation", calls=30, calls_made=400)
    numbers = found["plotted_calls"]
    figures = [sqnr(model(inputs[(n - 1) % 40]), outputs[n - 1]) for n in numbers]
    assert found["plotted_sqnr_db"] == pytest.approx(figures, abs=0.1)
    assert {(number - 1) // 100 for number in numbers} == {0, 1, 2, 3}


def slots():
    """A model whose kernel is wrong only for negative values, and calls of which one has those."""
    inputs = [deep.ROWS[0].abs() + number for number in range(30)]
    inputs[21] = deep.ROWS[0]
    return deep.Slots(), inputs


def test_a_wrong_late_call_is_found_with_its_op():
    model, inputs = slots()
    with tracing("numerics") as run:
        called(models.compiled(model, (inputs[0],), []), inputs)
    assert run.one("numerics.compared", verdict="differs")["name"] == "call 22"
    assert "remainder" in run.one("mismatch")["op"]
    assert run.one("evaluation")["worst_call"] == 22


def test_state_is_followed_through_all_calls_and_a_late_wrong_one_is_found():
    model, inputs = slots()
    model = torch.nn.Sequential(model, deep.Smoothed(0.0))
    with tracing("numerics") as run:
        outputs = called(models.compiled(model, (inputs[0],), []), inputs)
    figures = list(map(sqnr, map(model, inputs), outputs))
    found = run.one("evaluation", calls=30)
    assert min(found["plotted_sqnr_db"][:21]) > 100
    assert found["plotted_sqnr_db"][21:] == pytest.approx(figures[21:], abs=0.1)
    first_wrong = next(number for number, db in enumerate(figures, 1) if db < 90)
    assert run.one("numerics.compared", verdict="differs")["name"] == f"call {first_wrong}"


def test_a_clipped_input_ranks_first_and_is_the_fault():
    run, names = case("miscalibrated")
    features = names["features"]
    found = run.one("mismatch", code="clipped_site", method="forward", program=1)
    share, *ranges = map(float, re.findall(r"-?\d+(?:\.\d+)?", found["reason"]))
    outside = (features < -1 / 255) | (features > 1 + 1 / 255)
    assert share == pytest.approx(100 * outside.float().mean().item(), abs=1)
    assert ranges == pytest.approx([0, 1, features.min().item(), features.max().item()], abs=0.01)
    first = min(run.events("quantization.site"), key=lambda site: site["output_sqnr_db"])
    assert first["name"].startswith("the input") and first["name"] in found["reason"]
    expected = names["model"](features)
    clipped = names["model"](features.clamp(0, 1))
    assert first["output_sqnr_db"] == pytest.approx(sqnr(expected, clipped), abs=0.2)
    (output,) = called(names["buffer"], [features])
    assert run.one("evaluation")["sqnr_db"] == pytest.approx(sqnr(expected, output), abs=0.1)
    assert len(run.events("mismatch")) == 1


def test_float_weights_are_followed_through_a_second_export_and_the_layers_ranked():
    run, names = case("exported_twice")
    torch.manual_seed(0)
    in_float, quantized, tokens = names["TiedHead"](), names["model"], names["sample"][0]
    expected = in_float(tokens)
    compared = run.one("numerics.compared", subject="float")
    assert compared["sqnr_db"] == pytest.approx(sqnr(expected, quantized(tokens)), abs=0.1)
    ranked = [site for site in run.events("quantization.site") if "output_sqnr_db" in site]
    alone = {
        "head": sqnr(expected, quantized.head(in_float.table(tokens))),
        "table": sqnr(expected, in_float.head(quantized.table(tokens))),
    }
    assert [site["module"] for site in ranked] == list(alone)
    assert [site["output_sqnr_db"] for site in ranked] == pytest.approx([*alone.values()], abs=0.1)


WIDE = (models.ROWS[0].repeat(1, 4),)


def four_bits(skipped=()):
    """Gives a model whose second layer has weights of so many sizes that four bits lose much."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 32))
    model[0].weight.data = torch.eye(32) * -1
    model[1].weight.data = torch.randn(32, 32) ** 3
    config = Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32))
    quant_api.quantize_(model, config, lambda _, path: path in {"0", "1"} - set(skipped))
    return model


def test_a_poor_output_is_not_the_same_and_its_hint_gains_what_it_says():
    with tracing("numerics") as run:
        called(models.compiled(four_bits(), WIDE), WIDE)
    compared = run.events("numerics.compared", subject="float")
    assert {each["verdict"] for each in compared} == {"poor"}
    hint = run.one("warning", code="poor_accuracy")["hint"]
    promised, layer = re.search(r"for (\S+) dB: .* skip (.*)", hint).groups()
    gained = sqnr(four_bits(["0", "1"])(*WIDE), four_bits([layer])(*WIDE))
    assert layer == "1" and gained == pytest.approx(float(promised), abs=0.1)


def test_a_module_that_differs_from_the_second_export_is_not_taken_for_its_float_model():
    with tracing("numerics") as run:
        graph = models.exported(model := four_bits(), WIDE).module()
        model.register_forward_hook(lambda *given: -given[-1])
        models.to_edge_transform_and_lower(torch.export.export(graph, WIDE))
    assert "no longer computes" in run.one("numerics.compared", subject="float")["reason"]


def test_real_inputs_give_the_evaluation_and_the_fault_and_go_into_the_kit():
    model, inputs = classifier()
    torch.save([(each,) for each in inputs], "inputs.pt")
    example = (inputs[0].abs(),)
    with tracing("1", PASSLIGHT_INPUTS="inputs.pt", PASSLIGHT_DEVICE_KIT="kit") as run:
        program = models.compiled(models.quantized(model, example), example)
    figures = list(map(sqnr, map(model, inputs), called(program, inputs)))
    found = run.one("evaluation", program=1, calls=40)
    assert found["plotted_sqnr_db"] == pytest.approx(figures, abs=0.1)
    assert "on PASSLIGHT_INPUTS it has -2 to 2" in run.one("mismatch")["reason"]
    assert Path("kit/forward/input-0.bin").read_bytes() == inputs[0].numpy().tobytes()


def test_a_fault_that_only_real_inputs_show_is_found_and_cured_on_them():
    model = models.Calls(lambda m, x: F.hardtanh(m.dense(x).relu()), dense=torch.nn.Linear(8, 8))
    torch.nn.init.constant_(model.dense.weight, 0.1)
    torch.nn.init.constant_(model.dense.bias, 0.5)
    torch.save([(models.ROWS[0] * 9,)], "inputs.pt")
    with tracing("diagnose", PASSLIGHT_INPUTS="inputs.pt") as run:
        models.compiled(model, (models.ROWS[0] / 9,))
    compared = run.events("numerics.compared", subject="program")
    assert [each["verdict"] for each in compared] == ["same", "differs"]
    assert run.one("mismatch") and run.events("trial", outcome="cured")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "inputs.pt"),
        ([(Path(),)], "could run code"),
        ([(torch.ones(5, 8),)], "is float32[5, 8], and the program takes float32[4, 8]"),
        ({"decode": [models.ROWS]}, "the program's methods are forward"),
    ],
)
def test_a_bad_file_of_inputs_gets_one_message_and_the_script_goes_on(content, words, capsys):
    if content is not None:
        torch.save(content, "inputs.pt")
    with tracing("numerics", PASSLIGHT_INPUTS="inputs.pt") as run:
        assert models.compiled(torch.nn.Tanh(), models.ROWS, [])
    assert words in run.one("numerics.compared", verdict="skipped")["reason"]
    assert "PASSLIGHT_INPUTS" in capsys.readouterr().err


@follows("accept_or_split")
def test_a_flag_that_only_skips_work_is_no_wrong_number_and_can_be_allowed():
    run, _ = case("cached_flag")
    found = run.one("mismatch", code="frozen_flag", method="decode", model_line=19)
    assert "self.cache['is_filled'] as False" in found["reason"]
    assert "cached_flag.py:21" in found["reason"] and "linear" in found["reason"]
    assert {each["verdict"] for each in run.events("numerics.compared")} == {"same"}
    cli("check", run.folder, status=1)
    cli(*re.search("`passlight (.*)`", found["hint"])[1].split(), run.folder)


class Average(torch.nn.Module):
    """Its flag chooses other work, which on equal inputs gives the same."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4, 8))
        self.has_begun = False

    def forward(self, x):
        self.mean.copy_((self.mean + x) / 2 if self.has_begun else x)
        self.has_begun = True
        return self.mean.tanh()


def test_a_flag_that_chooses_other_work_is_a_frozen_value_with_its_name_and_method():
    with tracing("numerics") as run:
        models.to_edge_transform_and_lower({"smooth": models.exported(Average(), models.ROWS)})
    found = run.one("mismatch", code="frozen_value", method="smooth")
    assert "self.has_begun as False" in found["reason"]
    cli("check", run.folder, "--allow", "frozen_value")


class Memory:
    is_filled = False

    def has_keys(self):
        return self.is_filled


class Remembers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(4, 8))
        self.memory = Memory()

    def forward(self, x):
        if not self.memory.has_keys():
            self.keys.copy_(x.exp())
            self.memory.is_filled = True
        return x * self.keys


def test_a_flag_that_export_itself_left_set_is_found_on_the_line_that_branches():
    with tracing("numerics") as run:
        models.exported(Remembers(), models.ROWS)
    assert run.one("mismatch", code="frozen_flag")["model_line"] == line_of(Remembers, "if not")
