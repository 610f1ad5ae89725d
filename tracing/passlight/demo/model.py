"""A classifier with two things that XNNPACK does not take, and a model that it gets wrong."""

import torch


class Classifier(torch.nn.Module):  # type: ignore[misc]
    """A small image classifier. XNNPACK takes neither its strided slice nor its layer norm."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 32, 3, padding=1)
        self.body = torch.nn.Conv2d(32, 64, 3, padding=1)
        self.norm = torch.nn.LayerNorm(64)
        self.head = torch.nn.Linear(64, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """Returns ten scores for each image."""
        maps = torch.relu(self.stem(image))
        maps = maps[:, :, :, ::2]
        maps = torch.relu(self.body(maps))
        features = maps.mean((2, 3), keepdim=True).flatten(1)
        return self.head(self.norm(features))


class Throttle(torch.nn.Module):  # type: ignore[misc]
    """A model whose two activations XNNPACK fuses. In executorch 1.5 it then drops the first."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = torch.nn.Linear(8, 8)

    def forward(self, sensors: torch.Tensor) -> torch.Tensor:
        """Returns a drive level between 0 and 1 for each sensor."""
        drive = torch.relu(self.mix(sensors))
        return torch.nn.functional.hardtanh(drive)
