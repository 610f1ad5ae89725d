"""Accounts for every byte of a program's file, and finds the weights that it holds twice.

The parts nest: a weight may lie in a delegate's blob, and that in the flatbuffer. So each claims
its bytes in turn, the innermost first, and gets those that are still free. What nobody claims is
padding. The rows therefore add up to the file's size, whatever the file says of itself.
"""

import bisect
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from passlight.readers import schemas
from passlight.readers.containers import ByteSource, Container
from passlight.readers.plans import Plan, stored_at
from passlight.readers.signs import Signs, matrix_shape
from passlight.store.parts import FilePart, WeightName, blob_key, state_key

_LEAST_DUPLICATE = 1024
"""Weights of fewer bytes than this are not searched for duplicates."""
_SAMPLE = 64
"""The bytes in each of the three samples by which weights are first compared."""
_BLOCK = 1 << 22
"""The bytes that are hashed at a time."""


@dataclass(frozen=True)
class Extent:
    """A part, and where it begins."""

    start: int
    part: FilePart


class _Claims:
    """The bytes that are taken, as sorted edges of stretches that do not touch."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._edges: list[int] = []

    def take(self, start: int, count: int) -> int:
        """Claims these bytes, and says how many of them were free."""
        end = min(start + count, self._size)
        if start >= end:
            return 0
        low = bisect.bisect_left(self._edges, start)
        high = bisect.bisect_right(self._edges, end)
        # An odd index lies inside a stretch, which then supplies that edge.
        inside = self._edges[low:high]
        edges = []
        if low % 2:
            inside.insert(0, start)
        else:
            edges.append(start)
        if high % 2:
            inside.append(end)
        else:
            edges.append(end)
        self._edges[low:high] = edges
        return end - start - (sum(inside[1::2]) - sum(inside[::2]))


def _named_segments(file: Container) -> dict[str, tuple[int, int]]:
    return {
        entry["key"]: file.segments[entry["segment_index"]] for entry in file.root["named_data"]
    }


def _kernels_weights(file: Container, plan: Plan) -> Iterator[Extent]:
    # A view of a weight has the weight's buffer, and never more of it.
    for tensor in sorted(plan.tensors.values(), key=lambda stored: -stored.nbytes):
        if (start := stored_at(file, tensor)) is not None:
            planned = tensor.planned_at
            part = FilePart(
                kind="state" if planned else "weight",
                bytes=tensor.nbytes,
                key=state_key(plan.name, planned) if planned else f"constant {tensor.buffer}",
                name=tensor.name or None,
                dtype=tensor.dtype,
                sizes=tensor.sizes,
                method=plan.name,
            )
            yield Extent(start, part)


def _delegates_weights(plan: Plan, named: Mapping[str, tuple[int, int]]) -> Iterator[Extent]:
    for index, delegate in enumerate(plan.delegates):
        for weight in delegate.contents.weights:
            if weight.key and weight.key not in named:
                continue
            start, size = (
                named[weight.key] if weight.key else (delegate.start + weight.offset, weight.size)
            )
            part = FilePart(
                kind="weight",
                bytes=size,
                key=weight.key or blob_key(plan.name, index, weight.offset),
                dtype=weight.dtype,
                sizes=weight.sizes,
                method=plan.name,
                backend=delegate.backend,
                delegate_index=index,
            )
            yield Extent(start, part)


def _named_data(file: Container) -> Iterator[Extent]:
    for entry in file.root["named_data"]:
        start, size = file.segments[entry["segment_index"]]
        part = FilePart(kind="weight", bytes=size, key=entry["key"])
        if not file.is_program and (layout := entry["tensor_layout"]) is not None:
            dtype = schemas.DTYPES.get(layout["scalar_type"], (None, 0))[0]
            part = replace(part, name=entry["key"], dtype=dtype, sizes=layout["sizes"])
        yield Extent(start, part)


def _claimants(file: Container, plans: Sequence[Plan]) -> Iterator[Extent]:
    """Yields every part of the file in the order in which they claim bytes, innermost first."""
    named = _named_segments(file)
    buffer = file.root.buffer
    for plan in plans:
        yield from _kernels_weights(file, plan)
    for plan in plans:
        yield from _delegates_weights(plan, named)
    yield from _named_data(file)
    for plan in plans:
        for index, blob in enumerate(plan.delegates):
            name = f"{plan.name} delegate {index}"
            part = FilePart(kind="delegate", bytes=blob.size, name=name, method=plan.name)
            yield Extent(blob.start, replace(part, backend=blob.backend, delegate_index=index))
    yield Extent(buffer.start, FilePart(kind="instructions", bytes=buffer.end - buffer.start))
    yield Extent(buffer.start, FilePart(kind="padding", bytes=file.end - buffer.start))
    yield Extent(0, FilePart(kind="tests", bytes=len(file.source)))


def _with_name(part: FilePart, names: Mapping[str, WeightName]) -> FilePart:
    """Adds the model's name and place for the part, if they are known."""
    known = names.get(part.key or "")
    if known is None:
        return part
    return replace(part, name=known.name or part.name, name_from=known.name_from, place=known.place)


