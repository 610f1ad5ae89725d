"""A model that packs its bfloat16 features into int8 kills the process."""
import torch
from executorch.exir import to_edge_transform_and_lower
import executorch.kernels.quantized
from executorch.runtime import Runtime


class Pack(torch.nn.Module):
    def forward(self, x):
        features = x.tanh().bfloat16()
        packed = torch.ops.quantized_decomposed.quantize_per_tensor(features, 0.1, 0, -128, 127, torch.int8)
        return packed


torch.manual_seed(0)
model, example = Pack().eval(), torch.randn(2, 6)
exported = torch.export.export(model, (example,))
program = to_edge_transform_and_lower(exported).to_executorch()
forward = Runtime.get().load_program(program.buffer).load_method("forward")
print(forward.execute([example])[0].shape)
