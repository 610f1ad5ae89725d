"""The advice that changes how the script quantized its model, with PT2E or with `quantize_`."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from passlight.advice import quantize_calls, quantizers
from passlight.advice.changes import Change
from passlight.advice.recipes import Pt2eCall, QuantizeCall
from passlight.advice.situations import Situation
from passlight.findings import Advice
from passlight.graphs.places import line_of

_PER_CHANNEL = "Give each channel of a weight its own scale"


def _calls(situation: Situation) -> list[Pt2eCall | QuantizeCall]:
    """The script's quantizations, if they can be made again."""
    recipe = situation.recipe
    can_be_redone = all(method.can_quantize_again for method in recipe.methods.values())
    if situation.symptom is not None and not can_be_redone and recipe.quantizing is None:
        return []
    calls = (call for method in recipe.methods.values() for call in method.quantized_by)
    return list({id(call): call for call in calls}.values())


def _other_groups(situation: Situation) -> Iterator[Change | None]:
    for call in _calls(situation):
        if isinstance(call, QuantizeCall):
            yield quantize_calls.in_usual_groups(call)


def _per_channel(situation: Situation) -> Iterator[Change | None]:
    for call in _calls(situation):
        if isinstance(call, Pt2eCall):
            yield quantizers.reconfigured(call, _PER_CHANNEL, is_per_channel=True)


def _int8_per_channel(situation: Situation) -> Iterator[Change | None]:
    for call in _calls(situation):
        if isinstance(call, QuantizeCall):
            yield quantize_calls.in_int8_per_channel(call)


def _inputs_too(situation: Situation) -> Iterator[Change | None]:
    for call in _calls(situation):
        if isinstance(call, QuantizeCall):
            yield quantize_calls.with_inputs_quantized(call)


def _dynamic(situation: Situation) -> Iterator[Change | None]:
    for call in _calls(situation):
        if isinstance(call, Pt2eCall):
            words = f"{_PER_CHANNEL}, and choose the activations' scales in each call"
            yield quantizers.reconfigured(call, words, is_per_channel=True, is_dynamic=True)


def in_float(
    situation: Situation, layers: Collection[Any], nodes: Sequence[str]
) -> Iterator[Change]:
    """Gives the changes that leave these layers of `quantize_`, or nodes of PT2E, unquantized."""
    for call in _calls(situation):
        if isinstance(call, QuantizeCall):
            change = quantize_calls.without_layers(call, layers)
        else:
            change = quantizers.without_nodes(call, nodes)
        yield from filter(None, [change])


def _faulty_in_float(situation: Situation) -> Iterator[Change]:
    """Proposes to leave unquantized the layers, or the nodes, that the faulty ops came from."""
    faulty = {(row.target, line_of(row.node).module) for row in situation.ops}
    modules = {module for _, module in faulty}
    named = (pair for export in situation.exports for pair in export.model.named_modules())
    layers = [layer for path, layer in named if path in modules]
    programs: list[Any] = [call.program for call in _calls(situation) if isinstance(call, Pt2eCall)]
    nodes = (node for program in programs for node in program.graph.nodes)
    names = [node.name for node in nodes if (node.target, line_of(node).module) in faulty]
    yield from in_float(situation, layers, names)


OTHER_GROUPS = Advice(
    "groups_of_32", "Quantize in groups of 32, or else per channel.", changes=_other_groups
)
PER_CHANNEL = Advice("per_channel", f"{_PER_CHANNEL}.", changes=_per_channel)
INT8_PER_CHANNEL = Advice(
    "int8_per_channel", "Have quantize_ use int8 weights, per channel.", changes=_int8_per_channel
)
INPUTS_TOO = Advice(
    "weight_only", "Have quantize_ quantize the linear layers' inputs too.", changes=_inputs_too
)
DYNAMIC = Advice("dynamic_scales", "Choose the activations' scales in each call.", changes=_dynamic)
IN_FLOAT = Advice(
    "layers_in_float", "Leave the layers that are at fault unquantized.", changes=_faulty_in_float
)
