"""A run's graph dumps: the list, one of them as text, JSON or DOT, and a pass's diff."""

import os

import orjson

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import GraphDumped, codec
from passlight.reports.tables import ReportTable
from passlight.store.runs import Run
from passlight.views.backend_dumps import Json
from passlight.views.saved_graphs import as_data, dumps, plain_nodes, read, why_no_dumps
from passlight_exporters.terminal import printable


def dumps_table(run: Run) -> ReportTable:
    """The list that `passlight graph` prints."""
    rows = list(map(codec.fields_of, dumps(run)))
    columns = ["path", "name", "format", "when", "stage", "method", "backend", "delegate_index"]
    note = "passlight graph RUN NAME prints one; NAME is a step, or part of a path."
    shown = ["path", "format", "stage", "backend", "delegate_index"]
    if not rows:
        return ReportTable(columns, rows, shown, missing=why_no_dumps(run))
    return ReportTable(columns, rows, shown, notes=[note])


def _find(run: Run, name: str) -> GraphDumped:
    found = dumps(run)
    if not found:
        raise InputError(str(why_no_dumps(run)))
    texts = [dump for dump in found if dump.format != "fx-json"]
    matches = (
        [dump for dump in found if name in (dump.path, os.path.basename(dump.path))]
        or [dump for dump in texts if dump.name == name and dump.when != "before"]
        or [dump for dump in texts if name in dump.path]
    )
    if not matches:
        names = {dump.name or dump.path for dump in found}
        raise InputError(f"no dump is called {name!r}; did you mean {nearest(name, names)!r}?")
    if len(matches) > 1:
        others = text.some((os.path.basename(dump.path) for dump in matches[:-1]), 3)
        text.say(f"showing {matches[-1].path}, the last match; the others are {others}")
    return matches[-1]


def _dot(nodes: list[Json]) -> str:
    def quoted(*lines: object) -> str:
        escaped = (
            printable(each).replace("\\", "\\\\").replace('"', '\\"') for each in lines if each
        )
        return '"' + "\\n".join(escaped) + '"'

    body = ['node [shape=box, fontname="monospace"];']
    for node in nodes:
        title = node["name"] if node["op"] in ("placeholder", "get_attr") else node["op"]
        label = quoted(node.get("backend") or title, node.get("type"), text.place(node))
        body.append(f"{quoted(node['name'])} [label={label}];")
        body += [f"{quoted(source)} -> {quoted(node['name'])};" for source in node["inputs"]]
    return "digraph {\n" + "".join(f"  {each}\n" for each in body) + "}\n"


def _node_line(node: Json) -> str:
    kind = f": {node['type']}" if node.get("type") and node["op"] != "output" else ""
    inputs = ", ".join(f"%{each}" for each in node["inputs"])
    call = f"%{node['name']}{kind} = {node.get('backend') or node['op']}({inputs})"
    if where := text.place(node):
        return f"{call}  # {where} {node.get('module', '')}".rstrip()
    return call


def show(run: Run, name: str, form: str) -> str:
    """The dump that `name` picks, as `text`, `json` or `dot`."""
    dump = _find(run, name)
    if form == "text" and dump.format == "fx":
        lines = read(run, dump.path).splitlines()
    elif form == "json":
        return orjson.dumps(as_data(run, dump), option=orjson.OPT_INDENT_2).decode() + "\n"
    elif form == "dot":
        return _dot(plain_nodes(as_data(run, dump)))
    else:
        lines = list(map(_node_line, plain_nodes(as_data(run, dump))))
    return "".join(f"{printable(each)}\n" for each in lines)
