"""Looks through a model for what cannot be exported or lowered, once that has failed.

Each function gives a fault only if the exception is of the kind that the fault causes.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from passlight import text
from passlight.compat.pytorch import (
    checks_a_training_batch,
    refused_outputs,
    schema_of,
)
from passlight.compat.torch_types import ExportedProgram, Node
from passlight.events import Place
from passlight.events.common import NOWHERE
from passlight.explain.compile_errors import traceback_frames
from passlight.explain.hints import Problem
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.mutated_buffers import buffer_values
from passlight.graphs.places import node_place
from passlight.graphs.signatures import path_text
from passlight.graphs.tensors import dtype_name, is_symbolic, is_tensor
from passlight.graphs.training_ops import acts_as_in_training, named_arguments
from passlight.recorder.open_spans import message_of

_ABOUT_DEVICES = re.compile(r"\bdevices?\b|\bmeta tensor", re.I)
_ABOUT_PACKING = re.compile(r"quantized|PackedParams|qu?int8", re.I)
_EAGER_QUANTIZED = re.compile(r"torch\.ao\.nn\.(intrinsic\.)?quantized\.(?!reference)")


@dataclass(frozen=True)
class ModelFault:
    """Something about the model that makes a stage fail."""

    reason: str
    problem: Problem
    place: Place = NOWHERE


def _held_tensors(model: Any) -> dict[str, Any]:
    """Returns a model's parameters, buffers and plain tensor attributes, by their path."""
    held = dict(model.named_parameters()) | dict(model.named_buffers())
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if is_tensor(value):
                held[f"{path}.{name}".removeprefix(".")] = value
    return held


def _off_the_cpu(tensors: Mapping[str, Any]) -> ModelFault | None:
    """Names the tensors on the first device that is not the CPU."""
    devices = {path: tensor.device.type for path, tensor in tensors.items() if is_tensor(tensor)}
    device = next((kind for kind in devices.values() if kind != "cpu"), None)
    if device is None:
        return None
    paths = text.some((path for path, kind in devices.items() if kind == device), 3)
    if device == "meta":
        reason = f"the model has no values for {paths}, on the meta device"
        return ModelFault(reason, Problem(ReasonCode.META_TENSOR))
    return ModelFault(f"the model has {paths} on {device}", Problem(ReasonCode.OTHER_DEVICE))


def _packed_layers(model: Any) -> ModelFault | None:
    packed: list[str] = []
    for path, module in model.named_modules():
        is_inner = any(path.startswith(f"{outer}.") for outer in packed)
        if _EAGER_QUANTIZED.match(type(module).__module__) and not is_inner:
            packed.append(path or "the model")
    if not packed:
        return None
    reason = f"eager quantization has packed {text.some(packed, 3)}"
    return ModelFault(reason, Problem(ReasonCode.EAGER_QUANTIZED))


def _packed_example(examples: Sequence[Any]) -> ModelFault | None:
    """Names the first example input that eager quantization has made."""
    for position, example in enumerate(examples):
        if is_tensor(example) and example.is_quantized:
            reason = (
                f"example input {position} is a quantized tensor, of {dtype_name(example.dtype)}"
            )
            return ModelFault(reason, Problem(ReasonCode.QUANTIZED_EXAMPLE))
    return None


def _is_plain(leaf: object) -> bool:
    return (
        leaf is None or is_tensor(leaf) or is_symbolic(leaf) or isinstance(leaf, int | float | str)
    )


def _unflattened_output(model: Any, error: BaseException) -> ModelFault | None:
    outputs = refused_outputs([frame for frame, _ in traceback_frames(error)])
    path = next((path for path, leaf in outputs.items() if not _is_plain(leaf)), None)
    if path is None:
        return None
    what = f"the output's {path_text(path)}" if path else "the output"
    reason = f"{what} is a {type(outputs[path]).__name__} that export cannot flatten"
    uses_cache = getattr(getattr(model, "config", None), "use_cache", False)
    if uses_cache and type(outputs[path]).__name__.endswith("Cache"):
        return ModelFault(reason, Problem(ReasonCode.CACHE_OUTPUT))
    return ModelFault(reason, Problem(ReasonCode.OPAQUE_OUTPUT))


