"""Where a run stopped, when no `failure` event says so."""

from dataclasses import dataclass
from typing import Literal

from passlight.events import Failure, Span
from passlight.profiling.sampling import FIRST_WITH_SPAN
from passlight.store.runs import Run


@dataclass(frozen=True)
class Stop:
    """A span that never ended, or that the script's own exception ended."""

    event: Literal["unfinished", "error"]
    failed_in: str
    reason: str


def stops(run: Run) -> list[Stop]:
    """The innermost spans at which the run stopped. With threads there may be several."""
    broken = [span for span in run.spans if span.unfinished]
    if not broken and not run.events(Failure):
        broken = [s for s in run.spans if s.status == "error" and s.kind in ("run", "user")]
    parents = {span.parent_span_id for span in broken}
    return [
        Stop("unfinished" if span.unfinished else "error", span.name, _reason(run, span))
        for span in broken
        if span.span_id not in parents
    ]


def _reason(run: Run, span: Span) -> str:
    path = " > ".join(each.name for each in run.ancestry(span))
    if not span.unfinished:
        return f"{span.exception_type} in {path}: {span.exception_message or ''}".removesuffix(": ")
    if span.kind != "run":
        return f"The run has not ended: it is in, or died in, {path}."
    ended = [each for each in run.children(span) if not each.unfinished]
    after = f", after {ended[-1].name}" if ended else ""
    has_unseen = any((each.execution or 0) >= FIRST_WITH_SPAN for each in run.spans)
    also = ", or an execution that has no span" if has_unseen else ""
    return f"The run has not ended: it is in, or died in, the script's own code{after}{also}."
