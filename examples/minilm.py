"""Compiles MiniLM for XNNPACK and runs it. Each flag is one step of docs/tutorial.md.

The script knows no tracer. It needs `transformers`, and downloads the model from Hugging Face.
"""

import argparse
import importlib
import re

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnn
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import Tensor, nn
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
CALIBRATION = (
    "The ferry leaves at dawn, unless the harbour is still frozen.",
    "How do I reset the password of my router?",
    "She planted tomatoes, beans and a row of sunflowers along the fence.",
    "Interest rates rose for the third time this year.",
)
UNSEEN = (
    "A storm closed the mountain road for two days.",
    "Which train goes to the airport?",
    "Bake the loaf until its crust sounds hollow.",
)


class Embedder(nn.Module):
    """A sentence's vector: the mean of its tokens' states."""

    def __init__(self) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained(NAME)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        states = self.bert(tokens, mask, return_dict=False)[0]
        weights = mask.float()
        return torch.bmm((weights / weights.sum()).unsqueeze(1), states).flatten()


def attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, **_):
    """The rewrite that `diagnose` gives as `attention_as_bmm`."""
    if dropout_p or query.dim() != 4:
        return NotImplemented
    batch, heads, rows, width = query.shape
    stacks, columns = batch * key.shape[1], key.shape[2]
    keys = key.reshape(stacks, -1, width).transpose(1, 2)
    scores = torch.bmm(query.reshape(stacks, -1, width), keys) * (scale or width**-0.5)
    if is_causal:
        attn_mask = torch.arange(rows)[:, None] >= torch.arange(columns)
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = (attn_mask.to(query.dtype) - 1) * 3e4
        scores = scores.reshape(batch, heads, rows, columns) + attn_mask
    weights = scores.softmax(-1).reshape(stacks, -1, columns)
    result = torch.bmm(weights, value.reshape(stacks, columns, -1))
    return result.reshape(batch, heads, rows, value.shape[3])


def survives_int8(node: torch.fx.Node) -> bool:
    """All but the additions, and the last linear of each layer."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    is_last_linear = any(re.search(r"layer\.\d+\.output\.dense$", path) for path in paths)
    return node.target != torch.ops.aten.add.Tensor and not is_last_linear


def in_int8(
    exported: ExportedProgram, samples: list[tuple[Tensor, Tensor]], spare: bool
) -> nn.Module:
    """Static int8, calibrated on the samples."""
    config = xnn.get_symmetric_quantization_config(is_per_channel=True)
    quantizer = xnn.XNNPACKQuantizer().set_global(config)
    # This step would turn the whole numbers that BERT adds to its indexes into floats.
    quantizer.transform_for_annotation = lambda module: module
    if spare:
        quantizer.set_filter_function(survives_int8)
    observed = prepare_pt2e(exported.module(), quantizer)
    for sample in samples:
        observed(*sample)
    return convert_pt2e(observed)


def encoded(sentences: tuple[str, ...]) -> list[tuple[Tensor, Tensor]]:
    """Each sentence's tokens and mask, padded to 64."""
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    options = {"padding": "max_length", "max_length": 64, "return_tensors": "pt"}
    batches = (tokenizer(each, **options) for each in sentences)
    return [(each.input_ids, each.attention_mask) for each in batches]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--bmm", "--int8", "--spare"):
        parser.add_argument(flag, action="store_true")
    flags = parser.parse_args()
    # The quantized kernels register themselves with the runtime, so that is loaded first.
    runtime = Runtime.get()
    importlib.import_module("executorch.kernels.quantized")

    samples, unseen = encoded(CALIBRATION), encoded(UNSEEN)
    exported = torch.export.export(Embedder().eval(), samples[0])
    if flags.bmm:
        sdpa = torch.ops.aten.scaled_dot_product_attention.default
        exported = exported.run_decompositions({sdpa: attention})
    if flags.int8:
        exported = torch.export.export(in_int8(exported, samples, flags.spare), samples[0])
    lowered = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    lowered.to_executorch().save("minilm.pte")

    forward = runtime.load_program("minilm.pte").load_method("forward")
    for _ in range(100):
        vectors = [forward.execute(sample)[0].clone() for sample in unseen]
    original = Embedder().eval()
    cosines = [
        torch.cosine_similarity(vector, original(*sample), dim=0).item()
        for vector, sample in zip(vectors, unseen, strict=True)
    ]
    print(f"Cosine with the original model, on the worst unseen sentence: {min(cosines):.3f}")


if __name__ == "__main__":
    main()
