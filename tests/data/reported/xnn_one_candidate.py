"""A ranker exported for a single candidate lowers to XNNPACK and fails when called."""
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime


class Ranker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.score = torch.nn.Linear(6, 1)

    def forward(self, x):
        scores = self.score(x).squeeze()
        shares = scores.softmax(-1)
        return shares


torch.manual_seed(0)
model, example = Ranker().eval(), torch.randn(1, 6)
exported = torch.export.export(model, (example,))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
forward = Runtime.get().load_program(program.buffer).load_method("forward")
print(forward.execute([example])[0].shape)
