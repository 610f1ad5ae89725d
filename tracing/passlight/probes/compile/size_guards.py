"""Watches the guards that torch puts on dynamic sizes, and remembers what the user called each.

The line that fixes or constrains a size is on the Python stack at that moment. When a graph is
traced again, the node that is being run is in one of those frames instead.
"""

import sys
import traceback
from dataclasses import replace
from types import FrameType
from typing import Any

from passlight.compat.pytorch import as_python, describe_symbol, dispatched_in, interpreted_in
from passlight.events import Place
from passlight.explain.compile_errors import frame_at
from passlight.explain.expressions import is_node, is_op
from passlight.explain.guards import Guard, Symbol
from passlight.graphs.ops import node_op, target_name
from passlight.graphs.places import innermost, node_place
from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.probes.core.watchers import Patch, Watch

_MOST_GUARDS = 2000


class KnownSizes(SessionState):
    """torch derives a symbol from the input that it belongs to, so it outlasts every retracing."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.names: dict[str, str] = {}
        """By symbol, as of the latest export."""
        self.guards: dict[str, Guard] = {}
        """By their test, since the script's latest call of a stage began."""
        self.made_at: dict[str, Place] = {}
        """The same for each symbol that stands for a value in a tensor."""

    def fixed_by(self, symbol: str | None, size: int) -> Place:
        """The line that fixed a symbol. One that is not known by name is found by its value."""
        fixing = [each for each in self.guards.values() if each.fixes == size]
        named = [each for each in fixing if symbol in each.symbols]
        return (named or fixing)[0].place if named or len(fixing) == 1 else Place()


def _running_place() -> Place:
    """Where in the model the innermost traced call of the script's is now."""
    frames: list[tuple[FrameType, int]] = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        node = interpreted_in(frame)
        if is_node(node) and node_op(node) and (place := node_place(node)).model_file:
            return place
        frames.insert(0, (frame, line))
    files = [frame.f_code.co_filename for frame, _ in frames]
    inside = next((i for i, file in enumerate(files) if "/torch/export/" in file), len(files))
    place = innermost(frame_at(*each) for each in frames[inside:])
    ops = (
        dispatched_in(frame)
        for frame, _ in frames[inside:]
        if "/torch/" in frame.f_code.co_filename
    )
    return replace(place, op=next((target_name(each) for each in ops if is_op(each)), None))


def _known_sizes(tracing: Tracing) -> KnownSizes | None:
    """None outside work on the model."""
    step = tracing.step
    return None if step is None or step.internal else tracing.state(KnownSizes)


def _note(known: KnownSizes, shapes: Any, test: str, free: Any, fixes: int | None = None) -> None:
    if test in known.guards:
        if fixes is not None:
            known.guards[test] = replace(known.guards[test], fixes=fixes)
    elif len(known.guards) < _MOST_GUARDS:
        symbols = {str(each): Symbol(*describe_symbol(shapes, each)) for each in free}
        known.guards[test] = Guard(test, symbols, _running_place(), fixes)


def _watch_guard(tracing: Tracing, call: Call) -> Watch:
    if (known := _known_sizes(tracing)) is not None:
        guard = call.argument(2, "g")
        _note(known, call.args[0], as_python(guard), guard.free_symbols)
        yield


def _watch_replacement(tracing: Tracing, call: Call) -> Watch:
    symbol = call.argument(1, "a")
    value = call.argument(2, "tgt")
    if getattr(value, "is_Integer", False) and (known := _known_sizes(tracing)) is not None:
        _note(known, call.args[0], f"{symbol} == {value}", [symbol], int(value))
        yield


def _watch_unbacked(tracing: Tracing, call: Call) -> Watch:
    if (known := _known_sizes(tracing)) is not None and len(known.made_at) < _MOST_GUARDS:
        known.made_at[str(call.argument(2, "symbol"))] = _running_place()
        yield


PATCHES = tuple(
    Patch("guards", "torch.fx.experimental.symbolic_shapes", f"ShapeEnv.{name}", watch)
    for name, watch in (
        ("_log_guard", _watch_guard),
        ("_set_replacement", _watch_replacement),
        ("_log_create_unbacked_symbol", _watch_unbacked),
    )
)
