"""How far one value is from what it should be."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from passlight import text

EXACT_DB = 200.0


@dataclass(frozen=True)
class Gap:
    """The difference between one output and its reference."""

    sqnr_db: float = EXACT_DB
    max_error: float = 0.0
    non_finite: int = 0
    """NaNs and infinities that only one side has."""
    wrong_integers: int = 0
    oddity: str | None = None
    """In words, what a figure in dB does not tell: NaNs, wrong integers, another shape."""

    def words(self, subject: str = "the output", reference: str = "PyTorch's") -> str:
        """Such as `the output is 0 dB from PyTorch's, largest error 1.0`."""
        if self.oddity:
            return f"{subject} has {self.oddity}"
        distance = f"{subject} is {round(self.sqnr_db)} dB from {reference}"
        return f"{distance}, largest error {self.max_error:.3g}"


def decibels(signal: float, noise: float) -> float:
    """The ratio of two energies, within ±200 dB."""
    if noise == 0:
        return EXACT_DB
    if signal == 0 or not math.isfinite(noise):
        return -EXACT_DB
    return round(max(-EXACT_DB, min(EXACT_DB, 10 * math.log10(signal / noise))), 1)


def _as_real(tensor: Any) -> Any:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double()


def _non_finite(expected: Any, got: Any) -> tuple[int, str | None]:
    odd = ~(expected.isfinite() & got.isfinite()) & (expected != got)
    # A kernel that clamps its output turns a NaN into an infinity.
    odd &= ~(expected.isnan() & ~got.isfinite())
    if not (count := int(odd.sum())):
        return 0, None
    kinds = {"NaN": got[odd].isnan(), "infinite value": got[odd].isinf()}
    found = [text.plural(int(each.sum()), kind) for kind, each in kinds.items() if each.any()]
    if not found:
        return count, f"{text.plural(count, 'finite value')} where PyTorch has NaN or infinity"
    return count, f"{' and '.join(found)} that PyTorch does not"


def gap_between(expected: Any, got: Any) -> Gap:
    """For two tensors or numbers. Anything else is not compared."""
    if not isinstance(expected, torch.Tensor | int | float):
        return Gap()
    if not isinstance(got, torch.Tensor | int | float):
        return Gap(-EXACT_DB, oddity=f"{type(got).__name__} in place of a tensor")
    expected, got = torch.as_tensor(expected), torch.as_tensor(got)
    if expected.shape != got.shape and not expected.numel() == got.numel() == 1:
        return Gap(-EXACT_DB, oddity=f"the shape {list(got.shape)}, not {list(expected.shape)}")
    wanted, found = _as_real(expected).flatten(), _as_real(got).flatten()
    non_finite, oddity = _non_finite(wanted, found)
    finite = wanted.isfinite() & found.isfinite()
    error, wrong = (found - wanted)[finite], 0
    if not (expected.is_floating_point() or expected.is_complex()):
        wrong = int((expected.flatten() != got.flatten()).sum())
        noun = "truth value" if expected.dtype == torch.bool else "integer"
        oddity = f"{text.plural(wrong, f'wrong {noun}')} of {expected.numel():,}" if wrong else None
    sqnr_db = decibels(float(wanted[finite].square().sum()), float(error.square().sum()))
    largest = float(f"{float(error.abs().max()):.6g}") if error.numel() else 0.0
    return Gap(-EXACT_DB if non_finite else sqnr_db, largest, non_finite, wrong, oddity)


def worst(gaps: Iterable[Gap]) -> Gap:
    """The gap with the lowest SQNR."""
    return min(gaps, key=lambda gap: gap.sqnr_db, default=Gap())
