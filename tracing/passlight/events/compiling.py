"""The events that say what compiling did: op counts, fallbacks, graph dumps, the memory plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from passlight.events.common import (
    NOWHERE,
    AdviceName,
    Counts,
    DelegateIndex,
    Event,
    Fingerprint,
    Hint,
    Key,
    Place,
    Reason,
    RuleCode,
)

STAGES = ("export", "edge", "lowered", "final")

Cause = Literal[
    "unsupported_op", "constraint", "decomposed", "neighbour", "excluded", "control_flow", "unknown"
]
CAUSES: dict[Cause, str] = {
    "unsupported_op": "The backend has no such op",
    "constraint": "The backend has the op, and a constraint on it failed",
    "decomposed": "A piece of an op that was refused before decomposition",
    "neighbour": "Supported, but it fell back with a neighbouring op",
    "excluded": "The partitioner's options excluded it",
    "control_flow": "In a control-flow branch that the partitioner does not look into",
    "unknown": "The partitioner left it out without running any check that passlight can see",
}


@dataclass(frozen=True, kw_only=True)
class OpsCounted(Event):
    """Written after each stage, with how often each op stands in a method."""

    NAME = "ops.counted"
    TOPIC = "ops"

    # `field()` makes required what the context leaves optional.
    stage: Annotated[str, "One of " + ", ".join(STAGES)] = field()
    method: Annotated[str, "The method that was counted"] = field()
    counts: Annotated[Counts, "Ops outside delegates, with their counts"]
    delegated: Annotated[Counts | None, "Ops inside delegates, with their counts"] = None
    delegates: Annotated[Counts | None, "Delegate calls, by backend"] = None


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Why one partitioner left an op behind."""

    backend: Annotated[str, "The partitioner's backend"]
    cause: Annotated[Cause, "One of " + ", ".join(CAUSES)]
    reason: Reason


@dataclass(frozen=True, kw_only=True)
class Fallback(Event):
    """Written once for each op that is left outside every delegate."""

    NAME = "op.fallback"
    TOPIC = "check"
    LEVEL = "warning"
    REQUIRED_PLACE = ("op", "node")

    backend: Annotated[
        str, "The backend that came closest, whose verdict `cause` and `reason` give"
    ] = field()
    place: Place = NOWHERE
    origin: Annotated[str | None, "The torch function that the op came from"] = None
    cause: Annotated[Cause, "One of " + ", ".join(CAUSES)]
    reason: Reason
    verdicts: Annotated[Sequence[Verdict], "One for each partitioner"]
    custom: Annotated[bool | None, "True for a custom op, whose own kernel the user chose"] = None
    constant: Annotated[bool | None, "True for an op that depends on no input and no state"] = None
    hint: Hint = None
    code: RuleCode = None
    advice: AdviceName = None
    extra_partitions: Annotated[
        int | None, "Derived: partitions saved if this origin and line delegated"
    ] = None
    origin_partitions: Annotated[
        int | None, "Derived: partitions saved if this origin delegated on every line"
    ] = None


@dataclass(frozen=True, kw_only=True)
class GraphDumped(Event):
    """Written once for each graph dump. A failure's dump is written at any verbosity.

    A delegate's dump is recorded during `to_executorch`, when its index is known. If the script
    stops before that, the dump is recorded without an index.
    """

    NAME = "graph.dumped"

    path: Annotated[str, "The dump's file, relative to the run folder"]
    format: Annotated[str, "`fx` (text), `fx-json`, a backend's own format, or `delegate`"]
    name: Annotated[str | None, "The step or the backend whose graph it is"] = None
    when: Annotated[str | None, "`before`, `after` or `failure`"] = None
    before: Annotated[str | None, "The dump of the graph that went in"] = None
    delegate_index: DelegateIndex = None
    copy: Annotated[str | None, "A second copy, in the folder that a compile spec named"] = None


@dataclass(frozen=True, kw_only=True)
class ProgramWritten(Event):
    """Written once a file has been found to hold a program that the run serialized."""

    NAME = "program.written"

    file_path: Annotated[str, "The file's absolute path", Key("file.path")]
    file_name: Annotated[str, "The file's name", Key("file.name")]
    fingerprint: Fingerprint = None


@dataclass(frozen=True, kw_only=True)
class PlannedTensor:
    """A tensor that the memory plan has placed."""

    place: Place = NOWHERE
    nbytes: Annotated[int, "The bytes that it takes"]
    sizes: Annotated[Sequence[int], "Its shape, at the upper bounds"]
    dtype: Annotated[str, "Its dtype"]
    arena: Annotated[int, "Its arena's id"]
    offset: Annotated[int, "Where it begins in that arena"]
    first_step: Annotated[int, "The node position at which it is written"]
    last_step: Annotated[int, "The last node position at which it is live"]


@dataclass(frozen=True, kw_only=True)
class MemoryPlanned(Event):
    """Written for each method when its program is serialized, with the method's memory plan."""

    NAME = "memory.planned"
    TOPIC = "ops"

    method: Annotated[str, "The method that was planned"] = field()
    arenas: Annotated[Sequence[int], "The bytes of each planned arena, from id 1"]
    peak_bytes: Annotated[int, "The most bytes live at once"]
    peak_step: Annotated[int | None, "The node position at which that happens"] = None
    steps: Annotated[int | None, "How many node positions there are"] = None
    live_bytes: Annotated[
        Sequence[int], "The most bytes live in each equal slice of the steps"
    ] = ()
    tensors: Annotated[Sequence[PlannedTensor], "The largest tensors live at the peak"] = ()
    bounds: Annotated[
        Mapping[str, int] | None, "The `max` of each dynamic size of the largest tensor, by name"
    ] = None
