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

WIDTH = 236
HEIGHT = 58
_GAP_X = 16
_GAP_Y = 26
_MARGIN = 12
_BOW = 44
"""How many pixels an arrow that points upwards swings out to the right."""
_MOST_LANES = 24
"""A longer arrow goes straight, behind the boxes. Lanes for all could be quadratic in number."""

Edge = tuple[int, int]


class _Slot(NamedTuple):
    """A box in its own row, or the lane of its arrows in a later one."""

    box: int
    row: int


@dataclass(frozen=True)
class BoxLayout:
    """The positions of a drawing's boxes and arrows, in CSS pixels."""

    width: int
    height: int
    corners: Sequence[tuple[int, int]]
    """The top left corner of each box."""
    arrows: Sequence[str]
    """SVG paths."""


def _back_edges(edges: Collection[Edge]) -> set[Edge]:
    """Returns the edges to remove so that no cycle is left. Boxes are in running order."""
    components = nx.strongly_connected_components(nx.DiGraph(list(edges)))
    cycle_of = {box: number for number, boxes in enumerate(components) for box in boxes}
    return {
        (start, end) for start, end in edges if start > end and cycle_of[start] == cycle_of[end]
    }


def _rows(count: int, edges: Collection[Edge]) -> list[int]:
    """Assigns each box the lowest row that it can have, which keeps a constant near its reader.

    A box that nothing reads goes directly below its inputs instead.
    """
    graph = nx.DiGraph(list(edges))
    graph.add_nodes_from(range(count))
    generations = list(nx.topological_generations(graph.reverse(copy=False)))[::-1]
    rows = {box: row for row, boxes in enumerate(generations) for box in boxes}
    for box in generations[-1]:
        rows[box] = max((rows[source] + 1 for source in graph.predecessors(box)), default=0)
    return [rows[box] for box in range(count)]


def _route(edge: Edge, rows: Sequence[int]) -> list[_Slot]:
    """Returns the slots that an arrow passes: its two boxes, and a lane in each row between."""
    start, end = edge
    between = range(rows[start] + 1, rows[end])
    lanes = [_Slot(start, row) for row in between] if len(between) <= _MOST_LANES else []
    return [_Slot(start, rows[start]), *lanes, _Slot(end, rows[end])]


def _spread(wishes: Mapping[_Slot, float], rows: Sequence[int]) -> dict[_Slot, float]:
    """Places one row's slots side by side, on average where `wishes` wants their middles."""
    middles = {}
    edge = float("-inf")
    for slot in sorted(wishes, key=wishes.__getitem__):
        half = (WIDTH + _GAP_X if slot.row == rows[slot.box] else _GAP_X) / 2
        middles[slot] = edge + half if edge > float("-inf") else 0.0
        edge = middles[slot] + half
    shift = statistics.fmean(wishes[slot] - middle for slot, middle in middles.items())
    return {slot: middle + shift for slot, middle in middles.items()}


def _middles(routes: Sequence[Sequence[_Slot]], rows: Sequence[int]) -> dict[_Slot, float]:
    """Finds the middle of each slot, by sweeping down and up the rows twice."""
    above = defaultdict(set)
    below = defaultdict(set)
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
                slot: statistics.fmean(
                    middles[neighbour] for neighbour in neighbours[slot] or [slot]
                )
                for slot in by_row[row]
            }
            middles |= _spread(wishes, rows)
    return middles


def _top(row: int) -> int:
    return _MARGIN + row * (HEIGHT + _GAP_Y)


def _arrow(route: Sequence[_Slot], x: Mapping[_Slot, int]) -> str:
    """Returns an arrow's SVG path. It meets a box on its own side, so arrowheads do not pile up."""
    first, *lanes, last = route
    lean = max(-WIDTH // 3, min(WIDTH // 3, (x[route[-2]] - x[last]) // 3))
    at_x = x[first]
    at_y = _top(first.row) + HEIGHT
    path = f"M{at_x},{at_y}"
    for slot in [*lanes, last]:
        if slot == last:
            to_x = x[last] + lean
            to_y = _top(last.row) - 6
            exit_y = _top(last.row)
        else:
            to_x = x[slot]
            to_y = _top(slot.row)
            exit_y = to_y + HEIGHT
        half = (at_y + to_y) // 2
        at_y = exit_y
        path += f"C{at_x},{half} {to_x},{half} {to_x},{to_y}V{at_y}"
        at_x = to_x
    return path


def _back_arrow(start: tuple[int, int], end: tuple[int, int]) -> str:
    """Returns the SVG path of an arrow that points up, which bows out to the right."""
    (x1, y1), (x2, y2) = ((x + WIDTH, y + HEIGHT // 2) for x, y in (start, end))
    bow = max(x1, x2) + _BOW
    return f"M{x1},{y1}C{bow},{y1} {bow},{y2} {x2},{y2}"


def lay_out(count: int, edges: Collection[Edge]) -> BoxLayout:
    """Lays out `count` boxes, numbered from 0 in running order. There must be at least one."""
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
