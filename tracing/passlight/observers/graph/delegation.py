"""Says what was delegated, and why each other op was not, once that is final.

After `to_backend` another partitioner may still take an op, so the records are worked out after
each stage and then held back. They are written when `to_edge_transform_and_lower` returns, when
`to_executorch` begins, on a failure, or at the end. They hold no graph, and so no weights.
"""

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from passlight.backends.registry import with_backend_advice
from passlight.compat.torch_types import GraphModule, Node
from passlight.events import Fallback, OpsCounted, Place, RunWarning
from passlight.explain.script_lines import own_line
from passlight.fallbacks.verdicts import LoweredMethod, constant_at_export
from passlight.findings import Finding
from passlight.graphs.kernel_nodes import becomes_an_alias, tensor_ops
from passlight.graphs.ops import node_op
from passlight.graphs.partitions import PartitionCost
from passlight.graphs.snapshot import Snapshot, delegates_in, graphs_in
from passlight.probes.compile.compile_steps import LoweringStep, Programs, ToExecutorchStep
from passlight.probes.compile.lowerings import Lowering, Round, Rounds
from passlight.probes.compile.stages import LOWER
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.rules.fallbacks import NO_PARTITIONER, NOTHING_DELEGATED


def _left_outside(module: GraphModule, views_are_free: bool) -> dict[Node, str]:
    """Each node that costs something outside a delegate, with the path of its graph."""
    paths: dict[Node, str] = {}
    for path, submodule in graphs_in(module):
        nodes = tensor_ops(submodule)
        if views_are_free and any(map(becomes_an_alias, nodes)):
            splitting = PartitionCost(submodule).splitting_views()
            nodes = [node for node in nodes if node in splitting or not becomes_an_alias(node)]
        paths |= dict.fromkeys(nodes, path)
    return paths


def _lowered_counts(method: str, module: GraphModule, left: Iterable[Node]) -> OpsCounted:
    """Counts the ops inside delegates, and the nodes that are `left` outside them."""
    delegated = Counter[str]()
    delegates = Counter[str]()
    for _, lowered in delegates_in(module):
        delegated += Snapshot(lowered.original_module.graph_module).counts
        delegates[lowered.backend_id] += 1
    counts = Counter(filter(None, map(node_op, left)))
    return OpsCounted(
        stage="lowered", method=method, counts=counts, delegated=delegated, delegates=delegates
    )


def _partitions_saved(
    cost: PartitionCost, fallbacks: Mapping[Node, Fallback], key: Callable[[Fallback], Hashable]
) -> dict[Node, int | None]:
    """For each node, the partitions that delegating all the nodes with its key would save."""
    groups = defaultdict(set)
    for node, fallback in fallbacks.items():
        groups[key(fallback)].add(node)
    saved: dict[Node, int | None] = {}
    for nodes in groups.values():
        saved |= dict.fromkeys(nodes, cost.saved_by(nodes))
    return saved


def _fallbacks(
    method: LoweredMethod, module: GraphModule, left: Mapping[Node, str], rounds: Sequence[Round]
) -> list[Fallback]:
    """The `Fallback` of each node that is left, with its reason, hint and cost in partitions."""
    by_node = {}
    for node, path in left.items():
        refusals = [(turn.backend, turn.why_left(path, node)) for turn in rounds]
        fallback, finding = method.fallback(node, refusals)
        said = with_backend_advice(finding).fields()
        by_node[node] = replace(
            fallback, code=said["code"], hint=said["hint"], advice=said["advice"]
        )
    cost = PartitionCost(module)
    by_origin = _partitions_saved(cost, by_node, lambda fallback: fallback.origin)
    by_line = _partitions_saved(
        cost,
        by_node,
        lambda fallback: (fallback.origin, fallback.place.model_file, fallback.place.model_line),
    )
    return [
        replace(fallback, extra_partitions=by_line[node], origin_partitions=by_origin[node])
        for node, fallback in by_node.items()
    ]


