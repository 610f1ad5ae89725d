"""The view of how close a run's numbers came to PyTorch's."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from passlight import text
from passlight.events import (
    MethodTiming,
    Mismatch,
    NumericsCompared,
    QuantizationSite,
    RunWarning,
    WarningCode,
)
from passlight.events.accuracy import Subject
from passlight.store.runs import Run
from passlight.views import coverage

NOT_CHECKED = "Outputs were not checked. To check them: PASSLIGHT_VERBOSE=1,numerics"
_CLOSE_DB = 40
"""Below this, a quantized program that is right is said to differ by rounding."""
_POOR_DB = 20
"""Below this from the float model, a quantized program is never called the same as PyTorch."""
_SHIPPED: tuple[Subject, ...] = ("program", "call", "device")
"""The subjects for which the `.pte` itself ran."""
_MOST_SKIPPED = 3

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


def _closeness(checks: list[NumericsCompared]) -> str:
    """Says how close some comparisons came and what they were, as in `(76 dB at worst): edge`."""
    lowest = _lowest(checks)
    closeness = decibels(lowest)
    if (lowest or 0) < _EXACT_DB:
        closeness += " at worst"
    return f"({closeness}): {_what_was_compared(checks)}"


def _skipped_line(check: NumericsCompared) -> str:
    name = check.name
    if check.subject == "float":
        name = "against the float model"
    if check.method not in (None, "forward"):
        name += f" ({check.method})"
    return f"not checked, {name}: {check.reason}"


def _current(compared: list[NumericsCompared]) -> list[NumericsCompared]:
    """Leaves out each skipped comparison of a program that was compared later after all.

    That happens when a script reads its own run before it calls `to_executorch`.
    """
    done_later = set()
    current = []
    for check in reversed(compared):
        key = (check.process, check.program, check.method)
        if check.subject == "program" and check.verdict != "skipped":
            done_later.add(key)
        elif check.subject == "program" and key in done_later:
            continue
        current.append(check)
    return current[::-1]


def _gaps_of_one_program(checks: list[NumericsCompared], called: set[str | None]) -> list[str]:
    """Says which of one program's methods never ran. Those that were `called` did run."""
    programs = [check for check in checks if check.subject == "program"]
    skipped = [check for check in programs if check.verdict == "skipped"]
    # A program's record follows those of its stages, unless the comparison was cut short.
    if not skipped and checks[-1].verdict == "skipped":
        skipped = checks[-1:]
    if not any([programs, skipped, called]):
        return ["not checked, .pte: the run ended before it was compared"]
    return [_skipped_line(check) for check in skipped if check.method not in called]


def _program_gaps(compared: list[NumericsCompared]) -> list[str]:
    """Says which programs or methods never ran as a `.pte`, on any input."""
    by_program = defaultdict(list)
    for check in compared:
        if check.subject in ("stage", "program"):
            by_program[check.process, check.program].append(check)
    calls = [check for check in compared if check.subject == "call" and check.verdict != "skipped"]
    gaps = []
    for (_, number), checks in by_program.items():
        called = {call.method for call in calls if len(by_program) == 1 or call.program == number}
        gaps += _gaps_of_one_program(checks, called)
    return gaps


def _why_nothing(run: Run) -> str:
    """Says why a run that asked for `numerics` has no comparison of a program."""
    missing = coverage.from_compiling(run, "comparisons", "numerics", "comparing a program")
    return f"not checked: {missing.detail}"


