"""The error of each weight that `quantize_` has replaced."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from passlight.events import Mismatch, Place, QuantizationSite
from passlight.numerics.findings import Finding, Progress
from passlight.numerics.gaps import gap_between, worst
from passlight.numerics.site_ranking import RUINED_DB, lost_channels


def _dequantized(weight: Any) -> Any:
    # A weight that quantizes activations wraps the one that holds the integers.
    return getattr(weight, "original_weight_tensor", weight).dequantize()


def check_weights(pairs: Mapping[str, tuple[Any, Any]]) -> Iterator[Finding]:
    """`pairs` has each parameter's path, with its value before and after."""
    yield (work := Progress(None, "quantization", "quantized weights"))
    gaps, is_ruined = [], False
    for path, (before, after) in pairs.items():
        try:
            rounded = _dequantized(after).reshape(before.shape)
        except Exception:
            yield replace(work, name=path).skipped(f"{type(after).__name__} cannot be dequantized")
            continue
        gaps.append(gap := gap_between(before, rounded))
        lost, place = lost_channels(before, rounded), Place(module=path.rpartition(".")[0] or None)
        note = lost and f"{lost[0]} of its {lost[1]} channels round to 0"
        yield QuantizationSite(
            name=f"the weight {path}", sqnr_db=gap.sqnr_db, reason=note, place=place
        )
        if gap.sqnr_db < RUINED_DB or (lost and 2 * lost[0] > lost[1]):
            is_ruined, largest = True, float(before.abs().max())
            yield Mismatch(
                source="quantization",
                reason=f"the weight {path} has values up to {largest:.3g}, which set its scale"
                + (f", so {note}" if note else ""),
                effect=gap.words("the weight", "the float one"),
                hint="Skip this layer with quantize_'s filter_fn, or use smaller groups.",
                sqnr_db=gap.sqnr_db,
                place=place,
            )
    if gaps:
        compared = replace(work.compared(worst(gaps), is_ruined, "no input"), subject="weights")
        yield replace(compared, reason=worst(gaps).words("the worst weight", "the float one"))
