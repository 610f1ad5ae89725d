"""Follows each model from to_edge to its `.pte`, and says what was delegated once that is final."""

import itertools
import sys
import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from passlight.explain.fallbacks import Refusal, Verdict
from passlight.explain.hints import hint_for
from passlight.graphs.ops import node_op
from passlight.graphs.partitions import PartitionCost
from passlight.graphs.places import ancestor_key, node_fields, origin_of
from passlight.graphs.snapshot import Snapshot, delegates_in, graphs_in
from passlight.probes.core.steps import Part, Tracing

NodeKey = tuple[Any, ...]
Round = dict[NodeKey, Verdict]
"""One partitioner's verdicts on one method."""

_UNSEEN = "the op appeared after this partitioner ran"


def node_keys(path: str, node: Any) -> tuple[NodeKey, NodeKey]:
    """Partitioners see copies of the nodes. The second key also outlasts a pass's renaming."""
    descent = path, node_op(node), ancestor_key(node) or node.name
    return (*descent, node.name), descent


@dataclass(eq=False)
class Lowering:
    number: int
    counted: list[dict[str, Any]] = field(default_factory=list)
    early: dict[tuple[str, str], dict[tuple[str, int], Refusal]] = field(default_factory=dict)
    """Refusals before decomposition, by method and backend."""
    head: "Progress | None" = None
    settled: "Progress | None" = None
    finished: bool = False
    meant_to_lower: bool = False
    """After `to_edge` alone, a program may be lowered by ways that cannot be followed."""


@dataclass(frozen=True, eq=False)
class Progress:
    """How far one edge program has come. Managers are never changed, so neither is this."""

    lowering: Lowering
    rounds: Mapping[str, tuple[tuple[str, Round], ...]] = field(default_factory=dict)
    counts: tuple[dict[str, Any], ...] = ()
    fallbacks: tuple[dict[str, Any], ...] = ()

    def after(self, verdicts: dict[str, tuple[str, Round]]) -> "Progress":
        """With one more partitioner's verdicts, by method, and so with counts still to be made."""
        more = {name: (*self.rounds.get(name, ()), each) for name, each in verdicts.items()}
        return Progress(self.lowering, {**self.rounds, **more})


@dataclass(frozen=True)
class Methods:
    """A note: the methods that the running stage works through."""

    names: tuple[str, ...]


def method_in_progress(tracing: Tracing) -> dict[str, str]:
    """Upstream loops over methods as `name`, and tells the passes that it calls nothing of it."""
    methods = tracing.find(Methods)
    if methods is None or "method" in tracing.recorder.context:
        return {}
    frame: Any = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "executorch.exir.program._program":
            name = frame.f_locals.get("name") if "name" in frame.f_code.co_varnames else None
            if isinstance(name, str) and name in methods.names:
                return {"method": name}
        frame = frame.f_back
    return {}


def _counts(method: str, module: Any) -> dict[str, Any]:
    delegated, delegates = Counter[str](), Counter[str]()
    for _, lowered in delegates_in(module):
        delegated += Snapshot(lowered.original_module.graph_module).counts
        delegates[lowered.backend_id] += 1
    counts = {"counts": Snapshot(module).counts, "delegated": delegated, "delegates": delegates}
    return {"stage": "lowered", "method": method, **counts}


def _fallbacks(method: str, module: Any, rounds: tuple[tuple[str, Round], ...]) -> list[Any]:
    records = {}
    for path, each in graphs_in(module):
        for node in filter(node_op, each.graph.nodes):
            exact, descent = node_keys(path, node)
            verdicts = [
                found.get(exact) or found.get(descent) or Verdict(backend, "unknown", _UNSEEN)
                for backend, found in rounds
            ]
            record = {"method": method, **node_fields(node), "origin": origin_of(node)}
            hints = (
                hint_for(v.backend, record["origin"], record["op"], v.reason) for v in verdicts
            )
            records[node] = (
                record
                | asdict(verdicts[0])
                | {
                    "verdicts": list(map(asdict, verdicts)),
                    "hint": next(filter(None, hints), None),
                }
            )
    cost = PartitionCost(module)
    for name, keys in (
        ("extra_partitions", ("origin", "model_file", "model_line")),
        ("origin_partitions", ("origin",)),
    ):
        groups = defaultdict(set)
        for node, record in records.items():
            groups[tuple(map(record.get, keys))].add(node)
        for nodes in groups.values():
            saved = cost.saved_by(nodes)
            for node in nodes:
                records[node][name] = saved
    return list(records.values())


