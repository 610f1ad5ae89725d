"""Models of over 50 ops to plant faults in, and ways to plant them."""

import contextlib
from unittest import mock

import torch
import torch.nn.functional as F
from executorch.backends.xnnpack.operators import node_visitor
from executorch.exir.pass_base import ExportPass
from torch import nn
from torchao import quantization
from torchao.quantization import quant_api

ROWS = (torch.linspace(-2, 2, 128).sin().reshape(8, 16) * 2,)
IMAGE = (torch.linspace(-9, 9, 3 * 64).sin().reshape(1, 3, 8, 8),)
NOISE = (torch.randn(1, 3, 16, 16, generator=torch.Generator().manual_seed(0)),)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 24), nn.Linear(24, 16)

    def forward(self, x):
        hidden = self.up(x)
        gated = hidden * hidden.sigmoid()
        return (x + self.down(gated.relu())).tanh() * 2.0


class Deep(nn.Module):
    """Seven blocks of eight ops, with `middle` after the fourth."""

    def __init__(self, middle=None):
        super().__init__()
        torch.manual_seed(0)
        self.early = nn.Sequential(*(Block() for _ in range(4)))
        self.middle = middle or Middle()
        self.late = nn.Sequential(*(Block() for _ in range(3)))
        self.requires_grad_(False)

    def forward(self, x):
        return self.late(self.middle(self.early(x)))


class Middle(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.linspace(0, 1, 16))

    def forward(self, x):
        x = F.leaky_relu(x, 0.3)
        x = x - self.bias
        x = x.clamp(-0.8, 0.8)
        return x.cumsum(-1)


class Smoothed(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("average", torch.full((8, 16), start))

    def forward(self, x):
        self.average.mul_(0.5).add_(x)
        return x - self.average


class Outlier(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offsets", torch.tensor([0.0] * 15 + [-5000.0]))

    def forward(self, x):
        shifted = x + self.offsets
        return shifted.softmax(-1) * 8


class Slots(nn.Module):
    def forward(self, x):
        slot = (x * 4).long() % 5
        return x + slot


class Pictures(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = [(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.Tanh()) for _ in range(17)]
        self.layers = nn.Sequential(*(layer for each in layers for layer in each))
        for layer in self.layers[::3]:
            nn.init.normal_(layer.weight, std=0.25)

    def forward(self, image):
        return self.layers(image)


class Rewrite(ExportPass):
    """Hands each call of the op called `name` to `change`, which gives its new arguments."""

    def __init__(self, name, change):
        super().__init__()
        self.name, self.change = name, change

    def call_operator(self, op, args, kwargs, meta):
        if self.name in op.__name__:
            args = self.change(*args)
        return super().call_operator(op, args, kwargs, meta)


@contextlib.contextmanager
def serializer_fault(target, spoil):
    """XNNPACK's serializer for this op calls `spoil` on the node that it has just made."""
    visitor = node_visitor._node_visitor_dict[target]
    define = visitor.define_node

    def define_node(self, node, graph, *rest):
        define(self, node, graph, *rest)
        spoil(graph.xnodes[-1])

    with mock.patch.object(visitor, "define_node", define_node):
        yield


def quantize_like_an_llm(model):
    """int8 embeddings, and linear layers with int8 activations and int4 weights."""
    tables = quantization.IntxWeightOnlyConfig(torch.int8, quantization.PerAxis(0))
    quant_api.quantize_(model, tables, lambda layer, _: isinstance(layer, nn.Embedding))
    layers = quantization.Int8DynamicActivationIntxWeightConfig(
        torch.int4, quantization.PerGroup(32)
    )
    quant_api.quantize_(model, layers)
