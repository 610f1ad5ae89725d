"""How close a run's numbers came to PyTorch's: one view for the summary, `why` and `numerics`."""

from dataclasses import dataclass

from rich.text import Text

from passlight import text
from passlight.events import Mismatch, NumericsCompared, QuantizationSite, codec
from passlight.reports import blocks, coverage
from passlight.reports.page import line
from passlight.reports.tables import Row, Table
from passlight.store.runs import Run

NOT_CHECKED = "Outputs were not checked. To check them: PASSLIGHT_VERBOSE=1,numerics"
_CLOSE_DB = 40
_COLUMNS = ["event", "method", "source", "name", "verdict", "inputs", "sqnr_db", "max_error"]
_COLUMNS += ["non_finite", "output_sqnr_db", "in_float_sqnr_db", "scale", "op", "pass", "backend"]
_COLUMNS += ["model_file", "model_line", "module", "reason", "hint"]


def decibels(value: float | None) -> str:
    """`76 dB`, `6.3 dB`, or `exact` for the figure that stands for no error at all."""
    if value is None:
        return ""
    return "exact" if value >= 200 else f"{value:z.{1 if abs(value) < 30 else 0}f} dB"


def _lowest(compared: list[NumericsCompared]) -> float | None:
    return min((each.sqnr_db for each in compared if each.sqnr_db is not None), default=None)


@dataclass(frozen=True)
class Accuracy:
    """All that `numerics` recorded in a run."""

    was_asked: bool
    compared: list[NumericsCompared]
    mismatches: list[Mismatch]
    sites: list[QuantizationSite]
    """The most harmful first."""
    is_ingested: bool = False

    @classmethod
    def of(cls, run: Run) -> "Accuracy":
        """Reads it from a run."""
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
        """The lowest figure of any comparison of outputs, that with the float model included."""
        return _lowest([each for each in self.compared if each.inputs != "no input"])

    def _closeness(self) -> list[str]:
        done = [each for each in self.compared if each.verdict != "skipped"]
        lowered = [each for each in done if each.source != "quantization"]
        rows = []
        if lowered:
            names = dict.fromkeys(
                each.name for each in lowered if not each.name.startswith("call ")
            )
            calls = sum(each.name.startswith("call ") for each in lowered)
            what = ", ".join([*names, *([text.plural(calls, "call")] if calls else [])])
            wrong = [each for each in lowered if each.verdict == "differs"]
            if wrong:
                rows.append(
                    f"differs from PyTorch at {wrong[0].name}: {decibels(_lowest(wrong))} at worst"
                )
            else:
                lowest = decibels(_lowest(lowered))
                closeness = lowest if lowest == "exact" else f"{lowest} at worst"
                is_rounded = len(lowered) < len(done) and (_lowest(lowered) or 0) < _CLOSE_DB
                but = ", but for how integers round" if is_rounded else ""
                rows.append(f"same as PyTorch{but} ({closeness}): {what}")
        quantized = [each for each in done if each.source == "quantization"]
        for name in dict.fromkeys(each.name for each in quantized):
            lowest = decibels(_lowest([each for each in quantized if each.name == name]))
            rows.append(f"{name}: {lowest} from float at worst")
        return rows

    def status(self) -> list[str]:
        """What was compared and how close it came, and then what was skipped and why."""
        if self.is_ingested:
            return [str(coverage.cannot_tell("a file alone holds no outputs to compare"))]
        if not self.was_asked:
            return [NOT_CHECKED]
        skipped = {
            each.reason: each for each in reversed(self.compared) if each.verdict == "skipped"
        }
        rows = [f"not checked, {each.name}: {reason}" for reason, each in reversed(skipped.items())]
        return [*self._closeness(), *rows[:3]] or ["not checked: the run lowered no program"]

    def advice(self) -> list[str]:
        """What to do about ordinary quantization noise, where there is much of it."""
        if any(each.source == "quantization" for each in self.mismatches):
            return []
        return list(dict.fromkeys(each.hint for each in self.compared if each.hint))


def boundaries_table(accuracy: Accuracy) -> Table:
    """A row for each boundary."""
    rows = list(map(codec.line_of, accuracy.compared))
    cells = {
        "sqnr": lambda row: decibels(row.get("sqnr_db")),
        "max_error": lambda row: f"{row['max_error']:.3g}" if "max_error" in row else "",
        "reason": lambda row: (
            row.get("reason", "") if row["verdict"] == "skipped" or row.get("non_finite") else ""
        ),
    }
    shown = ["method", "name", "inputs", "verdict", "sqnr", "max_error", "reason"]
    return Table(_COLUMNS, rows, shown, cells=cells)


def _range(row: Row) -> str:
    return "{:.3g} to {:.3g}".format(*row["range"]) if len(row.get("range") or ()) == 2 else ""


def sites_table(accuracy: Accuracy) -> Table:
    """A row for each quantization site, the most harmful first."""
    cells = {
        "output": lambda row: decibels(row.get("output_sqnr_db")),
        "own": lambda row: decibels(row.get("sqnr_db")),
        "in_float": lambda row: decibels(row.get("in_float_sqnr_db")),
        "range": _range,
    }
    shown = ["output", "own", "in_float", "name", "line", "module", "scale", "range", "reason"]
    notes = []
    if any(site.output_sqnr_db is not None for site in accuracy.sites):
        notes.append(
            "output: with only this site quantized. in float: with it and those above it left out."
        )
    return Table(_COLUMNS, list(map(codec.line_of, accuracy.sites)), shown, (), notes, cells)


def numerics_lines(accuracy: Accuracy) -> list[Text]:
    """What `passlight numerics` prints above its tables."""
    lines = [each for mismatch in accuracy.mismatches for each in blocks.mismatch_block(mismatch)]
    lines += [line((each[0].upper() + each[1:], "bold"), width=None) for each in accuracy.status()]
    places = [each.place for each in accuracy.mismatches] + [each.place for each in accuracy.sites]
    lines += [line((each, "dim"), width=None) for each in blocks.caller_notes(places)]
    return lines + [blocks.detail("try", each, "green") for each in accuracy.advice()]


def numerics_table(accuracy: Accuracy) -> Table:
    """The mismatches, boundaries and sites as one table, for programs."""
    events = [*accuracy.mismatches, *accuracy.compared, *accuracy.sites]
    shown = [
        "event",
        "name",
        "verdict",
        "sqnr_db",
        "output_sqnr_db",
        "op",
        "line",
        "reason",
        "hint",
    ]
    return Table(_COLUMNS, list(map(codec.line_of, events)), shown, accuracy.status())
