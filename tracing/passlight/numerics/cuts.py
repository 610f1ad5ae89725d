"""Finds the fewest ops of a wrong delegate that still show the gap.

A backend fuses ops, so adding outputs to look inside would hide a wrong fusion. The delegate is cut
instead: one node becomes its only output, and the backend compiles it again. Bisection finds a node
whose cut is wrong while the cuts of all that it reads are right. That node is then tried alone, and
with more and more of what comes before it, until the gap is back.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from passlight import text
from passlight.compat.torch_types import Node
from passlight.events import Mismatch
from passlight.graphs.ops import is_quantize_op, op_name
from passlight.graphs.places import ancestor_key
from passlight.graphs.snapshot import Row
from passlight.numerics.findings import (
    Finding,
    Progress,
    about,
    call_text,
    on_inputs,
    place_of,
    short_name,
)
from passlight.numerics.gaps import Gap
from passlight.numerics.pieces import PieceBuilder, has_tensors, values_in
from passlight.numerics.pte_runner import RuntimeFailed
from passlight.numerics.runnables import inside

KeepOut = Callable[[str, str], str | None]
"""From a backend's id and an op, how to keep that op out of its delegates."""

_DEPTHS = (0, 1, 2, 3, 5, 8)
_MOST_REFUSED = 8
"""The search gives up if the backend refuses this many cuts before it takes one."""
_RESHAPES = ("view_copy", "permute_copy", "expand_copy", "squeeze_copy", "unsqueeze_copy")


@dataclass(frozen=True)
class Symptom:
    """What is wrong with a piece: a gap, or else how the runtime failed on it."""

    gap: Gap | None = None
    failure: str | None = None
    own_error: Exception | None = None
    """Set instead if passlight could not make a program of the piece."""

    def words(self) -> str:
        """What follows the op in a reason."""
        if self.gap is None:
            return str(self.failure)
        return f"gives {self.gap.oddity}" if self.gap.oddity else "is wrong"


def _is_glue(row: Row) -> bool:
    """Whether a node only joins two ops: `getitem`, or a quantize or dequantize op."""
    return row.target is operator.getitem or is_quantize_op(op_name(row.target))


def _without_own_reshapes(rows: list[Row]) -> list[Row]:
    """Drops the reshapes that decomposition put around an op, such as `linear`'s around `mm`.

    A backend may fuse them back into that op, and so be wrong only in a cut that has them all.
    """
    reshapes = {row.node for row in rows if short_name(row) in _RESHAPES}
    calls = {ancestor_key(row.node) for row in rows if row.node not in reshapes} - {None}
    return [row for row in rows if row.node not in reshapes or ancestor_key(row.node) not in calls]


