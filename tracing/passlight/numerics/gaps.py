"""Measures how far a value is from what it should be. It imports no torch."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from passlight import text
from passlight.graphs.tensors import is_tensor

Array = NDArray[Any]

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

    def is_above(self, sqnr_db: float) -> bool:
        """Whether the values agree at least this well, with nothing odd about them."""
        return self.oddity is None and self.sqnr_db >= sqnr_db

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


def _as_array(value: Any) -> Array | None:
    """A tensor or a number as an array. None for anything else."""
    if isinstance(value, int | float):
        return np.asarray(value)
    if not is_tensor(value):
        return None
    if value.is_quantized:
        value = value.dequantize()
    # numpy has no sparse tensors, and lacks some of torch's float and complex types.
    value = value.to_dense()
    if value.is_floating_point():
        value = value.double()
    elif value.is_complex():
        value = value.cdouble()
    return np.asarray(value.numpy(force=True))


def _as_real(array: Array) -> Array:
    """The elements in one row of doubles, with two for each complex number."""
    if array.dtype.kind == "c":
        return array.astype(np.complex128).ravel().view(np.float64)
    return array.astype(np.float64, copy=False).ravel()


def _non_finite(expected: Array, got: Array) -> tuple[int, str | None]:
    """Counts the NaNs and infinities that only one side has, and describes them."""
    odd = ~(np.isfinite(expected) & np.isfinite(got)) & (expected != got)
    # A kernel that clamps its output turns a NaN into an infinity.
    odd &= ~(np.isnan(expected) & ~np.isfinite(got))
    count = int(odd.sum())
    if not count:
        return 0, None
    masks = {"NaN": np.isnan(got[odd]), "infinite value": np.isinf(got[odd])}
    kinds = [text.plural(int(mask.sum()), kind) for kind, mask in masks.items() if mask.any()]
    if not kinds:
        return count, f"{text.plural(count, 'finite value')} where PyTorch has NaN or infinity"
    return count, f"{' and '.join(kinds)} that PyTorch does not"


def _wrong_integers(expected: Array, got: Array) -> tuple[int, str | None]:
    """Counts the integers or truth values that differ, and describes them."""
    count = int((expected.ravel() != got.ravel()).sum())
    if not count:
        return 0, None
    noun = "truth value" if expected.dtype == bool else "integer"
    return count, f"{text.plural(count, f'wrong {noun}')} of {expected.size:,}"


def gap_between(expected: object, got: object) -> Gap:
    """The gap between two tensors or numbers. If `expected` is anything else, there is none."""
    reference = _as_array(expected)
    if reference is None:
        return Gap()
    actual = _as_array(got)
    if actual is None:
        return Gap(-EXACT_DB, oddity=f"{type(got).__name__} in place of a tensor")
    return array_gap(reference, actual)


@np.errstate(all="ignore")
def array_gap(expected: Array, got: Array) -> Gap:
    """The gap between two arrays."""
    if expected.shape != got.shape and not expected.size == got.size == 1:
        return Gap(-EXACT_DB, oddity=f"the shape {list(got.shape)}, not {list(expected.shape)}")
    reference = _as_real(expected)
    actual = _as_real(got)
    non_finite = 0
    oddity = None
    finite = np.isfinite(reference) & np.isfinite(actual)
    if not finite.all():
        non_finite, oddity = _non_finite(reference, actual)
        reference = reference[finite]
        actual = actual[finite]
    wrong_integers = 0
    if expected.dtype.kind not in "fc":
        wrong_integers, oddity = _wrong_integers(expected, got)
    error = actual - reference
    sqnr_db = decibels(float(np.square(reference).sum()), float(np.square(error).sum()))
    if non_finite:
        sqnr_db = -EXACT_DB
    largest = float(f"{float(np.abs(error).max(initial=0)):.6g}")
    return Gap(sqnr_db, largest, non_finite, wrong_integers, oddity)


def worst(gaps: Iterable[Gap]) -> Gap:
    """The gap with the lowest SQNR."""
    return min(gaps, key=lambda gap: gap.sqnr_db, default=Gap())
