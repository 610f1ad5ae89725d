"""A function that returned False while a check ran."""

from dataclasses import dataclass
from types import FrameType
from typing import Any


@dataclass(frozen=True)
class Return:
    frame: FrameType
    line: int
    caller: FrameType | None
    caller_line: int
    snapshot: dict[str, Any] | None
    """A generator's variables, which change after it yields. A function's stay in its frame."""

    @property
    def variables(self) -> dict[str, Any]:
        return {**self.frame.f_globals, **(self.snapshot or self.frame.f_locals)}
