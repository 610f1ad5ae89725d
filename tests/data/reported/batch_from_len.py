"""A classifier exported with a dynamic batch is refused by export."""
import torch
from executorch.exir import to_edge_transform_and_lower


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = torch.nn.Conv1d(2, 3, 3), torch.nn.Linear(18, 4)

    def forward(self, x):
        features = self.conv(x).relu()
        rows = len(features)
        return self.head(features.reshape(rows, 18))


torch.manual_seed(0)
model, example = Classifier().eval(), torch.randn(5, 2, 8)
clips = torch.export.Dim("clips", max=32)
exported = torch.export.export(model, (example,), dynamic_shapes=({0: clips},))
program = to_edge_transform_and_lower(exported).to_executorch()
