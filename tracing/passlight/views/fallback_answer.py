"""The view of a run's fallbacks, which the summary, `why`, `diff` and the page all show.

It says that no op fell back only if the ledger has no gap in that. Otherwise it gives the gap.
"""

from collections import Counter
from dataclasses import dataclass

from passlight import text
from passlight.events import RunWarning
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.coverage import Missing
from passlight.views.fallback_groups import FallbackGroup, timed_fallbacks
from passlight.views.hot_spot import hot_spot
from passlight.views.ledger.book import Ledger
from passlight.views.ledger.entries import Aspect
from passlight.views.op_totals import Delegation
from passlight.views.run_time import RunTime, delegated_share

_COSTLY_SHARE = 0.05
_LEAST_SHARE = 0.0005
"""A share of the run time below this is shown as 0.0%."""


def _unpartitioned_methods(run: Run) -> list[str]:
    warnings = run.events(RunWarning)
    return [warning.method or "" for warning in warnings if warning.code == "no_partitioner"]


def _why_none(ledger: Ledger) -> Missing | None:
    """Explains why a run has no fallback records. Returns None if truly no op fell back."""
    run = ledger.compiled
    if coverage.is_program(run):
        return coverage.compiled_elsewhere(run, Aspect.FALLBACKS)
    if run.recorded("check") and (unpartitioned := _unpartitioned_methods(run)):
        methods = text.some(dict.fromkeys(unpartitioned), 3)
        return Missing("Not reached", f"no op of {methods} was offered to a partitioner")
    return next(iter(ledger.gaps(Aspect.FALLBACKS)), None)


@dataclass(frozen=True)
class FallbackAnswer:
    """The ops that were left outside delegates, or why that is not known."""

    fallbacks: FallbackGroup
    """The fallbacks, without the ops that have custom kernels."""
    custom: FallbackGroup
    """Ops whose own kernel the user chose. They are no problem."""
    delegation: Delegation | None
    missing: Missing | None
    time: RunTime

    @classmethod
    def of(cls, ledger: Ledger) -> "FallbackAnswer":
        """Builds the view from the run that compiled the program, and the times of its calls."""
        compiled = ledger.compiled
        time = ledger.times
        fallbacks = timed_fallbacks(compiled, time.ops)
        delegation = Delegation.of(compiled)
        return cls(
            fallbacks.where(lambda fallback: not fallback.custom),
            fallbacks.where(lambda fallback: fallback.custom),
            delegation,
            None if fallbacks else _why_none(ledger),
            time,
        )

    def share(self, group: FallbackGroup) -> str | None:
        """Formats the group's share of the run time, as in `42.9%`, if that is known."""
        run_ns = self.time.op_ns
        if group.total_ns is None or not run_ns:
            return None
        return f"{group.total_ns / run_ns:.1%}"

    def is_negligible(self, group: FallbackGroup) -> bool:
        """Whether the group was timed, and takes too little of the run time to deserve a hint."""
        return group.total_ns is not None and group.total_ns < _LEAST_SHARE * self.time.op_ns

    def lacks_advice(self, group: FallbackGroup) -> bool:
        """Whether the group is known to be costly, and none of its fallbacks has a hint."""
        is_costly = (group.total_ns or 0) > _COSTLY_SHARE * self.time.op_ns
        return is_costly and group.hint is None

    @property
    def bottleneck(self) -> str | None:
        """A sentence on what takes most of the run time inside delegates, if any one thing does."""
        hottest = hot_spot(self.time)
        return hottest.words if hottest and hottest.is_news else None

    @property
    def headline(self) -> str:
        """One sentence on the fallbacks, which begins with their cost if that is known."""
        if not self.fallbacks:
            return str(self.missing or "No op fell back.")
        total = len(self.fallbacks)
        groups = self.fallbacks.by_subject()
        if (share := self.share(self.fallbacks)) is not None:
            cost = f"{share} of run time goes to {text.plural(total, 'fallback')}"
            if len(groups) == 1:
                return f"{cost}, from {groups[0].subject}."
            top = self.share(groups[0])
            if top is None:
                return f"{cost}."
            return f"{cost}, {top} to {groups[0].subject}."
        largest = max(groups, key=len)
        if len(groups) == 1:
            if total == 1:
                return f"The one fallback comes from {largest.subject}."
            return f"All {total} fallbacks come from {largest.subject}."
        if len(largest) == 1:
            subjects = text.some((group.subject for group in groups), 4)
            return f"{total} fallbacks, one from each of {subjects}."
        return f"{len(largest)} of the {total} fallbacks come from {largest.subject}."

    @property
    def notes(self) -> list[str]:
        """Footnotes on the custom kernels, and on what the timings show if records are missing."""
        notes = []
        if self.custom:
            share = self.share(self.custom)
            cost = f" ({share} of run time)" if share else ""
            notes.append(f"Custom kernels, as chosen{cost}: {text.counted(self.custom.ops, 3)}.")
        delegated = delegated_share(self.time.ops)
        if self.missing is not None and delegated is not None:
            outside = Counter[str]()
            for op in sorted(self.time.ops, key=lambda op: -op.ns):
                if op.timing.kind == "op":
                    outside[op.timing.place.op or op.timing.name] += op.ns
            names = text.some((name for name, _ in outside.most_common()), 3)
            if outside:
                notes.append(f"{1 - delegated:.1%} of run time was outside delegates, in {names}.")
            else:
                notes.append("No op ran outside a delegate in the calls that were timed.")
        return notes
