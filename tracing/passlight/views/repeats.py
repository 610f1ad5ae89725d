"""Groups equal warnings and failures, so that each is shown once, with how often it happened."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from passlight import text
from passlight.events import Failure, ProbeUnavailable, RunWarning
from passlight.store.runs import Run

P = TypeVar("P", bound=Failure | RunWarning | ProbeUnavailable)


@dataclass(frozen=True)
class Repeated(Generic[P]):
    """Records that say the same thing."""

    events: Sequence[P]

    @property
    def first(self) -> P:
        """The first of the records, which is shown for all of them."""
        return self.events[0]

    @property
    def tally(self) -> str:
        """Text such as ` (15 times)`, with the methods if they differ. Empty for a
        single record.
        """
        if len(self.events) == 1:
            return ""
        methods = dict.fromkeys(event.method for event in self.events if event.method)
        if len(methods) > 1:
            return f" ({len(self.events):,} times, in {text.some(methods, 3)})"
        return f" ({len(self.events):,} times)"


def sameness(event: Failure | RunWarning | ProbeUnavailable) -> Hashable:
    """Returns a key that is equal for records that differ only in their method or process."""
    if isinstance(event, ProbeUnavailable):
        return event.probe, event.reason
    reason = event.reason.replace(event.method or "", "")
    sort = event.failed_in if isinstance(event, Failure) else event.code
    return sort, reason, event.hint, event.place.model_file, event.place.model_line


def _repeated(events: Iterable[P]) -> list[Repeated[P]]:
    groups = defaultdict(list)
    for event in events:
        groups[sameness(event)].append(event)
    return list(map(Repeated, groups.values()))


def warnings_of(run: Run) -> list[Repeated[RunWarning | ProbeUnavailable]]:
    """Returns the run's distinct warnings, and then the probes that were off."""
    events: list[RunWarning | ProbeUnavailable] = [*run.events(RunWarning)]
    return _repeated([*events, *run.events(ProbeUnavailable)])


def failures_of(run: Run) -> list[Repeated[Failure]]:
    """Returns the run's distinct failures, in the order in which each last happened."""
    return sorted(_repeated(run.events(Failure)), key=lambda repeated: repeated.events[-1].time)
