"""Faults that executorch 1.5.1 really has, which its own tests of XNNPACK's ops brought out."""

import pytest
import torch
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge
from executorch.kernels import quantized  # noqa: F401

from tests.support import models
from tests.support.runs import tracing

INT4 = {"is_per_channel": True, "is_dynamic": True, "weight_qmin": -8, "weight_qmax": 7}


def in_one_step(model, inputs, partitioner):
    return models.compiled(model, inputs, [partitioner])


def decomposed_first(model, inputs, partitioner):
    return to_edge(models.exported(model, inputs)).to_backend(partitioner).to_executorch().buffer


@pytest.mark.parametrize(
    ("build", "op"), [(in_one_step, "linear"), (decomposed_first, "addmm")], ids=["whole", "parts"]
)
@pytest.mark.slow
def test_an_int4_linear_with_an_odd_width_is_blamed_and_not_its_views(build, op):
    inputs = (torch.randn(1, 2, 63),)
    model = models.quantized(torch.nn.Linear(63, 16), inputs, **INT4)
    with tracing("numerics") as run:
        program = build(model, inputs, XnnpackPartitioner())
    found = run.one("mismatch")
    assert found["op"] == f"aten.{op}.default" and found["reason"].endswith("is wrong, even alone")

    def largest_error(program):
        return (models.execute(program, inputs)[0] - model(*inputs)).abs().max()

    known = {"ALL_PARTITIONER_CONFIGS": ALL_PARTITIONER_CONFIGS}
    advised = eval(found["hint"].partition(": ")[2], globals() | known)
    assert largest_error(program) > 0.5 > 0.05 > largest_error(build(model, inputs, advised))
