"""Each declared field has the name, the place and the type that the wheel's own schema gives it."""

import importlib.util
import re
from pathlib import Path

import pytest

from passlight.backends.vulkan import vkgraph_weights
from passlight.backends.xnnpack import xnngraph_weights
from passlight.readers import schemas

WHEEL = Path(next(iter(importlib.util.find_spec("executorch").submodule_search_locations)))
_ALIASES = {"int32": "int", "uint32": "uint", "int64": "long", "uint64": "ulong", "uint8": "ubyte"}


def source_of(path):
    files = (WHEEL / path, WHEEL / "exir/_serialize/scalar_type.fbs")
    return re.sub(
        r"//.*|\(.*?\)|executorch_flatbuffer\.", "", "".join(f.read_text() for f in files)
    )


@pytest.mark.compat
@pytest.mark.parametrize(
    ("schema", "path"),
    [
        (schemas.PROGRAM, "exir/_serialize/program.fbs"),
        (schemas.FLAT_TENSOR, "extension/flat_tensor/serialize/flat_tensor.fbs"),
        (schemas.BUNDLE, "devtools/bundled_program/serialize/bundled_program_schema.fbs"),
        (xnngraph_weights.SCHEMA, "backends/xnnpack/serialization/schema.fbs"),
        (vkgraph_weights.SCHEMA, "backends/vulkan/serialization/schema.fbs"),
    ],
    ids=lambda each: getattr(each, "root", ""),
)
def test_the_declared_fields_are_the_wheels(schema, path):
    source = source_of(path)
    types = _ALIASES | dict(re.findall(r"enum (\w+)\s*:\s*(\w+)", source))
    assert re.search(rf"root_type {schema.root};", source)
    for table, declared in schema.tables.items():
        body = re.search(rf"table {table}\s*{{(.*?)}}", source, re.S)[1]
        fields = [
            f"{name}:{re.sub(r'[a-zA-Z0-9]+', lambda m: types.get(m[0], m[0]), kind)}"
            for name, kind in re.findall(r"(\w+)\s*:\s*([\w\[\]]+)", body)
        ]
        assert fields[: len(declared.split())] == declared.split()
    for union, members in schema.unions.items():
        listed = re.findall(r"\w+", re.search(rf"union {union}\s*{{(.*?)}}", source, re.S)[1])
        assert listed[: len(members)] == list(members)


def test_every_scalar_type_is_known():
    body = re.search(r"enum ScalarType.*?{(.*?)}", source_of("exir/_serialize/program.fbs"), re.S)[
        1
    ]
    assert set(map(int, re.findall(r"= (\d+)", body))) <= set(schemas.DTYPES)
