"""A change to a script's compile, as the code that is both shown and run.

A snippet is a few statements. They may read and set `model`, `example_inputs` or `exported`, and
may call a stage with `...` for the arguments that stay as they are:

    from executorch.exir import ExecutorchBackendConfig
    to_executorch(..., config=ExecutorchBackendConfig(run_reinplace_pass=False))

To try a change, its snippet is executed, with a stand-in for each stage that notes the keywords.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from passlight.advice.python_source import SourceWriter
from passlight.advice.recipes import EXPORT, LOWER, MODULE, TO_EDGE, TO_EXECUTORCH, Recipe
from passlight.compat.torch_types import Node
from passlight.events.common import NOWHERE, Place
from passlight.events.diagnoses import About, ChangedLine, Edit, Trial, TrialOutcome
from passlight.graphs.ops import node_op
from passlight.graphs.places import line_of, node_place, origin_of
from passlight.graphs.snapshot import Row

_STAGES = (EXPORT, MODULE, LOWER, TO_EDGE, "transform", "to_backend", TO_EXECUTORCH)
_MOST_LINES = 16
"""How many model lines a trial's record lists for each part of its change."""

Keywords = dict[str, dict[str, Any]]
"""The keywords that a snippet sets, by the name of the stage."""
LOWERING = "lowering"
"""Stands for whichever of `to_edge` and `to_edge_transform_and_lower` a script calls."""
Redo = Callable[[Callable[..., object], Any], Any]
"""Takes a function that runs a snippet on some variables, and the model that is to be exported.
Quantizes again with the snippet, and returns the model to export now."""


@dataclass(frozen=True)
class Change:
    """One edit of the user's script that can be tried, as a snippet of code and a sentence."""

    words: str
    """What to do, as a sentence."""
    snippet: str
    own: Mapping[str, Any] = field(default_factory=dict)
    """The user's own objects that the snippet names."""
    exports_again: bool = False
    """True if the snippet goes before export. Any other goes before lowering."""
    stage: str | None = None
    """The stage whose keywords it sets, if any."""
    keywords: frozenset[str] = frozenset()
    """The names of those keywords."""
    written: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """Their values, in which a `Construction` stands for each object that the snippet makes."""
    at: Node | None = None
    """The first node that it changes, if it is about some nodes."""
    rows: Sequence[Row] = ()
    """All the ops that a change for speed is about. Their time is the most that it can gain."""
    then: "Change | None" = None
    """A further change that belongs to this one, and goes into a later part of the script."""
    wider: "Change | None" = None
    """The same change on more of the model, for when this one cures only the piece."""
    costs_accuracy: bool = False
    """True if the changed program is further from the model, as a quantized one is."""
    redo: Redo | None = None
    """Set if the snippet changes how the script quantized, which was before its last export."""
    number: int | None = None
    """Which of the script's calls of its stage it changes, if it is for only one."""

    def edit(self) -> Edit:
        """The snippet, with the point in a script at which it runs."""
        if self.stage or self.exports_again:
            return Edit(at=self.stage or EXPORT, code=self.snippet, number=self.number)
        return Edit(at=LOWERING, code=self.snippet, op=node_op(self.at) if self.at else None)

    def changed_lines(self) -> list[ChangedLine]:
        """The model lines of the ops in `rows`, each with its torch function."""
        lines = []
        for row in self.rows:
            at = line_of(row.node)
            place = Place(
                model_file=at.model_file, model_line=at.model_line, model_code=at.model_code
            )
            lines.append(ChangedLine(origin=origin_of(row.node) or "", place=place))
        return list(dict.fromkeys(lines))[:_MOST_LINES]

    def run(self, **variables: Any) -> tuple[dict[str, Any], Keywords]:
        """Executes the snippet. Gives its variables, and the keywords that it sets."""
        if self.redo is not None and "model" in variables:
            model = self.redo(replace(self, redo=None).run, variables["model"])
            return variables | {"model": model}, {}
        keywords: Keywords = {}

        def stand_in(stage: str) -> Callable[..., None]:
            return lambda *_, **given: keywords.setdefault(stage, {}).update(given)

        names = {stage: stand_in(stage) for stage in _STAGES} | dict(self.own) | variables
        exec(compile(self.snippet, "<snippet>", "exec"), names)
        return names, keywords

    @property
    def parts(self) -> list["Change"]:
        """This change and those that belong to it, in the order in which a script has them."""
        parts = [self, *(self.then.parts if self.then else ())]
        return sorted(
            parts, key=lambda part: (not part.redo, not part.exports_again, part.stage is not None)
        )

    def followed_by(self, other: "Change") -> "Change":
        """Returns one change that makes this change and then the other."""
        return replace(self, then=self.then.followed_by(other) if self.then else other)

    def trial(self, about: About, remedy: str, outcome: TrialOutcome, reason: str) -> Trial:
        """Makes the record of having tried this change, with the words and code of its parts."""
        parts = self.parts
        return Trial(
            about=about,
            remedy=remedy,
            snippet="\n".join(part.snippet for part in parts),
            edits=[part.edit() for part in parts],
            changed_lines=[line for part in parts for line in part.changed_lines()] or None,
            costs_accuracy=any(part.costs_accuracy for part in parts) or None,
            outcome=outcome,
            reason=reason,
            hint=" ".join(part.words for part in parts if part.words),
            place=node_place(self.at) if self.at else NOWHERE,
        )


def stage_change(
    recipe: Recipe, words: str, stage: str, keywords: Mapping[str, Any], imports: Sequence[str] = ()
) -> Change:
    """Returns the change that passes these keywords to one stage."""
    writer = SourceWriter(recipe)
    writer.imports.update(imports)
    arguments = ", ".join(f"{name}={writer.write(value)}" for name, value in keywords.items())
    snippet = "\n".join([*writer.import_lines(), f"{stage}(..., {arguments})"])
    names = frozenset(keywords)
    return Change(words, snippet, writer.own, stage == EXPORT, stage, names, written=keywords)
