"""A state-space layer of a few lines is slow to lower, and slower with every step."""
import torch
from executorch.exir import to_edge_transform_and_lower


class Scan(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.decay = torch.nn.Parameter(torch.rand(4))

    def forward(self, x):
        state = torch.zeros(4)
        for step in range(x.shape[0]):
            state = (state * self.decay + x[step]).tanh()
        return state


torch.manual_seed(0)
model, example = Scan().eval(), torch.randn(200, 4)
exported = torch.export.export(model, (example,))
program = to_edge_transform_and_lower(exported).to_executorch()
print(len(program.buffer), "bytes")
