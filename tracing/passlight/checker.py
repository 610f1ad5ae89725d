"""One form of check for authors of passes and backends: it tests, says why, and returns."""

import sys
from dataclasses import replace
from typing import Any, cast

from passlight.compat.torch_types import Node
from passlight.events import CheckFailure, Place
from passlight.graphs.places import node_place
from passlight.graphs.tensors import input_tensors, is_tensor, tensors_in
from passlight.recorder import active


class CheckFailed(Exception):
    """The exception that `Checker.require` raises when its check fails."""

    def __init__(self, component: str, check: str, reason: str, values: dict[str, Any]) -> None:
        super().__init__(component, check, reason, values)
        self.component = component
        self.check = check
        self.reason = reason
        self.values = values

    def __str__(self) -> str:
        from passlight_exporters.values import Cleaner

        values = ", ".join(f"{name}={value}" for name, value in Cleaner()(self.values).items())
        return f"{self.component}: {self.check}: {self.reason}" + (values and f" ({values})")


class Checker:
    """Checks for one component, such as a pass. A check that passes costs under a microsecond.

        check = Checker("fuse_sines")
        if not check(rank >= 1, "invalid_shape", "rank must be at least 1", node=node, rank=rank):
            return

    A failed one is recorded with its values, its own source line, and the node's model line.
    """

    __slots__ = ("component",)

    def __init__(self, component: str) -> None:
        self.component = component

    def __call__(
        self, ok: object, code: str, message: str, /, node: object = None, **values: object
    ) -> bool:
        """Says whether `ok` is true, and records a `check.failed` if it is not."""
        if ok:
            return True
        self._record(code, message, node, values)
        return False

    def require(
        self, ok: object, code: str, message: str, /, node: object = None, **values: object
    ) -> None:
        """Records a `check.failed` and raises CheckFailed, unless `ok` is true."""
        if not ok:
            self._record(code, message, node, values)
            raise CheckFailed(self.component, code, message, values)

    def _record(self, code: str, message: str, node: object, values: dict[str, Any]) -> None:
        recorder = active.for_users_code()
        if recorder is None or not recorder.wants("check", str(self.component)):
            return
        caller = sys._getframe(2)
        with recorder.guard("checker"):
            check = CheckFailure(
                component=str(self.component),
                check=str(code),
                reason=str(message),
                values={name: _described(value) for name, value in values.items()},
                file=caller.f_code.co_filename,
                line=caller.f_lineno,
            )
            if hasattr(node, "all_input_nodes"):
                fx_node = cast(Node, node)
                check = replace(check, place=node_place(fx_node), tensors=input_tensors(fx_node))
            elif node is not None:
                check = replace(check, place=Place(node=str(node)))
            recorder.emit(check)


def _described(value: object) -> object:
    """Replaces a tensor by its dtype and shape, so that its data is never recorded."""
    if is_tensor(value):
        return next(iter(tensors_in(value)), value)
    return value
