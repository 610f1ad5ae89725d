"""A program's ETDump buffer, its lock, and the list of the executions that are in it.

The runtime keeps one buffer for all of a program's methods. Each execution adds a *block*, which is
ETDump's group of events for one call. A block does not name its method, so `EtdumpBuffer` keeps a
list of the executions in the same order; an execution on that list is *listed*. Loads and failed
calls add *stray* blocks, which belong to no listed execution. To *drain* the buffer is to have the
runtime write it out, which empties it. Three things must stay true:

- Whoever executes, loads a method or drains holds the lock, so the list and the blocks agree.
- The buffer is only drained while the list is not empty. Draining an empty one crashes the runtime.
- Stray blocks lie before the listed ones or after them, never between. So the buffer is drained
  before a load or after a failure, and again after the next execution.

The lock does not keep out a signal handler, which can drain the buffer in the midst of a call. The
count of drains tells such a call that its block may be gone.
"""

import contextlib
import enum
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

from passlight.probes.core.wrappers import original
from passlight.recorder.open_spans import OpenSpan

if TYPE_CHECKING:
    from passlight.profiling.live_statistics import Calls, LiveProfile

_BATCH_EXECUTIONS = 64
"""A buffer is drained once it holds this many executions."""
_BATCH_EVENTS = 16384
"""A buffer is also drained once it holds this many events, which bounds its memory."""
_HAS_MEMORY_FILES = hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")


class EnabledBy(enum.Enum):
    """Who switched a program's ETDump on, and so who may drain it."""

    NOBODY = enum.auto()
    PASSLIGHT = enum.auto()
    SCRIPT = enum.auto()


@dataclass(frozen=True)
class OpSpanParent:
    """The span of an execution whose ops get spans too, and when it ran, in Unix nanoseconds."""

    span: OpenSpan
    began: int
    ended: int


@dataclass(frozen=True)
class Batch:
    """The executions that one drain took out of a buffer."""

    executions: "Sequence[Calls | None]"
    """The method and shape of each, in running order. None stands for a block that must not be
    counted.
    """
    parents: Mapping[int, OpSpanParent]
    """The parents for op spans, by position in `executions`."""
    after_strays: bool
    """Whether stray blocks may come before these executions' blocks."""


@contextlib.contextmanager
def _scratch_file() -> Iterator[tuple[IO[bytes], str]]:
    """Yields a temporary file and its path, since the bindings only write to a path.

    The file is made anew for each drain. A daemon closes every descriptor, so a descriptor
    that we had kept could come to name one of the script's files.
    """
    if _HAS_MEMORY_FILES:
        with open(os.memfd_create("passlight"), "rb", buffering=0) as file:
            yield file, f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as named:
            yield named, named.name


def unpatched(target: Any, name: str) -> Any:
    """Returns a method of the bindings, bound to `target`, that bypasses our wrappers."""
    return original(vars(type(target))[name]).__get__(target)


class EtdumpBuffer:
    """Tracks which executions are in one program's ETDump buffer, and drains the buffer.

    Whoever executes a method updates `running` and `unloaded`. Other classes only read the rest.
    """

    def __init__(self, handle: Any, enabled_by: EnabledBy) -> None:
        """`handle` is the bindings' program or module, which this does not keep alive."""
        self.lock = threading.RLock()
        self.enabled_by = enabled_by
        self.is_recording = enabled_by is not EnabledBy.NOBODY
        """Whether executions leave blocks. Every call reads this, and an enum is slow to read."""
        self.drains = 0
        self.running: LiveProfile | None = None
        """The method that is executing. Only a signal handler can find one under the lock."""
        self.saved: bytes | None = None
        """The script's own ETDump, where we had to drain it before the script did."""
        self.unloaded: set[str] = set()
        """The methods that a module has yet to load, which it does inside their first calls."""
        self.handle = weakref.ref(handle)
        self._executions: list[Calls | None] = []
        self._parents: dict[int, OpSpanParent] = {}
        self._events = 0
        self._batch_size = 1
        self._after_strays = True

    @property
    def has_executions(self) -> bool:
        """Whether any execution is listed, which makes it safe to drain."""
        return bool(self._executions)

    def add(self, calls: "Calls", parent: OpSpanParent | None) -> None:
        """Lists an execution that has just ended, with no drain in the midst of it."""
        self._executions.append(calls)
        self._events += calls.method.events_per_execution
        self.saved = None
        if parent is not None:
            self._parents[len(self._executions) - 1] = parent

    def add_failed(self) -> None:
        """Lists the partial block of a failed call, in a buffer that only the script drains."""
        self._executions.append(None)
        self.saved = None

    def expect_strays(self) -> None:
        """Notes that stray blocks may come next.

        If passlight switched the ETDump on, the caller must drain the buffer first.
        """
        self._after_strays = True

    def is_due(self) -> bool:
        """Returns whether to drain now: the batch is full, or its last execution cannot wait."""
        return (
            self._after_strays
            or bool(self._parents)
            or len(self._executions) >= self._batch_size
            or self._events >= _BATCH_EVENTS
        )

    def take_batch(self) -> Batch:
        """Empties the list of executions and returns them as a batch.

        Call it whenever the ETDump is written, because writing empties the runtime's buffer.
        """
        taken = self._executions, self._parents, self._after_strays
        self._executions = []
        self._parents = {}
        self._events = 0
        self._after_strays = False
        self.drains += 1
        batch = Batch(*taken)
        # The first batches have no templates yet and are decoded, which is slow, so they are short.
        self._batch_size = min(_BATCH_EXECUTIONS, max(self._batch_size, 2 * len(batch.executions)))
        return batch

    def drain(self) -> tuple[Batch, bytes]:
        """Empties the buffer, which must have executions, and gives them with their ETDump."""
        write = unpatched(self.handle(), "write_etdump_result_to_file")
        with _scratch_file() as (file, path):
            batch = self.take_batch()
            write(path, os.devnull)
            data = file.read()
        if self.enabled_by is EnabledBy.SCRIPT:
            self.saved = data
        return batch, data

    def disable(self) -> None:
        """Says that the runtime has no event tracer, so that nothing is listed or drained."""
        self.enabled_by = EnabledBy.NOBODY
        self.is_recording = False

    def after_fork(self) -> None:
        """Leaves the listed executions for the parent to count."""
        # Another thread may have held the lock.
        self.lock = threading.RLock()
        self.running = None
        inherited = self.take_batch().executions
        if self.enabled_by is EnabledBy.SCRIPT:
            self._executions = [None for _ in inherited]
        self.expect_strays()
