"""The two lines that stand for a span, and the groups of fields that a span may be given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from passlight.events.common import (
    Counts,
    Event,
    ExceptionInfo,
    Fingerprint,
    JsonObject,
    Key,
    Values,
)
from passlight.events.timings import TimedOp

Kind = Literal[
    "run",
    "stage",
    "pass",
    "partition",
    "preprocess",
    "load",
    "execute",
    "op",
    "delegate",
    "kernel",
    "user",
    "trial",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
STAGE_KINDS: tuple[Kind, ...] = ("stage", "partition", "preprocess", "load")
"""The kinds whose time the summary ranks. Their spans say how much of it was ours."""


@dataclass(frozen=True, kw_only=True)
class GraphChange:
    """What a stage or a pass did to its graph."""

    changed: Annotated[
        bool | None, "Whether the graph really changed, whatever the pass reported"
    ] = None
    nodes_before: Annotated[int | None, "fx nodes going in"] = None
    nodes_after: Annotated[int | None, "fx nodes coming out"] = None
    ops_added: Annotated[Counts | None, "Ops whose count rose, and by how much"] = None
    ops_removed: Annotated[Counts | None, "Ops whose count fell, and by how much"] = None


@dataclass(frozen=True, kw_only=True)
class CompileLink:
    """Points from a program's load to the trace that compiled it."""

    compile_trace_id: Annotated[
        str | None, "The trace that compiled the program; a link in OTel"
    ] = None
    compile_span_id: Annotated[str | None, "The span that serialized it"] = None
    compile_run: Annotated[str | None, "That run's folder name"] = None


@dataclass(frozen=True, kw_only=True)
class SpanDetails:
    """The fields that only one or two kinds of span have."""

    values: Values = None
    partitioner: Annotated[str | None, "The partitioner's class"] = None
    partitions: Annotated[int | None, "How many partitions it made"] = None
    size_bytes: Annotated[int | None, "The size of the `.pte`, or of a delegate's blob"] = None
    data_bytes: Annotated[int | None, "The size of a program's `.ptd` files together"] = None
    fingerprint: Fingerprint = None
    model: Annotated[str | None, "The model's class. The root has that of the last one."] = None
    file_name: Annotated[
        str | None, "The file that was loaded. The root has the last one written.", Key("file.name")
    ] = None
    execution: Annotated[int | None, "Which execution of the method this is, from 1"] = None
    shape: Annotated[
        str | None, "The shapes of a call's inputs, such as `[1, 100], [1]`, or `other`"
    ] = None
    prompt_tokens: Annotated[int | None, "The prompt's length, as the runner counts it"] = None
    generated_tokens: Annotated[int | None, "The tokens decoded after the first"] = None
    time_to_first_token_ns: Annotated[
        int | None, "Tokenizing and prefill, without loading; in whole milliseconds"
    ] = None
    tokens_per_second: Annotated[float | None, "`generated_tokens` over the time of decoding"] = (
        None
    )
    warmup: Annotated[bool | None, "True for a generation whose config has `warming`"] = None
    outlier: Annotated[bool | None, "True for an execution that got spans for being slow"] = None
    rebased: Annotated[
        bool | None, "True when the start comes from another clock; durations are exact"
    ] = None
    ingested: Annotated[
        str | None,
        "On the root of a run that was made of a file: `profile`, `values`, `log`, `program` or "
        "`evaluation`",
    ] = None
    interactive: Annotated[
        bool | None, "On the root: true if `instrument` or `trace` began the run, or IPython ran it"
    ] = None
    hosted: Annotated[bool | None, "True when the span was handed to the host's TracerProvider"] = (
        None
    )
    resource: Annotated[JsonObject | None, "The run's OTel resource"] = None
    sampled: Annotated[bool | None, "The flag of the `TRACEPARENT` that the run continues"] = None
    trace_state: Annotated[str | None, "The `TRACESTATE` that the run continues"] = None
    pid: Annotated[int | None, "The process that owns the run"] = None
    process_start: Annotated[int | None, "When that process began, in Unix seconds"] = None
    verbose: Annotated[Sequence[str] | None, "The words that the run recorded"] = None
    lines: Annotated[
        Counts | None, "How many lines were due in each event file before the run's end"
    ] = None
    own_ns: Annotated[
        int | None, "Time that passlight itself spent in the run, or in the stage"
    ] = None


@dataclass(frozen=True, kw_only=True)
class SpanStart(CompileLink, SpanDetails, Event):
    """Written before a step begins, so that a hang or a crash can be located."""

    NAME = "span.start"

    name: Annotated[str, "The name of the step, instruction or kernel"]
    kind: Annotated[Kind, "One of " + ", ".join(KINDS)]
    parent_span_id: Annotated[str | None, "Null for a root"] = None


@dataclass(frozen=True, kw_only=True)
class Span(ExceptionInfo, TimedOp, GraphChange, SpanStart):
    """Written when a span ends. It repeats the fields of the span's start."""

    NAME = "span.end"

    duration_ns: Annotated[int, "The span began this long before `time`"]
    status: Annotated[str, "`ok` or `error`"]
    unfinished: bool = False
    """True for the end that a reader makes up for a span that has none. It is never written."""
