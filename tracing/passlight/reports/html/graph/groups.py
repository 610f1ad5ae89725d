"""Groups a graph's nodes by module, and folds modules that repeat.

The page draws one group at a time, and shows each inner group as a single box. To save needless
clicks, a small module is not made a group, and a group that holds only one other group is replaced
by that group.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from passlight.reports.html.graph.nodes import DrawnNode

_FLAT = 12
"""A module with no more nodes than this is not split further."""
_LOOSE = 3
"""A module with at most this many nodes gets no box: they are drawn in its parent."""


@dataclass(frozen=True, eq=False)
class Group:
    """A module, a row of modules that repeat, or a module's own ops."""

    name: str
    members: Sequence["DrawnNode | Group"]
    repeats: int = 1

    @functools.cached_property
    def nodes(self) -> list[DrawnNode]:
        """All nodes in the group, at any depth, in running order."""
        inner = (node for member in self.members for node in nodes_in(member))
        return sorted(inner, key=lambda node: node.number)

    def walk(self, above: Sequence["Group"] = ()) -> Iterator[list["Group"]]:
        """Yields the path of groups down to this group, and down to each group inside it."""
        yield [*above, self]
        for member in self.members:
            if isinstance(member, Group):
                yield from member.walk([*above, self])


def nodes_in(member: DrawnNode | Group) -> list[DrawnNode]:
    """Returns a group's nodes, or a node by itself."""
    if isinstance(member, Group):
        return member.nodes
    return [member]


def _content(group: Group) -> Counter[object]:
    """Returns a key that is equal for modules that were lowered to the same ops and delegates."""
    return Counter(
        (node.place.op, node.backend, frozenset(node.inner_ops.items())) for node in group.nodes
    )


def _folded(path: Sequence[str], numbered: dict[int, Group]) -> Iterator[Group]:
    """Folds neighbours in a list of modules into one group, where they were lowered alike."""
    ordered = sorted(numbered)
    for _, run in itertools.groupby(ordered, key=lambda number: _content(numbered[number])):
        numbers = list(run)
        if len(numbers) == 1:
            yield numbered[numbers[0]]
        else:
            name = ".".join([*path, f"{numbers[0]}–{numbers[-1]}"])
            members = [member for number in numbers for member in _boxed(numbered[number], 1)]
            yield Group(name, members, len(numbers))


def _boxed(group: Group, loose: int) -> Sequence[DrawnNode | Group]:
    """Returns what stands for a group in its parent: its few nodes, its only member, or itself."""
    if len(group.nodes) <= loose and group.repeats == 1:
        return group.nodes
    if len(group.members) == 1:
        return group.members
    return [group]


def _inner_groups(path: Sequence[str], by_child: dict[str, list[DrawnNode]]) -> list[Group]:
    """Makes a group of each child module, and folds the numbered children that repeat."""
    named = []
    numbered = {}
    for name, nodes in by_child.items():
        group = Group(".".join([*path, name]), _members([*path, name], nodes))
        if name.isdecimal() and name == str(int(name)):
            numbered[int(name)] = group
        else:
            named.append(group)
    return [*named, *_folded(path, numbered)]


def _by_child(path: Sequence[str], nodes: Sequence[DrawnNode]) -> dict[str, list[DrawnNode]]:
    """Sorts a module's nodes by child module. The module's own nodes get the key ""."""
    by_child = defaultdict(list)
    for node in nodes:
        below = (node.place.module or "").split(".")[len(path) :]
        by_child[next(iter(below), "")].append(node)
    return by_child


def _members(path: Sequence[str], nodes: Sequence[DrawnNode]) -> list[DrawnNode | Group]:
    """Returns the boxes to draw for the module at `path`, in running order."""
    if len(nodes) <= _FLAT:
        return list(nodes)
    by_child = _by_child(path, nodes)
    own = by_child.pop("", [])
    members = [
        member for group in _inner_groups(path, by_child) for member in _boxed(group, _LOOSE)
    ]
    own_ops = [node for node in own if not node.backend]
    if len(own_ops) > _FLAT // 2 and any(isinstance(member, Group) for member in members):
        members.append(Group(f"{'.'.join(path) or 'the root'} itself", own_ops))
        own = [node for node in own if node.backend]
    return sorted(_opened([*members, *own]), key=_middle)


def _opened(members: list[DrawnNode | Group]) -> list[DrawnNode | Group]:
    """Replaces a module that is most of its parent by its members, if there is room for them."""
    largest = max(members, key=lambda member: len(nodes_in(member)))
    others = [member for member in members if member is not largest]
    if isinstance(largest, DrawnNode) or largest.repeats > 1:
        return members
    is_most = len(largest.nodes) > sum(len(nodes_in(member)) for member in others)
    has_room = len(others) + len(largest.members) <= _FLAT
    if is_most and has_room:
        return [*others, *largest.members]
    return members


def _middle(member: DrawnNode | Group) -> int:
    """Returns the number of a member's middle node, by which members are put in running order."""
    nodes = nodes_in(member)
    return nodes[len(nodes) // 2].number


def grouped(name: str, nodes: Sequence[DrawnNode]) -> Group:
    """Returns the whole graph as a group with this name."""
    members: Sequence[DrawnNode | Group] = _members([], nodes)
    if len(members) == 1 and isinstance(members[0], Group) and members[0].repeats == 1:
        members = members[0].members
    return Group(name, members)
