"""The calls on which a program is checked before the script has made any."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from passlight.numerics.runnables import flat
from passlight.numerics.trails import MethodCall, Series, Trail

EXAMPLES = "export's examples"
_STATEFUL_ROUNDS = 4


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _says_little(inputs: Sequence[Any]) -> bool:
    floats = list(filter(_is_float, inputs))
    return bool(floats) and all(((each == 0).all() or (each == 1).all()) for each in floats)


def _random_inputs(series: Series, method: str, examples: Sequence[Any]) -> list[Any] | None:
    """Like the examples, and finite in PyTorch. Integers stay, since they may be indexes."""
    for fill in (torch.randn_like, torch.rand_like):
        torch.manual_seed(0)
        inputs = [fill(each) if _is_float(each) else each for each in examples]
        try:
            outputs = Series(series.trails, [MethodCall(method, inputs)]).run({})
        except Exception:
            continue
        if all(each.isfinite().all() for each in filter(_is_float, flat(outputs))):
            return inputs
    return None


def _groups(everything: Series) -> list[list[str]]:
    """Methods that share a buffer are called in turns. Any other is called alone."""
    groups: list[tuple[set[int], list[str]]] = []
    for method, buffers in everything.buffers.items():
        identities = {buffer.identity for buffer in buffers.values()}
        group = next((each for each in groups if each[0] & identities), None)
        if group is None:
            groups.append((identities, [method]))
        else:
            group[0].update(identities)
            group[1].append(method)
    return [methods for _, methods in groups]


def example_series(trails: Mapping[str, Trail]) -> Iterator[tuple[str, Series]]:
    """Each series of calls, with what to call its inputs. Every trail must have examples."""
    everything = Series(trails, [])
    for methods in _groups(everything):
        rounds = _STATEFUL_ROUNDS if everything.buffers[methods[0]] else 1
        calls = [MethodCall(method, trails[method].examples or ()) for method in methods]
        yield EXAMPLES, Series(trails, calls * rounds)
        varied = [
            _random_inputs(everything, call.method, call.inputs)
            if _says_little(call.inputs)
            else None
            for call in calls
        ]
        if any(varied):
            calls = [
                MethodCall(c.method, inputs or c.inputs)
                for c, inputs in zip(calls, varied, strict=True)
            ]
            yield "a seeded random input", Series(trails, calls * rounds)
