"""Finds the pass after which a graph computes something else, and the node.

Passes rename and rebuild nodes, so nodes are paired by their values. A node of the graph that went
in is lost if no node of the graph that came out computes the same. A right pass loses some too, by
fusing them. The culprit is the first lost node that the pass touched, among those from which a
wrong output can be reached through lost nodes alone.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from passlight.events import Mismatch
from passlight.graphs.ops import op_name
from passlight.graphs.places import ancestor_key
from passlight.graphs.snapshot import Row, argument_text
from passlight.numerics.findings import about, call_text, on_inputs, short_name
from passlight.numerics.gaps import Gap
from passlight.numerics.runnables import Runnable, flat
from passlight.numerics.trails import Series

_SAME = 2e-5
_WAVES = (0.37, 1.13, 2.71, 0.011)


def _digest(tensor: Any) -> Any:
    """The norm and four projections, which differ by about as much as the tensors do."""
    values = tensor.flatten().double().nan_to_num(7.7, 8.8e8, -9.9e8)
    positions = torch.arange(len(values), dtype=torch.float64)
    return torch.stack([values.norm(), *(values @ (positions * wave).cos() for wave in _WAVES)])


class _Values:
    """A digest of every value that a graph computes in a series of calls."""

    def __init__(self, series: Series, method: str, graph: Runnable) -> None:
        self.of_node: dict[Any, list[tuple[int, Any]]] = defaultdict(list)
        self.arguments: dict[Any, list[Any]] = {}
        self._by_size: dict[int, list[Any]] = defaultdict(list)
        series.run({method: graph}, self._note)

    def _note(self, row: Row, args: Any, value: Any) -> Any:
        self.arguments[row.node] = [
            torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="meta")
            for each in flat(args)
            if type(each) is torch.Tensor
        ]
        for each in flat(value):
            if type(each) is torch.Tensor and not each.is_complex():
                self.of_node[row.node].append((each.numel(), digest := _digest(each)))
                self._by_size[each.numel()].append(digest)
        return value

    def has(self, size: int, digest: Any) -> bool:
        if size not in self._by_size:
            return False
        distances = (torch.stack(self._by_size[size]) - digest).abs().amax(dim=1)
        return bool(distances.min() <= _SAME * digest[0])


def _what_it_does(row: Row) -> Hashable:
    return (
        short_name(row),
        argument_text([row.args, row.kwargs], lambda _: "%"),
        ancestor_key(row.node),
    )


def _wiring(row: Row) -> Hashable:
    return _what_it_does(row), tuple(map(ancestor_key, row.inputs()))


def _is_op(row: Row) -> bool:
    return row.node.op == "call_function" and op_name(row.target) is not None


def _culprit(before: Runnable, after: Runnable, old: _Values, new: _Values) -> Row | None:
    rows = {row.node: row for row in before.rows}

    def is_lost(node: Any) -> bool:
        values = old.of_node.get(node)
        return not values or not all(new.has(*each) for each in values)

    outputs = before.rows[-1].inputs()
    pending, suspects = [node for node in outputs if is_lost(node)], set()
    while pending:
        if (node := pending.pop()) not in suspects:
            suspects.add(node)
            pending += filter(is_lost, rows[node].inputs())
    ops = [
        row for row in before.rows if row.node in suspects and _is_op(row) and old.of_node[row.node]
    ]
    kept = {key(row) for row in filter(_is_op, after.rows) for key in (_what_it_does, _wiring)}
    rebuilt = [row for row in ops if _what_it_does(row) not in kept]
    rewired = [row for row in ops if _wiring(row) not in kept]
    weights = {node for node in suspects if rows[node].node.op == "placeholder"}
    reweighted = [row for row in ops if weights.intersection(row.inputs())]
    return next(iter(rebuilt or reweighted or rewired or ops), None)


def _mismatch(series: Series, method: str, before: Runnable, after: Runnable, gap: Gap) -> Mismatch:
    old, new = _Values(series, method, before), _Values(series, method, after)
    row = _culprit(before, after, old, new)
    oddity = f": {gap.words()}" if gap.oddity else ""
    if row is None:
        found = Mismatch(source="pass", reason=f"{after.name} changed what is returned{oddity}")
    else:
        args = old.arguments[row.node]
        what = f"{call_text(row)}{on_inputs(args)}"
        found = about(row, args, "pass", f"after {after.name}, {what} gives something else{oddity}")
    hint = (
        f"Have {after.name} leave this op alone, or drop it. With graph in PASSLIGHT_VERBOSE, "
        f"`passlight passes --diff {after.name}` shows what it did."
    )
    return replace(found, method=method, pass_name=after.name, hint=hint)


def wrong_passes(series: Series, method: str, graphs: Sequence[Runnable]) -> Iterator[Mismatch]:
    """A mismatch for each graph that differs from the last before it that could be run."""
    before, judge = graphs[0], series.judge({method: graphs[0]})
    for after in graphs[1:]:
        try:
            following = series.judge({method: after})
        except Exception:
            # Between two passes a graph need not be one that PyTorch can run.
            continue
        if (judgement := judge.judge(following.expected)).wrong:
            yield _mismatch(series, method, before, after, judgement.gap)
        before, judge = after, following
