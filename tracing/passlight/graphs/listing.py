"""Writes a graph out: as text that diffs well, and as JSON.

fx numbers its nodes afresh in every pass, so one removed node would rename all that follow. Here a
node is named after the exported node that it descends from, and keeps that name from dump to dump.
"""

import re
import zlib
from collections import Counter
from typing import Any

from passlight import text
from passlight.events import Place
from passlight.events.codec import fields_of
from passlight.graphs.ops import DELEGATE_CALL, is_edge_op, node_op, target_name
from passlight.graphs.places import first_ancestor, line_of
from passlight.graphs.snapshot import Row, Snapshot, argument_text, attribute_of
from passlight.graphs.tensors import tensors_in, type_text
from passlight_exporters.terminal import printable

_MAX_ARGUMENT = 2000
_REFERENCE = re.compile(r"%([\w.]+)")
_LINE = re.compile(r"%([\w.]+)(?:: (.*?))? = ([^\s(]+)(?:\((.*?)\))?(?:  # (.*))?")


def _operation(row: Row) -> str:
    if row.node.op == "call_function":
        return target_name(row.target)
    return str(row.node.op)


def _line(row: Row) -> Place:
    if row.node.op == "output":
        return Place()
    return line_of(row.node)


def _stem(row: Row, inputs: list[str]) -> str:
    """Names a node by where it came from, and not by how many nodes came before it."""
    node = row.node
    operation = _operation(row)
    if node.op == "output":
        return "output"
    if node.op != "call_function":
        return str(row.target)
    if operation == "getitem" and inputs:
        return f"{inputs[0]}.{row.args[1]}"
    short = operation.split(".")[1] if "." in operation else operation
    if ancestor := first_ancestor(node):
        name = str(ancestor.name)
        if re.sub(r"_\d+$", "", name) == short:
            return name
        return f"{name}.{short}"
    if "torch_fn" in node.meta and not is_edge_op(row.target):
        return str(node.name)
    return f"{short}_{zlib.crc32(' '.join(inputs).encode()) & 0xFFFF:04x}"


def _named(rows: list[Row]) -> tuple[dict[Any, str], dict[Any, list[str]]]:
    """Returns each node's stable name, and the names of its inputs."""
    names: dict[Any, str] = {}
    inputs: dict[Any, list[str]] = {}
    used = Counter[str]()
    for row in rows:
        sources = inputs[row.node] = [names.get(source, source.name) for source in row.inputs()]
        stem = re.sub(r"[^\w.]", "_", _stem(row, sources))
        used[stem] += 1
        names[row.node] = stem if used[stem] == 1 else f"{stem}.n{used[stem]}"
    return names, inputs


def _arguments(row: Row, names: dict[Any, str]) -> str:
    def shown(value: Any) -> str:
        full = argument_text(value, lambda node: f"%{names.get(node, node.name)}")
        if "%" in full:
            return full
        return text.shorten(full, _MAX_ARGUMENT)

    keywords = [f"{key}={shown(value)}" for key, value in row.kwargs.items()]
    return ", ".join([*map(shown, row.args), *keywords])


def as_text(snapshot: Snapshot) -> str:
    """Writes one line for each node, with its type, arguments and model line.

    Branches follow the main graph.
    """
    edge = any(is_edge_op(row.target) for row in snapshot.rows)
    lines = [f"# {'Edge' if edge else 'ATen'} dialect"]
    for path, rows in snapshot.graphs.items():
        lines.append(f"graph {printable(path.rstrip('.')) or 'main'}:")
        names, _ = _named(rows)
        for row in rows:
            kind = type_text(row.value) if row.node.op != "output" else ""
            is_input = row.node.op in ("placeholder", "get_attr")
            line = f"  %{names[row.node]}{kind and ': ' + kind} = {_operation(row)}"
            if not is_input:
                place = _line(row)
                comment = f"{text.model_line(place)} {place.module or ''}".strip()
                line += f"({_arguments(row, names)}){comment and '  # ' + comment}"
            lines.append(printable(line))
    return "\n".join([*lines, ""])


def _delegate(row: Row) -> dict[str, Any]:
    lowered = attribute_of(row.node.graph.owning_module, row.args[0])
    ops = Counter(filter(None, map(node_op, lowered.original_module.graph.nodes)))
    return {"backend": lowered.backend_id, "ops": dict(ops)}


def as_json(snapshot: Snapshot) -> dict[str, Any]:
    """Returns the document of an `fx-json` dump. A delegate call also lists the ops inside it."""
    nodes = []
    for path, rows in snapshot.graphs.items():
        names, inputs = _named(rows)
        for row in rows:
            operation = _operation(row)
            nodes.append(
                {
                    "name": path + names[row.node],
                    "node": row.node.name,
                    "op": operation,
                    "inputs": [path + name for name in dict.fromkeys(inputs[row.node])],
                    "arguments": _arguments(row, names),
                    "type": type_text(row.value),
                    "tensors": tensors_in(row.value),
                    **fields_of(_line(row)),
                    **(_delegate(row) if operation == DELEGATE_CALL else {}),
                }
            )
    return {"format": "fx", "nodes": nodes}


def parse_text(listing: str) -> dict[str, Any]:
    """Reads a text listing back, into the part of `as_json`'s document that it holds."""
    nodes = []
    path = ""
    for line in listing.splitlines():
        if line.startswith("graph "):
            path = "" if line == "graph main:" else f"{line[6:-1]}."
        elif match := _LINE.fullmatch(line.strip()):
            name, kind, op, arguments, comment = match.groups("")
            inputs = [path + source for source in dict.fromkeys(_REFERENCE.findall(arguments))]
            node: dict[str, Any] = {"name": path + name, "op": op, "inputs": inputs}
            where = re.fullmatch(r"(?:(.+?):(\d+) ?)?(.*)", comment)
            assert where is not None
            if where[1]:
                node |= {"model_file": where[1], "model_line": int(where[2])}
            if where[3]:
                node["module"] = where[3]
            nodes.append(node | {"arguments": arguments, "type": kind})
    return {"format": "fx", "nodes": nodes}
