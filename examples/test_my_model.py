"""Tests that gate a model's export. Run them with `pytest test_my_model.py`."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

import passlight


def export_and_call(model: torch.nn.Module) -> None:
    sample = (torch.randn(4, 16),)
    exported = torch.export.export(model.eval(), sample)
    lowered = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    program = Runtime.get().load_program(lowered.to_executorch().buffer)
    program.load_method("forward").execute(sample)


def test_the_model_is_small_delegated_and_right() -> None:
    with passlight.trace("1,numerics") as run:
        export_and_call(torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.ReLU()))
    run.check(max_size="64KiB", max_fallbacks=0, min_sqnr=60)
    assert run.records("warning") == []


def test_only_the_norm_falls_back() -> None:
    with passlight.trace() as run:
        export_and_call(torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.LayerNorm(8)))
    ops = [fallback["op"] for fallback in run.records("op.fallback")]
    assert ops == ["aten.native_layer_norm.default"]
