"""Says when one line of a model becomes hundreds of nodes, which makes every later pass slow."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from passlight.compat.torch_types import Node
from passlight.events import Place, RunWarning, WarningCode
from passlight.explain.hints import HINTS, Problem, first_hint
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.ops import node_op
from passlight.graphs.places import line_of, node_place, origin_of
from passlight.graphs.tensors import plain_size

MANY_NODES = 300
_MANY_STEPS = 20
"""The number of unrolled steps from which a recurrent layer gets a warning."""
_RECURRENT = ("aten.lstm.input", "aten.gru.input", "aten.rnn_tanh.input", "aten.rnn_relu.input")
# The positions of arguments in the schemas of the recurrent ops.
_LAYERS = 4
_BIDIRECTIONAL = 7
_BATCH_FIRST = 8


def unrolled(place: Place, what: str) -> RunWarning:
    """Makes the warning about an unrolled line. `what` says what became of the line."""
    reason = f"{what}, and the time to compile grows with each"
    hint = first_hint(HINTS, Problem(ReasonCode.UNROLLED))
    return RunWarning(code=WarningCode.UNROLLED, reason=reason, hint=hint, place=place)


def recurrent_layers(nodes: Iterable[Node]) -> Iterator[RunWarning]:
    """Yields a warning for each long recurrent layer that decomposition is about to unroll.

    The warning comes beforehand, because decomposition could take minutes.
    """
    for node in (candidate for candidate in nodes if node_op(candidate) in _RECURRENT):
        steps = plain_size(node.args[0].meta["val"].shape[int(node.args[_BATCH_FIRST])])
        cells = node.args[_LAYERS] * (2 if node.args[_BIDIRECTIONAL] else 1)
        if isinstance(steps, int) and steps * cells >= _MANY_STEPS:
            what = f"{origin_of(node)} is unrolled into {steps * cells:,} steps of several nodes"
            yield unrolled(node_place(node), f"unless a backend takes it whole, {what}")


def crowded_lines(nodes: Iterable[Node]) -> Iterator[RunWarning]:
    """Yields a warning for each model line that has become many nodes in one module."""
    calls = [(line_of(node), node) for node in nodes if node.op == "call_function"]
    first = dict(reversed(calls))
    for place, count in Counter(place for place, _ in calls).items():
        if count >= MANY_NODES and place != Place():
            what = (
                f"{origin_of(first[place]) or 'this line'} is unrolled: it became {count:,} nodes"
            )
            yield unrolled(replace(place, op=None), what)
