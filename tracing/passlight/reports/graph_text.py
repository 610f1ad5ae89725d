"""Presents a run's graph dumps: the list of them, or one dump as text, JSON or DOT."""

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
    """Builds the list that `passlight graph` prints."""
    rows = list(map(codec.fields_of, dumps(run)))
    columns = ["path", "name", "format", "when", "stage", "method", "backend", "delegate_index"]
    note = "passlight graph RUN NAME prints one; NAME is a step, or part of a path."
    shown = ["path", "format", "stage", "backend", "delegate_index"]
    if not rows:
        return ReportTable(columns, rows, shown, missing=why_no_dumps(run))
    return ReportTable(columns, rows, shown, notes=[note])


def _matching(saved: list[GraphDumped], name: str) -> list[GraphDumped]:
    """Returns the dumps with this file name, or else this step, or else this part of a path."""
    if by_file := [dump for dump in saved if name in (dump.path, os.path.basename(dump.path))]:
        return by_file
    texts = [dump for dump in saved if dump.format != "fx-json"]
    if by_step := [dump for dump in texts if dump.name == name and dump.when != "before"]:
        return by_step
    # The graph of a saved program exists only as JSON.
    return [dump for dump in texts or saved if name in dump.path]


def _find(run: Run, name: str) -> GraphDumped:
    """Returns the last dump that matches `name`. Raises InputError if none does."""
    saved = dumps(run)
    if not saved:
        raise InputError(str(why_no_dumps(run)))
    matches = _matching(saved, name)
    if not matches:
        names = {dump.name or dump.path for dump in saved}
        raise InputError(f"no dump is called {name!r}; did you mean {nearest(name, names)!r}?")
    if len(matches) > 1:
        others = text.some((os.path.basename(dump.path) for dump in matches[:-1]), 3)
        text.say(f"showing {matches[-1].path}, the last match; the others are {others}")
    return matches[-1]


def _dot(nodes: list[Json]) -> str:
    """Formats the nodes as a Graphviz graph."""

    def quoted(*lines: object) -> str:
        escaped = (
            printable(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines if line
        )
        return '"' + "\\n".join(escaped) + '"'

    body = ['node [shape=box, fontname="monospace"];']
    for node in nodes:
        title = node["name"] if node["op"] in ("placeholder", "get_attr") else node["op"]
        label = quoted(node.get("backend") or title, node.get("type"), text.place(node))
        body.append(f"{quoted(node['name'])} [label={label}];")
        body += [f"{quoted(source)} -> {quoted(node['name'])};" for source in node["inputs"]]
    return "digraph {\n" + "".join(f"  {statement}\n" for statement in body) + "}\n"


def _node_line(node: Json) -> str:
    """Formats a node as a line in the style of an fx listing."""
    kind = f": {node['type']}" if node.get("type") and node["op"] != "output" else ""
    inputs = ", ".join(f"%{source}" for source in node["inputs"])
    call = f"%{node['name']}{kind} = {node.get('backend') or node['op']}({inputs})"
    if where := text.place(node):
        return f"{call}  # {where} {node.get('module', '')}".rstrip()
    return call


def show(run: Run, name: str, form: str) -> str:
    """Returns the dump that `name` picks, in the form `text`, `json` or `dot`."""
    dump = _find(run, name)
    if form == "text" and dump.format == "fx":
        lines = read(run, dump.path).splitlines()
    elif form == "json":
        return orjson.dumps(as_data(run, dump), option=orjson.OPT_INDENT_2).decode() + "\n"
    elif form == "dot":
        return _dot(plain_nodes(as_data(run, dump)))
    else:
        lines = list(map(_node_line, plain_nodes(as_data(run, dump))))
    return "".join(f"{printable(line)}\n" for line in lines)
