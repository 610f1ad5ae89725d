"""Users' scripts for OpenVINO. The first argument names one.

They run in processes of their own, so that no other test has OpenVINO's threads.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from executorch.backends.openvino import preprocess
from executorch.backends.openvino.partitioner import OpenvinoPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.backend.backend_details import CompileSpec
from executorch.runtime import Runtime
from torch import nn

import passlight


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.body = nn.Conv2d(16, 32, 3, padding=1)
        self.head = nn.Linear(32, 10)

    def forward(self, image):
        maps = nn.functional.leaky_relu(self.stem(image), 0.3)
        maps = torch.expm1(maps * 0.1)
        maps = self.body(maps)
        maps = torch.relu(maps)
        return self.head(maps.mean((2, 3)))


class Calls(nn.Module):
    def __init__(self, expressions):
        super().__init__()
        self.expressions = expressions

    def forward(self, x, y):
        names = {"x": x, "y": y, "torch": torch}
        return [eval(expression, names) for expression in self.expressions]


def ship(model, inputs, partitioner=None):
    """Writes model.pte, and returns its largest error."""
    partitioner = partitioner or OpenvinoPartitioner([CompileSpec("device", b"CPU")])
    exported = torch.export.export(model.eval(), inputs)
    lowered = to_edge_transform_and_lower(exported, partitioner=[partitioner])
    lowered.to_executorch().save("model.pte")
    outputs = Runtime.get().load_program("model.pte").load_method("forward").execute(inputs)
    wanted = torch.utils._pytree.tree_leaves(model(*inputs))
    return max((a.float() - b.float()).abs().max() for a, b in zip(outputs, wanted, strict=True))


def net():
    ship(Net(), (torch.randn(1, 3, 64, 64),))


def expressions(*given):
    x, y = torch.randn(2, 64) * 3
    print("right:", bool(ship(Calls(given), (x * (y > -1), y)) < 1e-2))


def faulty(hint="partitioner"):
    """Ships `Net` through an OpenVINO that drops each leaky_relu's slope."""
    compile_graph = preprocess.openvino_compile

    def without_slopes(module, *args, **options):
        for node in module.graph.nodes:
            if node.op == "call_function" and "leaky_relu" in str(node.target):
                node.args = (node.args[0], 0.0)
        return compile_graph(module, *args, **options)

    preprocess.openvino_compile = without_slopes
    partitioner = OpenvinoPartitioner([CompileSpec("device", b"CPU")])
    partitioner = eval(hint, {"partitioner": partitioner, "passlight": passlight})
    print("right:", bool(ship(Net(), (torch.randn(1, 3, 16, 16),), partitioner) < 1e-5))


def device(program, input_file):
    """Stands in for an app: runs a program on a raw input, and writes raw outputs."""
    image = torch.from_numpy(np.fromfile(input_file, np.float32)).view(1, 3, 64, 64)
    outputs = Runtime.get().load_program(program).load_method("forward").execute([image])
    for index, output in enumerate(outputs):
        Path(f"out-{index}.bin").write_bytes(output.numpy().tobytes())


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]](*sys.argv[2:])
