"""Derives ahead of time how ExecuTorch's Vulkan runtime lays a tensor out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from passlight.graphs.tensors import Size, plain_size

_BLOCKS = {"BUFFER": 1, "TEXTURE_3D": 4, "TEXTURE_2D": 4}
"""The elements in one block of each kind of storage. A texture's block is a texel."""
_PACKED_DIMS = {"TENSOR_WIDTH_PACKED": 0, "TENSOR_HEIGHT_PACKED": 1, "TENSOR_CHANNELS_PACKED": 2}
_MAX_RANK = 8


@dataclass(frozen=True)
class VulkanTensorInfo:
    """The layout that the Vulkan runtime is expected to give a tensor.

    All of it is derived: the runtime may choose another layout when it loads a program.
    """

    sizes: tuple[Size, ...]
    strides: tuple[Size, ...]
    """In blocks: texels of four elements for a texture, elements for a buffer."""
    numel: Size
    padded_numel: Size
    logical_limits: tuple[Size, ...] | None
    """The (x, y, z) extents in texels; None above rank 4."""
    padded_sizes: tuple[Size, ...]
    dim_order: tuple[int, ...]
    packed_dim: int
    whcn_sizes: tuple[Size, ...]
    """The sizes as shaders get them in push constants, innermost first."""
    whcn_strides: tuple[Size, ...]
    storage: str
    layout: str
    derived: bool = True


def _product(factors: Iterable[Size]) -> Size:
    """Multiplies sizes. The product is text if any size is symbolic."""
    listed = list(factors)
    number = math.prod(factor for factor in listed if isinstance(factor, int))
    symbols = [f"({f})" if " " in f else f for f in listed if isinstance(f, str)]
    if not symbols or number == 0:
        return number
    return "*".join(symbols if number == 1 else [str(number), *symbols])


def _blocks(size: Size, block: int) -> Size:
    """Counts the blocks that hold `size` elements, rounding up."""
    if isinstance(size, int):
        return -(-size // block)
    if block == 1:
        return size
    return f"ceiling(({size})/{block})"


def _choice(value: Any, choices: dict[str, int], what: str) -> str:
    """Returns the name of an enum member or a string. Raises ValueError if it is not a choice."""
    name = str(getattr(value, "name", value)).upper()
    if name not in choices:
        raise ValueError(f"cannot derive {what} {name}; known are {', '.join(choices)}")
    return name


def _checked_shape(sizes: Iterable[Any]) -> tuple[Size, ...]:
    shape = tuple(plain_size(size) for size in sizes)
    if len(shape) > _MAX_RANK or any(isinstance(size, int) and size < 0 for size in shape):
        raise ValueError(f"sizes must be at most {_MAX_RANK} non-negative numbers, not {shape}")
    return shape


def _with_size(sizes: list[Size], dim: int, size: Size) -> list[Size]:
    """Returns a copy of `sizes` that has `size` at `dim`."""
    return [*sizes[:dim], size, *sizes[dim + 1 :]]


def vulkan_tensor_info(
    sizes: Iterable[Any], storage: Any = "TEXTURE_3D", layout: Any = "TENSOR_CHANNELS_PACKED"
) -> VulkanTensorInfo:
    """Returns the padding, strides and extents that the runtime gives a tensor of these sizes.

    `storage` and `layout` are names, or members of the serialization schema's enums. Raises
    ValueError for one that cannot be derived, such as int8 blocks.
    """
    storage = _choice(storage, _BLOCKS, "storage")
    layout = _choice(layout, _PACKED_DIMS, "layout")
    shape = _checked_shape(sizes)
    block = _BLOCKS[storage]
    packed = _PACKED_DIMS[layout]
    outer = 1 if packed == 0 else 0
    rank = max(len(shape), 1)

    # From here on, index 0 is the width: WHCN order.
    whcn = [*reversed(shape), *[1] * (4 * math.ceil(rank / 4) - len(shape))]
    in_blocks = _with_size(whcn, packed, _blocks(whcn[packed], block))
    padded = _with_size(whcn, packed, _product([in_blocks[packed], block]))
    rest = [dim for dim in range(rank) if dim not in (packed, outer)]
    innermost_first = [dim for dim in (packed, outer) if dim < rank] + rest
    strides = {
        dim: _product(in_blocks[inner] for inner in innermost_first[:position])
        for position, dim in enumerate(innermost_first)
    }
    texels = _with_size(whcn, packed, _blocks(whcn[packed], 4))
    numel = _product(shape)
    return VulkanTensorInfo(
        sizes=shape,
        strides=tuple(strides[dim] for dim in reversed(range(rank))),
        numel=numel,
        padded_numel=_product(padded),
        logical_limits=(texels[0], texels[1], _product(texels[2:])) if rank <= 4 else None,
        padded_sizes=tuple(reversed(padded)),
        dim_order=tuple(rank - 1 - dim for dim in reversed(innermost_first)),
        packed_dim=packed,
        whcn_sizes=tuple(whcn),
        whcn_strides=tuple(strides.get(dim, numel) for dim in range(len(whcn))),
        storage=storage,
        layout=layout,
    )
