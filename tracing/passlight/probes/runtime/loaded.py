"""What is known of a loaded program, and of its executions that are yet to be counted."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from passlight.probes.core.patching import Attend, attendant, original
from passlight.probes.runtime.native_log import Tee, tee_of_stderr
from passlight.readers import pte
from passlight.recorder.core import Host, Span
from passlight.store import sourcemap

if TYPE_CHECKING:
    from passlight.profiling.live import LiveProfile


class Executed(NamedTuple):
    """An execution whose events are still in its program's buffer."""

    profile: "LiveProfile | None"
    """None for one that failed part-way."""
    span: Span | None
    """Where its op spans go, if it gets any."""
    began: int
    ended: int


@dataclass(eq=False, slots=True)
class Streak:
    """Repeats of one call that need no span, and so no more than their durations noted."""

    target: Any
    function: Any
    method_name: Any
    profile: "LiveProfile"
    loaded: "Loaded"
    host: Host
    renew: Callable[[Any], None]
    """Counts the calls so far, and makes room for more."""
    slow: int = 0
    """A call that takes longer may be an outlier."""
    room: int = 0
    """How many more calls it takes."""
    attend: Attend = field(default_factory=lambda: attendant("runtime"))
    durations: list[int] = field(default_factory=list)
    tee: Tee = field(default_factory=tee_of_stderr)


STREAKS: dict[int, Streak] = {}
"""By the id of the target."""


@dataclass(eq=False)
class Loaded:
    """A loaded program. It refers to the bindings' objects only through a streak, which ends.
    Anything more would keep them from ever being freed."""

    program: pte.Program | None
    source_map: sourcemap.SourceMap | None
    owner: str | None
    """Who switched its ETDump on: `passlight`, `script`, or None where it is off."""
    source: Any = None
    """The bindings read a buffer without holding it. A script that drops it often gets by, until
    our allocations reuse the memory."""
    lock: Any = field(default_factory=threading.RLock)
    undrained: list[Executed] = field(default_factory=list)
    streak: Streak | None = None
    """Executions that followed those."""
    clean: bool = False
    """Whether the buffer holds only those executions, with no load or failed call before them."""
    drains: int = 0
    """A signal handler that loads or executes can drain the buffer in the midst of a call."""
    saved: bytes | None = None
    """The script's own events, where we had to drain them before it did."""

    def method(self, name: str) -> pte.Method | None:
        return self.program.methods.get(name) if self.program else None

    def steps(self, name: str) -> Sequence[sourcemap.InstructionSource]:
        return self.source_map.methods.get(name, []) if self.source_map else []


def native(target: Any, name: str) -> Any:
    """A method of the bindings, bound to `target`, that bypasses our wrappers."""
    return original(vars(type(target))[name]).__get__(target)
