"""The private names of torch that passlight reads, other than the targets that it patches."""

import importlib
import traceback
from types import FrameType
from typing import Any

from passlight.compat.contracts import PrivateName

_DISPATCHED_VARIABLE = "func"


def schema_of(target: Any) -> Any:
    """The `FunctionSchema` of an op's overload. None for any other target."""
    return getattr(target, "_schema", None)


def packet_name(target: Any) -> str | None:
    """`aten::add`, for an op whose overload has not been chosen. None for any other target."""
    return getattr(target, "_qualified_op_name", None)


def expression_of(symbolic: Any) -> Any:
    """A SymInt's sympy expression. That is inert, where comparing the SymInt would add a guard."""
    return symbolic.node.expr


def dispatched_in(frame: FrameType) -> Any:
    """The function that this frame was dispatching, if it is one of torch's dispatch modes."""
    return frame.f_locals.get(_DISPATCHED_VARIABLE)


def has_unsolved_constraints(manager: Any) -> bool:
    """Whether a pass manager has yet to put its passes in an order that meets its constraints."""
    return bool(getattr(manager, "constraints", None)) and not getattr(manager, "_validated", True)


def _relu() -> Any:
    return importlib.import_module("torch").ops.aten.relu


def _reads_an_expression() -> bool:
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")
    return bool(expression_of(shapes.ShapeEnv().create_unbacked_symint()).free_symbols)


def _finds_the_dispatched_op() -> bool:
    torch = importlib.import_module("torch")
    try:
        torch.export.export(torch.nn.Linear(3, 3), (torch.ones(2),))
    except RuntimeError as error:
        ops = [dispatched_in(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
        return torch.ops.aten.linear.default in ops
    return False


def _sees_unsolved_constraints() -> bool:
    managers = importlib.import_module("torch.fx.passes.infra.pass_manager")
    manager = managers.PassManager(
        [abs, min], [managers.this_before_that_pass_constraint(min, abs)]
    )
    before = has_unsolved_constraints(manager)
    manager.solve_constraints()
    return before and not has_unsolved_constraints(manager)


PRIVATE_NAMES = (
    PrivateName(
        "OpOverload._schema", "op names", lambda: schema_of(_relu().default).name == "aten::relu"
    ),
    PrivateName(
        "OpOverloadPacket._qualified_op_name",
        "op names",
        lambda: packet_name(_relu()) == "aten::relu",
    ),
    PrivateName("SymInt.node.expr", "reading a size without adding a guard", _reads_an_expression),
    PrivateName(
        f"the local `{_DISPATCHED_VARIABLE}` of a dispatch mode",
        "the op that export failed on",
        _finds_the_dispatched_op,
    ),
    PrivateName(
        "PassManager._validated", "leaving the order of passes alone", _sees_unsolved_constraints
    ),
)
