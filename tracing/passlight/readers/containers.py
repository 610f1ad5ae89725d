"""Opens a `.pte`, a bundled program (`.bpte`) or a file of weights (`.ptd`), and finds its parts.

Each is a flatbuffer followed by segments. The file is mapped and not read, so that only the pages
which a caller asks for are touched, however many GiB of weights there are.
"""

import bisect
import contextlib
import mmap
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from passlight import text
from passlight.errors import InputError, require_file
from passlight.readers import schemas
from passlight.readers.flatbuffers import Corrupt, Flatbuffer, FlatTable

MAX_BYTES = 256 << 30
PROGRAM_MARK = b"ET12"
WEIGHTS_MARK = b"FT01"
_BUNDLE_MARK = re.compile(rb"BP\d\d")
_OTHER_FILES = (
    (
        0,
        b"PK\3\4",
        "a zip archive, as torch.export.save and torch.save write; write to_executorch().buffer",
    ),
    (4, WEIGHTS_MARK, "a .ptd file of weights, which goes beside one as data_path"),
    (4, b"ET", "of a version that this release does not know"),
    (8, b"ED00", "an ETDump"),
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the file with git lfs pull"),
    (0, b"\x1f\x8b", "compressed with gzip"),
    (0, b"<", "a web page, or other markup"),
)
"""Files that are mistaken for a program: the offset of a mark, the mark, and what it means."""


class ByteSource(Protocol):
    """Bytes, or anything that can be sliced like them."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> bytes: ...


class Chunks:
    """A file-like sink that can be sliced afterwards. It keeps what it is given, with no copy."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._chunks: list[Any] = []
        self._size = 0

    def write(self, data: Any) -> None:
        """Takes the next piece of the file."""
        self._starts.append(self._size)
        self._chunks.append(data)
        self._size += len(data)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        first = bisect.bisect_right(self._starts, start)
        last = bisect.bisect_left(self._starts, stop)
        pieces = zip(
            self._starts[max(0, first - 1) : last],
            self._chunks[max(0, first - 1) : last],
            strict=True,
        )
        return b"".join(data[max(0, start - at) : stop - at] for at, data in pieces)


@dataclass(frozen=True)
class Container:
    """An opened file. All positions count from the start of `source`."""

    source: ByteSource
    root: FlatTable
    segments: list[tuple[int, int]]
    """The start and the size of each."""
    end: int
    """Where the program ends. In a bundle, that need not be the end of the file."""
    bundle: FlatTable | None = None

    @property
    def is_program(self) -> bool:
        """False for a file of weights."""
        return self.root.kind == schemas.PROGRAM.root


def is_known(head: bytes) -> bool:
    """Says whether a file's first 8 bytes are those of a program, a bundle or weights."""
    return head[4:8] in (PROGRAM_MARK, WEIGHTS_MARK) or bool(_BUNDLE_MARK.fullmatch(head[4:8]))


def _what_it_is(head: bytes) -> str:
    for at, mark, what in _OTHER_FILES:
        if head.startswith(mark, at):
            return f"it is {what}"
    return f"it lacks the {PROGRAM_MARK.decode()} mark"


@contextlib.contextmanager
def corruption_in(name: str) -> Iterator[None]:
    """Turns what a damaged file causes into one InputError. Reading is lazy, so wrap all of it."""
    try:
        yield
    except Corrupt as error:
        raise InputError(f"{name} is cut or corrupt: {error}") from None
    except InputError:
        raise
    except (LookupError, TypeError, struct.error, OverflowError) as error:
        raise InputError(f"{name} is cut or corrupt: an index leads nowhere") from error


def _flatbuffer_end(head: bytes, available: int) -> tuple[int, int]:
    """Returns where the flatbuffer ends, and where its segments begin."""
    if head[8:12] == b"eh00":
        size, base = struct.unpack_from("<QQ", head, 16)
    elif head[8:12] == b"FH01":
        offset, length, base = struct.unpack_from("<QQQ", head, 16)
        size = offset + length
    else:
        size = available
        base = 0
    if size > available:
        raise Corrupt(f"it has {available:,} bytes, and its header says {size:,}")
    return size, base


def open_container(source: ByteSource, name: str, allow_weights: bool = False) -> Container:
    """Opens a program, a bundle or weights. Raises InputError, which calls the file `name`."""
    with corruption_in(name):
        start = 0
        size = len(source)
        bundle = None
        if _BUNDLE_MARK.fullmatch(source[4:8]):
            bundle = Flatbuffer(source, schemas.BUNDLE).root
            start, size = bundle.span("program")
        head = source[start : start + 48]
        is_weights = allow_weights and head[4:8] == WEIGHTS_MARK
        if head[4:8] != PROGRAM_MARK and not is_weights:
            raise InputError(f"{name} is not a .pte program: {_what_it_is(head)}")
        length, base = _flatbuffer_end(head, size)
        data = source[: start + length] if isinstance(source, Chunks) else source
        schema = schemas.FLAT_TENSOR if is_weights else schemas.PROGRAM
        root = Flatbuffer(data, schema, start, start + length).root
        segments = [(start + base + entry["offset"], entry["size"]) for entry in root["segments"]]
        needed = max((at + count - start for at, count in segments if count), default=0)
        if needed > size:
            raise Corrupt(f"it has {size:,} of its {needed:,} bytes")
        return Container(source, root, segments, start + size, bundle)


@contextlib.contextmanager
def mapped(path: Path) -> Iterator[ByteSource]:
    """Maps a file into memory for the length of the `with` block."""
    require_file(path)
    if not 0 < (size := path.stat().st_size) <= MAX_BYTES:
        problem = f"is larger than the limit of {text.size(MAX_BYTES)}" if size else "is empty"
        raise InputError(f"{path} {problem}")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as source:
        yield source
