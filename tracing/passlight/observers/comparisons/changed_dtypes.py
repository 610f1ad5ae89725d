"""Warns when a stage turns an integer tensor into a float."""

import re
import weakref
from collections.abc import Iterator
from typing import Any

from passlight import text
from passlight.backends.registry import hint_for
from passlight.compat.torch_types import ExportedProgram, Node
from passlight.events import RunWarning, WarningCode
from passlight.explain.compile_errors import Explanation
from passlight.explain.hints import Problem
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.ops import node_op
from passlight.graphs.places import node_place, origin_of
from passlight.graphs.snapshot import Row
from passlight.graphs.tensors import dtype_name, is_tensor
from passlight.observers.comparisons.comparison import Comparison
from passlight.observers.errors.suspects import Suspect, Suspects
from passlight.probes.compile.compile_steps import CalibrationStep, LoweringStep, RewriteStep
from passlight.probes.core.steps import Step

_NEEDS_INTEGERS = re.compile(
    "embedding|index|gather|scatter|take|one_hot|bitwise|shift|__(and|or|xor)__|repeat_interleave"
    "|bincount|item|_local_scalar_dense|_assert_tensor_metadata"
)
_CASTS = re.compile(r"aten\.(to|_to_copy|type_as)\.")


def _dtype(node: Any) -> str:
    """Names the dtype of a node's tensor. Empty for anything else."""
    value: Any = getattr(node, "meta", {}).get("val")
    return dtype_name(value.dtype) if is_tensor(value) else ""


def _is_integer(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))


def _is_float(dtype: str) -> bool:
    return "float" in dtype


def _harmed_readers(changed: Node) -> list[Node]:
    """Lists the outputs and the ops that need this node's value, or one made of it, as integers."""
    harmed = []
    reached = [changed]
    seen = {changed}
    for node in reached:
        for user in node.users:
            if user in seen:
                continue
            seen.add(user)
            op = node_op(user) or ""
            if user.op == "output" or _NEEDS_INTEGERS.search(op):
                harmed.append(user)
            elif _is_integer(_dtype(user)) and not _CASTS.match(op):
                reached.append(user)
    return harmed


def _reason(stage: str, node: Node, before: str, after: str) -> str:
    line = text.model_line(node_place(node))
    what = f"{origin_of(node)} at {line}" if line else origin_of(node)
    return f"{stage} turned the result of {what} from {before} into {after}"


class QuantizerDtypes(Comparison[list[Row]]):
    """Warns when a quantizer gives a float operand to integer arithmetic, where that does harm.

    The quantizer edits the nodes in place and leaves their recorded dtypes as they were.
    """

    NAME = "quantizer_dtypes"

    def note(self, step: Step) -> list[Row] | None:
        if not isinstance(step, RewriteStep) or not step.name.startswith("prepare"):
            return None
        rows = step.graph.rows if step.graph else []
        return [
            row
            for row in rows
            if _is_integer(_dtype(row.node)) and not any(map(_is_float, map(_dtype, row.inputs())))
        ]

    def compare(self, step: Step, asked: list[Row]) -> Iterator[RunWarning]:
        warnings = [warning for row in asked if (warning := self._check(step, row))]
        yield from warnings[:1]

    def _check(self, step: Step, row: Row) -> RunWarning | None:
        """Returns the warning about one node, if any, and keeps it as a suspect for calibration."""
        node = row.node
        operands = zip(row.args, node.args, strict=False)
        swapped = next(((old, new) for old, new in operands if _is_float(_dtype(new))), None)
        if swapped is None or not (harmed := {reader.name for reader in _harmed_readers(node)}):
            return None
        old, new = swapped
        reason = _reason(step.name, node, _dtype(node), _dtype(new))
        hint = None
        if isinstance(old, int):
            hint = hint_for(Problem(ReasonCode.LITERAL_MADE_FLOAT, words={"literal": str(old)}))
        prepared = weakref.ref(step.call.result)

        def fits(failed: Step, explanation: Explanation) -> bool:
            is_this_model = isinstance(failed, CalibrationStep) and failed.model is prepared()
            return is_this_model and explanation.place.node in harmed

        place = node_place(node)
        self.tracing.state(Suspects).add(Suspect(reason, hint, place, fits))
        return RunWarning(code=WarningCode.DTYPE_CHANGED, reason=reason, hint=hint, place=place)


def _user_outputs(program: ExportedProgram) -> list[Any]:
    specs = program.graph_signature.output_specs
    outputs = zip(specs, program.graph.output_node().args[0], strict=False)
    return [node for spec, node in outputs if spec.kind.name == "USER_OUTPUT"]


def _first_float(node: Node) -> Node:
    """Follows a float result back to the op that made it from integers."""
    while not any(_is_integer(_dtype(source)) for source in node.all_input_nodes):
        sources = [source for source in node.all_input_nodes if node_op(source)]
        if not sources:
            break
        node = sources[0]
    return node


class OutputDtypes(Comparison[dict[str, list[str]]]):
    """Warns when a stage of lowering turns an integer output into a float.

    Inside the graph, decompositions and passes change dtypes on purpose.
    """

    NAME = "output_dtypes"

    def note(self, step: Step) -> dict[str, list[str]] | None:
        if not isinstance(step, LoweringStep) or step.gives is None:
            return None
        return {
            method: list(map(_dtype, _user_outputs(program)))
            for method, program in step.programs.items()
        }

    def compare(self, step: Step, asked: dict[str, list[str]]) -> Iterator[RunWarning]:
        programs = step.programs_after if isinstance(step, LoweringStep) else {}
        for method in asked.keys() & programs.keys():
            outputs = _user_outputs(programs[method])
            if len(outputs) != len(asked[method]):
                continue
            for before, output in zip(asked[method], outputs, strict=True):
                if _is_integer(before) and _is_float(_dtype(output)):
                    node = _first_float(output)
                    yield RunWarning(
                        method=method,
                        code=WarningCode.DTYPE_CHANGED,
                        reason=_reason(step.name, node, before, _dtype(output)),
                        place=node_place(node),
                    )
