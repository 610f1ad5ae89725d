"""On real models, every byte is accounted for, and the weights have their parameters' names."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.extension.pybindings import portable_lib  # noqa: F401
from executorch.kernels import quantized  # noqa: F401
from transformers import T5ForConditionalGeneration

from survey import models
from tests.support.models import vulkan
from tests.support.runs import ROOT, cli, rows, tracing


class Decoder(torch.nn.Module):
    def __init__(self, t5):
        super().__init__()
        self.t5 = t5

    def forward(self, tokens, encoded):
        return self.t5(decoder_input_ids=tokens, encoder_outputs=(encoded,), use_cache=False).logits


def t5():
    model = T5ForConditionalGeneration.from_pretrained(
        "google-t5/t5-small", num_layers=2, num_decoder_layers=2
    ).eval()
    tokens = torch.ones(1, 8, dtype=torch.long)
    methods = {
        "encode": torch.export.export(models.FirstOutput(model.encoder), (tokens,)),
        "decode": torch.export.export(Decoder(model), (tokens, torch.ones(1, 8, 512))),
    }
    lowered = to_edge_transform_and_lower(methods, partitioner=[models.XnnpackPartitioner()])
    return lowered.to_executorch().buffer


def llama():
    runpy.run_path(str(ROOT / "benchmarks" / "workloads" / "llama.py"))
    return Path("llama.pte").read_bytes()


def minilm():
    return models.compiled(*models.encoder())


def minilm_on_vulkan():
    return models.compiled(*models.encoder(), partitioner=vulkan)


def resnet50_in_int8():
    model, inputs = models.resnet50()
    return models.compiled(models.int8(model, inputs), inputs)


@pytest.mark.parametrize("make", [minilm, minilm_on_vulkan, resnet50_in_int8, llama, t5])
def test_the_rows_add_up_and_the_weights_are_named(make):
    with tracing("1"):
        size = Path("model.pte").write_bytes(make())
    found = rows("size", "model.pte")
    weights = [row for row in found if row["kind"] == "weight"]
    named = [row for row in weights if re.search(r"[a-z]\.\w", row["name"] or "")]
    share = sum(row["bytes"] for row in named) / sum(row["bytes"] for row in weights)
    print(f"{share:.2%} of the weights of {size:,} bytes are named", cli("size").stdout, sep="\n")
    assert sum(row["bytes"] for row in found) == size
    assert share >= 0.99
    assert make is not t5 or any(row["duplicate_of"] for row in weights)
