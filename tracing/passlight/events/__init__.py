"""Every event of a run, declared once, as a frozen dataclass.

The recorder writes these classes, the store reads them back, and docs/events.md is generated from
them. An event's docstring says when it is written, and each field's annotation what it means.
"""

from passlight.events.accuracy import (
    Evaluation,
    KitSaved,
    Mismatch,
    NumericsCompared,
    QuantizationSite,
)
from passlight.events.catalog import EVENTS
from passlight.events.common import Context, Event, ExceptionInfo, Place, UserEvent
from passlight.events.compiling import (
    CAUSES,
    STAGES,
    Cause,
    Fallback,
    GraphDumped,
    MemoryPlanned,
    OpsCounted,
    PlannedTensor,
    ProgramWritten,
    Verdict,
)
from passlight.events.diagnoses import Diagnosis, Reproducer, Trial
from passlight.events.problems import (
    CheckFailure,
    Failure,
    ProbeUnavailable,
    ProcessDied,
    RunWarning,
)
from passlight.events.span_fields import (
    KINDS,
    CompileLink,
    GraphChange,
    Kind,
    Span,
    SpanDetails,
    SpanStart,
)
from passlight.events.timings import (
    Durations,
    GenerationTiming,
    MethodTiming,
    OpTiming,
    ShapeTiming,
    TimedOp,
)

__all__ = [
    "CAUSES",
    "EVENTS",
    "KINDS",
    "STAGES",
    "Cause",
    "CheckFailure",
    "CompileLink",
    "Context",
    "Diagnosis",
    "Durations",
    "Evaluation",
    "Event",
    "ExceptionInfo",
    "Failure",
    "Fallback",
    "GenerationTiming",
    "GraphChange",
    "GraphDumped",
    "Kind",
    "KitSaved",
    "MemoryPlanned",
    "MethodTiming",
    "Mismatch",
    "NumericsCompared",
    "OpTiming",
    "OpsCounted",
    "Place",
    "PlannedTensor",
    "ProbeUnavailable",
    "ProcessDied",
    "ProgramWritten",
    "QuantizationSite",
    "Reproducer",
    "RunWarning",
    "ShapeTiming",
    "Span",
    "SpanDetails",
    "SpanStart",
    "TimedOp",
    "Trial",
    "UserEvent",
    "Verdict",
]
