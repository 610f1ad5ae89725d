"""The kind of step that running a program has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from passlight.probes.core.steps import Step
from passlight.probes.runtime.loaded_programs import LoadedProgram


@dataclass(eq=False, kw_only=True)
class ExecuteStep(Step):
    """One execution. Few are steps: the first, those with new inputs, failures and outliers."""

    method: str
    program: LoadedProgram
    inputs: Sequence[Any] | None
    """None where they were set by an earlier call."""
    is_new_input: bool = False
    """Whether the method has never had inputs of these shapes and strides."""
    has_run: bool = False
    """True if it became a step only afterwards, so that `before` comes late."""
