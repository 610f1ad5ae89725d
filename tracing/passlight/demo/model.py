"""A classifier with two things that XNNPACK does not take, and a model that it gets wrong."""

import torch


class Classifier(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 32, 3, padding=1)
        self.body = torch.nn.Conv2d(32, 64, 3, padding=1)
        self.norm = torch.nn.LayerNorm(64)
        self.head = torch.nn.Linear(64, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        maps = torch.relu(self.stem(image))
        maps = maps[:, :, :, ::2]
        maps = torch.relu(self.body(maps))
        features = maps.mean((2, 3), keepdim=True).flatten(1)
        return self.head(self.norm(features))


class Throttle(torch.nn.Module):  # type: ignore[misc]
    """XNNPACK fuses these two activations, and in executorch 1.5 forgets the first."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = torch.nn.Linear(8, 8)

    def forward(self, sensors: torch.Tensor) -> torch.Tensor:
        drive = torch.relu(self.mix(sensors))
        return torch.nn.functional.hardtanh(drive)
