"""The warnings that foretell a program which cannot be loaded."""

import torch

from tests.support import models
from tests.support.runs import line_of, tracing


class Patches(torch.nn.Module):
    def forward(self, x):
        return x.permute(6, 5, 4, 3, 2, 1, 0)


class Scores(torch.nn.Module):
    def forward(self, x):
        return (x[:, None] * x[None, :]).sum()


def test_a_tensor_that_the_backend_cannot_load_is_foretold():
    with tracing() as run:
        models.lowered(Patches(), (torch.ones([2] * 7),))
    warning = run.one("warning", code="cannot_load")
    assert "7 dimensions" in warning["reason"] and "only 6" in warning["reason"]
    assert warning["model_line"] == line_of(Patches, "permute")


def test_a_huge_memory_plan_names_its_tensor_and_the_bound_behind_it():
    shapes = ({0: torch.export.Dim("frames", max=40_000)},)
    with tracing() as run:
        models.compiled(Scores(), (torch.ones(4),), [], dynamic_shapes=shapes)
    warning = run.one("warning", code="large_arena")
    assert f"{40_000**2 * 4 / 2**30:.1f} GiB" in warning["reason"]
    assert "frames may be 40,000" in warning["reason"]
    assert warning["model_line"] == line_of(Scores, "None")
