"""Ties each measured gain to the model lines that it changes, and to the fallbacks on them."""

from dataclasses import dataclass

from passlight.events import Fallback, Place, Trial
from passlight.events.diagnoses import ChangedLine
from passlight.views.experiment_results import Experiments
from passlight.views.fallback_groups import FallbackGroup

TIMED_APART = (
    "Each trial times the program with and without its change, in turns and apart from your "
    "script. The machine's load differs from one trial to the next, so compare only the two times "
    "of one trial."
)


@dataclass(frozen=True)
class Gain:
    """A change that made a program faster, smaller or more accurate."""

    number: int
    """Its position among the gains of the run."""
    trial: Trial

    @property
    def _changed(self) -> list[ChangedLine]:
        """The lines that it changes. A trial that lists none has the first as its place."""
        return list(self.trial.changed_lines or [ChangedLine(origin="", place=self.trial.place)])

    @property
    def lines(self) -> list[Place]:
        """One place for each model line that it changes."""
        places = (line.place for line in self._changed if line.place.model_file)
        return list({(place.model_file, place.model_line): place for place in places}.values())

    def changes(self, fallback: Fallback) -> bool:
        """Whether it rewrites the call that this fallback came from."""
        trial = self.trial
        is_same_program = (trial.process, trial.program) == (fallback.process, fallback.program)
        is_same_method = is_same_program and trial.method in (None, fallback.method)
        if trial.about != "speed" or not is_same_method:
            return False
        place = fallback.place
        return place.model_file is not None and any(
            (line.place.model_file, line.place.model_line) == (place.model_file, place.model_line)
            and line.origin in ("", fallback.origin)
            for line in self._changed
        )


def gains_of(experiments: Experiments) -> list[Gain]:
    """Returns the gains of every program, with the best of each program first."""
    trials = [trial for tuning in experiments.tunings for trial in tuning.gains]
    return [Gain(number, trial) for number, trial in enumerate(trials)]


def gain_for(group: FallbackGroup, gains: list[Gain]) -> Gain | None:
    """Returns the best gain that rewrites most of the group's fallbacks, if there is one."""
    return next((gain for gain in gains if 2 * len(group.where(gain.changes)) > len(group)), None)
