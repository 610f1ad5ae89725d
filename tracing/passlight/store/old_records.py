"""Fills in the fields that records of released versions lack, as a run is read.

This is the only place that may decide anything on the English in a record.
"""

from dataclasses import replace

from passlight.events import NumericsCompared
from passlight.events.accuracy import Subject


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


def with_subject(compared: NumericsCompared) -> NumericsCompared:
    """Returns the comparison with its `subject`, which an old record gives only in words."""
    if compared.subject is not None:
        return compared
    return replace(compared, subject=_subject_of(compared))
