"""Small programs of each kind that the readers must account for."""

import functools

import torch
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn

from tests.support import models


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.norm = nn.Embedding(300, 32), nn.LayerNorm(32)
        self.head = nn.Linear(32, 300, bias=False)
        self.head.weight = self.table.weight
        self.register_buffer("cache", torch.ones(1, 32))
        self.requires_grad_(False)

    def forward(self, tokens):
        hidden = self.norm(self.table(tokens))
        self.cache.add_(hidden.sum(1))
        return self.head(hidden + self.cache)


TOKENS = (torch.tensor([[1, 2, 3]]),)


def two_methods(**config):
    length = ({1: torch.export.Dim("length", min=3, max=16)},)
    methods = {
        "forward": models.exported(Decoder(), TOKENS, dynamic_shapes=length),
        "look": models.exported(models.Thinner(), models.IMAGE),
    }
    constants = {"get_limit": 16, "get_name": "tiny", "get_ids": torch.tensor([7, 8])}
    lowered = to_edge_transform_and_lower(
        methods, partitioner=[models.XnnpackPartitioner()], constant_methods=constants
    )
    passes = [InitializedMutableBufferPass(["cache"])]
    return lowered.to_executorch(ExecutorchBackendConfig(passes=passes, **config))


def int8():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3))
    return models.compiled(models.quantized(model, models.IMAGE, is_per_channel=True), models.IMAGE)


MAKERS = {
    "two_methods": lambda: two_methods().buffer,
    "inline": lambda: two_methods(extract_delegate_segments=False).buffer,
    "int8": int8,
    "vulkan": lambda: models.compiled(models.Thinner(), models.IMAGE, [models.vulkan()]),
}
made = functools.cache(lambda name: MAKERS[name]())
