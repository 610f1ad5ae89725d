"""The list of events. A new one is added here, and is then read, checked and documented."""

from passlight.events.accuracy import (
    Evaluation,
    KitSaved,
    Mismatch,
    NumericsCompared,
    QuantizationSite,
)
from passlight.events.common import Event
from passlight.events.compiling import (
    Fallback,
    GraphDumped,
    MemoryPlanned,
    OpsCounted,
    ProgramWritten,
)
from passlight.events.diagnoses import Applied, Diagnosis, Reproducer, Trial
from passlight.events.problems import (
    CheckFailure,
    Failure,
    ProbeUnavailable,
    ProcessDied,
    RunWarning,
)
from passlight.events.span_fields import Span, SpanStart
from passlight.events.timings import GenerationTiming, MethodTiming, OpTiming, ShapeTiming

_DECLARED: tuple[type[Event], ...] = (
    SpanStart,
    Span,
    OpsCounted,
    CheckFailure,
    Fallback,
    Failure,
    ProcessDied,
    RunWarning,
    GraphDumped,
    MemoryPlanned,
    ProgramWritten,
    OpTiming,
    MethodTiming,
    ShapeTiming,
    GenerationTiming,
    NumericsCompared,
    Mismatch,
    QuantizationSite,
    Evaluation,
    KitSaved,
    Trial,
    Reproducer,
    Diagnosis,
    Applied,
    ProbeUnavailable,
)
EVENTS = {event.NAME: event for event in _DECLARED}
