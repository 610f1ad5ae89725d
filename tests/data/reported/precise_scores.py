"""A scorer that computes in double precision fails on its own example."""
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime


class Scores(torch.nn.Module):
    def forward(self, x):
        logits = (x * 3).double()
        scores = torch.log_softmax(logits, dim=-1)
        return scores.float()


torch.manual_seed(0)
model, example = Scores().eval(), torch.randn(2, 9)
exported = torch.export.export(model, (example,))
program = to_edge_transform_and_lower(exported).to_executorch()
forward = Runtime.get().load_program(program.buffer).load_method("forward")
print(forward.execute([example])[0].shape)
