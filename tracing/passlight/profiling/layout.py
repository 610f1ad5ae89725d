"""What each event of one execution stands for: an op, a delegate call, or a kernel in one.

The runtime logs an event when it ends, so a delegate's kernels come before the call that holds
them. A portable op is logged twice, once under its kernel's name and once as `OPERATOR_CALL`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from passlight.events import Place
from passlight.profiling.kernels import Devices, Kernel, Timed, match_kernels
from passlight.readers.etdump import Events
from passlight.readers.pte import Instruction, Method
from passlight.store.sourcemap import InstructionSource

EXECUTE = "Method::execute"
LOAD = "Program::load_method"
_OPERATOR, _DELEGATE, _NATIVE = "OPERATOR_CALL", "DELEGATE_CALL", "native_call_"


@dataclass(frozen=True)
class Entry:
    """One event of an ETDump's block, without its times."""

    name: str
    instruction: int
    from_delegate: bool


@dataclass(frozen=True)
class Slot:
    """An event that is timed, and what it times."""

    event: int
    """The event's index in its block."""
    timed: Timed
    parent: int | None = None
    """The event of the delegate call that it is part of."""
    counted: bool = True
    """False for a phase of a delegate call, whose time other rows hold."""
    on_gpu: bool = False
    holds_gpu_work: bool = False
    """True for the phase during which the GPU's kernels run."""


def entries_of(events: Events, block: int) -> list[Entry]:
    """The events of one block, which is one execution or one load."""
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


@dataclass(frozen=True)
class MethodCode:
    """What a method's `.pte` and its source map, where there are any, say of its instructions."""

    devices: Devices
    method: Method | None = None
    sources: Sequence[InstructionSource] = ()

    def source(self, index: int) -> InstructionSource:
        """What the instruction was emitted from. It has no name if that is unknown."""
        return self.sources[index] if 0 <= index < len(self.sources) else InstructionSource("")

    def instruction(self, index: int) -> Instruction:
        """The instruction, or as much of it as the source map tells."""
        if self.method is not None and 0 <= index < len(self.method.instructions):
            return self.method.instructions[index]
        return Instruction(self.source(index).name)


def _kernel(name: str, devices: Devices) -> Kernel:
    # Every backend is asked, since an ETDump alone does not say whose a call is.
    decoded = (events.decode(name) for events in devices.values())
    return next(filter(None, decoded), Kernel(name))


def _inside(call: Slot, inner: Sequence[tuple[int, Entry]], code: MethodCode) -> Iterator[Slot]:
    part = replace(call.timed, place=Place())
    kernels = {}
    for index, entry in inner:
        if any(events.is_phase(entry.name) for events in code.devices.values()):
            on_gpu = any(events.gpu_phase == entry.name for events in code.devices.values())
            phase = replace(part, name=entry.name)
            yield Slot(index, phase, call.event, counted=False, holds_gpu_work=on_gpu)
        else:
            kernels[index] = _kernel(entry.name, code.devices)
    source = code.source(call.timed.instruction or 0)
    matches = match_kernels(code.devices, source.name, source.nodes, list(kernels.values()))
    for position, (index, kernel) in enumerate(kernels.items()):
        place, matched = matches[position] or (Place(op=kernel.op), None)
        timed = replace(part, name=kernel.name, kind="kernel", tensors=kernel.tensors)
        timed = replace(timed, position=position, place=place, matched=matched)
        yield Slot(index, timed, call.event, on_gpu=kernel.on_gpu)


def slots_of(entries: Sequence[Entry], code: MethodCode) -> list[Slot]:
    """The slots of one execution. A call's slot comes before those inside it."""
    slots: list[Slot] = []
    inner: list[tuple[int, Entry]] = []
    native = None
    for index, entry in enumerate(entries):
        at = entry.instruction
        instruction, source = code.instruction(at), code.source(at)
        if entry.from_delegate:
            inner.append((index, entry))
        elif entry.name.startswith(_NATIVE):
            native = entry.name.removeprefix(_NATIVE)
        elif entry.name == _OPERATOR:
            name, native = instruction.name or native or "unnamed op", None
            place = replace(source.place, op=name)
            timed = Timed(name=name, kind="op", instruction=at, place=place, edge_op=source.edge_op)
            slots.append(Slot(index, timed))
        elif entry.name == _DELEGATE:
            timed = Timed(
                name=instruction.name or "delegate",
                kind="delegate",
                instruction=at,
                backend=instruction.name or None,
                delegate_index=instruction.delegate_index,
                place=source.place,
            )
            slots.append(call := Slot(index, timed))
            slots += _inside(call, inner, code)
            inner = []
    return slots
