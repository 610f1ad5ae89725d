"""Two dynamic inputs run together at one length and fail inside XNNPACK at others."""
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime


class Mix(torch.nn.Module):
    def forward(self, voice, noise):
        quiet = noise.sigmoid()
        return voice + quiet


torch.manual_seed(0)
model, example = Mix().eval(), (torch.randn(2, 10), torch.randn(2, 10))
samples = torch.export.Dim("samples", max=64)
exported = torch.export.export(model, example, dynamic_shapes=({1: samples}, {1: samples}))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
forward = Runtime.get().load_program(program.buffer).load_method("forward")
print(forward.execute(example)[0].shape)
print(forward.execute([torch.randn(2, 23), torch.randn(2, 19)])[0].shape)
