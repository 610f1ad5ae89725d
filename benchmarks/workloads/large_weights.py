"""Lowers ten linear layers with 640 MiB of weights, and runs them. Knows nothing of any tracer."""

import json
import time

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(10))).eval()
exported = torch.export.export(model, (torch.randn(8, 4096),))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()

loaded = Runtime.get().load_program(program.buffer)
forward = loaded.load_method("forward")
seconds = []
for _ in range(30):
    rows = torch.randn(8, 4096)
    began = time.perf_counter()
    forward.execute([rows])
    seconds.append(time.perf_counter() - began)
print(json.dumps(seconds))
