"""Each model's buffer is judged by its own value at export."""

import pytest
import torch
from executorch.exir import to_edge

from tests.support.runs import tracing


class Total(torch.nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("total", torch.full([2], start))

    def forward(self, x):
        return self.total.add_(x) * 2


@pytest.mark.parametrize(
    ("starts", "warned"), [((1.0, 0.0), [1]), ((0.0, 1.0), [2]), ((1.0, 1.0), [1, 2])]
)
def test_two_models_with_a_buffer_of_one_name(starts, warned):
    models = [Total(start) for start in starts]
    with tracing("1") as run:
        programs = [torch.export.export(model, (torch.ones(2),)) for model in models]
        for model, program in zip(models, programs, strict=True):
            model(torch.ones(2))
            to_edge(program).to_executorch()
    warnings = run.events("warning", code="uninitialized_state")
    assert [warning["program"] for warning in warnings] == warned
