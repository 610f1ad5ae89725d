"""A detector that keeps only its confident boxes does not export."""
import torch
from executorch.exir import to_edge_transform_and_lower


class Keep(torch.nn.Module):
    def forward(self, x):
        scores = x[:, 4].sigmoid()
        kept = x[scores > 0.5]
        boxes = kept[:, :4] * 32
        count = max(1, len(boxes))
        return boxes.sum(0) / count


torch.manual_seed(0)
model, example = Keep().eval(), torch.randn(12, 5)
exported = torch.export.export(model, (example,))
program = to_edge_transform_and_lower(exported).to_executorch()
