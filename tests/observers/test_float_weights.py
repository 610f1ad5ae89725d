"""A large weight that the quantizer passes over is named, and its hint has it quantized."""

import torch
import torch.nn.functional as F
from torch import nn
from torchao import quantization

from tests.support import models
from tests.support.advice import follows
from tests.support.runs import line_of, tracing


class Tagger(nn.Module):
    def __init__(self, as_linear):
        super().__init__()
        self.as_linear = as_linear
        self.mix = nn.Linear(8, 64)
        self.tags = nn.Parameter(torch.randn((512, 64) if as_linear else (64, 512)))

    def forward(self, x):
        if self.as_linear:
            return F.linear(self.mix(x), self.tags)
        return self.mix(x) @ self.tags


@follows("weight_as_linear")
def test_a_weight_of_matmul_is_named_and_is_quantized_as_that_of_linear():
    with tracing("1") as run:
        models.quantized(Tagger(as_linear=False), models.ROWS)
    warning = run.one("warning", code="weight_left_float")
    assert warning["model_line"] == line_of(Tagger, "@ self.tags")
    assert "tags" in warning["reason"] and "F.linear" in warning["hint"]

    with tracing("1") as run:
        converted = models.quantized(Tagger(as_linear=True), models.ROWS)
    assert not run.events("warning")
    assert any(t.dtype == torch.int8 and t.numel() == 512 * 64 for t in converted.buffers())


@follows("skipped_layer")
def test_a_layer_that_quantize_skips_is_named_until_a_second_call_takes_it():
    def warnings(*calls):
        model = nn.Sequential(nn.Linear(32, 200), nn.Linear(200, 128))
        with tracing("1,numerics") as run:
            for layer, *settings in calls:
                config = quantization.Int8DynamicActivationIntxWeightConfig(*settings)
                quantization.quantize_(model, config, lambda _, name, layer=layer: name == layer)
            models.exported(model, (torch.ones(1, 32),))
        return run.events("warning", code="weight_left_float")

    in_groups = ("0", torch.int4, quantization.PerGroup(32))
    (warning,) = warnings(in_groups)
    assert "left 1, whose inputs are 200 wide" in warning["reason"]
    assert "quantize_(model" in warning["made_at"]["model_code"]
    assert not warnings(in_groups, ("1", torch.int8, quantization.PerAxis(0)))
