"""Reads the structure of a `.pte` program, and leaves its weights where they are."""

import hashlib
import mmap
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from passlight.errors import InputError, require_file
from passlight.graphs.ops import kernel_name
from passlight.readers import bundles

MAGIC = b"ET12"
VIEW = "executorch_prim.et_view.default"
_DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64")))
_DTYPES |= {5: "float16", 6: "float32", 7: "float64"}
_DTYPES |= {11: "bool", 15: "bfloat16", 27: "uint16", 28: "uint32", 29: "uint64"}
_TENSOR, _KERNEL_CALL, _DELEGATE_CALL, _IN_SEGMENT = 5, 1, 2, 1
_OTHER_FILES = (
    (
        0,
        b"PK\3\4",
        "a zip archive, as torch.export.save and torch.save write; write to_executorch().buffer",
    ),
    (4, b"FT01", "a .ptd file of weights, which goes beside one as data_path"),
    (4, b"ET", "of a version that this release does not know"),
    (8, b"ED00", "an ETDump"),
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the file with git lfs pull"),
    (0, b"\x1f\x8b", "compressed with gzip"),
    (0, b"<", "a web page, or other markup"),
)
_HASHED_STRUCTURE = 16 << 20
_HASHED_DELEGATE = 256 << 10
_SAMPLE = 64


class Source(Protocol):
    """Bytes, or anything that can be sliced like them."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> bytes: ...


@dataclass(frozen=True)
class Instruction:
    """One instruction of a method."""

    name: str
    """The kernel, or the delegate's backend. Empty for moves and jumps."""
    delegate_index: int | None = None


@dataclass(frozen=True)
class Input:
    """A tensor that a method takes."""

    sizes: tuple[int, ...]
    dtype: str | None
    dynamic: bool
    """If so, `sizes` holds upper bounds."""
    dim_order: tuple[int, ...]


@dataclass(frozen=True)
class Method:
    """One entry point of a program. `arenas` has the bytes of each planned arena, from id 1."""

    name: str
    instructions: tuple[Instruction, ...]
    inputs: tuple[Input | None, ...]
    """None for an input that is not a tensor."""
    arenas: tuple[int, ...]

    def ops(self) -> Counter[str]:
        """How often each kernel is called. A view runs no kernel."""
        kernels = (each.name for each in self.instructions if each.delegate_index is None)
        return Counter(name for name in kernels if name and name != VIEW)

    def delegates(self) -> Counter[str]:
        """How many calls each backend gets."""
        return Counter(each.name for each in self.instructions if each.delegate_index is not None)


@dataclass(frozen=True)
class Program:
    """A `.pte` file, without its weights."""

    methods: dict[str, Method]
    fingerprint: str
    """A hash of the structure, then one of a few bytes of each segment, to tell twins apart."""
    size: int


