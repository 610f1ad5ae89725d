"""Makes inputs of a second size, since a change may seem to cure a program by fixing its sizes."""

from collections.abc import Iterator
from typing import Any

import torch

from passlight.experiments.recipes import Method, Recipe
from passlight.experiments.references import Reference
from passlight.experiments.runnables import MethodCall


def _resized(method: Method, step: int) -> list[Any] | None:
    """The examples with each dynamic size one step on. None if none has room for that."""
    inputs = list(method.examples or ())
    has_changed = False
    for size in method.sizes if inputs else ():
        tensor = inputs[size.input]
        now = (tensor.shape[size.dim] - size.offset) // size.scale
        # With no bound, ExecuTorch plans for the example's own size.
        if max(size.low, 2) <= now + step <= (size.high or now):
            length = size.scale * (now + step) + size.offset
            positions = torch.arange(length) % tensor.shape[size.dim]
            inputs[size.input] = tensor.index_select(size.dim, positions)
            has_changed = True
    return inputs if has_changed else None


def calls_at_another_size(recipe: Recipe) -> Iterator[MethodCall]:
    """For each dynamic method, a call that PyTorch takes, at another size than the examples'."""
    for name, method in recipe.methods.items():
        for step in (1, -1):
            inputs = _resized(method, step)
            if inputs is None or method.graph is None:
                continue
            call = MethodCall(name, inputs)
            if Reference({name: method.graph}, [call]).refusal() is None:
                yield call
                break


def example_calls(recipe: Recipe) -> list[MethodCall]:
    """Each method's examples twice, since a lost write to a buffer shows only in a second call."""
    methods = recipe.methods.items()
    return 2 * [MethodCall(name, one.examples) for name, one in methods if one.examples is not None]
