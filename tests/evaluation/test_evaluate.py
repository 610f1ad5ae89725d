"""`evaluate` gives the figures that a plain loop over both models gives."""

import json
import os
from pathlib import Path

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig
from torch import nn

import passlight
from tests.support import models, warm
from tests.support.advice import follows
from tests.support.runs import BIN, cli, only_run, tracing

pytestmark = pytest.mark.slow


def sqnr(expected, got):
    return float(10 * (expected.square().sum() / (got - expected).square().sum()).log10())


@pytest.fixture(scope="module")
def classifier():
    """A float model, its int8 program, and inputs of which the eighth is far out of range."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 10)).eval()
    inputs = [(torch.randn(4, 16),) for _ in range(24)]
    program = models.compiled(models.quantized(model, inputs[0]), inputs[0])
    inputs[7] = (inputs[7][0] * 4,)
    return model.requires_grad_(False), program, inputs


def command(*words):
    """Runs `passlight` in a fork that has imported ExecuTorch."""
    return warm.run_script(BIN / "passlight", *words)


def test_each_figure_is_that_of_a_plain_loop(classifier):
    model, program, inputs = classifier
    pairs = [(model(*given), models.execute(program, given)[0]) for given in inputs]
    decibels = torch.tensor([sqnr(*pair) for pair in pairs])
    agreeing = torch.cat([expected.argmax(-1) == got.argmax(-1) for expected, got in pairs])
    cosines = [torch.cosine_similarity(a.flatten(), b.flatten(), 0) for a, b in pairs]

    result = passlight.evaluate(program, model, iter(inputs), lambda got, want: (got - want).max())

    assert (result.calls, result.worst_call) == (24, 8)
    assert list(result.worst_calls) == (decibels.argsort()[:5] + 1).tolist()
    assert result.sqnr_db == pytest.approx(float(decibels.min()), abs=0.06)
    assert result.median_sqnr_db == pytest.approx(float(decibels.quantile(0.5)), abs=0.06)
    assert result.agreement == pytest.approx(int(agreeing.sum()) / 96) and result.agreement < 1
    assert result.cosine == pytest.approx(float(min(cosines)), abs=1e-5)
    assert result.metric == pytest.approx(sum(float((b - a).max()) for a, b in pairs) / 24)
    assert only_run().one("evaluation")["plotted_calls"] == list(range(1, 25))
    assert f"({int(agreeing.sum())} of 96)" in str(result)


def test_the_command_reads_files_and_its_run_serves_the_other_commands(classifier):
    model, program, inputs = classifier
    Path("model.pte").write_bytes(program)
    torch.export.save(models.exported(model, inputs[0]), "model.pt2")
    torch.save({"forward": inputs}, "inputs.pt")
    done = command(
        *[
            "evaluate",
            "model.pte",
            "--reference",
            "model.pt2",
            "--inputs",
            "inputs.pt",
            "-f",
            "json",
        ]
    )
    assert done.returncode == 0, done.stderr
    (row,) = json.loads(done.stdout)
    assert (row["method"], row["calls"], row["worst_call"]) == ("forward", 24, 8)

    assert "forward against the float model, on 24 calls" in cli("why").stdout
    cli("check", "--min-agreement", row["agreement"] - 0.01, "--min-sqnr", row["sqnr_db"] - 1)
    assert "min-agreement" in cli("check", "--min-agreement", "100%", status=1).stdout
    cli("check", "--min-sqnr", row["sqnr_db"] + 1, status=1)
    cli("report", "-o", "report.html")
    assert "same top class" in Path("report.html").read_text()


def test_diff_fails_when_the_agreement_falls(classifier):
    model, program, inputs = classifier
    exact = passlight.evaluate(models.compiled(model, inputs[0]), model, inputs)
    rounded = passlight.evaluate(program, model, inputs)
    assert exact.agreement == 1
    assert (
        "agreement"
        in cli("diff", exact.folder, rounded.folder, "--fail-on", "accuracy", status=1).stdout
    )
    cli("diff", rounded.folder, exact.folder, "--fail-on", "accuracy")


def test_weights_apart_state_and_a_changed_input_are_followed():
    def forward(m, x):
        x.mul_(2)
        return m.mix(x) + m.total.add_(x.sum())

    def fresh():
        torch.manual_seed(0)
        model = models.Calls(forward, mix=nn.Linear(8, 8))
        model.register_buffer("total", torch.zeros(()))
        return model.eval()

    config = ExecutorchBackendConfig(external_constants=True)
    built = models.lowered(fresh(), (torch.ones(4, 8),), []).to_executorch(config)
    built.save("model.pte")
    inputs = [(torch.randn(8, 4).T,) for _ in range(3)]
    with pytest.raises(ValueError, match="keeps its weights apart"):
        passlight.evaluate("model.pte", fresh(), inputs)
    built.write_tensor_data_to_file(".")
    assert passlight.evaluate("model.pte", fresh(), inputs).sqnr_db > 100


def test_another_model_fails_the_check_and_a_poor_one_gets_a_next_step(classifier):
    model, program, inputs = classifier
    wrong = passlight.evaluate(program, lambda x: -model(x), inputs)
    with pytest.raises(AssertionError, match="from the float model"):
        wrong.check()
    poor = passlight.evaluate(program, lambda x: model(x) * 1.2, inputs)
    (warning,) = poor.records("warning")
    assert warning["code"] == "poor_accuracy" and "numerics" in warning["hint"]


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("it-ran",)


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ([(RunsCode(),)], "could run code"),
        ([], "no call"),
        ((torch.ones(4, 16),), "not a tuple"),
        ({"foward": [(torch.ones(4, 16),)]}, "did you mean 'forward'"),
        ([(torch.ones(4, 16),), (torch.ones(5, 16),)], r"call 2 does not fit.*\(4, 16\)"),
        ([(torch.ones(4, 16).double(),)], "dtype float32"),
        ([(torch.ones(4, 16), 3)], "takes 1 input, but got 2"),
        (b"some text", "not written by torch.save"),
    ],
)
def test_bad_inputs_get_one_error_and_leave_no_run(classifier, saved, words):
    model, program, _ = classifier
    Path("in.pt").write_bytes(saved) if isinstance(saved, bytes) else torch.save(saved, "in.pt")
    with pytest.raises(ValueError, match=words):
        passlight.evaluate(program, model, "in.pt")
    assert os.listdir() == ["in.pt"]


def test_a_reference_of_other_shapes_or_with_no_finite_value_is_refused(classifier):
    model, program, inputs = classifier
    with pytest.raises(ValueError, match="is it the model that was exported"):
        passlight.evaluate(program, lambda x: x, inputs)
    with pytest.raises(ValueError, match="finite value"):
        passlight.evaluate(program, lambda x: model(x) * torch.nan, inputs)


@follows("trace_the_export")
def test_tracing_the_export_names_the_site_behind_a_poor_evaluation():
    model = models.Calls(lambda m, x: m.mix(x), mix=nn.Linear(16, 16)).eval()
    inputs = [(torch.randn(8, 16),) for _ in range(3)]
    torch.save(inputs, "inputs.pt")

    def export():
        return models.compiled(models.quantized(model, (torch.rand(8, 16),)), inputs[0])

    passlight.evaluate(export(), model, "inputs.pt")
    (hint,) = {record["hint"] for record in only_run().records if "hint" in record}
    settings = dict(word.rstrip(".").split("=") for word in hint.split() if "=" in word)
    with tracing(settings.pop("PASSLIGHT_VERBOSE"), **settings) as run:
        export()
    assert "input" in run.events("mismatch", source="quantization")[0]["reason"]
