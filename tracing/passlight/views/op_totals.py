"""Adds up a run's op counts, and works out how many of its ops were delegated."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from passlight import text
from passlight.events import OpsCounted
from passlight.store.runs import Run, method_key


def counted(run: Run, stage: str) -> list[OpsCounted]:
    """Returns the last op counts at this stage, for each method of each lowering."""
    events = (event for event in run.events(OpsCounted) if event.stage == stage)
    return list({method_key(event): event for event in events}.values())


def total(counts: Iterable[Mapping[str, int] | None]) -> Counter[str]:
    """Adds up several counts by name."""
    return sum((Counter(count or {}) for count in counts), Counter[str]())


@dataclass(frozen=True)
class Delegation:
    """How many ops lie inside delegates and outside, and the delegate calls by backend."""

    inside: int
    outside: int
    delegates: Counter[str]

    @classmethod
    def of(cls, run: Run) -> "Delegation | None":
        """Builds the view. Returns None if the run has no counts of a lowered program."""
        lowered = counted(run, "lowered")
        inside = total(event.delegated for event in lowered).total()
        outside = total(event.counts for event in lowered).total()
        delegates = total(event.delegates for event in lowered)
        if not inside + outside:
            return None
        return cls(inside, outside, delegates)

    @property
    def share(self) -> float:
        """The fraction of ops that are delegated."""
        return self.inside / (self.inside + self.outside)

    def __str__(self) -> str:
        parts = [
            text.plural(count, f"{backend} partition") for backend, count in self.delegates.items()
        ]
        where = f", in {' and '.join(parts)}" if parts else ""
        # The percentage is rounded down, so that one fallback among thousands never reads as 100%.
        percent = int(100 * self.share)
        return f"{self.inside:,} of {self.inside + self.outside:,} ops ({percent}%){where}"
