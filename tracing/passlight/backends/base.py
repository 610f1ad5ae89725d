"""Defines what a backend can declare.

Every part is optional.  A backend that declares nothing still gets partition and preprocess spans,
a generic graph dump, and reasons from ExecuTorch's and fx's own support checks. The declarations
are plain data and functions: the probes turn them into patches, and nothing here imports the
backend itself.
"""

import dataclasses
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from passlight import text
from passlight.events import Place
from passlight.events.common import JsonObject
from passlight.fallbacks.refusals import Wording
from passlight.findings import Advice, Rule
from passlight.messages.base import Component
from passlight.profiling.device_events import DeviceEvents, LogFormat
from passlight.readers.flatbuffers import Corrupt, Flatbuffer, FlatTable, Schema
from passlight.readers.plans import BlobReader
from passlight.running.hosts import HalfPrecision, ReferenceModel
from passlight.store.sourcemap import DelegateNode

_MAX_GRAPH_BYTES = 128 << 20


class Arguments(Protocol):
    """The arguments of one call of a backend's function. A method's first is `self`."""

    def argument(self, position: int, *names: str) -> Any:
        """Returns the argument at `position`, or else under one of `names`."""


@dataclass(frozen=True)
class Target:
    """A function or a method in a backend's package."""

    module: str
    name: str
    """`function` or `Class.method`."""
    subclasses: bool = False
    """Whether subclasses' own versions of the method are meant too."""


ReadReason = Callable[[Arguments], tuple[Any, str]]
"""Gives the node, or None for the one that is being checked, and the message."""


def node_and_reason(call: Arguments) -> tuple[Any, str]:
    """Reads a call of the usual form: a method that takes a node and a reason."""
    return call.argument(1, "node"), call.argument(2, "reason")


@dataclass(frozen=True)
class ReasonLog:
    """A function through which the partitioner says why it refuses a node."""

    target: Target
    read: ReadReason = node_and_reason


@dataclass(frozen=True)
class NodeBuilder:
    """The function that adds fx nodes to the backend's own graph."""

    target: Target
    read: Callable[[Arguments, int, Callable[[Any], Place]], list[DelegateNode]]
    """Called once it has returned, with how many nodes are known already and a function that gives
    an fx node's place. Gives the nodes that it added."""


@dataclass(frozen=True)
class DumpedNode:
    """One node of a dumped graph, with the ids of the values that it reads and writes."""

    op: str
    source: JsonObject
    reads: Sequence[int]
    writes: Sequence[int]


@dataclass(frozen=True)
class BuiltDelegate:
    """What a backend has made of one partition."""

    graph: Any
    """The first argument of its dump's `serializer`."""
    nodes: Sequence[DelegateNode]
    blob: bytes | bytearray


@dataclass(frozen=True)
class DumpFormat:
    """The way that a backend's own graph is written as a graph dump, and read from one."""

    name: str
    serializer: Target
    """The function whose first argument is the finished graph."""
    write: Callable[[BuiltDelegate], JsonObject | None]
    """Gives None for a delegate that it cannot read, which then gets the generic dump."""
    read: Callable[[Mapping[str, Any]], list[DumpedNode]]


def readable_specs(specs: Mapping[str, bytes]) -> str | None:
    """Lists those compile specs whose values are short texts."""
    values = {key: value.decode(errors="replace") for key, value in specs.items()}
    shown = [f"{key}={value}" for key, value in values.items() if value.isprintable() and value]
    return text.shorten(", ".join(shown), 200) or None


@dataclass(frozen=True, kw_only=True)
class Backend:
    """The declaration of one backend, with all that passlight knows of it."""

    name: str
    """The name that the backend's probes go by."""
    ids: tuple[str, ...]
    """The names of its `BackendDetails` classes, which a `.pte` knows it by."""
    kernel_noun: str = "kernel"
    """What its users call one of its kernels."""
    wording: Wording = field(default_factory=Wording)
    rules: tuple[Rule, ...] = ()
    """The kinds of problem that only this backend has."""
    advice: Mapping[Rule | None, Sequence[Advice]] = field(default_factory=dict)
    """Its own advice on each rule of `rules/`. That under None is for a finding of any rule."""
    cures: tuple[Advice, ...] = ()
    """What `diagnose` tries, beside the advice that holds for any backend."""
    rewrites: tuple[Advice, ...] = ()
    """What `diagnose` tries for speed, beside the rewrites that suit any backend."""
    build_flags: str | None = None
    """The CMake flags that build it into a runtime, with those that they require."""
    android_package: str | None = None
    """The Maven package whose runtime has it."""
    swift_product: str | None = None
    """The SwiftPM product that has it."""
    runs_in_a_fork: bool = True
    """False if its runtime aborts in a forked process, where `numerics` runs programs."""
    imports_offline: bool = True
    """False if importing its packages may use the network, so that `doctor` must not."""
    reference_models: Mapping[str, ReferenceModel] = field(default_factory=dict)
    """What runs its delegates on a host that lacks its runtime, by the backend's id."""
    half_precision: HalfPrecision | None = None
    """Set if it may compute a float32 graph in float16, which `numerics` then simulates."""
    keep_out: Callable[[str], str] | None = None
    """Takes an op, and returns the code of a partitioner that leaves it out with no passlight."""
    max_rank: int | None = None
    """The most dimensions that its runtime loads, where its partitioner takes more."""
    component: Component | None = None
    """Its lines in a device's log, and what they mean."""
    fails_as: tuple[str, ...] = ()
    """The runtime's error codes that it returns for its own failures, against their names."""
    target_of: Callable[[Mapping[str, bytes]], str | None] = readable_specs
    """Takes a delegate's compile specs, and says what they are."""
    logged_trait: Callable[[str], str | None] = lambda _: None
    """Takes the runtime's log of an error, and returns a trait of the node that it is about."""
    reason_log: ReasonLog | None = None
    inline_passes: tuple[Target, ...] = ()
    """Its passes that are plain functions, called by name."""
    pass_adapter: str | None = None
    """The attribute under which its adapters hold the pass that they stand in for."""
    node_builder: NodeBuilder | None = None
    dump: DumpFormat | None = None
    read_blob: BlobReader | None = None
    weight_writer: Target | None = None
    """The method, whose first argument is a node, inside which that node's weight is stored."""
    stored_nodes: Callable[[BuiltDelegate], Mapping[int, Any]] | None = None
    """Gives the node of each weight that lies in the blob itself, by its offset there."""
    device_events: DeviceEvents | None = None
    logs: tuple[LogFormat, ...] = ()
    """The text files that its runtime prints."""


def delegate_graph(
    read: Callable[[int, int], bytes], mark: bytes, schema: Schema
) -> tuple[FlatTable, int] | None:
    """Returns the root table of a delegate's graph, and the offset of its own weights.

    Returns None unless the blob begins with the header that XNNPACK and Vulkan share, and has
    `mark`.
    """
    try:
        header = read(0, 30)
    except Corrupt:
        return None
    if header[4:8] != mark:
        return None
    start, size, weights = struct.unpack_from("<III", header, 10)
    if size > _MAX_GRAPH_BYTES:
        raise Corrupt("a delegate's graph is larger than any real one")
    return Flatbuffer(read(start, size), schema).root, weights


def json_data(value: Any, adapt: Callable[[Any], Any]) -> Any:
    """Converts a backend's dataclasses to lists and dicts.

    Each value goes through `adapt` first.
    """
    value = adapt(value)
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {name: json_data(member, adapt) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [json_data(item, adapt) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value
