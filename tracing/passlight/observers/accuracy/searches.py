"""Runs the searches of `numerics` within their time budget, and records what they find."""

import time
from collections.abc import Callable, Iterable

from passlight import text
from passlight.events import Event, Mismatch, RunWarning, WarningCode
from passlight.numerics import isolation
from passlight.numerics.findings import Finding, Progress
from passlight.numerics.runnables import Weights
from passlight.probes.core import wrappers
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.recorder import active

_PROGRESS_EVERY = 5.0


class Searches(SessionState):
    """Runs each search in a fork. All of a script's searches share one time budget."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.weights = Weights()
        self._seconds_left = self.recorder.settings.numerics_timeout
        self._known: set[object] = set()
        self._shown = 0.0

    def run(
        self, first: Progress, search: Callable[[], Iterable[Finding]], program: object = None
    ) -> list[Event]:
        """Runs a search, records its findings, and gives them.

        `first` is recorded as skipped if no work is begun. A root cause is recorded only once for
        each `program`.
        """

        def untraced() -> Iterable[Finding]:
            wrappers.active = active.recorder = None
            return search()

        began = self._shown = time.monotonic()
        work = first
        made: list[Event] = []
        try:
            if self._seconds_left <= 0:
                raise isolation.TimedOut
            for finding in isolation.in_fork(untraced, self._seconds_left):
                if isinstance(finding, Progress):
                    self._show(work := finding)
                elif self._is_new(finding, program):
                    made.append(finding)
                    self.recorder.emit(finding)
        except isolation.TimedOut:
            budget = f"PASSLIGHT_NUMERICS_TIMEOUT ({self.recorder.settings.numerics_timeout:g} s)"
            self.recorder.emit(work.skipped(f"{budget} ran out before this and all that follows"))
        except isolation.Crashed as error:
            reason = f"running {work.name} in PyTorch crashed ({error}); the script is unharmed"
            self.recorder.emit(work.skipped(reason))
            self.recorder.warn(
                RunWarning(method=work.method, code=WarningCode.CANNOT_RUN, reason=reason)
            )
        except (isolation.Raised, OSError) as error:
            if self.recorder.settings.strict:
                raise
            self.recorder.emit(work.skipped(f"passlight could not do it: {error}"))
        finally:
            self._seconds_left -= time.monotonic() - began
        return made

    def _is_new(self, finding: Event, program: object) -> bool:
        if not isinstance(finding, Mismatch):
            return True
        place = finding.place
        where = (
            (place.op, place.model_file, place.model_line) if place.model_file else finding.reason
        )
        key = (
            program if finding.source != "quantization" else None,
            finding.source,
            finding.pass_name,
            where,
        )
        is_new = key not in self._known
        self._known.add(key)
        return is_new

    def _show(self, work: Progress) -> None:
        if (
            time.monotonic() - self._shown > _PROGRESS_EVERY
            and "console" in self.recorder.settings.export
        ):
            self._shown = time.monotonic()
            text.say(f"numerics: {work.name} …")
