"""One call of a patched function, as a watcher sees it."""

from collections.abc import Callable
from typing import Any


class Call:
    """One call of a patched target.

    Before the call a watcher may replace `function`, `args` or `kwargs`, and after it `result`.
    `error` is the exception that the target raised, which the watcher can see but not change.
    """

    __slots__ = ("args", "error", "function", "is_made", "kwargs", "name", "result")

    def __init__(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.name = name
        self.function: Callable[..., Any] = function
        self.args: tuple[Any, ...] = args
        self.kwargs = kwargs
        self.result: Any = None
        self.error: BaseException | None = None
        self.is_made = False
        """Whether a shortcut has already made the call."""

    def make(self) -> None:
        """Calls the target for a shortcut, and keeps its result or its exception."""
        self.is_made = True
        try:
            self.result = self.function(*self.args, **self.kwargs)
        except BaseException as error:
            # Without this frame, the traceback is the one that the user would have had.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            self.error = error

    def argument(self, position: int, *names: str) -> Any:
        """The argument at `position`, or else under one of `names`, or else the first keyword."""
        if position < len(self.args):
            return self.args[position]
        for name in names or self.kwargs:
            if name in self.kwargs:
                return self.kwargs[name]
        return None
