"""What a run says of fallbacks: one view for the summary, `why`, its table, `diff` and the page.

That no op fell back is said only on evidence: a partitioner ran to its end, and what it left behind
was being recorded. Anything less is one of the answers of `coverage`.
"""

from collections import Counter
from dataclasses import dataclass

from passlight import text
from passlight.events import RunWarning, Span, WarningCode
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.coverage import Missing
from passlight.views.fallback_groups import FallbackGroup, timed_fallbacks
from passlight.views.op_totals import Delegation
from passlight.views.run_time import RunTime, delegated_share

_WHAT = "fallback records"


def _is_finished(run: Run, partition: Span) -> bool:
    steps = (span for span in run.ancestry(partition) if span.kind in ("stage", "partition"))
    return all(span.status == "ok" and not span.unfinished for span in steps)


def _why_none(run: Run, delegation: Delegation | None) -> Missing | None:
    """Why a run with no fallback records is no all-clear. None if it is one."""
    if delegation is not None and not delegation.outside:
        return None
    if not coverage.has_compiled(run) or not run.recorded("check"):
        return coverage.from_compiling(run, _WHAT, "check", "partitioning")
    bare = [
        each.method or ""
        for each in run.events(RunWarning)
        if each.code == WarningCode.NO_PARTITIONER
    ]
    if bare:
        methods = text.some(dict.fromkeys(bare), 3)
        return Missing("Not reached", f"no op of {methods} was offered to a partitioner")
    partitions = [
        span
        for span in run.spans
        if span.kind == "partition" and (run.method is None or span.method in (None, run.method))
    ]
    if not partitions:
        return coverage.from_compiling(run, _WHAT, "check", "partitioning")
    # The records are held back while another partitioner may still come.
    has_ended = run.root is not None and not run.root.unfinished
    were_written = has_ended or delegation is not None
    if not were_written or not all(_is_finished(run, span) for span in partitions):
        return coverage.not_reached(run, _WHAT, "finishing its lowering")
    return coverage.probes_off(run, _WHAT)


@dataclass(frozen=True)
class FallbackAnswer:
    """The ops that were left outside delegates, or why that is not known."""

    fallbacks: FallbackGroup
    """Without the custom ones."""
    custom: FallbackGroup
    """Ops whose own kernel the user chose. They are no problem."""
    delegation: Delegation | None
    missing: Missing | None
    time: RunTime

    @classmethod
    def of(cls, compiled: Run, time: RunTime) -> "FallbackAnswer":
        """From the run that compiled the program, and the times of any run that executed it."""
        found, delegation = timed_fallbacks(compiled, time.ops), Delegation.of(compiled)
        return cls(
            found.where(lambda each: not each.custom),
            found.where(lambda each: each.custom),
            delegation,
            None if found else _why_none(compiled, delegation),
            time,
        )

    def share(self, group: FallbackGroup) -> str | None:
        """Such as `42.9%`: the group's part of the run time, if that is known."""
        run_ns = self.time.op_ns
        return f"{group.total_ns / run_ns:.1%}" if group.total_ns is not None and run_ns else None

    @property
    def headline(self) -> str:
        """One sentence, which leads with the cost where that is known."""
        if not self.fallbacks:
            return str(self.missing or "No op fell back.")
        total, groups = len(self.fallbacks), self.fallbacks.by_subject()
        if (share := self.share(self.fallbacks)) is not None:
            cost = f"{share} of run time goes to {text.plural(total, 'fallback')}"
            if len(groups) == 1:
                return f"{cost}, from {groups[0].subject}."
            top = self.share(groups[0])
            return f"{cost}, {top} to {groups[0].subject}." if top else f"{cost}."
        largest = max(groups, key=len)
        if len(groups) == 1:
            subject = "The one fallback comes" if total == 1 else f"All {total} fallbacks come"
            return f"{subject} from {largest.subject}."
        if len(largest) == 1:
            subjects = text.some((each.subject for each in groups), 4)
            return f"{total} fallbacks, one from each of {subjects}."
        return f"{len(largest)} of the {total} fallbacks come from {largest.subject}."

    @property
    def notes(self) -> list[str]:
        """Quiet lines: the custom kernels, and what the timings show where records are missing."""
        notes = []
        if self.custom:
            share = self.share(self.custom)
            cost = f" ({share} of run time)" if share else ""
            notes.append(f"Custom kernels, as chosen{cost}: {text.counted(self.custom.ops, 3)}.")
        delegated = delegated_share(self.time.ops)
        if self.missing is not None and delegated is not None:
            outside = Counter[str]()
            for op in sorted(self.time.ops, key=lambda each: -each.ns):
                if op.timing.kind == "op":
                    outside[op.timing.place.op or op.timing.name] += op.ns
            names = text.some((name for name, _ in outside.most_common()), 3)
            if outside:
                notes.append(f"{1 - delegated:.1%} of run time was outside delegates, in {names}.")
            else:
                notes.append("No op ran outside a delegate in the calls that were timed.")
        return notes
