"""What a device kit holds: its `kit.json`, and the raw files of values that this describes."""

import dataclasses
import functools
import math
import re
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from passlight.errors import InputError, require_file
from passlight.events import Place
from passlight.events.accuracy import Source
from passlight.numerics.gaps import Array
from passlight.numerics.tolerances import Tolerance
from passlight.readers.schemas import DTYPES

VERSION = 1
MANIFEST = "kit.json"
README = "README.txt"
PROGRAM = "model.pte"
TAPPED_PROGRAM = "tapped.pte"
ALIGNMENT = 64
"""The runtime starts each tensor in a debug buffer at an address that is a multiple of this."""
WIDTHS = dict(DTYPES.values())
ETDUMP_DTYPES = {"uint8", "int8", "int16", "int32", "int64", "float32", "float64", "bool"}
"""The dtypes that are known to leave an ETDump intact."""


def elements(data: Any, dtype: str) -> Array:
    """Reads raw bytes as a row of numbers. A dtype that numpy lacks stays a row of bytes."""
    if dtype == "bfloat16":
        return np.asarray(np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4")
    if dtype == "bool":
        return np.asarray(np.frombuffer(data, "u1") != 0)
    return np.frombuffer(data, dtype if dtype in np.sctypeDict else "u1")


def aligned(size: int) -> int:
    """The bytes that a tensor of this size takes up in a debug buffer."""
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class TensorType:
    """A tensor's dtype and shape."""

    dtype: str
    sizes: Sequence[int]

    @property
    def nbytes(self) -> int:
        """The size of its raw data."""
        return math.prod(self.sizes) * WIDTHS[self.dtype]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.sizes)}"


@dataclass(frozen=True)
class Stored:
    """Where the kit has a tensor's bytes, which are laid out as the runtime lays them out."""

    type: TensorType
    dim_order: Sequence[int]
    file: str
    offset: int = 0


@dataclass(frozen=True)
class Value:
    """An input, an output or a value in between, as PyTorch has it."""

    name: str
    stored: Stored
    tolerance: Tolerance | None
    """None for an input that the method changes and returns, which is not compared."""
    reads: Sequence[int] = ()
    """The earlier values from which it is computed."""
    ops: Sequence[int] = ()
    """The ops that compute it from those, as indexes of the method's `places`."""
    backend: str | None = None
    """Set if a delegate computes it."""


@dataclass(frozen=True)
class Logged:
    """A tensor that the runtime copies into the debug buffer."""

    instruction: int | None
    """None for one of the method's outputs."""
    type: TensorType
    value: int | None = None
    """The value to compare it with, if any."""
    copy_of: int | None = None
    """For an output: an earlier value that must have the very same bytes."""


@dataclass(frozen=True)
class KitCall:
    """One call of a method."""

    outputs: Sequence[int]
    """The values that it returns, in order. Outputs that are no tensors are left out."""
    logged: Sequence[Logged] = ()


@dataclass(frozen=True)
class Expectation:
    """PyTorch's values for a series of calls.

    The inputs come first, and each value comes after the values that it is computed from.
    """

    values: Sequence[Value]
    calls: Sequence[KitCall]


@dataclass(frozen=True)
class Cause:
    """A cause of wrong outputs, in the words of a `mismatch`."""

    source: Source
    reason: str
    hint: str | None = None
    place: Place = dataclasses.field(default_factory=Place)
    backend: str | None = None
    pass_name: str | None = None


@dataclass(frozen=True)
class Mistake:
    """A common mistake in calling a method, and what each call would then return."""

    cause: Cause
    outputs: Sequence[Sequence[Value]]


@dataclass(frozen=True)
class KitMethod:
    """All that the kit knows of one method."""

    name: str
    inputs: Sequence[Stored]
    plain: Expectation
    tapped: Expectation | None
    """The values of `tapped.pte`, which also returns the values between delegates."""
    places: Sequence[Place]
    mistakes: Sequence[Mistake]
    kernel_calls: int
    delegate_calls: int
    why_no_instructions: str | None
    """Why the values after each instruction are missing, if they are."""
    is_right_on_host: bool = False
    causes_on_host: Sequence[Cause] = ()
    """The mismatches that `numerics` found on the machine that compiled the program."""

    @property
    def buffer_size(self) -> int:
        """The bytes of debug buffer that the kit's calls need."""
        logged = [tensor for call in self.plain.calls for tensor in call.logged]
        return ALIGNMENT + sum(aligned(tensor.type.nbytes) for tensor in logged)


@dataclass(frozen=True)
class Manifest:
    """The contents of `kit.json`. It has no methods until the kit is complete."""

    trace_id: str
    """The run that wrote the kit."""
    fingerprint: str
    methods: Sequence[KitMethod] = ()
    v: int = VERSION

    def save(self, folder: Path) -> None:
        """Writes the file."""
        (folder / MANIFEST).write_bytes(orjson.dumps(self))


def folder_name(method: str) -> str:
    """The name of the folder that holds a method's files."""
    return re.sub(r"[^\w-]", "_", method)


@functools.cache
def _reader(annotation: Any) -> Callable[[Any], Any]:
    """A function that checks a JSON value against a field's annotation, and converts it."""
    arguments = typing.get_args(annotation)
    origin = typing.get_origin(annotation)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        hints = typing.get_type_hints(annotation)
        readers = {name: _reader(hint) for name, hint in hints.items()}
        return lambda saved: annotation(
            **{key: read(saved[key]) for key, read in readers.items() if key in saved}
        )
    if origin in (types.UnionType, typing.Union):
        read_present = _reader(arguments[0])
        return lambda saved: None if saved is None else read_present(saved)
    if origin is Sequence:
        read_item = _reader(arguments[0])
        return lambda saved: tuple(map(read_item, saved))
    if origin is typing.Literal:
        return str
    return typing.cast(Callable[[Any], Any], annotation)


def read_manifest(folder: Path) -> Manifest:
    """Reads a kit's `kit.json`. Raises InputError."""
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a device kit; PASSLIGHT_DEVICE_KIT=DIR saves one")
    try:
        saved = orjson.loads(path.read_text("utf-8-sig"))
        if saved["v"] <= VERSION:
            manifest: Manifest = _reader(Manifest)(saved)
            return manifest
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; save the kit again") from None
    raise InputError(f"{path} has kit version {saved['v']}; upgrade passlight to read it")


def mapped(path: Path) -> Array:
    """A file's bytes, which are read only as they are used."""
    require_file(path)
    if not path.stat().st_size:
        return np.zeros(0, np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r"))


class Kit:
    """One method of a saved kit, with access to PyTorch's values."""

    def __init__(self, folder: Path, method: str | None) -> None:
        """Opens the method of this name, or else the only one or `forward`. Raises InputError."""
        methods = {saved.name: saved for saved in read_manifest(folder).methods}
        if not methods:
            raise InputError(f"the kit {folder} was not finished; the script's summary says why")
        if method is None:
            method = next(iter(methods)) if len(methods) == 1 else "forward"
        if method not in methods:
            raise InputError(f"name one of the kit's methods with --method: {', '.join(methods)}")
        self.folder = folder
        self.method = methods[method]
        self._mapped = functools.cache(mapped)

    def expected(self, stored: Stored) -> Array:
        """PyTorch's elements of a tensor, in one row."""
        path = self.folder / folder_name(self.method.name) / stored.file
        data = self._mapped(path)[stored.offset : stored.offset + stored.type.nbytes]
        if len(data) != stored.type.nbytes:
            raise InputError(f"{path} is cut; copy the kit again")
        return elements(data, stored.type.dtype)
