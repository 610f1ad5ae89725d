"""How a remedy is declared: when it applies, its code and its words, all in one function.

Backends declare remedies too, so this module imports no torch.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from passlight.experiments.changes import Change, stage_change
from passlight.experiments.recipes import PARTITIONER, Recipe, partitioners_in
from passlight.graphs.ops import node_op
from passlight.graphs.snapshot import Row

if TYPE_CHECKING:
    from passlight.experiments.outcomes import LoweredOp
    from passlight.experiments.symptoms import Symptom


@dataclass(frozen=True)
class Situation:
    """The facts about a program and its problem, from which a remedy proposes changes."""

    recipe: Recipe
    symptom: "Symptom | None" = None
    """None when the program is right, and is only to be made faster or smaller."""
    ops: Sequence[Row] = ()
    """The ops that the problem was shrunk to."""
    lowered: Sequence["LoweredOp"] = ()
    """What those ops, or else all ops, became. Empty if lowering failed."""
    further_culprits: Callable[[], Sequence[Row]] = tuple
    """Searches the rest of the model for other ops that go wrong in the same way."""

    @property
    def rows(self) -> list[Row]:
        """The nodes of every method's exported graph."""
        graphs = (method.graph for method in self.recipe.methods.values())
        return [row for graph in graphs if graph is not None for row in graph.rows]

    @property
    def op_names(self) -> set[str]:
        """The ops of every method's exported graph."""
        return {op for row in self.rows if (op := node_op(row.node))}

    @property
    def can_export_again(self) -> bool:
        """Whether each method was lowered just as export gave it."""
        return all(method.export is not None for method in self.recipe.methods.values())

    def with_partitioners(
        self, words: str, convert: Callable[[Any], Any], imports: Sequence[str] = ()
    ) -> Change | None:
        """The change that converts each partitioner. None if that leaves them all as they are."""

        def converted(value: Any) -> Any:
            if isinstance(value, dict):
                return {method: converted(item) for method, item in value.items()}
            return list(map(converted, value)) if isinstance(value, list) else convert(value)

        for stage in self.recipe.stages:
            given = stage.keywords.get(PARTITIONER)
            if any(convert(one) is not one for one in partitioners_in(given)):
                keywords = {PARTITIONER: converted(given)}
                return stage_change(self.recipe, words, stage.name, keywords, imports)
        return None


@dataclass(frozen=True)
class Remedy:
    """A kind of change that may cure a problem, or make a program faster or smaller."""

    code: str
    """The `remedy` of its `trial` events."""
    propose: Callable[[Situation], Iterable[Change | None]]
    """Gives the changes that apply to a situation. Its docstring is the remedy's meaning."""
    is_last_resort: bool = False
    """True if the remedy costs much, and so is tried only when no other has cured the problem."""
