"""The few lines that a failure, a mismatch or a warning gets, on the console and in `why`."""

import os
import re
import shlex

from rich.text import Text

from passlight import text
from passlight.events import Failure, Mismatch, Place, ProbeUnavailable, RunWarning
from passlight.graphs.places import frames_of
from passlight.reports.screen import line

_DECORATOR = re.compile(r"wrapper|wrapped|decorate")


def detail(label: str, words: str, style: str = "") -> Text:
    """One labelled line of a block."""
    return line((f"  {label:<5}", "dim"), (words, style), width=None)


def nearest_caller(place: Place) -> str | None:
    """Such as `model.py:30 in forward`: what called this line's function, decorators apart."""
    for frame in reversed(frames_of(place)[:-1]):
        if not _DECORATOR.search(frame.function):
            return f"{os.path.basename(frame.file)}:{frame.line} in {frame.function}"
    return None


def _place_and_hint(event: Failure | RunWarning | Mismatch) -> list[Text]:
    place, lines = event.place, []
    if place.op:
        module = f" in {place.module}" if place.module else ""
        lines.append(detail("op", place.op + module))
    elif place.module:
        lines.append(detail("in", place.module))
    if place.model_file:
        source = f"{text.path(place.model_file)}:{place.model_line}"
        caveat = text.caveat(place.line_from)
        lines.append(detail("at", f"{source}{caveat}  {place.model_code or ''}", "cyan"))
    if caller := nearest_caller(place):
        lines.append(detail("from", caller))
    if event.hint:
        lines.append(detail("try", event.hint, "green"))
    return lines


def failure_block(failure: Failure, lead: str = "", tally: str = "") -> list[Text]:
    """What failed, why, at which line, and what to try. `lead` begins the first line."""
    method = f" ({failure.method})" if failure.method else ""
    title = line(lead, (f"failed in {failure.failed_in}{method}", "bold red"), tally)
    lines = [title, detail("why", failure.reason)]
    if failure.file:
        lines.append(detail("pass", f"{text.path(failure.file)}:{failure.line}", "cyan"))
    lines += _place_and_hint(failure)
    if failure.dump:
        lines.append(
            detail("dump", f"passlight graph {shlex.quote(os.path.basename(failure.dump))}")
        )
    return lines


def mismatch_title(mismatch: Mismatch) -> str:
    """Such as `wrong numbers in a portable kernel (forward): the output has 3 NaNs`."""
    where = {
        "input": "from an input",
        "state": "from the state",
        "quantization": "from quantization",
        "pass": f"after {mismatch.pass_name or 'to_executorch'}",
        "delegate": f"in {mismatch.backend}",
        "kernel": "in a portable kernel",
    }.get(mismatch.source, f"from {mismatch.source}")
    method = f" ({mismatch.method})" if mismatch.method else ""
    return f"wrong numbers {where}{method}" + (f": {mismatch.effect}" if mismatch.effect else "")


def mismatch_block(mismatch: Mismatch, lead: str = "") -> list[Text]:
    """The same for wrong numbers."""
    title = line(lead, (mismatch_title(mismatch), "bold red"), width=None)
    return [title, detail("why", mismatch.reason), *_place_and_hint(mismatch)]


def warning_text(warning: RunWarning | ProbeUnavailable) -> str:
    """What a warning says."""
    if isinstance(warning, ProbeUnavailable):
        return f"probe {warning.probe} is unavailable: {warning.reason}"
    return warning.reason


def warning_block(
    warning: RunWarning | ProbeUnavailable, lead: str = "", tally: str = ""
) -> list[Text]:
    """A warning, with its line and hint where it has them, between `lead` and `tally`."""
    details = _place_and_hint(warning) if isinstance(warning, RunWarning) else []
    title = line(lead, ("warning: ", "yellow"), warning_text(warning), (tally, "dim"), width=None)
    return [title, *details]
