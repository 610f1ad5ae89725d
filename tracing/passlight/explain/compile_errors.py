"""Finds the op and the model line behind an exception from compiling."""

import linecache
import re
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from passlight import text
from passlight.compat.pytorch import dispatched_in, locals_with_nodes_first, schema_of
from passlight.compat.torch_types import ExportedProgram, Node
from passlight.events import Place
from passlight.events.common import NOWHERE
from passlight.explain.expressions import is_node, is_op
from passlight.explain.hints import Problem
from passlight.explain.kernel_libraries import kernel_overloads
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.mutated_buffers import writer_place
from passlight.graphs.ops import functional_name, node_op, target_name
from passlight.graphs.places import (
    Frame,
    ancestor_key,
    innermost,
    is_framework,
    line_of,
    node_place,
    origin_of,
    place_in_trace,
    place_or_inputs,
)
from passlight.graphs.snapshot import Snapshot
from passlight.graphs.tensors import type_text
from passlight.recorder.open_spans import message_of

_MAX_CHAIN = 32
"""The most exceptions that are followed through their causes, which may form a cycle."""
_MAX_REASON = 600
_NAMED_OP = re.compile(r"(\w+)(?:::|\.)(\w+)(?:\.(\w+))?")
_PRINTED_GRAPH = re.compile(
    r"Here is the node in the graph|\bgraph\(.*\):|%\w+ : \[num_users"
    r"|class \w+\(torch\.nn\.Module\)|def forward\(self|Graph signature:"
)
_UNBACKED = re.compile(r"\bu\d+\b")
"""Matches torch's symbol for a size that depends on a tensor's values, such as `u0`."""
_READS_A_VALUE = re.compile("is_nonzero|item|_local_scalar_dense|equal|allclose")
_NEEDS_A_KERNEL = (
    ReasonCode.NOT_CORE_ATEN,
    ReasonCode.MISSING_OUT_VARIANT,
    ReasonCode.MISSING_QUANTIZED_OUT_VARIANT,
)
"""The problems whose remedy helps only if there is a kernel for the op."""
_REWRAPPED = "An error occurred when running the"
"""How the message begins when a pass manager wraps the exception of a pass."""
# Upstream's exceptions have no codes, so these are known by their words. The first match wins.
_KNOWN_ERRORS = (
    (r"Missing out variants.*torchao::(quantize|choose_qparams)", ReasonCode.TORCHAO_ACTIVATION),
    (r"Missing out variants.*torchao::dequantize", ReasonCode.UNFUSED_WEIGHT),
    (r"Missing out variants.*quantized_decomposed", ReasonCode.MISSING_QUANTIZED_OUT_VARIANT),
    (r"Missing out variants", ReasonCode.MISSING_OUT_VARIANT),
    (r"is not in Core ATen opset", ReasonCode.NOT_CORE_ATEN),
    (
        r"Could not guard on data-dependent|Data-dependent (branching|jump)",
        ReasonCode.DATA_DEPENDENT,
    ),
    (r"extract specialized integer from data-dependent", ReasonCode.PLAIN_NUMBER),
    (r"No registered serialization name|Can't serialize TreeSpec", ReasonCode.OPAQUE_OUTPUT),
    (r"finite upper bound", ReasonCode.UNBOUNDED_SIZE),
    (r"Unsupported control flow operator: while_loop", ReasonCode.WHILE_LOOP),
)


@dataclass(frozen=True)
class Explanation:
    """The reason why a call failed, and the place in the model."""

    reason: str
    place: Place = NOWHERE
    problem: Problem | None = None
    """The kind of failure, if that kind may have a hint."""
    error_code: str | None = None
    hint: str | None = None
    """A hint that was worked out earlier, and is used in place of the problem's hint."""


def causes_of(error: BaseException) -> list[BaseException]:
    """Lists the exception, then the one that it was raised from or during, and so on."""
    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and len(chain) < _MAX_CHAIN:
        chain.append(inner)
    return chain


def real_exception(error: BaseException) -> BaseException:
    """Returns a pass's own exception, from inside the plain one that its manager raises."""
    while type(error) is Exception and error.__cause__ and str(error).startswith(_REWRAPPED):
        error = error.__cause__
    return error


def traceback_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Lists the frames, outermost first, and then those of the exception's explicit causes."""
    chain = [error]
    while chain[-1].__cause__ and len(chain) < _MAX_CHAIN:
        chain.append(chain[-1].__cause__)
    return [entry for cause in chain for entry in traceback.walk_tb(cause.__traceback__)]


def frame_at(frame: FrameType, line: int) -> Frame:
    """Copies a running or finished frame into plain data."""
    file = frame.f_code.co_filename
    return Frame(file, line, frame.f_code.co_name, linecache.getline(file, line))


