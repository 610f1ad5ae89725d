"""Five small models with one thing wrong each. The manual traces them: `python mishaps.py NAME`."""

import sys

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Method, Runtime
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, export


class Throttle(nn.Module):
    """XNNPACK fuses its two activations, and in executorch 1.5 forgets the first."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(6, 4)
        self.limit = nn.Hardtanh()

    def forward(self, sensors: Tensor) -> Tensor:
        drive = torch.relu(self.mix(sensors))
        return self.limit(drive)


class Tagger(nn.Module):
    """Exporting its LSTM fixes the length of a sentence."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(4, 6, batch_first=True)

    def forward(self, words: Tensor) -> Tensor:
        return self.lstm(words.tanh())[0]


class Tied(nn.Module):
    """Its one table is read by a portable kernel and by XNNPACK, and so is stored twice."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(4000, 64)
        self.head = nn.Linear(64, 4000, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.table(tokens).tanh()
        return self.head(hidden)


class Mixer(nn.Module):
    """With `--attend`, long inputs get many times slower, and one-token inputs hardly do."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(256, 256)

    def forward(self, x: Tensor) -> Tensor:
        y = self.mix(x)
        if "--attend" in sys.argv:
            y = torch.softmax(y @ y.t(), -1) @ y
        return y


class Heads(nn.Module):
    """After `eval()` dropout is a copy, and XNNPACK cannot give out a tensor and its copy."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(8, 8)
        self.drop = nn.Dropout()

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.project(frames.tanh())
        pooled = hidden.sum(1)
        return self.drop(hidden), pooled


def loaded(exported: ExportedProgram, path: str) -> Method:
    """Compiles for XNNPACK, saves the program, and loads its `forward`."""
    lowered = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    lowered.to_executorch().save(path)
    return Runtime.get().load_program(path).load_method("forward")


def throttle() -> None:
    sample = (3 * torch.randn(8, 6),)
    loaded(export(Throttle(), sample), "throttle.pte").execute(sample)


def tagger() -> None:
    exported = export(Tagger(), (torch.randn(1, 5, 4),), dynamic_shapes=({1: Dim.AUTO},))
    loaded(exported, "tagger.pte").execute([torch.randn(1, 7, 4)])


def heads() -> None:
    loaded(export(Heads().eval(), (torch.randn(1, 6, 8),)), "heads.pte")


def tied() -> None:
    loaded(export(Tied(), (torch.tensor([[1, 2, 3]]),)), "tied.pte")


def mixer() -> None:
    tokens = Dim("tokens", min=1, max=512)
    exported = export(Mixer(), (torch.randn(4, 256),), dynamic_shapes=({0: tokens},))
    forward = loaded(exported, "mixer.pte")
    for length in 12 * ([512] + 40 * [1]):
        forward.execute([torch.randn(length, 256)])


torch.manual_seed(0)
{case.__name__: case for case in (throttle, tagger, heads, tied, mixer)}[sys.argv[1]]()
