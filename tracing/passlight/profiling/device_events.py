"""Defines what a backend declares, so that the events inside its delegate calls can be read.

A runtime gives such an event only a name. This module imports nothing heavy, because backends
are declared before the script has loaded numpy.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from passlight.events import CheckFailure, Place, TimedOp
from passlight.events.common import JsonObject
from passlight.findings import Finding
from passlight.store.sourcemap import DelegateNode


@dataclass(frozen=True)
class Kernel:
    """One piece of work inside a delegate call."""

    name: str
    op: str | None = None
    """The operator that the runtime says it is part of."""
    tensors: Sequence[JsonObject] | None = None
    traits: Sequence[str] = ()
    """Traits that its node has, the most telling first."""
    on_gpu: bool = False
    """True if the GPU's own clock timed it, in nanoseconds whatever the host counts in."""


@dataclass(frozen=True)
class Counter:
    """An event that is no stretch of time: its length is a figure in a unit of its own."""

    name: str
    """The counter's name, without the unit."""
    unit: Literal["us", "cycles", "other"]
    total: int | None = None
    """None for one kernel's figure. A total that is known to cover all the kernels has 1 or more,
    and the higher, the less it covers besides. Any other total has 0."""


@dataclass(frozen=True)
class Replay:
    """One delegate call, to be made again outside ExecuTorch."""

    blob: bytes
    specs: Mapping[str, bytes]
    inputs: Sequence[Any]
    """A numpy array for each input."""
    calls: int


Match = Callable[[Sequence[DelegateNode], Sequence[Kernel]], list[DelegateNode | None]]


@dataclass(frozen=True)
class DeviceEvents:
    """How to read one backend's events in an ETDump."""

    match: Match = lambda _, kernels: [None] * len(kernels)
    """Gives each kernel of one call its node, or None where that cannot be told."""
    matched_by: str = ""
    """How it does that, for the field `matched`."""
    decode: Callable[[str], Kernel | None] = lambda _: None
    """The kernel in an event's name, if the name is in a form of this backend's own."""
    counter: Callable[[str], Counter | None] = lambda _: None
    """The counter in an event's name, if it is one of this backend's."""
    is_phase: Callable[[str], bool] = lambda _: False
    """Whether an event is a phase of the call, whose time the kernels' events also hold."""
    gpu_phase: str | None = None
    """The phase during which the GPU works, and so where its kernels are shown."""
    replay: Callable[[Replay], Sequence[tuple[Kernel, int]]] | None = None
    """For a runtime that logs no kernels: runs a blob, and gives each kernel's nanoseconds."""


Devices = Mapping[str, DeviceEvents]
"""How to read each backend's events, by backend id."""


def match_kernels(
    devices: Devices, backend: str, nodes: Sequence[DelegateNode], kernels: Sequence[Kernel]
) -> list[tuple[Place, str] | None]:
    """Returns, for each kernel of a delegate call, its node's place and how it was matched."""
    if backend not in devices:
        return [None] * len(kernels)
    events = devices[backend]
    matches = events.match(nodes, kernels)
    return [(node.place, events.matched_by) if node else None for node in matches]


@dataclass(frozen=True, kw_only=True)
class Timed(TimedOp):
    """Something that has a row in the statistics: an op, a delegate call, or a kernel in one."""

    name: str
    kind: Literal["op", "delegate", "kernel"]
    backend: str | None = None


@dataclass(frozen=True)
class Sample:
    """One duration in a log."""

    timed: Timed
    duration_ns: int
    inner_ns: int = 0
    """For a sample that encloses others, the part of its time that those samples count."""


@dataclass(frozen=True)
class Log:
    """What a text file from a device holds."""

    samples: Sequence[Sample]
    checks: Sequence[CheckFailure] = ()
    backend: str = ""
    calls: Sequence[Sequence[Sample]] = ()
    """The samples of each call of that backend's delegates, where the log tells calls apart."""
    warnings: Sequence[Finding] = ()


@dataclass(frozen=True)
class LogFormat:
    """A kind of text file that a runtime prints, alone or in the midst of other output."""

    title: str
    """The format's name in messages, such as `a oneDNN log`."""
    mark: str
    """What `is_mark` looks for, such as `oneDNN line`."""
    is_mark: Callable[[str], bool]
    read: Callable[[Iterable[str], str], Log]
    """Takes the lines, and the file's name for messages. Raises InputError."""
    is_sample: Callable[[str], bool]
    """Whether a line holds a duration, at its end."""