def extents_of(
    file: Container, plans: Sequence[Plan], names: Mapping[str, WeightName]
) -> list[Extent]:
    """Lists every part that has bytes of its own. Call this under `corruption_in`."""
    claims = _Claims(len(file.source))
    extents = []
    for extent in _claimants(file, plans):
        if own := claims.take(extent.start, extent.part.bytes):
            part = _with_name(replace(extent.part, bytes=own), names)
            extents.append(Extent(extent.start, part))
    return extents


def named_weights(file: Container) -> dict[str, FilePart]:
    """Returns the named data that the file holds, by key. Tied weights have a key each."""
    return {extent.part.key or "": extent.part for extent in _named_data(file)}


def _external_parts(plan: Plan, named: Mapping[str, tuple[int, int]]) -> Iterator[FilePart]:
    for tensor in sorted(plan.tensors.values(), key=lambda stored: -stored.nbytes):
        if tensor.is_external:
            yield FilePart(
                kind="weight",
                bytes=tensor.nbytes,
                key=tensor.name,
                name=tensor.name,
                dtype=tensor.dtype,
                sizes=tensor.sizes,
                method=plan.name,
            )
    for index, delegate in enumerate(plan.delegates):
        for weight in delegate.contents.weights:
            if weight.key and weight.key not in named:
                yield FilePart(
                    kind="weight",
                    bytes=weight.size,
                    key=weight.key,
                    dtype=weight.dtype,
                    sizes=weight.sizes,
                    method=plan.name,
                    backend=delegate.backend,
                    delegate_index=index,
                )


def external_weights(
    file: Container, plans: Sequence[Plan], names: Mapping[str, WeightName]
) -> dict[str, FilePart]:
    """Returns each weight that the program leaves to a `.ptd` file, by its key."""
    named = _named_segments(file)
    weights = dict[str, FilePart]()
    for plan in plans:
        for part in _external_parts(plan, named):
            weights.setdefault(part.key or "", _with_name(part, names))
    return weights


def _sample(source: ByteSource, extent: Extent) -> bytes:
    starts = (extent.start + (extent.part.bytes - _SAMPLE) * third // 2 for third in range(3))
    return b"".join(source[start : start + _SAMPLE] for start in starts)


def _digest(source: ByteSource, extent: Extent) -> bytes:
    digest = hashlib.sha256()
    end = extent.start + extent.part.bytes
    for start in range(extent.start, end, _BLOCK):
        digest.update(source[start : min(end, start + _BLOCK)])
    return digest.digest()


def _alike_weights(source: ByteSource, extents: Sequence[Extent]) -> list[list[int]]:
    """Groups the indexes of the larger weights by their size and samples."""
    alike = defaultdict(list)
    for index, extent in enumerate(extents):
        if extent.part.kind == "weight" and extent.part.bytes >= _LEAST_DUPLICATE:
            alike[extent.part.bytes, _sample(source, extent)].append(index)
    return list(alike.values())


def _requantized(source: ByteSource, extents: Sequence[Extent]) -> Iterator[tuple[int, int]]:
    """Yields the index of each copy of a weight in another dtype, with the earlier weight's."""
    by_shape = defaultdict(list)
    for index, extent in enumerate(extents):
        if extent.part.kind == "weight" and (shape := matrix_shape(extent.part)):
            by_shape[shape].append(index)
    for group in by_shape.values():
        dtypes = {index: extents[index].part.dtype for index in group}
        if len(set(dtypes.values())) < 2:
            continue
        signs = {at: Signs.of(source, extents[at].start, extents[at].part) for at in group}
        for first, copy in itertools.combinations(group, 2):
            if dtypes[first] != dtypes[copy] and signs[first].are_like(signs[copy]):
                yield copy, first


def with_duplicates(source: ByteSource, extents: Sequence[Extent]) -> list[FilePart]:
    """Returns the parts, with each later copy of a weight naming the first copy.

    Only weights whose size and samples agree are read whole. A parameter that a backend has laid
    out in another order is known by its name, and one in another precision by its signs.
    """
    groups = _alike_weights(source, extents)
    group_sizes = {index: len(group) for group in groups for index in group}
    parts = [extent.part for extent in extents]
    firsts: dict[object, int] = {}
    for index in sorted(group_sizes):
        part = parts[index]
        identities = list[object]()
        if group_sizes[index] > 1:
            identities.append(_digest(source, extents[index]))
        if part.name and not part.name_from and part.sizes:
            identities.append((part.name, part.bytes, tuple(sorted(part.sizes))))
        first = min((firsts.setdefault(identity, index) for identity in identities), default=index)
        if first < index:
            parts[index] = replace(part, duplicate_of=parts[first].label)
    for copy, first in _requantized(source, extents):
        if parts[copy].duplicate_of is None:
            parts[copy] = replace(parts[copy], duplicate_of=parts[first].label)
    return parts
