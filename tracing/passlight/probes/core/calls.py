"""The contract between the patcher and a probe: a row of the patch table, and its watcher."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from passlight.probes.core.tracing import Tracing


class Call:
    """One call of a patched target.

    Before the call a watcher may replace `function`, `args` or `kwargs`, and after it `result`.
    `error` is the exception that the target raised, which the watcher can see but not change.
    """

    __slots__ = ("args", "error", "function", "kwargs", "name", "result")

    def __init__(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.name = name
        self.function: Callable[..., Any] = function
        self.args: tuple[Any, ...] = args
        self.kwargs = kwargs
        self.result: Any = None
        self.error: BaseException | None = None

    def argument(self, position: int, *names: str) -> Any:
        """The argument at `position`, or else under one of `names`, or else the first keyword."""
        if position < len(self.args):
            return self.args[position]
        for name in names or self.kwargs:
            if name in self.kwargs:
                return self.kwargs[name]
        return None


Watch = Generator[None, None, None]
Watcher = Callable[["Tracing", Call], Watch]
"""A generator function. It runs up to its one `yield` before the target, and on from there after
it, even if the target raised. One that returns without yielding sits the call out."""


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
    """It is installed if any of these verbosity words is on."""
