"""Remedies whose problems lie outside any one op: in state, an example or a setting."""

import pytest
import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime
from torch import nn

from tests.support import arm, models
from tests.support.advice import follows
from tests.support.runs import cli, line_of, tracing

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unchecked_reproducers")]


class Speaker(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(24, 8)
        self.register_buffer("profile", torch.zeros(1, 8))

    def enroll(self, clips):
        voice = self.encode(clips).tanh().mean(0, keepdim=True)
        self.profile.copy_(voice)
        return voice

    def match(self, clip):
        voice = self.encode(clip).tanh()
        self.profile.add_(voice * 0.1)
        return voice - self.profile


class Entry(nn.Module):
    def __init__(self, model, name):
        super().__init__()
        self.model = model
        self.name = name

    def forward(self, given):
        return getattr(self.model, self.name)(given)


def error_of_two_methods(**options):
    """Enrolls and then matches, and returns how far the result is from PyTorch's."""
    torch.manual_seed(0)
    model = Speaker().requires_grad_(False)
    inputs = {"enroll": torch.randn(3, 24) + 1, "match": torch.randn(1, 24)}
    methods = {name: torch.export.export(Entry(model, name), (inputs[name],)) for name in inputs}
    built = to_edge(methods).to_executorch(**options)
    program = Runtime.get().load_program(built.buffer)
    outputs = [program.load_method(name).execute([inputs[name]])[0] for name in inputs]
    model.enroll(inputs["enroll"])
    return (outputs[-1] - model.match(inputs["match"])).abs().max()


@follows("shared_state")
def test_a_buffer_that_the_other_method_overwrites_is_named_and_then_shared():
    with tracing("diagnose") as run:
        assert error_of_two_methods() > 0.01
    mismatch = run.one("mismatch")
    assert "model.profile is not shared" in mismatch["reason"]
    assert mismatch["model_line"] == line_of(Speaker, "self.profile.add_")

    options = {}
    snippet = run.one("trial", outcome="cured", remedy="shared_state")["snippet"]
    exec(snippet, {"to_executorch": lambda _, **given: options.update(given)})
    assert error_of_two_methods(**options) < 1e-6


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LSTM(2, 2, batch_first=True)

    def forward(self, frames):
        return self.layer(frames)[0]


@follows("no_guards")
def test_a_quantizer_that_refuses_the_guards_is_given_a_model_without_them():
    from torchao.quantization.pt2e import quantize_pt2e

    with tracing("diagnose") as run:
        exported = torch.export.export(Recurrent().eval(), (torch.ones(1, 1, 2),))
        with pytest.raises(Exception, match="DecomposeLstmPass"):
            quantize_pt2e.prepare_pt2e(exported.module(), arm.quantizer())
    assert run.one("trial", outcome="cured")["remedy"] == "no_guards"
    assert "check_guards=False" in cli("why", run.folder).stdout
    quantize_pt2e.prepare_pt2e(exported.module(check_guards=False), arm.quantizer())


def test_a_setting_that_fails_every_op_is_kept_in_the_replay_and_no_op_is_blamed():
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner

    inputs = (torch.randn(1, 2, 4, 4),)
    model = arm.quantized(nn.Sequential(nn.Conv2d(2, 2, 1), nn.MaxPool2d(2)), inputs)
    spec = EthosUCompileSpec("ethos-u55-128", config_ini="absent.ini")
    with tracing("diagnose") as run, pytest.raises(Exception, match=r"absent\.ini"):
        models.lowered(model, inputs, [EthosUPartitioner(spec)])
    diagnosis = run.one("diagnosis")
    assert "each fail alone" in diagnosis["reason"] and "op" not in diagnosis
    assert not run.events("trial", remedy="keep_out", outcome="cured")


def test_a_transposed_example_of_any_rank_is_made_contiguous():
    example = torch.randn(2, 10, 6).transpose(1, 2)
    with tracing("diagnose") as run:
        models.compiled(models.Calls(lambda m, x: x.permute(0, 2, 1).sin()), (example,), [])
    assert run.events("trial", outcome="cured")[0]["remedy"] == "contiguous"