class _Flatbuffer:
    """Checked reads, with a budget: shared offsets must not make a small file a long job."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._budget = 8 * len(data) + 4096

    def number(self, code: str, at: int) -> int:
        if at < 0:
            raise struct.error("negative offset")
        return int(struct.unpack_from(f"<{code}", self.data, at)[0])

    def _field(self, table: int, slot: int) -> int:
        vtable = table - self.number("i", table)
        present = 4 + 2 * slot < self.number("H", vtable)
        offset = self.number("H", vtable + 4 + 2 * slot) if present else 0
        return offset and table + offset

    def scalar(self, table: int, slot: int, code: str) -> int:
        at = self._field(table, slot)
        return at and self.number(code, at)

    def table(self, table: int, slot: int) -> int:
        at = self._field(table, slot)
        return at and at + self.number("I", at)

    def _vector(self, table: int, slot: int, width: int) -> range:
        at = self.table(table, slot)
        size = at and self.number("I", at) * width
        self._budget -= size
        if self._budget < 0 or at + 4 + size > len(self.data):
            raise struct.error("a vector is longer than the file")
        return range(at + 4, at + 4 + size, width)

    def numbers(self, table: int, slot: int, code: str) -> tuple[int, ...]:
        return tuple(
            self.number(code, at) for at in self._vector(table, slot, struct.calcsize(code))
        )

    def tables(self, table: int, slot: int) -> list[int]:
        return [at + self.number("I", at) for at in self._vector(table, slot, 4)]

    def text(self, table: int, slot: int) -> str:
        span = self._vector(table, slot, 1)
        return self.data[span.start : span.stop].decode(errors="replace")


def _input(file: _Flatbuffer, value: int) -> Input | None:
    if file.scalar(value, 0, "B") != _TENSOR:
        return None
    tensor = file.table(value, 1)
    dtype = _DTYPES.get(file.scalar(tensor, 0, "b"))
    return Input(
        file.numbers(tensor, 2, "i"),
        dtype,
        file.scalar(tensor, 8, "b") != 0,
        file.numbers(tensor, 3, "B"),
    )


def _method(file: _Flatbuffer, plan: int) -> Method:
    kernels = [kernel_name(file.text(op, 0), file.text(op, 1)) for op in file.tables(plan, 6)]
    backends = [file.text(delegate, 0) for delegate in file.tables(plan, 7)]
    instructions = []
    for chain in file.tables(plan, 5)[:1]:
        for instruction in file.tables(chain, 2):
            kind = file.scalar(instruction, 0, "B")
            index = file.scalar(file.table(instruction, 1), 0, "I")
            if kind == _DELEGATE_CALL:
                instructions.append(Instruction(backends[index], index))
            else:
                instructions.append(Instruction(kernels[index] if kind == _KERNEL_CALL else ""))
    values = file.tables(plan, 2)
    inputs = tuple(_input(file, values[index]) for index in file.numbers(plan, 3, "I"))
    return Method(file.text(plan, 0), tuple(instructions), inputs, file.numbers(plan, 8, "q")[1:])


def _fingerprint(file: _Flatbuffer, root: int, source: Source, base: int) -> str:
    segments = [
        (base + file.scalar(segment, 0, "Q"), file.scalar(segment, 1, "Q"))
        for segment in file.tables(root, 4)
    ]
    if (end := max((start + size for start, size in segments if size), default=0)) > len(source):
        raise struct.error(f"it has {len(source):,} of its {end:,} bytes")
    structure = hashlib.blake2b(file.data[:_HASHED_STRUCTURE], digest_size=10)
    # A delegate's graph leads its blob, and is all that tells some programs apart.
    plans = file.tables(root, 1)
    blobs = [file.table(delegate, 1) for plan in plans for delegate in file.tables(plan, 7)]
    kept = {file.scalar(b, 1, "I") for b in blobs if file.scalar(b, 0, "b") == _IN_SEGMENT}
    for start, size in (segments[index] for index in sorted(kept)):
        structure.update(source[start : start + min(size, _HASHED_DELEGATE)])
    sample = hashlib.blake2b(digest_size=4)
    for start, size in segments[:16]:
        sample.update(source[start + size // 2 : start + min(size, size // 2 + _SAMPLE)])
    return f"{structure.hexdigest()}-{sample.hexdigest()}"


def _what_it_is(head: bytes) -> str:
    for at, mark, what in _OTHER_FILES:
        if head.startswith(mark, at):
            return f"it is {what}"
    return f"it lacks the {MAGIC.decode()} mark"


def decode(source: Source, name: str = "the program") -> Program:
    """Reads a program from its bytes, or a bundle's. Raises InputError, which calls it `name`."""
    source = bundles.unwrapped(source, name)
    head = source[:32]
    if head[4:8] != MAGIC:
        raise InputError(f"{name} is not a .pte program: {_what_it_is(head)}")
    try:
        size, base = (
            struct.unpack_from("<QQ", head, 16) if head[8:12] == b"eh00" else (len(source), 0)
        )
        if size > len(source):
            raise struct.error(f"it has {len(source):,} bytes, and its header says {size:,}")
        file = _Flatbuffer(source[:size])
        root = file.number("I", 0)
        methods = [_method(file, plan) for plan in file.tables(root, 1)]
        fingerprint = _fingerprint(file, root, source, base)
    except (struct.error, IndexError, OverflowError) as error:
        plain = "an offset points outside it" if "unpack" in str(error) else error
        raise InputError(f"{name} is cut or corrupt: {plain}") from error
    return Program({method.name: method for method in methods}, fingerprint, len(source))


def read(path: Path) -> Program:
    """Reads a program's file, and touches only the pages that it needs."""
    require_file(path)
    with path.open("rb") as file:
        if not path.stat().st_size:
            raise InputError(f"{path} is empty")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as source:
            return decode(source, str(path))


class Chunks:
    """A file-like sink that can be sliced afterwards. It keeps what it is given, with no copy."""

    def __init__(self) -> None:
        self._chunks: list[tuple[int, Any]] = []
        self._size = 0

    def write(self, data: Any) -> None:
        """Takes the next piece of the file."""
        self._chunks.append((self._size, data))
        self._size += len(data)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        return b"".join(
            data[max(0, start - at) : stop - at]
            for at, data in self._chunks
            if at < stop and at + len(data) > start
        )