def summary_of(error: BaseException) -> str:
    """Returns the exception's class and the first paragraph of its text, on one line."""
    message = message_of(error).strip()
    # What follows these is advice, or a dump of the graph. The full text is kept beside it.
    head = re.split(r"\n\s*\n|\n(?=While executing|There are a few|stack trace:)", message)
    lead = " ".join(head[:2]) if head[0].endswith(":") else head[0]
    lead = _PRINTED_GRAPH.split(lead)[0]
    lead = text.shorten(" ".join(lead.split()), _MAX_REASON)
    if lead:
        return f"{type(error).__name__}: {lead}"
    return type(error).__name__


def _problem(error: BaseException) -> Problem | None:
    for pattern, code in _KNOWN_ERRORS:
        if re.search(pattern, message_of(error), re.S):
            return Problem(code)
    return None


def _lacks_a_kernel(target: Any) -> bool:
    """Says whether an op of torch's or ExecuTorch's own is known to have no kernel."""
    schema = schema_of(target)
    overloads = kernel_overloads(schema.name) if schema else None
    if overloads is None:
        return False
    if not schema.name.startswith("aten::"):
        # These libraries' out variants do not exist until they are imported.
        return not overloads
    variants = (getattr(target.overloadpacket, overload, None) for overload in overloads)
    return functional_name(target) not in map(functional_name, filter(None, variants))


def _piece_without_a_kernel(node: Node) -> str | None:
    """Names another op that the same call of the model became, and that has no kernel."""
    call = ancestor_key(node)
    pieces = (other for other in node.graph.nodes if call and ancestor_key(other) == call)
    ops = (node_op(piece) for piece in pieces if _lacks_a_kernel(piece.target))
    # Views and sizes need no kernel.
    return next((op for op in ops if op and not re.search(r"view|\.sym_|\._assert", op)), None)


def _nodes_in_hand(error: BaseException) -> list[Node]:
    """Lists the op nodes in the raising code's variables, the likeliest culprit first."""
    frames = [frame for frame, _ in reversed(traceback_frames(error))]
    return [value for value in locals_with_nodes_first(frames) if is_node(value) and node_op(value)]


def _named_nodes(message: str, graph: Snapshot) -> list[Any]:
    """Returns the nodes whose op the message names."""
    message = re.sub(r"torch\.(_?ops\.)?", "", message)
    named = {(f"{space}.{op}", overload) for space, op, overload in _NAMED_OP.findall(message)}
    nodes = []
    for row in graph.rows:
        packet, _, overload = target_name(row.target).rpartition(".")
        if node_op(row.node) and named & {(packet, overload), (packet, "")}:
            nodes.append(row.node)

    def on_constants(node: Node) -> bool:
        names = (
            source.name if source.op == "placeholder" else "" for source in node.all_input_nodes
        )
        return all(name.startswith(("b_", "p_", "c_")) for name in names)

    return sorted(nodes, key=lambda node: (not line_of(node).model_file, on_constants(node)))


def _size_source(reason: str, nodes: Iterable[Node]) -> Any:
    """Finds the first node whose value has a data-dependent size that the reason names."""
    symbols = set(_UNBACKED.findall(reason))
    for node in nodes if symbols else ():
        if symbols.intersection(_UNBACKED.findall(type_text(node.meta.get("val")))):
            return node
    return None


def _read_from_a_tensor(node: Node) -> Any:
    """Returns the nearest node before this one that turns a tensor's values into a size."""
    pending = [node]
    for candidate in pending:
        has_size = _UNBACKED.search(type_text(candidate.meta.get("val")))
        sized_inputs = [
            n for n in candidate.all_input_nodes if _UNBACKED.search(type_text(n.meta.get("val")))
        ]
        if has_size and not sized_inputs:
            return candidate
        pending += [n for n in sized_inputs if n not in pending]
    return None


def _with_size_source(reason: str, problem: Problem, blamed: Node) -> Explanation | None:
    """Blames the node that reads a size from a tensor, if the reason names such a size.

    Every retracing renames the size, so it is followed back through the graph.
    """
    source = _size_source(reason, blamed.graph.nodes) or _read_from_a_tensor(blamed)
    if source is None or not _UNBACKED.search(reason):
        return None
    user = f"{origin_of(blamed)} ({text.model_line(line_of(blamed)) or 'no line'})"
    if problem.code == ReasonCode.UNBOUNDED_SIZE:
        reason = f"a size read from a tensor here has no upper bound, so {user} cannot be planned"
        return Explanation(reason, node_place(source), problem)
    reason = f"{user} must know more of a size that is read from a tensor here: {reason}"
    return Explanation(reason, node_place(source), Problem(ReasonCode.UNKNOWN_SIZE))


