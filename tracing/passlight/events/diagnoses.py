"""The events that say what experiments on a program found out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from passlight.events.common import (
    NOWHERE,
    AdviceName,
    Event,
    Hint,
    MadeAt,
    Place,
    ProblemId,
    Reason,
)

About = Literal["failure", "mismatch", "speed", "size", "accuracy"]
TrialOutcome = Literal["cured", "improved", "no_effect", "worse", "skipped"]
TrialInputs = Literal["given", "script", "examples"]
AboutField = Annotated[About, "`failure`, `mismatch`, `speed`, `size` or `accuracy`"]
ProblemField = Annotated[
    str | None, "The `reason` of the failure, mismatch or warning that the experiment is about"
]


@dataclass(frozen=True, kw_only=True)
class Edit:
    """One part of a trial's snippet, with the point in a script at which it runs."""

    at: Annotated[str, "The stage before which it runs, or `lowering` for either way to begin that"]
    code: Annotated[str, "The Python statements"]
    number: Annotated[int | None, "Which call of that stage, if it is for only one"] = None
    op: Annotated[str | None, "An op that the exported program must have"] = None


@dataclass(frozen=True, kw_only=True)
class StageRef:
    """Names one call that a script makes, such as its second call of `export`."""

    name: Annotated[str, "The function"]
    number: Annotated[int, "Which of the script's calls of that function it is, from 1"]
    subject: Annotated[str, "The class of its model, or the methods of its program"]


@dataclass(frozen=True, kw_only=True)
class ChangedLine:
    """A model line whose call of one torch function a change rewrites."""

    origin: Annotated[str, "The torch function, as a fallback names it. Empty if not known."]
    place: Place = NOWHERE


Edits = Annotated[
    Sequence[Edit] | None, "The code in parts, each with the stage `at` which it runs"
]
StageRefs = Annotated[
    Sequence[StageRef] | None, "The script's calls that it changes, by `name` and `number`"
]


@dataclass(frozen=True, kw_only=True)
class Trial(Event):
    """Written for each change that `diagnose` tried. Its work is a span."""

    NAME = "trial"
    TOPIC = "diagnose"

    about: AboutField
    problem: ProblemField = None
    problem_id: ProblemId = None
    remedy: Annotated[str, "The name of the advice"]
    snippet: Annotated[str, "The code that was run, to paste. `...` stands for your arguments."]
    edits: Edits = None
    stages: StageRefs = None
    changed_lines: Annotated[
        Sequence[ChangedLine] | None,
        "For `speed`: each torch function that it rewrites, with its model line",
    ] = None
    costs_accuracy: Annotated[
        bool | None, "True if the change gives up accuracy, as quantizing does"
    ] = None
    outcome: Annotated[TrialOutcome, "`cured`, `improved`, `no_effect`, `worse` or `skipped`"]
    reason: Reason
    hint: Hint = None
    latency_before_ns: Annotated[int | None, "A call's median time without the change"] = None
    latency_after_ns: Annotated[int | None, "A call's median time with the change"] = None
    size_before_bytes: Annotated[int | None, "The program's size without the change"] = None
    size_after_bytes: Annotated[int | None, "The program's size with the change"] = None
    partitions_before: Annotated[int | None, "The program's delegates without the change"] = None
    partitions_after: Annotated[int | None, "The program's delegates with the change"] = None
    sqnr_db: Annotated[
        float | None, "For `size` and `accuracy`: the worst method's median SQNR"
    ] = None
    cosine: Annotated[float | None, "That method's worst cosine"] = None
    agreement: Annotated[float | None, "That method's agreement, from 0 to 1"] = None
    judged_on: Annotated[
        TrialInputs | None,
        "For those figures: the calls `given` in PASSLIGHT_INPUTS, the `script`'s, or only "
        "export's `examples`",
    ] = None
    place: Place = NOWHERE


@dataclass(frozen=True, kw_only=True)
class Applied(Event):
    """Written when `passlight apply` has made a trial's change in the script."""

    NAME = "applied"

    remedy: Annotated[str, "The name of the advice"]
    hint: Hint = None
    edits: Edits = None
    stages: StageRefs = None


@dataclass(frozen=True, kw_only=True)
class Reproducer(Event):
    """Written for each problem that was shrunk to a few ops."""

    NAME = "reproducer"
    TOPIC = "diagnose"

    about: AboutField
    problem: ProblemField = None
    problem_id: ProblemId = None
    path: Annotated[str | None, "The script, if there is one; relative if in the run folder"] = None
    ops: Annotated[Sequence[str], "The ops that it has"]
    verified: Annotated[bool, "Whether it showed the problem in a new process"]
    reason: Reason


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Event):
    """Written when `diagnose` has finished with a problem, after its trials and reproducer."""

    NAME = "diagnosis"
    TOPIC = "diagnose"

    about: AboutField
    problem: ProblemField = None
    problem_id: ProblemId = None
    extent: Annotated[
        Literal["piece", "whole", "module", "quantizer", "not_shown", "cut_short"],
        "What shows the problem: a `piece`, only the `whole` program, the `module` without "
        "export, the `quantizer`, or no replay (`not_shown`). "
        "`cut_short` if the experiments did not end.",
    ]
    reason: Annotated[str | None, "Why, with the deciding values"] = None
    hint: Hint = None
    advice: AdviceName = None
    error_code: Annotated[str | None, "The name of the runtime's error code"] = None
    made_at: MadeAt = None
    place: Place = NOWHERE
