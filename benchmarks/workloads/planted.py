"""Compiles 30 blocks with `one` failing op, a fault between two `distant` ops, or `none`."""

import contextlib
import sys
import time

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn

FAULT = sys.argv[1]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(16, 32)
        self.down = nn.Linear(32, 16)

    def forward(self, x):
        hidden = self.up(x)
        gated = hidden * hidden.sigmoid()
        return (x + self.down(gated.relu())).tanh()


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(30))

    def forward(self, x):
        for number, block in enumerate(self.blocks):
            x = block(x)
            if number == 3:
                x = x.sin()
            if number == 17 and FAULT == "one":
                # XNNPACK takes a pool of three dimensions, and cannot compile it.
                x = nn.functional.max_pool2d(x, (3, 3), 1, 1)
            if number == 26:
                x = x.cos()
        return x


def hates_both(module):
    graph = str(module.graph)
    if "aten.sin" in graph and "aten.cos" in graph:
        raise ValueError("a sine and a cosine")


began = time.perf_counter()
with contextlib.suppress(Exception if FAULT != "none" else ()):
    exported = torch.export.export(Stack().eval(), (torch.randn(2, 8, 16),))
    passes = [hates_both] if FAULT == "distant" else None
    to_edge_transform_and_lower(exported, passes, [XnnpackPartitioner()]).to_executorch()
print(time.perf_counter() - began)
