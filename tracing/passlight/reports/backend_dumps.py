"""Reads a backend's own graph dump as nodes that name their inputs, like those of an fx dump.

Such a dump numbers its values, and says which ones each operator reads and writes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
"""A graph dump or one of its nodes, as it was saved."""

_XNN_INPUTS = ("input", "filter", "bias", "query", "key", "value", "scale", "mask")


@dataclass(frozen=True)
class _Operator:
    op: str
    source: Json
    reads: list[int]
    writes: list[int]


def _xnnpack_operators(data: Json) -> Iterator[_Operator]:
    for node in data.get("xnodes", ()):
        ids = {key: value for key, value in node["xnode_union"].items() if key.endswith("_id")}
        reads = [value for key, value in ids.items() if key.startswith(_XNN_INPUTS)]
        writes = [value for key, value in ids.items() if key.startswith("output")]
        yield _Operator(node["xnode_union_type"], node.get("source", {}), reads, writes)


def _vulkan_operators(data: Json) -> Iterator[_Operator]:
    def members(index: int) -> list[int]:
        value = data["values"][index]
        return list(value["value"]["items"]) if value["value_type"] == "ValueList" else [index]

    for node in data.get("chain", ()):
        arguments = list(map(members, node["args"]))
        reads = [value for argument in arguments[:-1] for value in argument]
        yield _Operator(node["name"], node.get("source", {}), reads, arguments[-1])


def backend_nodes(data: Json) -> list[Json]:
    """The nodes of a backend's dump, with `name`, `op` and `inputs`. Empty for any other dump."""
    writers: dict[int, str] = {}
    nodes = []
    for index, operator in enumerate([*_xnnpack_operators(data), *_vulkan_operators(data)]):
        inputs = [writers[value] for value in operator.reads if value in writers]
        nodes.append({**operator.source, "name": f"n{index}", "op": operator.op, "inputs": inputs})
        writers |= dict.fromkeys(operator.writes, f"n{index}")
    return nodes
