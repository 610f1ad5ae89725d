"""Reads the structure of a `.pte` program, and leaves its weights where they are."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from passlight.graphs.ops import kernel_name
from passlight.readers import containers, schemas
from passlight.readers.containers import ByteSource, Container
from passlight.readers.flatbuffers import Corrupt, FlatTable

VIEW = "executorch_prim.et_view.default"
_HASHED_STRUCTURE = 16 << 20
"""The most bytes of the flatbuffer that go into a fingerprint."""
_HASHED_DELEGATE = 256 << 10
"""The most bytes of each delegate's blob that go into a fingerprint."""
_SAMPLE = 64
"""The bytes from the middle of each segment that go into a fingerprint."""
_MAX_RANK = 64


@dataclass(frozen=True)
class Instruction:
    """One instruction of a method."""

    name: str
    """The kernel, or the delegate's backend. Empty for moves and jumps."""
    delegate_index: int | None = None


@dataclass(frozen=True)
class ProgramTensor:
    """A tensor among a method's values."""

    sizes: tuple[int, ...]
    dtype: str | None
    dynamic: bool
    """If so, `sizes` holds upper bounds."""
    dim_order: tuple[int, ...]
    nbytes: int = 0
    planned_at: tuple[int, int] | None = None
    """Its arena, and its offset there."""
    buffer: int = 0
    """Which stored buffer has its values, from 1."""
    mutable_segment: int = 0
    name: str = ""
    is_external: bool = False
    """Whether its values are in a `.ptd` file, under its name."""


@dataclass(frozen=True)
class Method:
    """One entry point of a program. `arenas` has the bytes of each planned arena, from id 1."""

    name: str
    instructions: tuple[Instruction, ...]
    inputs: tuple[ProgramTensor | None, ...]
    """None for an input that is not a tensor."""
    arenas: tuple[int, ...]
    operators: tuple[str, ...] = ()
    """The kernels as a runtime registers them, such as `aten::add.out`."""

    def ops(self) -> Counter[str]:
        """Counts the calls of each kernel. A view runs no kernel."""
        kernels = (call.name for call in self.instructions if call.delegate_index is None)
        return Counter(name for name in kernels if name and name != VIEW)

    def delegates(self) -> Counter[str]:
        """Counts the delegate calls of each backend."""
        return Counter(call.name for call in self.instructions if call.delegate_index is not None)


@dataclass(frozen=True)
class Program:
    """A `.pte` file, without its weights."""

    methods: dict[str, Method]
    fingerprint: str
    """A hash of the structure, then one of a few bytes of each segment, to tell twins apart."""
    size: int


def tensor_in(value: FlatTable | None) -> ProgramTensor | None:
    """Reads a member of `KernelTypes` as a tensor. Returns None for any other kind of value."""
    if value is None or value.kind != "Tensor":
        return None
    dtype, width = schemas.DTYPES.get(value["scalar_type"], (None, 0))
    sizes = value["sizes"]
    planned = value["allocation_info"]
    extra = value["extra_tensor_info"]
    if len(sizes) > _MAX_RANK or min(sizes, default=0) < 0 or math.prod(sizes) >= 1 << 60:
        raise Corrupt("a tensor has an impossible shape")
    offset = planned and planned["memory_offset_high"] << 32 | planned["memory_offset_low"]
    return ProgramTensor(
        sizes,
        dtype,
        value["shape_dynamism"] != 0,
        value["dim_order"],
        math.prod(sizes) * width,
        (planned["memory_id"], offset) if planned else None,
        value["data_buffer_idx"],
        extra["mutable_data_segments_idx"] if extra else 0,
        extra["fully_qualified_name"] if extra else "",
        bool(extra) and extra["location"] == schemas.EXTERNAL,
    )


def calls_in(plan: FlatTable) -> list[FlatTable | None]:
    """Lists the arguments of each instruction of an `ExecutionPlan`.

    Their kind says what the instruction does.
    """
    return [entry["instr_args"] for chain in plan["chains"][:1] for entry in chain["instructions"]]


def _method(plan: FlatTable) -> Method:
    operators = [(entry["name"], entry["overload"]) for entry in plan["operators"]]
    backends = [entry["id"] for entry in plan["delegates"]]
    instructions = []
    for call in calls_in(plan):
        if call is not None and call.kind == "DelegateCall":
            instructions.append(Instruction(backends[index := call["delegate_index"]], index))
        elif call is not None and call.kind == "KernelCall":
            instructions.append(Instruction(kernel_name(*operators[call["op_index"]])))
        else:
            instructions.append(Instruction(""))
    values = plan["values"]
    return Method(
        plan["name"],
        tuple(instructions),
        tuple(tensor_in(values[index]["val"]) for index in plan["inputs"]),
        plan["non_const_buffer_sizes"][1:],
        tuple(f"{name}.{overload}" if overload else name for name, overload in operators),
    )


def _fingerprint(file: Container) -> str:
    buffer = file.root.buffer
    source = file.source
    end = min(buffer.end, buffer.start + _HASHED_STRUCTURE)
    structure = hashlib.blake2b(buffer.data[buffer.start : end], digest_size=10)
    # A delegate's graph leads its blob, and is all that tells some programs apart.
    blobs = [
        entry["processed"] for plan in file.root["execution_plan"] for entry in plan["delegates"]
    ]
    kept = {blob["index"] for blob in blobs if blob["location"] == schemas.IN_SEGMENT}
    for start, size in (file.segments[index] for index in sorted(kept)):
        structure.update(source[start : start + min(size, _HASHED_DELEGATE)])
    sample = hashlib.blake2b(digest_size=4)
    for start, size in file.segments[:16]:
        sample.update(source[start + size // 2 : start + min(size, size // 2 + _SAMPLE)])
    return f"{structure.hexdigest()}-{sample.hexdigest()}"


def program_in(file: Container) -> Program:
    """Reads the program in an opened file. Call it under `corruption_in`."""
    methods = list(map(_method, file.root["execution_plan"]))
    size = file.end - file.root.buffer.start
    return Program({method.name: method for method in methods}, _fingerprint(file), size)


def decode(source: ByteSource, name: str = "the program") -> Program:
    """Reads a program, or a bundle's, from its bytes. Raises InputError, which calls it `name`."""
    with containers.corruption_in(name):
        return program_in(containers.open_container(source, name))


def read(path: Path) -> Program:
    """Reads a program's file, and touches only the pages that it needs."""
    with containers.mapped(path) as source:
        return decode(source, str(path))
