"""Small programs, and the ways to make each fail in the C++ runner."""

from dataclasses import dataclass
from pathlib import Path

import torch
from executorch.exir import ExecutorchBackendConfig

from tests.support import models
from tests.support.cpp_runner import KERNELS, XNNPACK, host_runner


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(10, 4)

    def forward(self, tokens, scale):
        vectors = self.table(tokens)
        return vectors * scale


class Mix(torch.nn.Module):
    def forward(self, voice, noise):
        return voice + noise


class Turn(torch.nn.Module):
    def forward(self, blocks):
        return blocks.permute(1, 3, 5, 0, 2, 4, 6)


def compile_programs(folder):
    """Writes the programs, their .ptd files and the raw inputs that the faults need."""
    length = {1: torch.export.Dim("length", max=8)}
    example = (torch.ones(1, 3, dtype=torch.int64), torch.ones(4))
    lookup = models.compiled(Lookup(), example, [], dynamic_shapes=(length, None))
    (folder / "lookup.pte").write_bytes(lookup)
    (folder / "cut.pte").write_bytes(lookup[:-40])
    (folder / "tokens.bin").write_bytes(torch.full((1, 8), 12).numpy().tobytes())
    (folder / "scale.bin").write_bytes(torch.ones(4).numpy().tobytes())
    example = (torch.ones(2, 4), torch.ones(2, 4))
    mix = models.compiled(Mix(), example, dynamic_shapes=(length, length))
    (folder / "mix.pte").write_bytes(mix)
    (folder / "turn.pte").write_bytes(models.compiled(Turn(), (torch.ones([2] * 7),)))
    _compile_with_weights_apart(folder, "apart", [])
    _compile_with_weights_apart(folder, "delegated", None)


def _compile_with_weights_apart(folder, name, partitioners):
    from executorch.exir import to_edge_transform_and_lower
    from executorch.exir.passes.external_constants_pass import (
        delegate_external_constants_pass_unlifted,
    )

    example = (torch.ones(1, 4),)
    module = models.exported(torch.nn.Linear(4, 4), example).module()
    delegate_external_constants_pass_unlifted(module, lambda _: name)
    if partitioners is None:
        partitioners = [models.XnnpackPartitioner()]
    exported = torch.export.export(module, example)
    lowered = to_edge_transform_and_lower(exported, partitioner=partitioners)
    program = lowered.to_executorch(ExecutorchBackendConfig(external_constants=lambda _: name))
    (folder / f"{name}.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(str(folder))


@dataclass(frozen=True)
class Fault:
    """One way to run a program so that it fails."""

    program: str
    options: str = ""
    libraries: tuple[str, ...] = KERNELS + XNNPACK

    def provoke(self, folder: Path):
        """Runs the program, and returns the finished process."""
        return host_runner(self.libraries).run(self.program, *self.options.split(), cwd=folder)


FAULTS = {
    "backend": Fault("mix.pte", libraries=KERNELS),
    "kernel": Fault("lookup.pte", libraries=()),
    "unset": Fault("lookup.pte", "--input_count 1"),
    "extra": Fault("lookup.pte", "--input_count 3"),
    "dtype": Fault("lookup.pte", "--dtypes int32"),
    "shape": Fault("lookup.pte", "--shapes ,5"),
    "rank": Fault("lookup.pte", "--shapes 3"),
    "bound": Fault("lookup.pte", "--shapes 1x9"),
    "no_data": Fault("apart.pte"),
    "no_delegate_data": Fault("delegated.pte"),
    "wrong_data": Fault("apart.pte", "--data_path delegated.ptd"),
    "wrong_delegate_data": Fault("delegated.pte", "--data_path apart.ptd"),
    "cut": Fault("cut.pte"),
    "method": Fault("lookup.pte", "--method forwards"),
    "check": Fault("lookup.pte", "--inputs tokens.bin,scale.bin"),
    "delegate_call": Fault("mix.pte", "--shapes 2x5,2x3"),
    "delegate_start": Fault("turn.pte"),
    "method_pool": Fault("lookup.pte", "--method_pool 200"),
    "planned": Fault("lookup.pte", "--planned_bytes 16"),
}
