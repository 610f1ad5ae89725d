"""Groups a graph's nodes by module, and folds modules that repeat.

The page draws one group at a time, in which each inner group is a single box. So that no group is
a click for nothing, a small one stays flat, and one that holds only another group gives way to it.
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
"""This many nodes stand among their parent's, without a box around them."""


@dataclass(frozen=True, eq=False)
class Group:
    """A module, a row of modules that repeat, or a module's own ops."""

    name: str
    members: Sequence["DrawnNode | Group"]
    repeats: int = 1

    @functools.cached_property
    def nodes(self) -> list[DrawnNode]:
        """All that it holds at any depth, in running order."""
        inner = (node for member in self.members for node in nodes_in(member))
        return sorted(inner, key=lambda node: node.number)

    def walk(self, above: Sequence["Group"] = ()) -> Iterator[list["Group"]]:
        """The way down to this group and to each one inside it."""
        yield [*above, self]
        for member in self.members:
            if isinstance(member, Group):
                yield from member.walk([*above, self])


def nodes_in(member: DrawnNode | Group) -> list[DrawnNode]:
    """A group's nodes, or the node itself."""
    return member.nodes if isinstance(member, Group) else [member]


def _content(group: Group) -> Counter[object]:
    """Equal for modules that were lowered alike: to the same ops and the same delegates."""
    return Counter(
        (node.place.op, node.backend, frozenset(node.inner_ops.items())) for node in group.nodes
    )


def _folded(path: Sequence[str], numbered: dict[int, Group]) -> Iterator[Group]:
    """Neighbours in a list of modules become one group where they are alike."""
    ordered = sorted(numbered)
    for _, run in itertools.groupby(ordered, key=lambda number: _content(numbered[number])):
        numbers = list(run)
        if len(numbers) == 1:
            yield numbered[numbers[0]]
        else:
            name = ".".join([*path, f"{numbers[0]}–{numbers[-1]}"])
            members = [each for number in numbers for each in _boxed(numbered[number], 1)]
            yield Group(name, members, len(numbers))


def _boxed(group: Group, loose: int) -> Sequence[DrawnNode | Group]:
    if len(group.nodes) <= loose and group.repeats == 1:
        return group.nodes
    return group.members if len(group.members) == 1 else [group]


def _members(path: Sequence[str], nodes: Sequence[DrawnNode]) -> list[DrawnNode | Group]:
    if len(nodes) <= _FLAT:
        return list(nodes)
    by_child = defaultdict(list)
    for node in nodes:
        below = (node.place.module or "").split(".")[len(path) :]
        by_child[below[0] if below else ""].append(node)
    own = by_child.pop("", [])
    children = {
        name: Group(".".join([*path, name]), _members([*path, name], inner))
        for name, inner in by_child.items()
    }
    numbers = [name for name in children if name.isdecimal() and name == str(int(name))]
    numbered = {int(name): children.pop(name) for name in numbers}
    groups = [*children.values(), *_folded(path, numbered)]
    members = [each for group in groups for each in _boxed(group, _LOOSE)]
    own_ops = [node for node in own if not node.backend]
    if len(own_ops) > _FLAT // 2 and any(isinstance(each, Group) for each in members):
        members.append(Group(f"{'.'.join(path) or 'the root'} itself", own_ops))
        own = [node for node in own if node.backend]
    return sorted(_opened([*members, *own]), key=_middle)


def _opened(members: list[DrawnNode | Group]) -> list[DrawnNode | Group]:
    """A module that is most of its parent is opened in place, where there is room."""
    largest = max(members, key=lambda each: len(nodes_in(each)))
    others = [each for each in members if each is not largest]
    if isinstance(largest, DrawnNode) or largest.repeats > 1:
        return members
    is_most = len(largest.nodes) > sum(len(nodes_in(each)) for each in others)
    has_room = len(others) + len(largest.members) <= _FLAT
    return [*others, *largest.members] if is_most and has_room else members


def _middle(member: DrawnNode | Group) -> int:
    nodes = nodes_in(member)
    return nodes[len(nodes) // 2].number


def grouped(name: str, nodes: Sequence[DrawnNode]) -> Group:
    """The whole graph, as a group of this name."""
    members: Sequence[DrawnNode | Group] = _members([], nodes)
    if len(members) == 1 and isinstance(members[0], Group) and members[0].repeats == 1:
        members = members[0].members
    return Group(name, members)
