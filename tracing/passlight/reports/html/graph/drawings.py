"""Draws each method's graph for the page: one drawing for each group, with labelled boxes."""

import itertools
import os
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from passlight import text
from passlight.errors import InputError
from passlight.events import GraphDumped
from passlight.reports.html import usable_dumps
from passlight.reports.html.graph.box_layout import BoxLayout, lay_out
from passlight.reports.html.graph.groups import Group, grouped, nodes_in
from passlight.reports.html.graph.nodes import DrawnNode, nodes_of
from passlight.reports.html.links import fallback_key
from passlight.store.runs import Run, method_key
from passlight.views import coverage, saved_graphs
from passlight.views.commands import command_on
from passlight.views.overview import Overview
from passlight.views.run_time import RunTime
from passlight.views.saved_programs import saved_program

_LOWERING = ("to_edge_transform_and_lower", "to_backend", "to_executorch")
"""The stages that give a lowered graph."""

MAX_NODES = 3000


@dataclass(frozen=True)
class Box:
    """A node, or a group that is folded. `id` is what a click on it leads to."""

    id: str
    style: str
    title: str
    subtitle: str
    cost: str
    node: DrawnNode | None = None


@dataclass(frozen=True)
class Drawing:
    """The members of one group."""

    id: str
    path: Sequence[tuple[str, str]]
    """The id and the name of each group from the method down to this one."""
    boxes: Sequence[Box]
    layout: BoxLayout


@dataclass(frozen=True)
class MethodGraph:
    """All drawings of one method, the outermost first, or why it has none."""

    method: str
    drawings: Sequence[Drawing] = ()
    boxes: Sequence[Box] = ()
    """The box of each node, by its number."""
    readers: Mapping[int, Sequence[int]] = field(default_factory=dict)
    note: str | None = None


def _within(name: str, group: Group) -> str:
    """Shortens a module's name by the part that the path to this group already shows."""
    known = group.name.removesuffix(" itself").split(".")
    parts = name.split(".")
    while known and len(parts) > 1 and known.pop(0) == parts[0]:
        parts.pop(0)
    short = ".".join(parts)
    # The members of a module list are named by numbers alone, so they keep the list's name.
    if short[:1].isdecimal():
        return ".".join(name.split(".")[-len(parts) - 1 :])
    return short


def _cost(nodes: Sequence[DrawnNode], time: RunTime) -> str:
    """Words the nodes' share of the run time, and for a single node its time in one call."""
    times = [node.total_ns for node in nodes if node.total_ns is not None]
    if not times or not time.op_ns:
        return ""
    share = f"{sum(times) / time.op_ns:.1%} of run time"
    if len(nodes) == 1 and (per_call := time.per_call_ns(nodes[0].timings)):
        return f"{text.duration(per_call)} a call · {share}"
    return share


def _node_box(node: DrawnNode, box_id: str, group: Group, time: RunTime) -> Box:
    names = [module for module in node.modules if node.backend or module != group.name]
    modules = text.some((_within(name, group) for name in names), 2)
    cost = _cost([node], time)
    if node.backend:
        title = node.backend
        if node.index is not None:
            title += f" #{node.index}"
        if node.inner_ops:
            title += f" · {text.plural(sum(node.inner_ops.values()), 'op')}"
        return Box(box_id, "delegate", title, modules, cost, node)
    is_fallback = node.fallback is not None and not node.fallback.first.custom
    line = text.model_line(node.place) + text.caveat(node.place.line_from)
    where = " ".join(filter(None, [line, modules]))
    style = "fallback" if is_fallback else "portable"
    return Box(box_id, style, node.place.op or "", where, cost, node)


def _group_box(inner: Group, box_id: str, group: Group, time: RunTime) -> Box:
    calls = sum(1 for node in inner.nodes if node.backend)
    counts = {"delegate": calls, "portable op": len(inner.nodes) - calls}
    held = ", ".join(text.plural(count, noun) for noun, count in counts.items() if count)
    title = _within(inner.name, group)
    if inner.repeats > 1:
        return Box(
            box_id, "module repeated", f"{title} ×{inner.repeats}", held, _cost(inner.nodes, time)
        )
    return Box(box_id, "module", title, held, _cost(inner.nodes, time))


