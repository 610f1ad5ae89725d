"""The contract between the patcher and a probe: a row of the patch table, and its watcher."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import Tracing

Watch = Generator[None, None, None]
Watcher = Callable[[Tracing, Call], Watch]
"""A generator function. It runs up to its one `yield` before the target, and on from there after
it, even if the target raised. One that returns without yielding sits the call out."""
Shortcut = Callable[[Tracing, Call], int]
"""A function for a target that is called so often that a watcher would slow it down. It is offered
each call first. If it makes the call itself, with `Call.make`, the watcher is left out. It returns
the nanoseconds that the target took, or 0 if it did not make the call."""


@dataclass(frozen=True, eq=False)
class Patch:
    """One row of the patch table: a function or method of another package, and who watches it."""

    probe: str
    """The rows of one probe are turned off together."""
    module: str
    target: str
    """`function` or `Class.method`."""
    watcher: Watcher
    subclasses: bool = False
    """Also wrap the method wherever a subclass defines it, now or later."""
    optional: bool = False
    """Some supported versions lack it, so its absence is no news."""
    topics: tuple[str, ...] = ("error",)
    """The patch is installed if any of these verbosity words is on."""
    shortcut: Shortcut | None = None