class DelegateSearch:
    """The search in one delegate, on the inputs of one call."""

    def __init__(self, lowered: Any, inputs: Sequence[Any], failed: bool) -> None:
        """With `failed`, it looks for what the runtime fails on, and not for a gap."""
        self._lowered = lowered
        self._failed = failed
        self._tried = self._refused = 0
        """How many cuts have run, and how many the backend could not compile or run."""
        graph = inside(lowered)
        self._values = values_in(graph, inputs, {})
        self._rows = {row.node: row for row in graph.rows if row.node.op != "output"}
        self._constant: set[Any] = set()
        for node, row in self._rows.items():
            if not graph.is_input(row) and self._constant.issuperset(row.inputs()):
                self._constant.add(node)
        self._outputs = graph.rows[-1].inputs()

    def _is_computed(self, node: Node) -> bool:
        return bool(node.op == "call_function") and has_tensors(self._values[node])

    def _ancestry(self, nodes: Iterable[Any], depth: float = torch.inf) -> set[Any]:
        """The nodes with what they read, up to `depth` ops further. Glue and constants are free."""
        depth_left: dict[Any, float] = {}
        pending = [(node, depth + 1) for node in nodes]
        while pending:
            node, left = pending.pop()
            row = self._rows[node]
            is_free = _is_glue(row) or node in self._constant
            # A static quantize op belongs to the op before it, and a dynamic one to the op after.
            is_theirs = is_free and node not in self._constant and self._ends_an_op(row)
            if not self._is_computed(node) or depth_left.get(node, -1) >= left:
                continue
            if left < 1 and (not is_free or is_theirs):
                continue
            depth_left[node] = left
            pending += [(source, left - (not is_free)) for source in row.inputs()]
        return set(depth_left)

    def _ends_an_op(self, row: Row) -> bool:
        """Whether a glue node belongs to the op before it, and not to the op after it."""
        if row.target is operator.getitem:
            return not _is_glue(self._rows[row.args[0]])
        return ".quantize_" in (op_name(row.target) or "") and self._constant.issuperset(
            row.inputs()[1:]
        )

    def _can_cut_at(self, node: Node) -> bool:
        row = self._rows[node]
        if node in self._constant or node.op != "call_function":
            return False
        if node in self._outputs or not isinstance(self._values[node], torch.Tensor):
            return node in self._outputs
        users = [self._rows[user] for user in node.users if user in self._rows]
        is_quantized_next = any(_is_glue(user) and self._ends_an_op(user) for user in users)
        return not is_quantized_next and (not _is_glue(row) or self._ends_an_op(row))

    def _symptom(self, nodes: set[Any], output: Any) -> Symptom | None:
        """Compiles and runs a cut. None if it is right. Raises if the backend cannot take it."""
        builder = PieceBuilder(self._values, self._constant)
        for node, row in self._rows.items():
            if node in nodes:
                builder.add(row)
        builder.give(self._rows[output])
        piece = builder.build()
        judge = piece.judge()
        try:
            judgement = judge.judge(piece.delegated(self._lowered, judge.expected).run())
        except RuntimeFailed as error:
            if self._failed:
                return Symptom(failure=str(error))
            raise
        return Symptom(judgement.gap) if judgement.wrong and not self._failed else None

    def _bisect(self, method: str) -> Iterator[Progress | tuple[Any, Symptom]]:
        """Gives progress, and each wrong cut that it finds, which is earlier than the last."""
        suspects = [node for node in self._rows if self._can_cut_at(node)]
        while suspects and (self._tried or self._refused < _MOST_REFUSED):
            left = text.plural(len(suspects), "op")
            yield Progress(
                method, "delegate", f"the search in {self._lowered.backend_id} ({left} left)"
            )
            node = suspects[(len(suspects) - 1) // 2]
            ancestry = self._ancestry([node])
            try:
                symptom = self._symptom(ancestry, node)
            except Exception:
                suspects.remove(node)
                self._refused += 1
                continue
            self._tried += 1
            if symptom is None:
                suspects = [suspect for suspect in suspects if suspect not in ancestry]
            else:
                yield node, symptom
                suspects = [
                    suspect for suspect in suspects if suspect in ancestry and suspect is not node
                ]

    def _fewest(self, node: Node, symptom: Symptom) -> tuple[list[Row], Symptom]:
        """The ops of the smallest piece that ends at this node and is wrong."""
        nodes = self._ancestry([node])
        for depth in _DEPTHS:
            fewer = self._ancestry([node], depth)
            if fewer == nodes:
                break
            try:
                shown = self._symptom(fewer, node)
            except Exception:
                continue
            if shown is not None:
                nodes = fewer
                symptom = shown
                break
        rows = [row for member, row in self._rows.items() if member in nodes - self._constant]
        return _without_own_reshapes([row for row in rows if not _is_glue(row)] or rows), symptom

    def _mismatch(self, rows: list[Row], symptom: Symptom) -> Mismatch:
        *earlier, row = rows
        args = [self._values[node] for node in row.inputs()]
        what = f"{call_text(row)}{on_inputs(args)}"
        if not earlier:
            return about(row, args, "delegate", f"{what} {symptom.words()}, even alone")
        lines = [(short_name(other), place_of(other).model_line) for other in reversed(earlier)]
        before = text.some((f"{name} (line {line})" if line else name for name, line in lines), 3)
        reason = f"{what} is right alone, and {symptom.words().removeprefix('is ')} after {before}"
        return about(row, args, "delegate", reason)

    def run(self, method: str, symptom: Symptom, keep_out: KeepOut) -> Iterator[Finding]:
        """Gives progress, and then one mismatch. `symptom` is that of the whole delegate."""
        backend = self._lowered.backend_id
        first = None
        for item in self._bisect(method):
            if isinstance(item, Progress):
                yield item
            else:
                first = item
        if first is None:
            rows = (row for row in self._rows.values() if row.node.op == "call_function")
            ops = text.some(dict.fromkeys(short_name(row) for row in rows if not _is_glue(row)), 5)
            reason = f"the delegate of {ops} {symptom.words()}"
            if self._refused:
                reason += "; the op is not known, since the backend does not take it in pieces"
            else:
                reason += ", though no cut of it is"
            yield Mismatch(method=method, source="delegate", backend=backend, reason=reason)
            return
        mismatch = self._mismatch(*self._fewest(*first))
        yield replace(
            mismatch,
            method=method,
            backend=backend,
            hint=keep_out(backend, mismatch.place.op or ""),
        )
