"""Compiles 40 small blocks. Each is a partition, so there are many passes that do little."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.LayerNorm(8))


model = nn.Sequential(*(Block() for _ in range(40))).eval()
exported = torch.export.export(model, (torch.ones(2, 8),))
to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
