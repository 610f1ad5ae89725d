"""Reads the layers of the model in a delegate's blob, without OpenVINO.

The CPU plugin's blob is a header of offsets and sizes, the constants, and the model as XML. The XML
is scrambled with a fixed key. The blobs of other devices have other forms, and give no layers.
"""

import itertools
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from passlight.readers.flatbuffers import Corrupt

NO_WORK = ("Parameter", "Const", "Result")
"""The types of the layers that compute nothing."""
_HEADER = struct.Struct("<6Q")
_KEY = bytes.fromhex("3060700204083f6f7274787f")
_XML_START = b"<?xml"
_MAX_XML_BYTES = 128 << 20
_DTYPES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "boolean": "bool"}


@dataclass(frozen=True)
class Layer:
    """One op or constant of OpenVINO's model."""

    id: int
    name: str
    type: str
    inputs: Sequence[int]
    """The ids of the layers that it reads."""
    fx_names: Sequence[str]
    """The names that may be those of the fx nodes that it was made of, the likeliest first."""
    data: Mapping[str, str]
    """Its attributes, such as `strides`."""


@dataclass(frozen=True)
class Constant:
    """The stored values of a `Const` layer."""

    layer: Layer
    offset: int
    """Where they lie in the blob."""
    size: int
    dtype: str
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Model:
    """The layers of one delegate, in the order in which they run."""

    layers: Sequence[Layer]
    constants: Sequence[Constant]


def fx_name(layer_name: str) -> str:
    """Returns the fx node's name in a layer's, which is like `NODE/OP/TYPE`, or `NODE:0`."""
    return layer_name.strip().partition("/")[0].partition(":")[0]


def _unscrambled(data: bytes) -> bytes:
    key = bytes(itertools.islice(itertools.cycle(_KEY), len(data)))
    return (int.from_bytes(data) ^ int.from_bytes(key)).to_bytes(len(data))


def _layer(element: Any, inputs: Mapping[int, Sequence[int]]) -> Layer:
    lists = [element.attrib["name"]]
    lists += [port.get("names", "") for port in element.iterfind("output/port")]
    lists += [
        fused.get("value", "")
        for fused in element.iterfind("rt_info/attribute[@name='fused_names']")
    ]
    names = (fx_name(name) for listed in lists for name in listed.split(","))
    data = element.find("data")
    number = int(element.attrib["id"])
    return Layer(
        number,
        element.attrib["name"],
        element.attrib["type"],
        inputs.get(number, ()),
        list(dict.fromkeys(names)),
        {} if data is None else data.attrib,
    )


def _constant(layer: Layer, base: int) -> Constant:
    element_type = layer.data["element_type"]
    kind = element_type.rstrip("0123456789")
    dtype = _DTYPES.get(kind, kind) + element_type.removeprefix(kind)
    sizes = tuple(int(size) for size in layer.data["shape"].split(",") if size)
    return Constant(layer, base + int(layer.data["offset"]), int(layer.data["size"]), dtype, sizes)


def _parsed(xml: bytes, base: int) -> Model:
    """Parses the model, whose constants begin at `base` in the blob."""
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(xml)
        inputs = defaultdict(list)
        for edge in root.iterfind("edges/edge"):
            inputs[int(edge.attrib["to-layer"])].append(int(edge.attrib["from-layer"]))
        layers = [_layer(element, inputs) for element in root.iterfind("layers/layer")]
        return Model(layers, [_constant(one, base) for one in layers if one.type == "Const"])
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise Corrupt("an OpenVINO delegate's model cannot be read") from error


def read_model(read: Callable[[int, int], bytes]) -> Model | None:
    """Reads a blob's model, or returns None if it is not the CPU plugin's. Raises Corrupt."""
    try:
        first, _, base, _, start, size = _HEADER.unpack(read(0, _HEADER.size))
    except (Corrupt, struct.error):
        return None
    if first != _HEADER.size or _unscrambled(read(start, len(_XML_START))) != _XML_START:
        return None
    if size > _MAX_XML_BYTES:
        raise Corrupt("a delegate's graph is larger than any real one")
    return _parsed(_unscrambled(read(start, size)), base)


def model_in(blob: bytes | bytearray) -> Model | None:
    """Reads the model of a blob that is in memory."""
    return read_model(lambda offset, count: bytes(blob[offset : offset + count]))
