"""Finds a device's values in its debug buffer.

The ETDump says where each tensor lies. But the runtime corrupts the ETDump when it meets a dtype
that it does not know, such as float16. The bytes still reach the buffer, one tensor after another,
so they are then found by following the kit's list of what the program logs.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from passlight import text
from passlight.errors import InputError, require_file
from passlight.kits.blaming import DeviceValues
from passlight.kits.manifest import (
    ALIGNMENT,
    ETDUMP_DTYPES,
    PROGRAM,
    README,
    Kit,
    KitCall,
    Logged,
    TensorType,
    aligned,
    elements,
    mapped,
)
from passlight.numerics.gaps import Array, array_gap
from passlight.readers import etdump
from passlight.readers.debug_events import DebugTensor, logged_tensors
from passlight.readers.flatbuffers import Corrupt

_SAMPLED = 8
"""How many values decide where in the buffer the first tensor begins."""

Located = list[tuple[Logged, int]]
"""Tensors, each with its offset in the buffer."""


class _Misfit(Exception):
    """The files are not those of the kit's program. The message says how that shows."""


def _check_instructions(kit: Kit, dump: bytes) -> int | None:
    """Checks that the device ran as many instructions as the method has, and counts its calls.

    Every profile event has its own copy of its name, even in a corrupt ETDump.
    """
    calls = dump.count(b"Method::execute\0")
    ran = (dump.count(b"OPERATOR_CALL\0"), dump.count(b"DELEGATE_CALL\0"))
    if not calls or not any(ran):
        return None
    method = kit.method
    if ran != (calls * method.kernel_calls, calls * method.delegate_calls):
        raise _Misfit(
            f"it has {text.plural(ran[0], 'kernel call')} and "
            f"{text.plural(ran[1], 'delegate call')} in {text.plural(calls, 'execution')}, "
            f"and a whole execution of {method.name} has "
            f"{method.kernel_calls} and {method.delegate_calls}"
        )
    return calls


def _matched(call: KitCall, tensors: Sequence[DebugTensor]) -> Located:
    """Pairs what the ETDump lists for one call with what the kit expects of it."""
    expected = defaultdict(list)
    for logged in call.logged:
        expected[logged.instruction].append(logged)
    listed = defaultdict(list)
    for tensor in tensors:
        listed[tensor.instruction].append(tensor)
    if None not in listed:
        raise _Misfit("its call returned no outputs")
    located = []
    for instruction in listed.keys() & expected.keys():
        for ours, theirs in itertools.zip_longest(expected[instruction], listed[instruction]):
            got = theirs and TensorType(theirs.dtype, theirs.sizes)
            wanted = ours and ours.type
            if got != wanted:
                where = "an output" if instruction is None else f"instruction {instruction}"
                raise _Misfit(f"{where} has {got or 'nothing'}, not {wanted or 'nothing'}")
            located.append((ours, theirs.offset))
    return located


def _one_after_another(calls: Sequence[KitCall], first: int) -> Located:
    logged = [tensor for call in calls for tensor in call.logged]
    sizes = (aligned(tensor.type.nbytes) for tensor in logged)
    return list(zip(logged, itertools.accumulate(sizes, initial=first), strict=False))


def _end_of(located: Located) -> int:
    return max(offset + logged.type.nbytes for logged, offset in located)


def _bytes_by_value(located: Located, buffer: Array) -> dict[int, Array]:
    return {
        logged.value: buffer[offset : offset + logged.type.nbytes]
        for logged, offset in located
        if logged.value is not None
    }


def _is_consistent(located: Located, buffer: Array) -> bool:
    """Whether each output has the same bytes as the instruction that made it, as it must."""
    found = _bytes_by_value(located, buffer)
    return all(
        found[logged.value].tobytes() == found[logged.copy_of].tobytes()
        for logged, _ in located
        if logged.value is not None and logged.copy_of in found
    )


def _recovered(kit: Kit, calls: Sequence[KitCall], buffer: Array) -> Located:
    """Finds the tensors with no help from the ETDump.

    The first one begins at the first aligned address, which depends on where the buffer lay.
    """

    def closeness(located: Located) -> float:
        total = 0.0
        for number, data in itertools.islice(_bytes_by_value(located, buffer).items(), _SAMPLED):
            stored = kit.method.plain.values[number].stored
            gap = array_gap(kit.expected(stored), elements(data, stored.type.dtype))
            total += max(gap.sqnr_db, 0)
        return total

    # The runtime fills the bytes before it with zeros.
    starts = [start for start in range(0, ALIGNMENT, 8) if not buffer[:start].any()]
    layouts = [_one_after_another(calls, start) for start in reversed(starts)]
    fitting = [layout for layout in layouts if _end_of(layout) <= len(buffer)]
    if not fitting:
        return layouts[-1]
    return max(fitting, key=lambda layout: (_is_consistent(layout, buffer), closeness(layout)))


def _locate(kit: Kit, dump: bytes, buffer: Array) -> tuple[Located, int]:
    """Finds the tensors of the calls that both the device and the kit have, and counts those."""
    calls = kit.method.plain.calls[: _check_instructions(kit, dump)]
    dtypes = {logged.type.dtype for logged in calls[0].logged}
    if not dtypes <= ETDUMP_DTYPES:
        return _recovered(kit, calls, buffer), len(calls)
    listed = logged_tensors(dump, len(calls))
    if not any(tensor.instruction is not None for call in listed for tensor in call):
        return [], 0
    pairs = zip(calls, listed, strict=False)
    return [pair for call, tensors in pairs for pair in _matched(call, tensors)], len(listed)


def _read_etdump(path: Path) -> bytes:
    require_file(path)
    with path.open("rb") as file:
        if not etdump.is_etdump(file.read(12)):
            raise InputError(f"{path} is not an ETDump: it lacks the {etdump.MAGIC.decode()} mark")
    return path.read_bytes()


def read_debug_buffer(kit: Kit, dump_path: Path, buffer_path: Path) -> DeviceValues:
    """Reads the value after each instruction from a device's two files. Raises InputError."""
    method = kit.method
    if method.why_no_instructions:
        reason = method.why_no_instructions
        raise InputError(f"this kit can check only --outputs, since {reason}")
    dump = _read_etdump(dump_path)
    buffer = mapped(buffer_path)
    try:
        located, count = _locate(kit, dump, buffer)
    except _Misfit as misfit:
        program = kit.folder / PROGRAM
        raise InputError(f"{dump_path} is not of {program} on the kit's inputs: {misfit}") from None
    except Corrupt as error:
        raise InputError(f"{dump_path} is cut or corrupt: {error}") from None
    if not located or not buffer.any():
        raise InputError(
            f"{dump_path} and {buffer_path} hold no values of instructions; give the tracer a "
            f"debug buffer of {method.buffer_size} bytes and the level kIntermediateOutputs, as "
            f"the command in {kit.folder / README} does"
        )
    if _end_of(located) > len(buffer):
        needed = method.buffer_size
        raise InputError(f"{buffer_path} has {len(buffer)} bytes, and this program needs {needed}")
    if not _is_consistent(located, buffer):
        raise InputError(f"{buffer_path} is not the debug buffer of this program and {dump_path}")
    values = method.plain.values
    found = _bytes_by_value(located, buffer)
    arrays = {number: elements(found[number], values[number].stored.type.dtype) for number in found}
    return DeviceValues(method.plain, count - 1, arrays)
