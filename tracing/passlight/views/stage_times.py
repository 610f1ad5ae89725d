"""Works out how long each stage of compiling and loading took."""

from collections import Counter

from passlight.events.span_fields import STAGE_KINDS
from passlight.store.runs import Run


def time_by_stage(run: Run) -> Counter[str]:
    """Each stage's time outside the stages within it, and without passlight's own."""
    times = Counter[str]()
    for span in run.spans:
        if span.kind in STAGE_KINDS and not span.internal:
            outer = [s for s in run.ancestry(span)[:-1] if s.kind not in ("run", "user", "pass")]
            took = span.duration_ns - (span.own_ns or 0)
            times[span.name] += took
            if outer:
                times[outer[-1].name] -= took
    return +times
