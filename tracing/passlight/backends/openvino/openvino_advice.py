"""Declares how to write the ops that OpenVINO lacks with ops that it has."""

from collections.abc import Iterator
from dataclasses import dataclass

from passlight.advice.changes import Change
from passlight.advice.rewrites import rewritten
from passlight.advice.situations import Situation
from passlight.findings import Advice, where


@dataclass(frozen=True)
class _Formula:
    """An expression that equals an op."""

    op: str
    parameters: str
    expression: str
    caveat: str = ""

    @property
    def name(self) -> str:
        """The op's name in torch."""
        return self.op.split(".")[1]

    @property
    def words(self) -> str:
        """The advice to use the expression."""
        return f"Write {self.name}({self.parameters}) as: {self.expression}.{self.caveat}"


_FORMULAS = (
    _Formula("aten.expm1.default", "x", "x.exp() - 1", " That loses digits where x is near 0."),
    _Formula("aten.trunc.default", "x", "x.sign() * x.abs().floor()"),
    _Formula("aten.remainder.Tensor", "x, y", "x - y * (x / y).floor()", " Only for floats."),
    _Formula("aten.remainder.Scalar", "x, y", "x - y * (x / y).floor()", " Only for floats."),
    _Formula("aten.logical_and.default", "x, y", "(x != 0) & (y != 0)"),
    _Formula("aten.logical_or.default", "x, y", "(x != 0) | (y != 0)"),
    _Formula("aten.logical_xor.default", "x, y", "(x != 0) ^ (y != 0)"),
)


def _changes(situation: Situation) -> Iterator[Change | None]:
    if any(lowered.backend == "OpenvinoBackend" for lowered in situation.lowered):
        for formula in _FORMULAS:
            function = f"def {formula.name}({formula.parameters}):\n    return {formula.expression}"
            yield rewritten(situation, formula.op, function, formula.words, [formula.name])


WITH_OTHER_OPS = Advice(
    "with_other_ops", "Write an op that OpenVINO lacks with ops that it has.", changes=_changes
)
HINTS = [WITH_OTHER_OPS.worded(each.words, where("op", each.op)) for each in _FORMULAS]
