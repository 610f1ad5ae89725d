"""Notes every function that returns False while a check runs."""

import inspect
import sys
from types import FrameType
from typing import Any

from passlight.explain.conditions import Return
from passlight.probes.core.wrappers import is_wrapper_frame


def _is_refusal(result: object) -> bool:
    """Returns whether a result is False, or a tuple that begins with False."""
    return result is False or (type(result) is tuple and len(result) > 0 and result[0] is False)


class ReturnLog:
    """A context manager that notes each function which returns False inside it.

    It watches the check's one real run, so nothing is run twice. It takes the profiling hook,
    which debuggers and coverage do not use. When a profiler has that hook, it borrows the
    tracing hook, and hands it back as it was.
    """

    def __init__(self) -> None:
        self.returns: list[Return] = []
        self._as_profiler = sys.getprofile() is None
        self._displaced = sys.gettrace()

    def __enter__(self) -> "ReturnLog":
        if self._as_profiler:
            sys.setprofile(self._on_event)
        else:
            sys.settrace(self._on_call)
        return self

    def __exit__(self, *_: object) -> None:
        if self._as_profiler:
            sys.setprofile(None)
        else:
            sys.settrace(self._displaced)

    def _on_call(self, frame: FrameType, event: str, result: object) -> Any:
        frame.f_trace_lines = False
        self._on_event(frame, event, result)
        return self._on_call

    def _on_event(self, frame: FrameType, event: str, result: object) -> None:
        if event == "return" and _is_refusal(result) and not is_wrapper_frame(frame):
            caller = frame.f_back
            while caller is not None and is_wrapper_frame(caller):
                caller = caller.f_back
            generator = frame.f_code.co_flags & inspect.CO_GENERATOR
            snapshot = dict(frame.f_locals) if generator else None
            line = caller.f_lineno if caller else 0
            self.returns.append(Return(frame, frame.f_lineno, caller, line, snapshot))
