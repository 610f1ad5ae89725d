"""Fills in the fields that records of released versions lack, as a run is read.

This is the only place that may decide anything on the English in a record.
"""

from collections.abc import Sequence
from dataclasses import replace

from passlight.events import (
    Diagnosis,
    Event,
    Failure,
    Mismatch,
    NumericsCompared,
    OpTiming,
    Reproducer,
    RunWarning,
    Span,
    Trial,
)
from passlight.events.accuracy import Subject
from passlight.store.disproved import Advised

DELIVERY_FIELDS = {"refused": False, "warnings": ()}
"""The fields that an old `delivery.json` lacks."""
_ADVICE_BY_PHRASE = {
    "constant_prop_pass": "fold_constants",
    "attention written with torch.bmm": "attention_as_bmm",
    "layer_norm is not supported whole": "layer_norm_as_means",
}
"""The old hints that `diagnose` could also try, with the name of their trials."""


def _subject_of(compared: NumericsCompared) -> Subject:
    if compared.inputs == "no input":
        return "weights"
    if compared.name.startswith("call ") or compared.name == "the script's calls":
        return "call"
    if compared.source == "quantization":
        return "float"
    if ".pte" in compared.name:
        return "program"
    return "stage"


def _advice_of(hint: str) -> str:
    """Names an old hint. One that had no trial is known by its own words."""
    return next((name for phrase, name in _ADVICE_BY_PHRASE.items() if phrase in hint), hint)


class OldRecords:
    """Completes the records of one event file, which it must be given in their order.

    An old failure, mismatch or fallback gets no `code`, since its words do not settle one.
    """

    def __init__(self) -> None:
        self._problems = 0
        self._latest_ids: dict[str | None, str | None] = {}
        """For each reason, the id of the last problem that had it."""

    def completed(self, event: Event) -> Event:
        """Returns the event with its `subject`, `advice` and `problem_id`."""
        if isinstance(event, NumericsCompared) and event.subject is None:
            return replace(event, subject=_subject_of(event))
        if isinstance(event, Advised) and event.hint and event.advice is None:
            event = replace(event, advice=_advice_of(event.hint))
        if isinstance(event, Failure | Mismatch | RunWarning):
            self._problems += 1
            if event.problem_id is None:
                event = replace(event, problem_id=f"{event.process}:{self._problems}")
            self._latest_ids[event.reason] = event.problem_id
        elif isinstance(event, Trial | Reproducer | Diagnosis) and event.problem_id is None:
            return replace(event, problem_id=self._latest_ids.get(event.problem))
        return event


def completed_root(root: Span, spans: Sequence[Span], timings: Sequence[OpTiming]) -> Span:
    """Returns a run's root span with `ingested`, and with the word `latency` where that held.

    A device's calls are rebased to another clock, and a kernel log has no instructions. The word
    `runtime` once timed the methods that `latency` times today.
    """
    is_rebased = any(span.rebased for span in spans if span.kind in ("load", "execute"))
    is_kernel_log = timings and all(timing.instruction is None for timing in timings)
    if root.ingested is None and (is_rebased or is_kernel_log):
        root = replace(root, ingested="profile")
    if root.verbose and "runtime" in root.verbose and "latency" not in root.verbose:
        root = replace(root, verbose=(*root.verbose, "latency"))
    return root
