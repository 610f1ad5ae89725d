"""Tries the advice for one problem: each on the shrunk piece, and then on the whole program.

A change may only uncover a second problem. That one is then diagnosed in the changed program, and
a cure of it is shown together with the change.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from passlight import text
from passlight.advice.changes import Change
from passlight.advice.recipes import EXPORT, PARTITIONER
from passlight.advice.situations import Situation
from passlight.events import Place, Trial
from passlight.events.common import NOWHERE
from passlight.events.diagnoses import About, TrialOutcome
from passlight.experiments.other_sizes import calls_at_another_size, example_calls, real_calls
from passlight.experiments.outcomes import Outcome
from passlight.experiments.replays import Replayer
from passlight.experiments.shrinking import Shrunk
from passlight.findings import Advice
from passlight.graphs.places import line_of
from passlight.running.symptoms import RUNTIME, Symptom

_MOST_CURES = 2
_MOST_STEPS = 4
"""How many changes one cure may have, each for a problem that the one before it uncovered."""
_MOST_LEADS = 3
"""From how many changes for one problem the search goes on to the next problem."""
_CLOSE_DB = 40.0
"""A change that leaves wrong numbers has helped only if they are at least this close."""
_MANY_OPS = 64
_MANY_BYTES = 64 << 20
"""A program with more ops or bytes compiles slowly, so one cure is enough for it.

