"""What a script drops is freed as soon as it is untraced. A model's files can be gigabytes."""

import contextlib
import gc
import types
import weakref

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn

from tests.support import models
from tests.support.runs import tracing


@contextlib.contextmanager
def without_the_cycle_collector():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def build_and_drop(quantize):
    """Weak references to all that a script makes, from its model to an output."""
    # Not local variables: lowering leaves its callers' frames in a cycle, untraced too.
    made, inputs = types.SimpleNamespace(), (torch.randn(2, 8),)
    made.model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)).eval()
    made.weight = made.model[0].weight
    made.source = models.quantized(made.model, inputs) if quantize else made.model
    made.exported = torch.export.export(made.source, inputs)
    made.exported_graph = made.exported.graph_module
    made.edge = to_edge_transform_and_lower(made.exported, partitioner=[XnnpackPartitioner()])
    made.edge_graph = made.edge.exported_program().graph_module
    made.manager = made.edge.to_executorch()
    made.final_graph = made.manager.exported_program().graph_module
    made.method = Runtime.get().load_program(made.manager.buffer).load_method("forward")
    made.input = torch.randn(2, 8)
    (made.output,) = made.method.execute([made.input])
    references = {name: weakref.ref(value) for name, value in vars(made).items()}
    vars(made).clear()
    return references


def survivors(quantize):
    """What is still alive once it is dropped, and what is after the cycle collector has run."""
    with without_the_cycle_collector():
        made = build_and_drop(quantize)
        at_once = {name for name, alive in made.items() if alive() is not None}
    while gc.collect():
        pass
    return at_once, {name for name, alive in made.items() if alive() is not None}


@pytest.mark.slow
@pytest.mark.parametrize("quantize", [False, True])
@pytest.mark.parametrize("verbose", ["1", "all", "1,numerics"])
def test_nothing_lives_longer_than_untraced(verbose, quantize):
    untraced_at_once, untraced_in_the_end = survivors(quantize)
    assert not {"manager", "output"} & untraced_at_once
    with tracing(verbose):
        at_once, in_the_end = survivors(quantize)
    assert at_once <= untraced_at_once
    # It is the reference for later calls, and has no weights in it.
    reference = {"exported_graph"} if "numerics" in verbose else set()
    assert in_the_end <= untraced_in_the_end | reference


def test_a_copy_of_the_weights_goes_with_its_program():
    def weights_alive():
        while gc.collect():
            pass
        tensors = (each for each in gc.get_objects() if type(each) in (torch.Tensor, nn.Parameter))
        return len({each.data_ptr() for each in tensors if each.shape == (13, 7)})

    with tracing("1,numerics"):
        programs = [torch.export.export(nn.Linear(7, 13), (torch.ones(7),)) for _ in range(3)]
        assert weights_alive() == 6
        del programs[:2]
        assert weights_alive() == 2
