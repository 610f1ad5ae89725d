"""Lays out boxes in rows, with arrows that point down.

This is Sugiyama's scheme. networkx finds the cycles, which grouping can make, and the rows. An
arrow that skips rows gets a narrow lane in each, so that it passes between the boxes; all arrows
from one box share their lanes. A few sweeps then move each box and lane towards its neighbours.
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx

WIDTH, HEIGHT = 236, 58
_GAP_X, _GAP_Y, _MARGIN, _BOW = 16, 26, 12, 44
_MOST_LANES = 24
"""A longer arrow goes straight, behind the boxes. Lanes for all could be quadratic in number."""

Edge = tuple[int, int]


class _Slot(NamedTuple):
    """A box in its own row, or the lane of its arrows in a later one."""

    box: int
    row: int


@dataclass(frozen=True)
class BoxLayout:
    """Where everything goes, in CSS pixels."""

    width: int
    height: int
    corners: Sequence[tuple[int, int]]
    """The top left corner of each box."""
    arrows: Sequence[str]
    """SVG paths."""


def _back_edges(edges: Collection[Edge]) -> set[Edge]:
    """Without these there is no cycle. Boxes are numbered in running order."""
    components = nx.strongly_connected_components(nx.DiGraph(list(edges)))
    cycle_of = {box: number for number, boxes in enumerate(components) for box in boxes}
    return {(a, b) for a, b in edges if a > b and cycle_of[a] == cycle_of[b]}


def _rows(count: int, edges: Collection[Edge]) -> list[int]:
    """As low as can be, which keeps a constant beside its reader. An end follows its inputs."""
    graph = nx.DiGraph(list(edges))
    graph.add_nodes_from(range(count))
    generations = list(nx.topological_generations(graph.reverse(copy=False)))[::-1]
    rows = {box: row for row, boxes in enumerate(generations) for box in boxes}
    for box in generations[-1]:
        rows[box] = max((rows[source] + 1 for source in graph.predecessors(box)), default=0)
    return [rows[box] for box in range(count)]


def _route(edge: Edge, rows: Sequence[int]) -> list[_Slot]:
    start, end = edge
    between = range(rows[start] + 1, rows[end])
    lanes = [_Slot(start, row) for row in between] if len(between) <= _MOST_LANES else []
    return [_Slot(start, rows[start]), *lanes, _Slot(end, rows[end])]


def _spread(wishes: Mapping[_Slot, float], rows: Sequence[int]) -> dict[_Slot, float]:
    """The middles of one row's slots: clear of each other, and on average where they wish."""
    middles, edge = {}, float("-inf")
    for slot in sorted(wishes, key=wishes.__getitem__):
        half = (WIDTH + _GAP_X if slot.row == rows[slot.box] else _GAP_X) / 2
        middles[slot] = edge + half if edge > float("-inf") else 0.0
        edge = middles[slot] + half
    shift = statistics.fmean(wishes[slot] - middle for slot, middle in middles.items())
    return {slot: middle + shift for slot, middle in middles.items()}


def _middles(routes: Sequence[Sequence[_Slot]], rows: Sequence[int]) -> dict[_Slot, float]:
    above, below = defaultdict(set), defaultdict(set)
    for upper, lower in (pair for route in routes for pair in itertools.pairwise(route)):
        above[lower].add(upper)
        below[upper].add(lower)
    middles = dict.fromkeys([*itertools.starmap(_Slot, enumerate(rows)), *above], 0.0)
    by_row = defaultdict(list)
    for slot in sorted(middles):
        by_row[slot.row].append(slot)
    down = sorted(by_row)
    for order, neighbours in [(down, above), (down[::-1], below)] * 2:
        for row in order:
            wishes = {
                slot: statistics.fmean(middles[each] for each in neighbours[slot] or [slot])
                for slot in by_row[row]
            }
            middles |= _spread(wishes, rows)
    return middles


def _top(row: int) -> int:
    return _MARGIN + row * (HEIGHT + _GAP_Y)


def _arrow(route: Sequence[_Slot], x: Mapping[_Slot, int]) -> str:
    """It meets a box on the side that it comes from, so that arrowheads do not pile up."""
    first, *lanes, last = route
    lean = max(-WIDTH // 3, min(WIDTH // 3, (x[route[-2]] - x[last]) // 3))
    at_x, at_y = x[first], _top(first.row) + HEIGHT
    path = f"M{at_x},{at_y}"
    for slot in [*lanes, last]:
        to_x, to_y = (
            (x[last] + lean, _top(last.row) - 6) if slot == last else (x[slot], _top(slot.row))
        )
        half = (at_y + to_y) // 2
        at_y = _top(slot.row) + (0 if slot == last else HEIGHT)
        path += f"C{at_x},{half} {to_x},{half} {to_x},{to_y}V{at_y}"
        at_x = to_x
    return path


def _back_arrow(start: tuple[int, int], end: tuple[int, int]) -> str:
    (x1, y1), (x2, y2) = ((x + WIDTH, y + HEIGHT // 2) for x, y in (start, end))
    bow = max(x1, x2) + _BOW
    return f"M{x1},{y1}C{bow},{y1} {bow},{y2} {x2},{y2}"


def lay_out(count: int, edges: Collection[Edge]) -> BoxLayout:
    """For boxes that are numbered from 0 in running order. There must be at least one."""
    back = _back_edges(edges)
    forward = sorted(set(edges) - back)
    rows = _rows(count, forward)
    routes = [_route(edge, rows) for edge in forward]
    middles = _middles(routes, rows)
    halves = {slot: WIDTH // 2 if slot.row == rows[slot.box] else 0 for slot in middles}
    left = min(middle - halves[slot] for slot, middle in middles.items())
    x = {slot: round(middle - left) + _MARGIN for slot, middle in middles.items()}
    corners = [(x[_Slot(box, row)] - WIDTH // 2, _top(row)) for box, row in enumerate(rows)]
    arrows = [_arrow(route, x) for route in routes]
    arrows += [_back_arrow(corners[start], corners[end]) for start, end in sorted(back)]
    right = max(x[slot] + halves[slot] for slot in x) + (_BOW if back else _MARGIN)
    return BoxLayout(right, _top(max(rows)) + HEIGHT + _MARGIN, corners, arrows)
