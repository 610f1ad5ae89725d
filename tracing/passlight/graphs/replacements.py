"""Finds model lines for the nodes that a backend's passes made without one, such as fused ops.

A new node's neighbours can usually be found again in the graph that went in. Seen from each of
them, some op on that side has vanished. If most of them point to one line, the new node took that
op's place. Otherwise it gets no line.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from passlight.compat.torch_types import Node
from passlight.events import Place
from passlight.graphs.ops import is_quantize_op, node_op
from passlight.graphs.places import ancestor_key, line_of, node_place, origin_of
from passlight.graphs.snapshot import Snapshot

_REACH = 6
"""The most steps that are taken through the graph from a new node."""
# These are added beside the model's ops, and replace none of them.
_INSERTED = re.compile(r"to_copy|dim_order|clone|prepack|view|squeeze|permute|transpose")


def _is_inserted(op: str | None) -> bool:
    return op is None or is_quantize_op(op) or bool(_INSERTED.search(op))


def _words(*names: str | None) -> set[str]:
    """Returns the four-letter stems of the words in op names, by which like ops are matched."""
    words = re.findall("[a-z]{4,}", " ".join(filter(None, names)))
    return {word[:4] for word in words if word not in ("aten", "default", "ensor", "copy")}


class Replacements:
    """Compares a delegate's finished graph with the one that went into its preprocess."""

    def __init__(self, original: Snapshot) -> None:
        self._original = original

    @functools.cached_property
    def _originals(self) -> dict[Any, list[Any]]:
        by_key: dict[Any, list[Any]] = {}
        for row in self._original.rows:
            by_key.setdefault(self._key(row.node), []).append(row.node)
        return by_key

    @functools.cached_property
    def _links(self) -> dict[str, dict[Any, list[Any]]]:
        """The original wiring, from the snapshot: passes may have edited those very nodes."""
        links: dict[str, dict[Any, list[Any]]] = {"users": {}, "all_input_nodes": {}}
        for row in self._original.rows:
            for source in row.inputs():
                links["users"].setdefault(source, []).append(row.node)
                links["all_input_nodes"].setdefault(row.node, []).append(source)
        return links

    @staticmethod
    def _key(node: Node) -> Any:
        if node.op == "call_function":
            return ancestor_key(node)
        return (node.op, str(node.target))

    def _anchors(self, node: Node, direction: str) -> Iterator[list[Any]]:
        """Yields the originals of each neighbour on one side, looking past inserted nodes."""
        frontier = [node]
        for _ in range(_REACH):
            near = [other for reached in frontier for other in getattr(reached, direction)]
            known = {reached: self._originals.get(self._key(reached) or ()) for reached in near}
            yield from filter(None, known.values())
            frontier = [
                reached for reached in near if not known[reached] and _is_inserted(node_op(reached))
            ]

    def _vanished(
        self, start: list[Any], direction: str, surviving: set[Any], op: str
    ) -> set[Place]:
        """Returns the places of the vanished ops beside `start`.

        If some of those ops are named like `op`, only they count.
        """
        alike = set[Any]()
        others = set[Any]()
        frontier = set(start)
        for _ in range(_REACH):
            near = {
                other for reached in frontier for other in self._links[direction].get(reached, ())
            }
            near = {n for n in near if n.op == "call_function" and self._key(n) not in surviving}
            alike |= {
                reached
                for reached in near
                if _words(op) & _words(node_op(reached), origin_of(reached))
            }
            frontier = near - alike - others
            others |= frontier
        return set(map(line_of, alike or filter(node_op, others)))

    def _place(self, node: Node, op: str) -> Place | None:
        """Returns the one place that most of the neighbours point to."""
        surviving = set(map(self._key, node.graph.nodes))
        pointed = [
            places
            for outwards, back in (("all_input_nodes", "users"), ("users", "all_input_nodes"))
            for anchor in self._anchors(node, outwards)
            if (places := self._vanished(anchor, back, surviving, op))
        ]
        # The far side of a fused activation points to that activation only, so a majority will do.
        votes = Counter(place for places in pointed for place in places).most_common(2)
        decided = votes and (len(votes) == 1 or votes[0][1] > votes[1][1])
        if decided and 2 * votes[0][1] > len(pointed):
            return votes[0][0]
        return None

    def node_place(self, node: Node) -> Place:
        """Returns the node's place, with the line of the op that it replaced if that is known."""
        own = node_place(node)
        if own.op is None or _is_inserted(own.op) or line_of(node) != Place():
            return own
        replaced = self._place(node, own.op)
        if replaced is None or replaced == Place():
            return own
        return replace(replaced, op=own.op, node=own.node, line_from="replaced")
