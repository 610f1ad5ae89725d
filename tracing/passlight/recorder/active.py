"""The process's recorder, for the calls that users sprinkle through their own code."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from passlight.recorder.core import Recorder

recorder: "Recorder | None" = None
wake: Callable[[], None] | None = None
"""Starts the session that the environment asks for, if it has not started yet."""


def current() -> "Recorder | None":
    """The recorder, or None while tracing is off. Asking starts a session that is waiting to."""
    if recorder is None and wake is not None:
        wake()
    return recorder


def for_users_code() -> "Recorder | None":
    """None while Dynamo is tracing the caller: it cannot trace a recorder, and would say so."""
    found = current()
    if found is not None and "torch._dynamo" in sys.modules:
        return None if sys.modules["torch"].compiler.is_dynamo_compiling() else found
    return found
