"""Finds the delegates and the portable kernels that are wrong on right inputs.

All of them go into one program, in which each has inputs and outputs of its own. If the runtime
fails on that, it is halved until the one that fails is alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from passlight.compat.pytorch import schema_of
from passlight.events import Mismatch
from passlight.explain.hints import HINTS, Problem, first_hint
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.ops import is_delegate_call, op_name
from passlight.graphs.snapshot import Row
from passlight.numerics.cuts import DelegateSearch, KeepOut, Symptom
from passlight.numerics.findings import (
    Finding,
    OwnFault,
    Progress,
    about,
    call_text,
    on_inputs,
    place_of,
)
from passlight.numerics.pieces import PieceBuilder, has_tensors, values_in
from passlight.numerics.pte_runner import RuntimeFailed
from passlight.numerics.runnables import Runnable, State, inside

_BATCH = 128
"""How many instructions go into one program."""
_MOST_DELEGATES = 3
"""How many wrong delegates are searched for their op. Each search costs a few compiles."""


def _can_run_alone(row: Row, values: Mapping[Any, Any]) -> bool:
    if row.node.op != "call_function" or not has_tensors(values[row.node]):
        return False
    if is_delegate_call(row.node):
        return True
    op, schema = op_name(row.target), schema_of(row.target)
    # An op such as `empty` gives uninitialised memory, which cannot be compared.
    return op is not None and schema is not None and not schema.is_mutable and "empty" not in op


def _symptoms(rows: Sequence[Row], values: Mapping[Any, Any]) -> Iterator[tuple[Row, Symptom]]:
    """Runs each of these nodes alone on the runtime, and gives those that fail or are wrong."""
    builder = PieceBuilder(values)
    owners: list[Row] = []
    try:
        for row in rows:
            builder.add(row, alone=True)
            output_count = builder.give(row)
            owners += [row] * output_count
        piece = builder.build()
        judge = piece.judge()
        results = piece.run()
    except Exception as error:
        if len(rows) > 1:
            yield from _symptoms(rows[: len(rows) // 2], values)
            yield from _symptoms(rows[len(rows) // 2 :], values)
        elif isinstance(error, RuntimeFailed):
            yield rows[0], Symptom(failure=str(error))
        else:
            yield rows[0], Symptom(own_error=error)
        return
    for position, (row, result) in enumerate(zip(owners, results, strict=True)):
        if (judgement := judge.judge([result], position)).wrong:
            yield row, Symptom(judgement.gap)


def _kernel_mismatch(row: Row, symptom: Symptom, values: Mapping[Any, Any]) -> Mismatch:
    args = [values[node] for node in row.inputs()]
    reason = f"the portable kernel for {call_text(row)}{on_inputs(args)} {symptom.words()}"
    mismatch = about(row, args, "kernel", reason)
    if not all(argument.is_contiguous() for argument in args if isinstance(argument, torch.Tensor)):
        contiguous = {
            node: value.contiguous() if isinstance(value := values[node], torch.Tensor) else value
            for node in (*row.inputs(), row.node)
        }
        if not any(_symptoms([row], contiguous)):
            hint = first_hint(HINTS, Problem(ReasonCode.KERNEL_LAYOUT))
            return replace(mismatch, reason=f"{reason}, and right on contiguous input", hint=hint)
    return replace(mismatch, hint="Write this op another way, or delegate it.")


def _same_work(row: Row, values: Mapping[Any, Any]) -> object:
    """A key that is equal for the delegates of a repeated block, which need only one search."""
    rows = inside(values[row.args[0]]).rows
    places = [place_of(inner) for inner in rows if inner.node.op == "call_function"]
    return tuple((place.op, place.model_file, place.model_line) for place in places)


def wrong_instructions(
    method: str,
    graph: Runnable,
    inputs: Sequence[Any],
    state: State,
    failed: bool,
    keep_out: KeepOut,
) -> Iterator[Finding]:
    """Gives a mismatch for each delegate and kernel that is wrong on right inputs.

    With `failed`, it looks only for the first one that the runtime fails on.
    """
    values = values_in(graph, inputs, state)
    rows = [row for row in graph.rows if row.node in values and _can_run_alone(row, values)]
    searched = set[object]()
    for start in range(0, len(rows), _BATCH):
        yield Progress(
            method, "kernel", f"each delegate and kernel alone ({len(rows) - start} left)"
        )
        for row, symptom in _symptoms(rows[start : start + _BATCH], values):
            if symptom.own_error is not None:
                work = Progress(method, "kernel", f"{call_text(row)} alone")
                yield OwnFault.of(work, symptom.own_error)
                continue
            if failed != (symptom.failure is not None):
                continue
            if not is_delegate_call(row.node):
                yield replace(_kernel_mismatch(row, symptom, values), method=method)
            elif len(searched) < _MOST_DELEGATES and _same_work(row, values) not in searched:
                searched.add(_same_work(row, values))
                lowered, *args = torch.fx.node.map_arg(row.args, values.__getitem__)
                yield from DelegateSearch(lowered, args, failed).run(method, symptom, keep_out)
            if failed:
                return
