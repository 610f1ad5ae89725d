"""The view of how close a run's numbers came to PyTorch's."""

from dataclasses import dataclass

from passlight import text
from passlight.events import Mismatch, NumericsCompared, QuantizationSite
from passlight.store.runs import Run
from passlight.views import coverage

NOT_CHECKED = "Outputs were not checked. To check them: PASSLIGHT_VERBOSE=1,numerics"
_CLOSE_DB = 40
"""Below this, a quantized program that is right is said to differ by rounding."""
_EXACT_DB = 200
"""The SQNR that is recorded when two outputs are equal."""


def decibels(value: float | None) -> str:
    """Formats an SQNR as `76 dB` or `6.3 dB`, or as `exact` if there was no error at all."""
    if value is None:
        return ""
    if value >= _EXACT_DB:
        return "exact"
    if abs(value) < 30:
        return f"{value:z.1f} dB"
    return f"{value:z.0f} dB"


def _lowest(compared: list[NumericsCompared]) -> float | None:
    return min((check.sqnr_db for check in compared if check.sqnr_db is not None), default=None)


def _what_was_compared(checks: list[NumericsCompared]) -> str:
    """Lists the stages by name, and counts the script's calls."""
    names = list(dict.fromkeys(check.name for check in checks if check.subject != "call"))
    if calls := sum(check.subject == "call" for check in checks):
        names.append(text.plural(calls, "call"))
    return ", ".join(names)


def _lowering_line(checks: list[NumericsCompared], is_quantized: bool) -> str:
    """Says whether the lowered program gives PyTorch's outputs, and how close it comes."""
    if wrong := [check for check in checks if check.verdict == "differs"]:
        return f"differs from PyTorch at {wrong[0].name}: {decibels(_lowest(wrong))} at worst"
    lowest = _lowest(checks)
    closeness = decibels(lowest)
    if (lowest or 0) < _EXACT_DB:
        closeness += " at worst"
    verdict = "same as PyTorch"
    if is_quantized and (lowest or 0) < _CLOSE_DB:
        verdict += ", but for how integers round"
    return f"{verdict} ({closeness}): {_what_was_compared(checks)}"


@dataclass(frozen=True)
class Accuracy:
    """Everything that the verbosity word `numerics` recorded in a run."""

    was_asked: bool
    compared: list[NumericsCompared]
    mismatches: list[Mismatch]
    sites: list[QuantizationSite]
    """The quantization sites, the most harmful first."""
    is_ingested: bool = False

    @classmethod
    def of(cls, run: Run) -> "Accuracy":
        """Builds the view from a run."""
        words = run.root.verbose if run.root else None
        sites = sorted(
            run.events(QuantizationSite),
            key=lambda site: (
                site.output_sqnr_db is None,
                site.output_sqnr_db or site.sqnr_db or 0,
            ),
        )
        return cls(
            "numerics" in (words or ()),
            run.events(NumericsCompared),
            run.events(Mismatch),
            sites,
            coverage.is_ingested(run),
        )

    @property
    def output_sqnr_db(self) -> float | None:
        """The lowest SQNR of any comparison of outputs, including those with the float model."""
        return _lowest([check for check in self.compared if check.subject != "weights"])

    def _closeness(self) -> list[str]:
        """Returns a line on the lowered program, and a line on each comparison with float."""
        done = [check for check in self.compared if check.verdict != "skipped"]
        lowered = [check for check in done if check.source != "quantization"]
        quantized = [check for check in done if check.source == "quantization"]
        lines = []
        if lowered:
            lines.append(_lowering_line(lowered, is_quantized=bool(quantized)))
        for name in dict.fromkeys(check.name for check in quantized):
            lowest = decibels(_lowest([check for check in quantized if check.name == name]))
            lines.append(f"{name}: {lowest} from float at worst")
        return lines

    def status(self) -> list[str]:
        """Returns lines on what was compared and how close it came, then on what was skipped."""
        if self.is_ingested:
            return [str(coverage.cannot_tell("a file alone holds no outputs to compare"))]
        if not self.was_asked:
            return [NOT_CHECKED]
        skipped = {
            check.reason: check for check in reversed(self.compared) if check.verdict == "skipped"
        }
        rows = [
            f"not checked, {check.name}: {reason}" for reason, check in reversed(skipped.items())
        ]
        return [*self._closeness(), *rows[:3]] or ["not checked: the run lowered no program"]

    def advice(self) -> list[str]:
        """Returns the hints for reducing ordinary quantization noise, if there is much of it."""
        if any(mismatch.source == "quantization" for mismatch in self.mismatches):
            return []
        return list(dict.fromkeys(check.hint for check in self.compared if check.hint))
