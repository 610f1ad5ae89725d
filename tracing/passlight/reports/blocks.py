"""The few lines that a failure, a mismatch or a warning gets, on the console and in `why`."""

from rich.text import Text

from passlight import text
from passlight.events import Failure, Mismatch, Place, ProbeUnavailable, RunWarning
from passlight.reports.page import line

_BORROWED = {"neighbour": "its neighbour's line", "replaced": "the line of the op that it replaced"}


def detail(label: str, words: str, style: str = "") -> Text:
    """One labelled line of a block."""
    return line((f"  {label:<5}", "dim"), (words, style), width=None)


def caveat(place: Place) -> str:
    """Such as ` (its neighbour's line)`, where a line is derived. Otherwise empty."""
    return f" ({_BORROWED.get(place.line_from, 'a derived line')})" if place.line_from else ""


def _place_and_hint(event: Failure | RunWarning | Mismatch) -> list[Text]:
    place, lines = event.place, []
    if place.op:
        module = f" in {place.module}" if place.module else ""
        lines.append(detail("op", place.op + module))
    elif place.module:
        lines.append(detail("in", place.module))
    if place.model_file:
        source = f"{text.path(place.model_file)}:{place.model_line}"
        lines.append(detail("at", f"{source}{caveat(place)}  {place.model_code or ''}", "cyan"))
    if event.hint:
        lines.append(detail("try", event.hint, "green"))
    return lines


def failure_block(failure: Failure, lead: str = "") -> list[Text]:
    """What failed, why, at which line, and what to try. `lead` begins the first line."""
    method = f" ({failure.method})" if failure.method else ""
    title = line(lead, (f"failed in {failure.failed_in}{method}", "bold red"))
    return [title, detail("why", failure.reason), *_place_and_hint(failure)]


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


def warning_block(warning: RunWarning | ProbeUnavailable, lead: str = "") -> list[Text]:
    """A warning, with its line and hint where it has them. `lead` begins the first line."""
    if isinstance(warning, ProbeUnavailable):
        reason, details = f"probe {warning.probe} is unavailable: {warning.reason}", []
    else:
        reason, details = warning.reason, _place_and_hint(warning)
    return [line(lead, ("warning: ", "yellow"), reason, width=None), *details]
