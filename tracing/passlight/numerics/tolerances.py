"""How far one value may be from its reference. It imports no torch, and a device kit stores it."""

from dataclasses import dataclass, field

from passlight.numerics.gaps import EXACT_DB, Gap

FLOAT32_FLOOR_DB = 90.0
FLOORS_DB = {"float16": 40.0, "bfloat16": 25.0}
"""An SQNR above the floor of the graph's least precise dtype is never a fault."""
_MARGIN_DB = 8.0
"""A fault is at least this much worse than what rounding errors do to the reference."""
_TIMES_THE_NOISE = 4
"""Where there is no signal, a fault is at least this many times the largest rounding error."""
_TIES_DB = 2.0
"""The further margin for quantized values that are at most one step off."""
_ONE_STEP_FLOOR_DB = 40.0
"""The floor for quantized values that are at most one integer off."""


@dataclass(frozen=True)
class Tolerance:
    """What any right implementation may differ by, in one value."""

    floor_db: float = FLOAT32_FLOOR_DB
    noise: Gap = field(default_factory=Gap)
    """The worst gap that rounding errors alone cause."""
    is_quantized: bool = False

    @property
    def allowed_db(self) -> float:
        """About the lowest SQNR that is no fault."""
        return min(self.floor_db, self.noise.sqnr_db - _MARGIN_DB)

    def is_fault(self, gap: Gap) -> bool:
        """Whether a gap is more than rounding explains."""
        if gap.is_above(self.floor_db):
            return False
        noise = self.noise
        if gap.non_finite:
            return gap.non_finite > 2 * noise.non_finite
        if gap.wrong_integers and not noise.wrong_integers:
            return True
        if noise.sqnr_db <= -EXACT_DB and not noise.non_finite:
            # The reference is all zeros, as a sum that cancels is, so any error has this SQNR.
            return gap.max_error > _TIMES_THE_NOISE * noise.max_error > 0
        # Exact ties may put half of all quantized values one step off, but none further. So may
        # a backend that saturates at -128 where the graph says -127.
        is_one_step = self.is_quantized and gap.max_error <= 1.01 * noise.max_error
        if is_one_step and gap.sqnr_db >= _ONE_STEP_FLOOR_DB:
            return False
        margin = _MARGIN_DB + (_TIES_DB if is_one_step else 0)
        return noise.non_finite > 0 or gap.sqnr_db < noise.sqnr_db - margin
