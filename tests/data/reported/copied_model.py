"""A model copied to its destination does not load there."""
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(96, 96)

    def forward(self, x):
        return self.fc(x).relu()


torch.manual_seed(0)
model, example = Encoder().eval(), torch.randn(1, 96)
exported = torch.export.export(model, (example,))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
with open("encoder.pte", "wb") as out:
    out.write(program.buffer[:32768])
forward = Runtime.get().load_program("encoder.pte").load_method("forward")
print(forward.execute([example])[0].shape)
