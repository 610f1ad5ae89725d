"""The ids by which the page's parts point to each other.

An id is a word and numbers, such as `line-2-183`. None holds a user's text, so each is safe in a
URL's fragment. A lookup gives None where the page has no such target, and then no link is made.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from passlight.events import Fallback, Place
from passlight.store.runs import method_key
from passlight.views.annotations import AnnotatedFunction
from passlight.views.fallback_groups import FallbackGroup
from passlight.views.rows import Row


def fallback_key(fallback: Fallback) -> Hashable:
    """Returns a key that tells a fallback from every other fallback of its run."""
    return method_key(fallback), fallback.place.node, fallback.place.op


def line_ids(functions: Sequence[AnnotatedFunction]) -> dict[Hashable, str]:
    """Returns an id for each annotated line, keyed by its file and number."""
    paths = sorted({function.path for function in functions})
    return {
        (function.path, facts.frame.line): f"line-{paths.index(function.path)}-{facts.frame.line}"
        for function in functions
        for facts in function.lines
    }


def card_ids(groups: Sequence[FallbackGroup]) -> dict[Hashable, str]:
    """Returns, for each fallback, the id of its group's card."""
    return {
        fallback_key(fallback): f"fallback-{number}"
        for number, group in enumerate(groups)
        for fallback in group.fallbacks
    }


@dataclass(frozen=True)
class Links:
    """Finds the id of a model line, a fallback's card or node, or a pass."""

    lines: Mapping[Hashable, str]
    cards: Mapping[Hashable, str]
    nodes: Mapping[Hashable, str]
    passes: Mapping[str, str]

    def line(self, place: Place) -> str | None:
        """Returns the id of the place's line in the annotated source."""
        return self.lines.get((place.model_file, place.model_line))

    def card(self, fallback: Fallback) -> str | None:
        """Returns the id of the card that shows the fallback's reason and hint."""
        return self.cards.get(fallback_key(fallback))

    def node(self, group: FallbackGroup) -> str | None:
        """Returns the id of the first of the group's nodes in the graph."""
        ids = (self.nodes.get(fallback_key(fallback)) for fallback in group.fallbacks)
        return next(filter(None, ids), None)

    def cell(self, row: Row, column: str) -> str | None:
        """Returns the id that a table's cell links to: a line's source, or what a pass did."""
        if column == "line":
            return self.lines.get((row.get("model_file"), row.get("model_line")))
        if column == "name" and "changed_calls" in row:
            return self.passes.get(row["name"])
        return None