def _all_portable(method: str, rounds: Sequence[Round], lowered_at: Place | None) -> RunWarning:
    """The warning for a method that has no delegate."""
    rule = NO_PARTITIONER
    what = "no partitioner was used"
    if rounds:
        rule = NOTHING_DELEGATED
        what = f"nothing was delegated to {' or '.join(turn.backend for turn in rounds)}"
    reason = f"{what}, so all of {method} runs on portable kernels"
    return with_backend_advice(Finding(rule, reason, method=method, made_at=lowered_at)).warning()


@dataclass(frozen=True)
class _Outcome:
    """The records that a lowering gets if no later stage changes it."""

    rounds: Rounds
    counts: Sequence[OpsCounted]
    fallbacks: Sequence[Fallback]


class Fallbacks(Observer):
    """Writes `op.fallback`, the `lowered` counts, and the warning that nothing was delegated."""

    NAME = "fallbacks"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._latest = weakref.WeakKeyDictionary[Lowering, _Outcome]()
        self._begun_at = weakref.WeakKeyDictionary[Lowering, Place | None]()
        self._unwritten: dict[Lowering, _Outcome] = {}
        self._meant_to_lower = weakref.WeakSet[Lowering]()
        """After `to_edge` alone, a program may be lowered in ways that cannot be followed."""

    def before(self, step: Step) -> None:
        if isinstance(step, ToExecutorchStep):
            config = step.call.argument(1, "config")
            self._update(step, step.programs, getattr(config, "remove_view_copy", True))
            self._write(step.state.lowering)
        elif isinstance(step, LoweringStep) and step.is_entry and self.tracing.wants("check"):
            self._begun_at[step.state.lowering] = own_line()
            for method, program in step.programs.items():
                step.state.lowering.constant_at_export[method] = constant_at_export(program)

    def after(self, step: Step) -> None:
        if not isinstance(step, LoweringStep):
            return
        if step.gives is not None:
            self._update(step, step.programs_after)
        elif step.name == LOWER and step.state.lowering.furthest:
            self._write(step.state.lowering)
        elif step.name == LOWER:
            self._meant_to_lower.add(step.state.lowering)

    def failed(self, step: Step, error: BaseException) -> None:
        if step.parent is None:
            for lowering, outcome in list(self._unwritten.items()):
                if outcome.rounds:
                    self._write(lowering)
            self._meant_to_lower.clear()

    def flush(self) -> None:
        for lowering, outcome in list(self._unwritten.items()):
            if outcome.rounds or lowering in self._meant_to_lower:
                self._write(lowering)

    def close(self, exiting: bool) -> None:
        self.flush()

    def _update(self, step: LoweringStep, programs: Programs, views_are_free: bool = True) -> None:
        """Works out the lowering's records as it now stands, and holds them back."""
        lowering = step.state.lowering
        rounds = step.state.rounds
        left = {}
        counts = []
        for name, program in programs.items():
            left[name] = _left_outside(program.graph_module, views_are_free)
            counts.append(_lowered_counts(name, program.graph_module, left[name]))
        known = self._latest.get(lowering)
        if known is not None and known.rounds == rounds and known.counts == counts:
            return
        fallbacks = []
        for counted in counts:
            name = counted.method
            if name in rounds and left[name] and self.tracing.wants("check"):
                ops = {*counted.counts, *(counted.delegated or ())}
                foldable = lowering.constant_at_export.get(name, set())
                method = LoweredMethod(name, programs[name], foldable, ops)
                fallbacks += _fallbacks(
                    method, programs[name].graph_module, left[name], rounds[name]
                )
        self._latest[lowering] = self._unwritten[lowering] = _Outcome(rounds, counts, fallbacks)

    def _write(self, lowering: Lowering) -> None:
        outcome = self._unwritten.pop(lowering, None)
        if outcome is None:
            return
        begun_at = self._begun_at.get(lowering)
        warnings = [
            _all_portable(counted.method, outcome.rounds.get(counted.method, ()), begun_at)
            for counted in outcome.counts
            if counted.counts and not counted.delegates
        ]
        for event in (*outcome.counts, *outcome.fallbacks, *warnings):
            self.recorder.emit(replace(event, program=lowering.number))