def _layout(group: Group) -> BoxLayout:
    """Lays out a group's members, with an arrow wherever one member reads from another."""
    members = list(map(nodes_in, group.members))
    box_of = {node.number: box for box, nodes in enumerate(members) for node in nodes}
    edges = {
        (box_of[source], box_of[node.number])
        for node in group.nodes
        for source in node.inputs
        if source in box_of and box_of[source] != box_of[node.number]
    }
    return lay_out(len(members), sorted(edges))


def _boxes(group: Group, ids: Mapping[Group, str], number: int, time: RunTime) -> list[Box]:
    """Makes a box for each member of a group, in the graph numbered `number`."""
    boxes = []
    for member in group.members:
        if isinstance(member, Group):
            boxes.append(_group_box(member, ids[member], group, time))
        else:
            boxes.append(_node_box(member, f"node-{number}-{member.number}", group, time))
    return boxes


def _drawn(number: int, method: str, nodes: Sequence[DrawnNode], time: RunTime) -> MethodGraph:
    """Groups a method's nodes by module, and makes a drawing of each group."""
    paths = list(grouped(method, nodes).walk())
    ids = {path[-1]: f"module-{number}-{position}" for position, path in enumerate(paths)}
    drawings = []
    for path in paths:
        group = path[-1]
        way = [(ids[path[0]], method)]
        for outer, inner in itertools.pairwise(path):
            way.append((ids[inner], _within(inner.name, outer)))
        drawings.append(Drawing(ids[group], way, _boxes(group, ids, number, time), _layout(group)))
    by_number = {box.node.number: box for drawing in drawings for box in drawing.boxes if box.node}
    readers = defaultdict(list)
    for node in nodes:
        for source in node.inputs:
            readers[source].append(node.number)
    return MethodGraph(method, drawings, [by_number[node.number] for node in nodes], dict(readers))


def _method_graph(overview: Overview, number: int, dump: GraphDumped, method: str) -> MethodGraph:
    try:
        nodes = nodes_of(overview, dump)
    except InputError as error:
        return MethodGraph(method, note=usable_dumps.unreadable(error))
    if not nodes:
        return MethodGraph(method, note="It has no op.")
    if len(nodes) > MAX_NODES:
        compiled = overview.compiled
        name = method if compiled.program_file else os.path.basename(dump.path)
        advice = f"Try: {command_on(compiled, 'graph', name, '--format', 'dot')}"
        return MethodGraph(method, note=f"Its {len(nodes):,} nodes are too many to draw. {advice}")
    return _drawn(number, method, nodes, overview.time)


def method_graphs(overview: Overview) -> list[MethodGraph]:
    """Draws each method from the compile's dumps, or else from the `.pte` that the run kept."""
    drawn = _dumped_graphs(overview)
    if not drawn and (program := saved_program(overview.run)):
        return _dumped_graphs(replace(overview, compiled=program))
    return drawn


def _dumped_graphs(overview: Overview) -> list[MethodGraph]:
    """Draws the last lowered graph of each method. For a `.pte`, it draws the final graph."""
    name = "final" if coverage.is_program(overview.compiled) else "lowered"
    last = {
        method_key(dump): dump
        for dump in usable_dumps.at_hand(overview.compiled)
        if dump.format == "fx-json" and dump.name == name
    }
    has_programs = len({dump.program for dump in last.values()}) > 1
    drawn = []
    for number, dump in enumerate(last.values()):
        method = dump.method or "the graph"
        if has_programs:
            method += f" of program {dump.program}"
        drawn.append(_method_graph(overview, number, dump, method))
    return drawn


def why_no_graph(run: Run) -> coverage.Missing:
    """Explains why `method_graphs` has nothing to draw for a run."""
    what = "dumps of a lowered graph"
    if any(dump.name == "lowered" for dump in saved_graphs.dumps(run)):
        return usable_dumps.why_absent(run, what)
    stages = [span for span in run.spans if span.kind == "stage"]
    has_lowered = any(span.name in _LOWERING and span.status == "ok" for span in stages)
    if not has_lowered and any(span.status == "error" for span in stages):
        return coverage.not_reached(run, what, "lowering a program")
    return coverage.from_compiling(run, what, "graph", "lowering a program")


def node_ids(drawn: Sequence[MethodGraph]) -> dict[Hashable, str]:
    """Returns the id of each fallback's box."""
    return {
        fallback_key(box.node.fallback.first): box.id
        for graph in drawn
        for box in graph.boxes
        if box.node and box.node.fallback
    }
