"""A language model and a tokenizer that are small enough to make in a test."""

import base64
from pathlib import Path

import torch
from executorch.exir import to_edge

CONTEXT = 64
METADATA = {
    "get_max_seq_len": CONTEXT,
    "get_max_context_len": CONTEXT,
    "use_kv_cache": True,
    "enable_dynamic_shape": True,
}


class NextByte(torch.nn.Module):
    """Answers each byte with the one after it, so `abc` goes on with `def`."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding.from_pretrained(torch.eye(256).roll(1, dims=1))

    def forward(self, tokens, position):
        return self.table(tokens)[:, -1] * 100.0


class LastRow(torch.nn.Module):
    def forward(self, embeddings, position):
        return embeddings[:, -1] * 100.0


def program():
    inputs = torch.ones(1, 3, dtype=torch.long), torch.tensor([0])
    shapes = {1: torch.export.Dim("tokens", max=CONTEXT)}, None
    exported = torch.export.export(NextByte(), inputs, dynamic_shapes=shapes)
    return to_edge(exported, constant_methods=METADATA).to_executorch().buffer


def multimodal_program():
    """The same model, in the two methods that `MultimodalRunner` calls."""
    length = {1: torch.export.Dim("tokens", max=CONTEXT)}
    table = NextByte().table
    tokens = torch.ones(1, 3, dtype=torch.long)
    methods = {
        "token_embedding": torch.export.export(table, (tokens,), dynamic_shapes=(length,)),
        "text_decoder": torch.export.export(
            LastRow(), (table(tokens), torch.tensor([0])), dynamic_shapes=(length, None)
        ),
    }
    return to_edge(methods, constant_methods=METADATA).to_executorch().buffer


def write_tokenizer(path):
    """A token for each byte, in tiktoken's format."""
    lines = (f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256))
    Path(path).write_text("".join(lines))