Its size decides, and not the clock, so that a busy machine gives the same answer.
"""
_EXPORT_ONLY = Change("", "pass", exports_again=True)


@dataclass(frozen=True)
class Step:
    """A change, with the problem that it was made for."""

    change: Change
    symptom: Symptom
    is_needed: bool
    """Whether it was seen to remove that problem, and not only to put another in its way."""


@dataclass(frozen=True)
class Behind:
    """What was found out about the problem that a change has uncovered."""

    place: Place = NOWHERE
    best: Trial | None = None
    """The trial that got furthest. It has the code of all the steps so far."""


GoOn = Callable[[Sequence[Step], Symptom], Behind]
"""Diagnoses the problem that the program has after these steps."""


@dataclass(frozen=True)
class _Tried:
    """A change that has been tried, with what came of that."""

    advice: Advice
    change: Change
    outcome: Outcome
    has_cured_the_piece: bool


@dataclass
class Curer:
    """Tries the advice for one problem, and makes a `trial` record of each try."""

    replayer: Replayer
    about: About
    situation: Situation
    shrunk: Shrunk | None
    whole: Outcome
    """The outcome of the unchanged program."""
    go_on: GoOn
    steps: Sequence[Step] = ()
    """The changes that led to this problem, which the replayer has made already."""

    def __post_init__(self) -> None:
        assert self.situation.symptom is not None
        self._symptom = self.situation.symptom
        self._other_size = list(calls_at_another_size(self.replayer.recipe))
        self._is_large = False
        self._leads = 0

    def _on_whole(self, code: str, change: Change) -> Outcome:
        recipe = self.replayer.recipe
        # A new export has examples of its own, which may be of another form.
        examples = [] if change.parts[0].exports_again else example_calls(recipe)
        calls = [*(self.situation.calls or examples), *real_calls(recipe), *self._other_size]
        outcome = self.replayer.whole(f"{code}, on the whole program", calls, change)
        self._is_large |= len(outcome.lowered) > _MANY_OPS
        self._is_large |= (outcome.size_bytes or 0) > _MANY_BYTES
        return outcome

    def _try(self, advice: Advice, change: Change) -> _Tried:
        """Tries a change on the piece, and if it cures that, on the whole program.

        A change that goes before export can only be tried on the whole program.
        """
        shrunk = self.shrunk
        if shrunk is None or change.parts[0].exports_again:
            return _Tried(advice, change, self._on_whole(advice.name, change), False)
        name = f"{advice.name}, on the piece"
        outcome = self.replayer.piece(name, shrunk.method, shrunk.piece, change)
        if not outcome.is_cured:
            return _Tried(advice, change, outcome, False)
        outcome = self._on_whole(advice.name, change)
        while self._symptom.is_like(outcome.symptom) and change.wider is not None:
            change = change.wider
            outcome = self._on_whole(advice.name, change)
        return _Tried(advice, change, outcome, True)

    def _is_idle(self, change: Change, screened: Outcome) -> bool:
        """Whether a change left the graphs, and what the partitioners took, as they were."""
        unchanged = self.shrunk.outcome if self.shrunk else self.whole
        if screened.footprints != unchanged.footprints:
            return False
        # Of all that a stage is given, only its partitioners leave footprints.
        seen = {PARTITIONER} if any(one.is_partitioned for one in screened.footprints) else set()
        return all(part.keywords <= seen and not part.exports_again for part in change.parts)

    def _verdict(self, tried: _Tried) -> tuple[TrialOutcome, str]:
        outcome = tried.outcome
        if outcome.has_built:
            return "cured", f"it builds; {outcome.obstacle}"
        if outcome.obstacle:
            return "skipped", outcome.obstacle
        if outcome.symptom is None:
            sizes = ", at a second size too" if self._other_size else ""
            stages = self.replayer.recipe.stages
            is_meant_to_delegate = any(stage.keywords.get(PARTITIONER) for stage in stages)
            is_all_portable = is_meant_to_delegate and outcome.partitions == 0
            price = ", but nothing is delegated" if is_all_portable else ""
            return "cured", f"it builds, runs and matches PyTorch{sizes}{price}"
        if not self._symptom.is_like(outcome.symptom):
            return "worse", f"it then {outcome.symptom.words}"
        if not tried.has_cured_the_piece and self._is_idle(tried.change, outcome):
            return "skipped", "it matches no node, and so changes nothing"
        return "no_effect", "the problem stays"

    def _is_hidden_by_export(self, change: Change) -> bool:
        """Whether the change exports again, and that alone takes the problem away."""
        was_exported = all(method.program for method in self.replayer.recipe.methods.values())
        if not change.parts[0].exports_again or not was_exported or self.situation.is_refused_call:
            return False
        return not self._symptom.is_like(self._on_whole("exporting again", _EXPORT_ONLY).symptom)

    def _numbered(self, reason: str) -> str:
        """Says which step a reason is about, if there were earlier ones."""
        return f"after step {len(self.steps) + 1} {reason}" if self.steps else reason

    def _trial(self, tried: _Tried) -> Trial:
        verdict, reason = self._verdict(tried)
        if verdict == "cured" and self._is_hidden_by_export(tried.change):
            verdict = "skipped"
            reason = "exporting again with no change already hides the problem"
        reason = self._numbered(reason)
        change = _together([*(step.change for step in self.steps), tried.change])
        trial = change.trial(self.about, tried.advice.name, verdict, reason)
        if verdict != "cured":
            return trial
        return replace(
            trial,
            partitions_before=self.whole.partitions,
            partitions_after=tried.outcome.partitions,
            size_before_bytes=self.whole.size_bytes,
            size_after_bytes=tried.outcome.size_bytes,
        )

    def _position(self, symptom: Symptom) -> int:
        """How far a program got before it went wrong. It is -1 if the change itself raised."""
        stages = [EXPORT, *(stage.name for stage in self.replayer.recipe.stages), RUNTIME]
        position = stages.index(symptom.stage) if symptom.stage in stages else -1
        return position + (symptom.kind == "wrong")

    def _is_lead(self, tried: _Tried) -> bool:
        """Whether a change has left the program with another problem, which may be cured too."""
        symptom = tried.outcome.symptom
        if symptom is None or self._position(symptom) < 0 or self.replayer.recipe.quantizing:
            return False
        known = [self._symptom, *(step.symptom for step in self.steps)]
        return tried.has_cured_the_piece or not any(old.is_like(symptom) for old in known)

    def _is_further(self, tried: _Tried) -> bool:
        """Whether a lead has got past this problem: on the piece, or by reaching a later stage."""
        assert tried.outcome.symptom is not None
        is_later = self._position(tried.outcome.symptom) > self._position(self._symptom)
        return tried.has_cured_the_piece or (is_later and self.shrunk is None)

    def _has_helped(self, tried: _Tried, place: Place) -> bool:
        """Whether the problem that a lead leaves, at this place, is a separate and lesser one."""
        symptom = tried.outcome.symptom
        assert symptom is not None
        if symptom.kind == "wrong":
            least_db = max(_CLOSE_DB, (self._symptom.sqnr_db or 0) + _CLOSE_DB / 2)
            return self._is_further(tried) and (symptom.sqnr_db or 0) >= least_db
        if self._symptom.is_like(symptom) or self._position(symptom) < self._position(
            self._symptom
        ):
            return tried.has_cured_the_piece and self._symptom.kind != "wrong"
        lines = {text.model_line(line_of(row.node)) for row in self.situation.ops}
        is_elsewhere = bool(lines and place.model_file) and text.model_line(place) not in lines
        is_past = self._is_further(tried) or is_elsewhere
        return tried.has_cured_the_piece or (is_past and not tried.advice.is_last_resort)

    def _followed(self, tried: _Tried) -> Trial:
        """Goes on from a lead to the problem behind it, and gives the trial of all the steps."""
        symptom = tried.outcome.symptom
        assert symptom is not None
        trial = self._trial(tried)
        behind = Behind()
        self._leads += 1
        if self._leads <= _MOST_LEADS and len(self.steps) + 1 < _MOST_STEPS:
            step = Step(tried.change, self._symptom, self._is_further(tried))
            behind = self.go_on([*self.steps, step], symptom)
        then = _described(symptom, behind.place)
        best = behind.best
        if best is not None and best.partitions_after == 0 and PARTITIONER in tried.change.keywords:
            # To keep out op after op until none is left is only the last resort in disguise.
            return trial
        has_helped = self._has_helped(tried, behind.place)
        if best is not None and (best.outcome == "cured" or has_helped):
            reason = f"after step {len(self.steps) + 1} it {then}; {best.reason}"
            return replace(best, remedy=trial.remedy, reason=reason, place=trial.place)
        if has_helped:
            reason = f"it cures this problem, and the program then {then}, which no change cured"
            return replace(trial, outcome="improved", reason=self._numbered(reason))
        return trial

    def _results(self, advice: Advice, doubtful: list[_Tried]) -> Iterator[Trial]:
        """Tries one advice's changes until one helps. It adds to the leads that have to wait."""
        made = {part.snippet for step in self.steps for part in step.change.parts}
        for change in advice.changes_for(self.situation):
            if change.snippet in made:
                continue
            tried = self._try(advice, change)
            is_lead = self._is_lead(tried)
            if is_lead and not self._is_further(tried):
                doubtful.append(tried)
                continue
            trial = self._followed(tried) if is_lead else self._trial(tried)
            yield trial
            if trial.outcome in ("cured", "improved"):
                return

    def trials(self, cures: Sequence[Advice]) -> Iterator[Trial]:
        """Tries the advice, the mildest first, until enough of it has cured the problem.

        A change that only turns the problem into another is followed up if no mild advice helps.
        """
        helped = 0
        is_enough = False
        for is_last_resort in (False, True):
            doubtful: list[_Tried] = []
            for advice in (one for one in cures if one.is_last_resort is is_last_resort):
                for trial in () if is_enough else self._results(advice, doubtful):
                    yield trial
                    helped += trial.outcome in ("cured", "improved")
                is_costly = self._is_large or self._leads or self.steps
                is_enough = helped >= (1 if is_costly or is_last_resort else _MOST_CURES)
            for tried in doubtful:
                trial = self._trial(tried) if helped or is_last_resort else self._followed(tried)
                yield trial
                helped += trial.outcome in ("cured", "improved")
            if helped or not all(step.is_needed for step in self.steps):
                return


def _described(symptom: Symptom, place: Place) -> str:
    """Words a problem and its place, to follow `it`."""
    words = symptom.words
    if symptom.sqnr_db is not None and symptom.sqnr_db > 0:
        words = f"runs, {symptom.sqnr_db:.0f} dB from PyTorch"
    where = " at ".join(filter(None, [place.op, text.model_line(place)]))
    return f"{words}, from {where}" if where else words


def _together(changes: Sequence[Change]) -> Change:
    """One change that makes all of these.

    A part that sets a keyword was written from the value that the parts before it had left, and
    so takes their place.
    """
    if len(changes) > 1:
        numbered = enumerate(changes, 1)
        changes = [replace(one, words=f"Step {number}: {one.words}") for number, one in numbered]
    parts: list[Change] = []
    for part in (replace(one, then=None) for change in changes for one in change.parts):
        for old in list(parts):
            if old.keywords and old.stage == part.stage and old.keywords <= part.keywords:
                parts.remove(old)
                words = dict.fromkeys([old.words, part.words])
                part = replace(part, words=" ".join(words), own={**old.own, **part.own})
        parts.append(part)
    together = replace(parts[0], at=changes[0].at)
    for part in parts[1:]:
        together = together.followed_by(part)
    return together
