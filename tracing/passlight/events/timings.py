"""The events that say how long methods, instructions and kernels took."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from passlight.events.common import NOWHERE, DelegateIndex, Event, Fingerprint, Place, Tensors


@dataclass(frozen=True, kw_only=True)
class TimedOp:
    """Which instruction, or which kernel inside a delegate, a span or a timing is about."""

    place: Place = NOWHERE
    instruction: Annotated[int | None, "The instruction's index in its method"] = None
    position: Annotated[int | None, "A kernel's place among the events of its delegate call"] = None
    edge_op: Annotated[str | None, "The op before it became an out variant"] = None
    matched: Annotated[
        str | None, "How a kernel was tied to its node: `sequence`, `id` or `name`"
    ] = None
    derived_from: Annotated[
        str | None,
        "Set when a kernel's time is not measured, and is its share of its call: by `cycles`, or "
        "by a `replay` of the delegate",
    ] = None
    delegate_index: DelegateIndex = None
    tensors: Tensors = None
    global_workgroup: Annotated[str | None, "A shader's global workgroup size"] = None
    local_workgroup: Annotated[str | None, "A shader's local workgroup size"] = None
    detail: Annotated[str | None, "A oneDNN primitive's problem description"] = None


@dataclass(frozen=True, kw_only=True)
class Durations:
    """The statistics of everything that has been timed so far."""

    calls: Annotated[int, "How often it ran"]
    total_ns: Annotated[int, "The exact sum of its durations; a delegate's includes its kernels"]
    p50_ns: Annotated[int, "The median, by nearest rank"]
    p90_ns: Annotated[int, "The 90th percentile"]
    p99_ns: Annotated[int, "The 99th percentile"]
    max_ns: Annotated[int, "The longest"]
    durations: Annotated[
        Mapping[int, int],
        "How often each duration in ns occurred. Exact up to 32 calls, then rounded by up to 3.2%.",
    ] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class OpTiming(TimedOp, Durations, Event):
    """Statistics so far for an instruction, or a kernel in a delegate. The last record counts."""

    NAME = "op.timing"
    TOPIC = "runtime"

    name: Annotated[str, "The name of the instruction or kernel"]
    kind: Annotated[str, "`op`, `delegate` or `kernel`"]
    self_ns: Annotated[int | None, "For a delegate, `total_ns` less its kernels'"] = None
    shape_ns: Annotated[
        Mapping[str, int] | None, "Its own time by input shape, if its method has had several"
    ] = None
    fingerprint: Fingerprint = None


@dataclass(frozen=True, kw_only=True)
class MethodTiming(Durations, Event):
    """Statistics so far for whole executions of one method. The last record counts."""

    NAME = "method.timing"
    TOPIC = "latency"

    fingerprint: Fingerprint = None
    pid: Annotated[int | None, "The process that ran the method"] = None


@dataclass(frozen=True, kw_only=True)
class ShapeTiming(Durations, Event):
    """Statistics so far for a method's executions on one shape of input. The last record counts."""

    NAME = "shape.timing"
    TOPIC = "latency"

    shape: Annotated[str, "The shapes of a call's inputs, such as `[1, 100], [1]`, or `other`"]
    loading: Annotated[
        Mapping[int, int] | None, "Those of `durations` in which a module also loaded the method"
    ] = None
    fingerprint: Fingerprint = None
    pid: Annotated[int | None, "The process that ran the method"] = None


@dataclass(frozen=True, kw_only=True)
class GenerationTiming(Event):
    """Written at exit for each language model that generated text. Warm-ups do not count."""

    NAME = "generation.timing"
    TOPIC = "latency"

    name: Annotated[str, "The name of the model's file, or else the runner's class"]
    calls: Annotated[int, "How often it generated"]
    prompt_tokens: Annotated[int, "The sum over its calls"]
    generated_tokens: Annotated[int, "The sum over its calls"]
    time_to_first_token_ns: Annotated[int | None, "The median of the calls with a prompt"] = None
    tokens_per_second: Annotated[float | None, "`generated_tokens` over all decoding time"] = None
    fingerprint: Fingerprint = None
    pid: Annotated[int | None, "The process that ran the model"] = None
