"""Lays out the lowered graph for the page."""

import statistics
from dataclasses import dataclass
from typing import Any

import networkx as nx

from passlight import text
from passlight.graphs.ops import DELEGATE_CALL
from passlight.reports.backend_dumps import Json

MAX_NODES = 3000
WIDTH, HEIGHT = 230, 36
_GAP_X, _GAP_Y, _MARGIN = 22, 20, 60
_NOT_DRAWN = ("placeholder", "get_attr", "output", "getitem")


@dataclass(frozen=True)
class Box:
    """An op or a delegate, at its place in the drawing."""

    x: float
    y: float
    title: str
    subtitle: str
    tooltip: str
    style: str


@dataclass(frozen=True)
class Drawing:
    """A graph that has been laid out."""

    width: float
    height: float
    boxes: list[Box]
    edges: list[str]
    """SVG paths."""


def _graph(nodes: list[Json]) -> Any:
    """Ops and delegates, joined through the getitems between them."""
    graph, sources = nx.DiGraph(), dict[str, list[str]]()
    for node in nodes:
        inputs = [source for name in node["inputs"] for source in sources.get(name, ())]
        sources[node["name"]] = inputs if node["op"] in _NOT_DRAWN else [node["name"]]
        if node["op"] not in _NOT_DRAWN:
            graph.add_node(node["name"], **node)
            graph.add_edges_from((source, node["name"]) for source in inputs)
    return graph


def _positions(graph: Any) -> dict[str, tuple[float, float]]:
    # Ranked from the outputs, which keeps a constant beside the op that reads it.
    ranks = list(nx.topological_generations(graph.reverse(copy=False)))
    columns: dict[str, float] = {}
    positions: dict[str, tuple[float, float]] = {}
    for depth, rank in enumerate(ranks):
        wished = {
            n: statistics.fmean([columns[s] for s in graph.successors(n)] or [0]) for n in rank
        }
        for column, name in enumerate(sorted(rank, key=wished.__getitem__)):
            columns[name] = column
            positions[name] = (
                _MARGIN + column * (WIDTH + _GAP_X),
                _GAP_Y + (len(ranks) - 1 - depth) * (HEIGHT + _GAP_Y),
            )
    return positions


def _edge(start: tuple[float, float], end: tuple[float, float]) -> str:
    x1, y1, x2, y2 = start[0] + WIDTH / 2, start[1] + HEIGHT, end[0] + WIDTH / 2, end[1]
    if y2 - y1 <= _GAP_Y:
        return f"M{x1},{y1} C{x1},{y2} {x2},{y1} {x2},{y2}"
    # An edge that skips ranks bows out to the left of the boxes in between.
    bow = min(start[0], end[0]) - min(_MARGIN, (y2 - y1) / 5)
    y1, y2 = y1 - HEIGHT / 2, y2 + HEIGHT / 2
    return f"M{start[0]},{y1} C{bow},{y1} {bow},{y2} {end[0]},{y2}"


def draw(nodes: list[Json], reasons: dict[str, str]) -> Drawing | None:
    """`reasons` has each fallback's, by node name. None if the graph is too large to draw."""
    graph = _graph(nodes)
    if len(graph) > MAX_NODES:
        return None
    positions, boxes, backends = _positions(graph), [], dict[str, int]()
    for name, node in graph.nodes(data=True):
        if node["op"] == DELEGATE_CALL:
            ops, colour = node["ops"], backends.setdefault(node["backend"], len(backends)) % 3
            title, subtitle = node["backend"], text.plural(sum(ops.values()), "op")
            tooltip, style = "\n".join(f"{op} ×{n}" for op, n in ops.items()), f"delegate c{colour}"
        else:
            title, subtitle, style = node["op"], text.place(node), "fallback"
            details = [node["op"], node.get("type"), node.get("module"), reasons.get(node["node"])]
            tooltip = "\n".join(filter(None, details))
        boxes.append(
            Box(
                *positions[name],
                text.shorten(title, 31),
                text.shorten(subtitle, 34),
                tooltip,
                style,
            )
        )
    return Drawing(
        max((box.x for box in boxes), default=0) + WIDTH + _GAP_X,
        max((box.y for box in boxes), default=0) + HEIGHT + _GAP_Y,
        boxes,
        [_edge(positions[start], positions[end]) for start, end in graph.edges],
    )
