"""What each event of one execution stands for: an op, a delegate call, or a kernel in one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from passlight.explain.kernels import align_xnnpack, match_shader
from passlight.readers import shaders
from passlight.readers.etdump import Events
from passlight.readers.pte import Method
from passlight.store.sourcemap import DelegateNode, InstructionSource

EXECUTE = "Method::execute"
LOAD = "Program::load_method"
GPU_WORK = "ETVK_COMPUTE_GRAPH_EXECUTE"
_OPERATOR, _DELEGATE, _NATIVE = "OPERATOR_CALL", "DELEGATE_CALL", "native_call_"
_VULKAN_PHASE = "ETVK_"
_XNNPACK = "XnnpackBackend"


@dataclass(frozen=True)
class Entry:
    name: str
    instruction: int
    from_delegate: bool


@dataclass(frozen=True)
class Slot:
    event: int
    """The event's index in its block."""
    fields: dict[str, Any]
    parent: int | None = None
    """The event of the delegate call that it is part of."""
    counted: bool = True
    """False for a phase of a delegate call, whose time other rows hold."""
    on_gpu: bool = False


def entries_of(events: Events, block: int) -> list[Entry]:
    part = slice(events.bounds[block], events.bounds[block + 1])
    names = [events.names[name] for name in events.name[part].tolist()]
    return list(
        map(Entry, names, events.instruction[part].tolist(), events.from_delegate[part].tolist())
    )


def fits(entries: Sequence[Entry], names: Sequence[str]) -> bool:
    """Whether a method with instructions of these names could have made these events."""
    for entry in entries:
        native = entry.name.startswith(_NATIVE)
        if not entry.from_delegate and (native or entry.name in (_OPERATOR, _DELEGATE)):
            if not 0 <= entry.instruction < len(names):
                return False
            name = names[entry.instruction]
            # Only a kernel's name has dots.
            if ("." in name) == (entry.name == _DELEGATE):
                return False
            if native and f".{entry.name.removeprefix(_NATIVE).rstrip('.')}" not in name:
                return False
    return True


def kernel_fields(
    step: InstructionSource | None, kernels: Sequence[str | shaders.Shader]
) -> list[dict[str, Any]]:
    """The op and the model line of each kernel of one delegate call, as far as they are known."""
    nodes: list[DelegateNode | None] = [None] * len(kernels)
    how = "id"
    if step is not None and step.name == _XNNPACK:
        nodes, how = align_xnnpack(step.inner, list(map(str, kernels))), "sequence"
    elif step is not None:
        nodes = [None if isinstance(k, str) else match_shader(step.inner, k) for k in kernels]
    return [node.fields | {"matched": how} if node else {} for node in nodes]


def shader_fields(shader: shaders.Shader) -> dict[str, Any]:
    return {"name": shader.kernel, "op": shader.operator, "tensors": shader.tensors or None}


def _inside(
    call: int,
    inner: list[tuple[int, Entry]],
    common: dict[str, Any],
    step: InstructionSource | None,
) -> Iterator[Slot]:
    kernels = []
    for index, entry in inner:
        if entry.name.startswith(_VULKAN_PHASE):
            yield Slot(index, {"name": entry.name, "kind": "delegate", **common}, call, False)
        else:
            kernels.append((index, shaders.decode(entry.name) or entry.name))
    attributed = kernel_fields(step, [kernel for _, kernel in kernels])
    for position, ((index, kernel), source) in enumerate(zip(kernels, attributed, strict=True)):
        named = {"name": kernel} if isinstance(kernel, str) else shader_fields(kernel)
        fields = {**named, "kind": "kernel", **common, "position": position, **source}
        yield Slot(index, fields, call, on_gpu=not isinstance(kernel, str))


def slots_of(
    entries: Sequence[Entry], method: Method | None, steps: Sequence[InstructionSource]
) -> list[Slot]:
    """A call's slot comes before those inside it. An event is logged when it ends."""
    slots: list[Slot] = []
    inner: list[tuple[int, Entry]] = []
    native = None
    for index, entry in enumerate(entries):
        at = entry.instruction
        step = steps[at] if 0 <= at < len(steps) else None
        known = method.instructions[at] if method and 0 <= at < len(method.instructions) else None
        name = known.name if known else step.name if step else None
        if entry.from_delegate:
            inner.append((index, entry))
        elif entry.name.startswith(_NATIVE):
            native = entry.name.removeprefix(_NATIVE)
        elif entry.name == _OPERATOR:
            name = name or native or "unnamed op"
            fields = {"name": name, "kind": "op", "instruction": at}
            slots.append(Slot(index, fields | (step.fields if step else {}) | {"op": name}))
            native = None
        elif entry.name == _DELEGATE:
            number = known.delegate_index if known else None
            common = {"instruction": at, "backend": name, "delegate_index": number}
            fields = {"name": name or "delegate", "kind": "delegate", **common}
            slots.append(Slot(index, fields | (step.fields if step else {})))
            slots += _inside(index, inner, common, step)
            inner = []
    return slots