@dataclass(frozen=True)
class Accuracy:
    """Everything that the verbosity word `numerics` recorded in a run."""

    was_asked: bool
    compared: list[NumericsCompared]
    mismatches: list[Mismatch]
    sites: list[QuantizationSite]
    """The quantization sites, the most harmful first."""
    is_ingested: bool
    called: set[str | None]
    """The methods that the script is known to have called."""
    why_nothing: str
    """What to say if no program was compared or skipped."""
    is_lowered_in_float: bool = False
    """True if the script quantized a model, and then lowered one that is not quantized."""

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
        called = {timing.method for timing in run.events(MethodTiming)}
        called |= {span.method for span in run.spans if span.kind == "execute"}
        was_asked = "numerics" in (words or ())
        return cls(
            was_asked,
            _current(run.events(NumericsCompared)),
            run.events(Mismatch),
            sites,
            coverage.is_ingested(run),
            called,
            _why_nothing(run) if was_asked else NOT_CHECKED,
            any(warning.code == WarningCode.NOT_QUANTIZED for warning in run.events(RunWarning)),
        )

    def done(self, subjects: Collection[Subject]) -> list[NumericsCompared]:
        """Returns the comparisons of these subjects that were not skipped."""
        return [
            check
            for check in self.compared
            if check.subject in subjects and check.verdict != "skipped"
        ]

    def lowest_db(self, subjects: Collection[Subject]) -> float | None:
        """Returns the lowest SQNR among the comparisons of these subjects."""
        return _lowest(self.done(subjects))

    @property
    def output_sqnr_db(self) -> float | None:
        """The lowest SQNR of the `.pte` against PyTorch, and of a quantized model against float.

        It is None if the `.pte` never ran. `gaps` says what it leaves out.
        """
        if not self.done(_SHIPPED):
            return None
        return self.lowest_db((*_SHIPPED, "float"))

    @property
    def is_from_device(self) -> bool:
        """Whether the run is the comparison of a device's values with a kit."""
        return any(check.subject == "device" for check in self.compared)

    def _device_lines(self) -> list[str]:
        """Says how close a device's outputs came, and its values on the way to them."""
        outputs = self.done(["device"])
        steps = self.done(["instruction"])
        if wrong := [check for check in outputs if check.verdict == "differs"]:
            line = f"the device differs from PyTorch in {text.some((c.name for c in wrong), 3)}"
            if (lowest := _lowest(wrong)) is not None:
                line += f": {decibels(lowest)} at worst"
            return [line]
        lines = [f"on the kit's inputs, the device is the same as PyTorch {_closeness(outputs)}"]
        if odd := [check.name for check in steps if check.verdict == "differs"]:
            lines.append(f"values differ at {text.some(odd, 3)}, with no harm to these outputs")
        elif steps:
            lines.append(
                f"the values on the way are right too, at {text.plural(len(steps), 'point')}"
            )
        return lines

    @property
    def _is_quantized(self) -> bool:
        has_quantized = any(check.subject in ("float", "weights") for check in self.compared)
        return has_quantized and not self.is_lowered_in_float

    def _call_gaps(self) -> list[str]:
        """Says which of the script's calls were not compared."""
        calls = [check for check in self.compared if check.subject == "call"]
        gaps = [_skipped_line(check) for check in calls if check.verdict == "skipped"]
        compiled = {check.method for check in self.compared}
        if not calls and self.called & compiled:
            gaps.append("not checked, the script's calls: none of them was compared")
        return gaps

    def _float_gaps(self) -> list[str]:
        """Says that a quantized model was not compared with the float model, if that is so."""
        floats = [check for check in self.compared if check.subject == "float"]
        gaps = [_skipped_line(check) for check in floats if check.verdict == "skipped"]
        if self._is_quantized and not floats:
            gaps.append("not checked, against the float model: only its weights were compared")
        return gaps

    @property
    def gaps(self) -> list[str]:
        """A line on each part of what the user ships and calls that was not compared."""
        if self.is_from_device:
            return []
        if self.is_ingested:
            return [str(coverage.cannot_tell("a file alone holds no outputs to compare"))]
        if not self.was_asked:
            return [NOT_CHECKED]
        gaps = [*_program_gaps(self.compared), *self._call_gaps()]
        if not gaps and not self.done(_SHIPPED):
            gaps.append(self.why_nothing)
        return list(dict.fromkeys([*gaps, *self._float_gaps()]))

    def _float_lines(self) -> list[str]:
        """Says how far the quantized model, and then its weights, are from float."""
        checks = [*self.done(["float"]), *self.done(["weights"])]
        lines = []
        for name in dict.fromkeys(check.name for check in checks):
            lowest = decibels(_lowest([check for check in checks if check.name == name]))
            lines.append(f"{name}: {lowest} from float at worst")
        return lines

    def _simulated_lines(self) -> list[str]:
        """Says how close the delegates that compute in float16 come, by simulation."""
        checks = self.done(["float16"])
        if not checks:
            return []
        return [
            f"simulated, {checks[0].name}: {decibels(_lowest(checks))} at worst; "
            "an overflow or a long sum inside one op is not seen"
        ]

    def _agreement(self, checks: list[NumericsCompared]) -> str:
        """Words comparisons that all agree. "Same as PyTorch" is said only of the whole."""
        from_float = self.lowest_db(["float"])
        is_poor = from_float is not None and from_float < _POOR_DB
        if self.gaps:
            verdict = "no difference in what could be compared"
        elif self.mismatches or is_poor:
            verdict = "lowering added no error"
        elif self._is_quantized:
            verdict = "same as PyTorch's quantized model"
        else:
            verdict = "same as PyTorch"
        if self._is_quantized and (_lowest(checks) or 0) < _CLOSE_DB:
            verdict += ", but for how integers round"
        if not self.gaps and not self.done(["call"]):
            verdict = f"no call was checked; on export's examples, {verdict}"
        return f"{verdict} {_closeness(checks)}"

    def status(self) -> list[str]:
        """Returns lines on how close the outputs came. The first is about what the user ships.

        A difference leads, then what was not checked, then the distance from the float model.
        """
        if self.is_from_device:
            return self._device_lines()
        if self.is_ingested or not self.was_asked:
            return self.gaps
        lowered = self.done(("stage", *_SHIPPED))
        lines = [*self.gaps[:_MOST_SKIPPED], *self._float_lines(), *self._simulated_lines()]
        checked = [*self.done(["module"]), *lowered]
        if wrong := [check for check in checked if check.verdict == "differs"]:
            lowest = decibels(_lowest(wrong))
            lines.insert(0, f"differs from PyTorch at {wrong[0].name}: {lowest} at worst")
        elif lowered:
            lines.append(self._agreement(lowered))
        skipped = {check.reason: check for check in self.compared if check.verdict == "skipped"}
        others = [line for line in map(_skipped_line, skipped.values()) if line not in lines]
        return [*lines, *others[:_MOST_SKIPPED]]

    def advice(self) -> list[str]:
        """Returns the hints for reducing ordinary quantization noise, if there is much of it."""
        if any(mismatch.source == "quantization" for mismatch in self.mismatches):
            return []
        return list(dict.fromkeys(check.hint for check in self.compared if check.hint))
