"""Grouping and layout, on graphs of any shape."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from passlight.events import Place
from passlight.reports.html.graph.box_layout import HEIGHT, WIDTH, lay_out
from passlight.reports.html.graph.groups import Group, grouped
from passlight.reports.html.graph.nodes import DrawnNode

BOXES = 12
PAIRS = st.sets(st.tuples(*[st.integers(0, BOXES - 1)] * 2).filter(lambda pair: len(set(pair)) > 1))
MODULES = st.lists(st.sampled_from(["a", "0", "1", "01", "²", ""]), max_size=3).map(".".join)


def chain(places):
    return [DrawnNode(n, [n - 1] if n else [], place, "") for n, place in enumerate(places)]


@given(PAIRS)
def test_boxes_never_overlap_and_every_edge_has_an_arrow_even_in_a_cycle(edges):
    layout = lay_out(BOXES, edges)
    assert len(layout.arrows) == len(edges)
    assert all(0 <= x <= layout.width - WIDTH for x, _ in layout.corners)
    for (x1, y1), (x2, y2) in itertools.combinations(layout.corners, 2):
        assert abs(x1 - x2) >= WIDTH or abs(y1 - y2) >= HEIGHT


@given(PAIRS)
def test_without_a_cycle_every_arrow_points_down(pairs):
    edges = {(max(pair), min(pair)) for pair in pairs}
    corners = lay_out(BOXES, edges).corners
    assert all(corners[start][1] < corners[end][1] for start, end in edges)


@given(st.lists(MODULES, min_size=13, max_size=80))
def test_every_node_is_in_exactly_one_drawing(modules):
    nodes = chain(Place(op="op", module=each or None) for each in modules)
    members = (each for path in grouped("forward", nodes).walk() for each in path[-1].members)
    drawn = [each.number for each in members if isinstance(each, DrawnNode)]
    assert sorted(drawn) == list(range(len(nodes)))


def test_only_layers_that_were_lowered_alike_are_folded():
    ops = ["erf", "sin", "sin", "sin", "erf"]
    places = (Place(op=op, module=f"layers.{n}") for n, op in enumerate(ops) for _ in range(4))
    members = grouped("forward", chain(places)).members
    assert [(each.name, each.repeats) for each in members if isinstance(each, Group)] == [
        ("layers.0", 1),
        ("layers.1–3", 3),
        ("layers.4", 1),
    ]
