"""Works out how long each stage of compiling and loading took."""

from collections import Counter

from passlight.events.span_fields import STAGE_KINDS
from passlight.store.runs import Run


def time_by_stage(run: Run) -> Counter[str]:
    """Returns each stage's time, without the stages inside it and passlight's own work."""
    times = Counter[str]()
    for span in run.spans:
        if span.kind in STAGE_KINDS and not span.internal:
            outer = [
                above
                for above in run.ancestry(span)[:-1]
                if above.kind not in ("run", "user", "pass")
            ]
            took = span.duration_ns - (span.own_ns or 0)
            times[span.name] += took
            if outer:
                times[outer[-1].name] -= took
    return +times