class Lowerings(Part):
    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._numbers = itertools.count(1)
        self._progress = weakref.WeakKeyDictionary[Any, Progress]()
        self._unsettled: dict[Lowering, None] = {}
        self.exported: Counter[str] | None = None
        """The counts of the last export, until a lowering reports them under a method's name."""

    def begin(self) -> Progress:
        self.exported = None
        return Progress(Lowering(next(self._numbers)))

    def resume(self, holder: Any) -> Progress:
        """Where a manager or program stands. One lowered a second way becomes a new lowering."""
        progress = self._progress.get(holder)
        if progress is None:
            return self.begin()
        old = progress.lowering
        if not old.finished and old.head is not None and old.head.rounds == progress.rounds:
            return progress
        branch = Lowering(next(self._numbers), early=old.early)
        for fields in old.counted:
            self.count(branch, fields)
        branch.head = replace(progress, lowering=branch)
        return branch.head

    def count(self, lowering: Lowering, fields: dict[str, Any]) -> None:
        if fields["stage"] in ("export", "edge"):
            lowering.counted.append(fields)
        self.recorder.event("ops.counted", fields | {"program": lowering.number})

    def advance(self, progress: Progress, holder: Any, programs: Mapping[str, Any]) -> Progress:
        """Notes that `holder`, with these programs, is now the furthest of its lowering."""
        counts = tuple(_counts(name, each.graph_module) for name, each in programs.items())
        if counts != progress.counts:
            fallbacks = [
                record
                for method, rounds in progress.rounds.items()
                if method in programs and self.tracing.wants("check")
                for record in _fallbacks(method, programs[method].graph_module, rounds)
            ]
            progress = replace(progress, counts=counts, fallbacks=tuple(fallbacks))
        progress.lowering.head = self._progress[holder] = progress
        self._unsettled[progress.lowering] = None
        return progress

    def settle(self, progress: Progress) -> None:
        """Reports the lowered program, unless that has been done since it last changed."""
        lowering = progress.lowering
        self._unsettled.pop(lowering, None)
        if lowering.settled is not None and lowering.settled.counts is progress.counts:
            return
        lowering.settled = progress
        for fields in progress.counts:
            self.count(lowering, fields)
        for fields in progress.fallbacks:
            self.recorder.event("op.fallback", fields | {"program": lowering.number})
        for fields in progress.counts:
            if fields["counts"] and not fields["delegates"]:
                self._warn(lowering, fields["method"], progress.rounds.get(fields["method"], ()))

    def _warn(self, lowering: Lowering, method: str, rounds: tuple[tuple[str, Round], ...]) -> None:
        backends = " or ".join(backend for backend, _ in rounds)
        code = "nothing_delegated" if rounds else "no_partitioner"
        what = f"nothing was delegated to {backends}" if rounds else "no partitioner was used"
        reason = f"{what}, so all of {method} runs on portable kernels"
        fields = {"code": code, "reason": reason, "hint": hint_for("", None, None, reason)}
        self.recorder.event("warning", fields | {"method": method, "program": lowering.number})

    def on_failure(self) -> None:
        for lowering in list(self._unsettled):
            if lowering.head is not None and lowering.head.rounds:
                self.settle(lowering.head)
        self._unsettled.clear()

    def close(self, exiting: bool) -> None:
        for lowering in list(self._unsettled):
            if lowering.head is not None and (lowering.head.rounds or lowering.meant_to_lower):
                self.settle(lowering.head)
        if self.exported is not None:
            fields = {"stage": "export", "method": "forward", "counts": self.exported}
            self.count(self.begin().lowering, fields)
