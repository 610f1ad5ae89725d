"""Keeps the findings that may turn out to be the cause of a later failure."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from passlight.events import Place
from passlight.explain.compile_errors import Explanation
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import SessionState, Tracing

_MOST_KEPT = 200


@dataclass(frozen=True)
class Suspect:
    """A finding about the model, with a test of whether a failure follows from it."""

    reason: str
    hint: str | None
    place: Place
    fits: Callable[[Step, Explanation], bool]
    """Is given the step that failed, and what its exception says. It must hold no tensor."""

    def blamed_for(self, explanation: Explanation) -> Explanation:
        """Returns a failure's explanation with this finding in front, and with its hint."""
        place = explanation.place if explanation.place.model_file else self.place
        reason = f"{self.reason}, which leads to {explanation.reason}"
        return replace(explanation, reason=reason, place=place, problem=None, hint=self.hint)


class Suspects(SessionState):
    """Owns the suspects. Comparisons add to them, and each failure asks them first."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._suspects = deque[Suspect](maxlen=_MOST_KEPT)

    def add(self, suspect: Suspect) -> None:
        """Keeps a finding for the failures to come."""
        self._suspects.append(suspect)

    def explain(self, step: Step, explanation: Explanation) -> Explanation:
        """Blames the latest finding that fits a failure. With none, the explanation stands."""
        for suspect in reversed(self._suspects):
            if suspect.fits(step, explanation):
                return suspect.blamed_for(explanation)
        return explanation
