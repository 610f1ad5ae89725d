"""The base class of observers that note what a step was asked for, and check its result."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from passlight.events import RunWarning
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing

Asked = TypeVar("Asked")


class Comparison(Observer, Generic[Asked]):
    """An observer that compares what went into a step with what came out, and warns.

    A subclass defines `note` and `compare`. Neither sees work on a hidden graph. A warning is
    recorded inside its step, which gives it the stage, and only once. Inner steps end first, so
    that stage is the first one at which the thing changed.
    """

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._asked: dict[Step, Asked] = {}

    def note(self, step: Step) -> Asked | None:
        """Returns what is asked of a step that is about to run, or None to skip the step."""
        raise NotImplementedError

    def compare(self, step: Step, asked: Asked) -> Iterable[RunWarning]:
        """Gives a warning, with its line and hint, for each way in which the result differs."""
        raise NotImplementedError

    def before(self, step: Step) -> None:
        if not step.internal and (asked := self.note(step)) is not None:
            self._asked[step] = asked

    def after(self, step: Step) -> None:
        if step in self._asked:
            for warning in self.compare(step, self._asked.pop(step)):
                self.recorder.warn(warning)

    def failed(self, step: Step, error: BaseException) -> None:
        self._asked.pop(step, None)
