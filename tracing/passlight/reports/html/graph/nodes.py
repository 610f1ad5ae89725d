"""The ops and delegates of a graph dump, with what the rest of the run knows of each.

A dump says only which ops a delegate holds. Its modules, lines and time are those of its
instruction in the source map. Emitting keeps the order of a graph's calls, so the n-th call of the
dump is the n-th of the map. Where that cannot be relied on, as with control flow, a delegate goes
without them.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from passlight.errors import InputError
from passlight.events import Fallback, GraphDumped, Place, codec
from passlight.graphs.ops import DELEGATE_CALL, is_wrapper
from passlight.store.runs import method_key
from passlight.views import saved_graphs
from passlight.views.backend_dumps import Json
from passlight.views.fallback_groups import FallbackGroup
from passlight.views.run_findings import Findings
from passlight.views.run_time import OpTime
from passlight.views.timed_instructions import TimedInstruction, instructions_of

_NOT_DRAWN = ("placeholder", "get_attr", "output", "getitem")


@dataclass(frozen=True, eq=False)
class DrawnNode:
    """An op outside the delegates, or a call of a delegate."""

    number: int
    """Its position among the nodes that are drawn."""
    inputs: Sequence[int]
    place: Place
    type: str
    fallback: FallbackGroup | None = None
    """Its own fallback, as a group of one."""
    backend: str | None = None
    index: int | None = None
    """A delegate's index in the `.pte`."""
    inner_ops: Mapping[str, int] = field(default_factory=dict)
    inner_places: Sequence[Place] = ()
    timings: Sequence[OpTime] = ()

    @property
    def total_ns(self) -> int | None:
        """Its time over all calls, if the run has that."""
        if self.fallback:
            return self.fallback.total_ns
        return sum(each.ns for each in self.timings) if self.timings else None

    @property
    def modules(self) -> list[str]:
        """The modules that it does work for, in running order."""
        places = self.inner_places or [self.place]
        return list(dict.fromkeys(each.module for each in places if each.module))

    @property
    def lines(self) -> list[Place]:
        """One place for each of its model lines."""
        places = (each for each in self.inner_places or [self.place] if each.model_file)
        return list({(each.model_file, each.model_line): each for each in places}.values())


def _home(places: Sequence[Place]) -> str | None:
    """The innermost module that holds more than half of a delegate's nodes."""
    paths = [each.module.split(".") for each in places if each.module]
    held = Counter(".".join(path[: end + 1]) for path in paths for end in range(len(path)))
    return max((name for name, n in held.items() if 2 * n > len(paths)), key=len, default=None)


def _is_drawn(saved: Json) -> bool:
    """Arithmetic on sizes and its asserts make no tensor, and can be most of a dynamic graph."""
    if saved["op"] in _NOT_DRAWN:
        return False
    makes_a_tensor = saved.get("tensors") != [] and saved.get("type") != "()"
    return makes_a_tensor or saved["op"] == DELEGATE_CALL


def _fallback_of(saved: Json, same_name: Sequence[FallbackGroup]) -> FallbackGroup | None:
    """Branches may use one name twice. The node of an op that mutates has a wrapper as its op."""
    if is_wrapper(saved["op"]) and len(same_name) == 1:
        return same_name[0]
    return next((each for each in same_name if each.first.place.op == saved["op"]), None)


def _read(saved_nodes: Sequence[Json], fallbacks: Sequence[FallbackGroup]) -> list[DrawnNode]:
    """Edges pass through the nodes that are not drawn."""
    by_name = defaultdict(list)
    for each in fallbacks:
        by_name[each.first.place.node].append(each)
    nodes, sources = list[DrawnNode](), dict[str, list[int]]()
    for saved in saved_nodes:
        inputs = list(dict.fromkeys(n for name in saved["inputs"] for n in sources.get(name, ())))
        fallback = _fallback_of(saved, by_name[saved["node"]])
        if not fallback and not _is_drawn(saved):
            sources[saved["name"]] = inputs
            continue
        sources[saved["name"]] = [len(nodes)]
        node = DrawnNode(
            len(nodes),
            inputs,
            fallback.first.place if fallback else codec.read_part(Place, saved),
            str(saved.get("type") or ""),
            fallback,
            saved.get("backend"),
            saved.get("delegate_index"),
            dict(Counter(saved.get("ops") or {}).most_common()),
        )
        nodes.append(node)
    return nodes


def _placed(
    calls: Sequence[DrawnNode], instructions: Sequence[TimedInstruction]
) -> list[DrawnNode]:
    backends = {each.backend for each in calls}
    emitted = [each for each in instructions if each.source.name in backends]
    if [each.source.name for each in emitted] != [each.backend for each in calls]:
        return list(calls)
    placed = []
    for node, instruction in zip(calls, emitted, strict=True):
        places = [each.place for each in instruction.source.nodes]
        place = replace(node.place, module=_home(places))
        placed.append(replace(node, place=place, inner_places=places, timings=instruction.ops))
    return placed


def _indexed(calls: Sequence[DrawnNode], found: Findings, dump: GraphDumped) -> list[DrawnNode]:
    """Each call was dumped as it was emitted. Calls of one and the same blob share an index."""
    emitted = [
        each
        for each in saved_graphs.dumps(found.compiled)
        if each.delegate_index is not None and method_key(each) == method_key(dump)
    ][-len(calls) :]
    if [each.name for each in emitted] != [each.backend for each in calls]:
        return list(calls)
    pairs = zip(calls, emitted, strict=True)
    return [replace(node, index=each.delegate_index) for node, each in pairs]


def nodes_of(found: Findings, dump: GraphDumped) -> list[DrawnNode]:
    """The nodes to draw, in running order. Raises InputError if the dump is lost or damaged."""

    def is_here(fallback: Fallback) -> bool:
        return method_key(fallback) == method_key(dump)

    groups = (found.answer.fallbacks, found.answer.custom)
    fallbacks = [each for group in groups for each in group.where(is_here).split(id)]
    try:
        saved = saved_graphs.as_data(found.compiled, dump)["nodes"]
        nodes = _read(saved, fallbacks)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{dump.path} is damaged: {error!r}") from error
    has_branches = sum(each["op"] == "output" for each in saved) > 1
    calls = [node for node in nodes if node.backend]
    if calls and not has_branches:
        instructions = instructions_of(found.compiled, dump, found.time)
        for node in _indexed(_placed(calls, instructions), found, dump):
            nodes[node.number] = node
    return nodes
