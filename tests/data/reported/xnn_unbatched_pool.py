"""A pooling model for one unbatched image lowers to XNNPACK and does not run."""
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime


class Pool(torch.nn.Module):
    def forward(self, x):
        level = x.abs()
        pooled = torch.nn.functional.max_pool2d(level, 2)
        return pooled.sigmoid()


torch.manual_seed(0)
model, example = Pool().eval(), torch.randn(3, 8, 8)
exported = torch.export.export(model, (example,))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
forward = Runtime.get().load_program(program.buffer).load_method("forward")
print(forward.execute([example])[0].shape)