def _training_batch(model: Any, error: BaseException) -> ModelFault | None:
    """Blames training mode when a batch norm refuses an example with one value a channel."""
    frames = [frame for frame, _ in traceback_frames(error)]
    if not checks_a_training_batch(frames[-1]):
        return None
    owners = (frame.f_locals.get("self") for frame in frames)
    if not any(getattr(owner, "track_running_stats", False) for owner in owners):
        return None
    return ModelFault("the model is in training mode", Problem(ReasonCode.TRAINING_MODE))


def export_fault(model: Any, examples: Sequence[Any], error: BaseException) -> ModelFault | None:
    """Finds what in the model or its examples made `torch.export.export` raise this exception."""
    if not hasattr(model, "named_modules") or error.__traceback__ is None:
        return None
    message = message_of(error)
    fault = _unflattened_output(model, error) or _training_batch(model, error)
    if fault is None and _ABOUT_PACKING.search(message):
        fault = _packed_layers(model) or _packed_example(examples)
    if fault is None and _ABOUT_DEVICES.search(message):
        given = {f"example input {position}": value for position, value in enumerate(examples)}
        fault = _off_the_cpu(_held_tensors(model) | given)
    return fault


def weights_without_values(program: ExportedProgram) -> ModelFault | None:
    """Names the weights that a program uses and that are on the meta device."""
    used = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    paths = [spec.target for spec in program.graph_signature.input_specs if spec.arg.name in used]
    held = {**program.constants, **program.state_dict}
    return _off_the_cpu(
        {path: held[path] for path in paths if getattr(held.get(path), "is_meta", 0)}
    )


def _viewed(node: Node) -> Node:
    """Follows views and in-place ops back to the node that owns their memory."""
    while (schema := schema_of(node.target)) is not None and node.all_input_nodes:
        if not any(result.alias_info for result in schema.returns):
            break
        node = node.all_input_nodes[0]
    return node


def _writers(program: ExportedProgram) -> dict[str, Node]:
    """Returns the first in-place op that writes to each node's memory, by that node's name."""
    writers: dict[str, Node] = {}
    for node in program.graph.nodes:
        schema = schema_of(node.target)
        if schema is None:
            continue
        given = named_arguments(node)
        for argument in schema.arguments:
            written: Any = given.get(argument.name)
            is_written = argument.alias_info and argument.alias_info.is_write
            # The schemas of the norms do not admit that training updates their statistics.
            is_updated = argument.name.startswith("running_") and acts_as_in_training(node)
            if (is_written or is_updated) and hasattr(written, "users"):
                writers.setdefault(_viewed(written).name, node)
    return writers


def _buffer_that_is(program: ExportedProgram, tensor: Any) -> str | None:
    """Names the buffer that is the same tensor as a constant, if the model has registered one."""
    buffers = buffer_values(program).items()
    return next((path for path, buffer in buffers if buffer is tensor), None)


def changed_constant(program: ExportedProgram) -> ModelFault | None:
    """Finds a tensor that the model changes, and that export took for a constant."""
    writers = _writers(program)
    for spec in program.graph_signature.input_specs:
        if spec.kind.name != "CONSTANT_TENSOR" or spec.arg.name not in writers:
            continue
        place = node_place(writers[spec.arg.name])
        if buffer := _buffer_that_is(program, program.constants[spec.target]):
            reason = f"the model changes its buffer {buffer} through a plain attribute"
            words = {"name": buffer.rpartition(".")[2]}
            return ModelFault(reason, Problem(ReasonCode.ALIASED_BUFFER, words=words), place)
        # Export makes up a name for a tensor that no module holds directly.
        name = "a tensor" if "lifted_tensor" in spec.target else spec.target
        reason = f"the model changes {name} through a plain attribute"
        return ModelFault(reason, Problem(ReasonCode.PLAIN_ATTRIBUTE), place)
    return None


def changed_input(program: ExportedProgram) -> ModelFault | None:
    """Finds an input that the model changes in place."""
    writers = _writers(program)
    for spec in program.graph_signature.input_specs:
        if spec.kind.name == "USER_INPUT" and spec.arg.name in writers:
            problem = Problem(ReasonCode.CHANGED_INPUT)
            place = node_place(writers[spec.arg.name])
            return ModelFault("the model changes an input in place", problem, place)
    return None
