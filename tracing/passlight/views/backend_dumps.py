"""Reads a backend's own graph dump as nodes that name their inputs, like those of an fx dump.

Such a dump numbers its values, and says which ones each operator reads and writes.
"""

from typing import Any

from passlight.backends.registry import DUMP_FORMATS

Json = dict[str, Any]
"""A graph dump or one of its nodes, as it was saved."""


def backend_nodes(data: Json) -> list[Json]:
    """Returns the nodes of a backend's dump, each with `name`, `op` and `inputs`.

    The list is empty for any other kind of dump.
    """
    form = DUMP_FORMATS.get(data.get("format", ""))
    if form is None:
        return []
    writers: dict[int, str] = {}
    nodes = []
    for index, node in enumerate(form.read(data)):
        inputs = [writers[value] for value in node.reads if value in writers]
        nodes.append({**node.source, "name": f"n{index}", "op": node.op, "inputs": inputs})
        writers |= dict.fromkeys(node.writes, f"n{index}")
    return nodes
