"""A recommender runs on its example and refuses a request of the same shape."""
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime


class Recommend(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.items = torch.nn.Embedding(20, 4)

    def forward(self, x):
        return self.items(x).sum(1)


torch.manual_seed(0)
model, example = Recommend().eval(), torch.tensor([[4, 9, 2]])
exported = torch.export.export(model, (example,))
program = to_edge_transform_and_lower(exported).to_executorch()
forward = Runtime.get().load_program(program.buffer).load_method("forward")
print(forward.execute([example])[0].shape)
print(forward.execute([torch.Tensor([[7, 1, 3]])])[0].shape)
