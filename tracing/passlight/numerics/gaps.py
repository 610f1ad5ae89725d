"""Measures how far a value is from what it should be."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from passlight import text

EXACT_DB = 200.0
"""The SQNR that stands for no error at all."""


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


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double()


def _non_finite(expected: torch.Tensor, got: torch.Tensor) -> tuple[int, str | None]:
    """Counts the NaNs and infinities that only one side has, and describes them."""
    odd = ~(expected.isfinite() & got.isfinite()) & (expected != got)
    # A kernel that clamps its output turns a NaN into an infinity.
    odd &= ~(expected.isnan() & ~got.isfinite())
    count = int(odd.sum())
    if not count:
        return 0, None
    masks = {"NaN": got[odd].isnan(), "infinite value": got[odd].isinf()}
    kinds = [text.plural(int(mask.sum()), kind) for kind, mask in masks.items() if mask.any()]
    if not kinds:
        return count, f"{text.plural(count, 'finite value')} where PyTorch has NaN or infinity"
    return count, f"{' and '.join(kinds)} that PyTorch does not"


def _wrong_integers(expected: torch.Tensor, got: torch.Tensor) -> tuple[int, str | None]:
    """Counts the integers or truth values that differ, and describes them."""
    count = int((expected.flatten() != got.flatten()).sum())
    if not count:
        return 0, None
    noun = "truth value" if expected.dtype == torch.bool else "integer"
    return count, f"{text.plural(count, f'wrong {noun}')} of {expected.numel():,}"


def gap_between(expected: object, got: object) -> Gap:
    """The gap between two tensors or numbers. If `expected` is anything else, there is none."""
    if not isinstance(expected, torch.Tensor | int | float):
        return Gap()
    if not isinstance(got, torch.Tensor | int | float):
        return Gap(-EXACT_DB, oddity=f"{type(got).__name__} in place of a tensor")
    return _tensor_gap(torch.as_tensor(expected), torch.as_tensor(got))


def _tensor_gap(expected: torch.Tensor, got: torch.Tensor) -> Gap:
    if expected.shape != got.shape and not expected.numel() == got.numel() == 1:
        return Gap(-EXACT_DB, oddity=f"the shape {list(got.shape)}, not {list(expected.shape)}")
    reference = _as_real(expected).flatten()
    actual = _as_real(got).flatten()
    non_finite, oddity = _non_finite(reference, actual)
    wrong_integers = 0
    if not (expected.is_floating_point() or expected.is_complex()):
        wrong_integers, oddity = _wrong_integers(expected, got)
    finite = reference.isfinite() & actual.isfinite()
    error = (actual - reference)[finite]
    sqnr_db = decibels(float(reference[finite].square().sum()), float(error.square().sum()))
    if non_finite:
        sqnr_db = -EXACT_DB
    largest = float(f"{float(error.abs().max()):.6g}") if error.numel() else 0.0
    return Gap(sqnr_db, largest, non_finite, wrong_integers, oddity)


def worst(gaps: Iterable[Gap]) -> Gap:
    """The gap with the lowest SQNR."""
    return min(gaps, key=lambda gap: gap.sqnr_db, default=Gap())