def _program_in_hand(error: BaseException) -> Any:
    """Finds the innermost `ExportedProgram` among the raising code's variables, if any."""
    for frame, _ in reversed(traceback_frames(error)):
        for value in frame.f_locals.values():
            if type(value).__name__ == "ExportedProgram":
                return value
    return None


def _mutation_place(program: ExportedProgram, spec: Any) -> Place:
    """Finds where the model changes the buffer or the input that this output spec is for."""
    nodes = {node.name: node for node in program.graph.nodes}
    holders = {target: name for name, target in program.graph_signature.inputs_to_buffers.items()}
    readers = getattr(nodes.get(holders.get(spec.target, spec.target)), "users", ())
    writer = nodes.get(spec.arg.name) or next(iter(readers), None)
    if writer is None:
        return NOWHERE
    return writer_place(writer)


def _mutation(error: BaseException, reason: str) -> Explanation | None:
    """Explains a complaint about a program's outputs by the buffers that the model changes."""
    if not re.search(r"mutat|output", reason, re.I) or type(error).__name__ != "SpecViolationError":
        return None
    program = _program_in_hand(error)
    if program is None:
        return None
    words = set(re.findall(r"[\w.]*\w", reason))
    outputs = program.graph_signature.output_specs
    specs = [spec for spec in outputs if spec.kind.name.endswith("MUTATION")]
    specs = [spec for spec in specs if words & {spec.target, spec.arg.name}] or specs
    if not specs:
        return None
    changed = text.some((str(spec.target) for spec in specs), 3)
    place = _mutation_place(program, specs[0])
    return Explanation(f"{reason.rstrip('.')}; the model changes {changed}", place)


def own_frame(error: BaseException) -> Frame | None:
    """Finds the traceback's innermost frame in the user's own code, such as their pass."""
    frames = (frame_at(*frame) for frame in reversed(traceback_frames(error)))
    own = (
        frame for frame in frames if not is_framework(frame.file) and "-packages/" not in frame.file
    )
    return next((frame for frame in own if not frame.file.endswith("passlight/checker.py")), None)


def _blamed_node(error: BaseException, reason: str, graph: Snapshot | None) -> Node | None:
    """Picks the likeliest culprit, and prefers one that has a model line."""
    in_hand = _nodes_in_hand(error)
    named: list[Node] = _named_nodes(reason, graph) if graph else []
    # A loop's variable outlives the loop, so a message that names another op overrules it.
    named_ops = {node_op(node) for node in named}
    candidates = [node for node in in_hand if node_op(node) in named_ops] or named or in_hand
    with_lines = [candidate for candidate in candidates if line_of(candidate).model_file]
    return next(iter(with_lines or candidates), None)


def explain_compile(error: BaseException, graph: Snapshot | None) -> Explanation:
    """Blames the node that the raising code held, or one of `graph` that its message names."""
    real = real_exception(error)
    reason = summary_of(real)
    problem = _problem(real)
    if (mutation := _mutation(real, reason)) is not None:
        return mutation
    node = _blamed_node(real, reason, graph)
    if node is None:
        return Explanation(reason, problem=problem)
    if problem and (explanation := _with_size_source(reason, problem, node)):
        return explanation
    if problem and problem.code in _NEEDS_A_KERNEL and _lacks_a_kernel(node.target):
        problem = Problem(ReasonCode.NO_KERNEL)
    elif problem == Problem(ReasonCode.NOT_CORE_ATEN) and (op := _piece_without_a_kernel(node)):
        reason = f"{reason} The same call also needs {op}."
        problem = Problem(ReasonCode.NO_KERNEL)
    return Explanation(
        reason, replace(place_or_inputs(node), op=functional_name(node.target)), problem
    )


def dispatched_op(frames: Iterable[FrameType]) -> str | None:
    """Returns the name of the first op that torch is dispatching in these frames."""
    targets = map(dispatched_in, frames)
    return next((target_name(target) for target in targets if is_op(target)), None)


def explain_export(error: BaseException) -> Explanation:
    """Explains an exception from `torch.export.export`.

    Export runs the model, so the model's own line is in the traceback or the message.
    """
    frames = traceback_frames(error)
    place = innermost(frame_at(frame, line) for frame, line in frames)
    if place.model_file is None:
        place = place_in_trace(message_of(error))
    op = dispatched_op(frame for frame, _ in frames)
    problem = _problem(error)
    # An op that needs to know more of a size is no branch in the model's code.
    if (
        problem
        and problem.code == ReasonCode.DATA_DEPENDENT
        and op
        and not _READS_A_VALUE.search(op)
    ):
        problem = Problem(ReasonCode.UNKNOWN_SIZE)
    return Explanation(summary_of(error), replace(place, op=op), problem)
