"""Holds the process's recorder, for the calls to passlight in users' own code."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from passlight.recorder.core import Recorder

recorder: "Recorder | None" = None
wake: Callable[[], None] | None = None
"""Starts the session that the environment asks for, if it has not started yet."""


def current() -> "Recorder | None":
    """Returns the recorder, or None while tracing is off. It starts a session that is waiting."""
    if recorder is None and wake is not None:
        wake()
    return recorder


def for_users_code() -> "Recorder | None":
    """Returns the recorder, or None while Dynamo traces the caller, as it cannot trace
    a recorder.
    """
    running = current()
    if running is None or "torch._dynamo" not in sys.modules:
        return running
    if sys.modules["torch"].compiler.is_dynamo_compiling():
        return None
    return running
