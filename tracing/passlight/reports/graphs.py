"""A run's graph dumps: the list, one of them as text, JSON or DOT, and a pass's diff."""

import difflib
import os
from typing import Any

import orjson

from passlight import text
from passlight.errors import InputError, nearest
from passlight.graphs import listing
from passlight.reports.tables import Table, how_to_record
from passlight.store.runs import Record, Run
from passlight_exporters.terminal import printable

_NO_DUMPS = how_to_record("graph dumps", "graph")
_XNN_INPUTS = ("input", "filter", "bias", "query", "key", "value", "scale", "mask")


def dumps(run: Run) -> list[Record]:
    return sorted(run.events("graph.dumped"), key=lambda dump: dump["path"])


def dumps_table(run: Run) -> Table:
    rows = dumps(run)
    columns = ["path", "name", "format", "when", "stage", "method", "backend", "delegate_index"]
    note = "passlight graph RUN NAME prints one; NAME is a step, or part of a path."
    shown = ["path", "format", "stage", "backend", "delegate_index"]
    return Table(columns, rows, shown, notes=[note if rows else _NO_DUMPS])


def read(run: Run, path: str) -> str:
    return run.file(path).read_text("utf-8-sig", errors="replace")


def _json(run: Run, path: str) -> dict[str, Any]:
    try:
        return dict(orjson.loads(read(run, path)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON dump: {error}") from error


def _find(run: Run, name: str) -> Record:
    found = dumps(run)
    if not found:
        raise InputError(_NO_DUMPS)
    texts = [dump for dump in found if dump["format"] != "fx-json"]
    matches = (
        [dump for dump in found if name in (dump["path"], os.path.basename(dump["path"]))]
        or [dump for dump in texts if dump.get("name") == name and dump.get("when") != "before"]
        or [dump for dump in texts if name in dump["path"]]
    )
    if not matches:
        names = {dump.get("name") or dump["path"] for dump in found}
        raise InputError(f"no dump is called {name!r}; did you mean {nearest(name, names)!r}?")
    if len(matches) > 1:
        others = text.some((os.path.basename(dump["path"]) for dump in matches[:-1]), 3)
        text.say(f"showing {matches[-1]['path']}, the last match; the others are {others}")
    return matches[-1]


def as_data(run: Run, dump: Record) -> dict[str, Any]:
    if dump["format"] != "fx":
        return _json(run, dump["path"])
    twin = dump["path"].removesuffix(".txt") + ".json"
    has_twin = any(other["path"] == twin for other in dumps(run))
    return _json(run, twin) if has_twin else listing.parse_text(read(run, dump["path"]))


def _wired(steps: list[tuple[str, dict[str, Any], list[int], list[int]]]) -> list[dict[str, Any]]:
    """Nodes from (op, source, values read, values written)."""
    makers: dict[int, str] = {}
    nodes = []
    for index, (op, source, read_ids, written_ids) in enumerate(steps):
        inputs = [makers[value] for value in read_ids if value in makers]
        nodes.append({**source, "name": f"n{index}", "op": op, "inputs": inputs})
        makers |= dict.fromkeys(written_ids, f"n{index}")
    return nodes


def _nodes(data: dict[str, Any]) -> list[dict[str, Any]]:
    """Any dump as a list of nodes with `name`, `op` and `inputs`."""
    try:
        nodes = _wired(_backend_steps(data)) or data.get("nodes", [])
        return [
            {
                **node,
                "name": node.get("name") or node["node"],
                "op": node["op"],
                "inputs": list(node.get("inputs", ())),
            }
            for node in nodes
        ]
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"the dump is damaged: {error!r}") from error


def _backend_steps(data: dict[str, Any]) -> list[tuple[str, dict[str, Any], list[int], list[int]]]:
    steps = []
    for node in data.get("xnodes", ()):
        ids = {key: value for key, value in node["xnode_union"].items() if key.endswith("_id")}
        read_ids = [value for key, value in ids.items() if key.startswith(_XNN_INPUTS)]
        written = [value for key, value in ids.items() if key.startswith("output")]
        steps.append((node["xnode_union_type"], node.get("source", {}), read_ids, written))
    for node in data.get("chain", ()):
        groups = [
            data["values"][i]["value"]["items"]
            if data["values"][i]["value_type"] == "ValueList"
            else [i]
            for i in node["args"]
        ]
        read_ids = [value for group in groups[:-1] for value in group]
        steps.append((node["name"], node.get("source", {}), read_ids, groups[-1]))
    return steps


def _dot(nodes: list[dict[str, Any]]) -> str:
    def quoted(*lines: Any) -> str:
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


def show(run: Run, name: str, form: str) -> str:
    dump = _find(run, name)
    if form == "text" and dump["format"] == "fx":
        lines = read(run, dump["path"]).splitlines()
    elif form == "json":
        return orjson.dumps(as_data(run, dump), option=orjson.OPT_INDENT_2).decode() + "\n"
    elif form == "dot":
        return _dot(_nodes(as_data(run, dump)))
    else:
        lines = [
            f"%{node['name']} = {node['op']}({', '.join('%' + each for each in node['inputs'])})"
            + (
                f"  # {text.place(node)} {node.get('module', '')}".rstrip()
                if text.place(node)
                else ""
            )
            for node in _nodes(as_data(run, dump))
        ]
    return "".join(f"{printable(each)}\n" for each in lines)


def diff_lines(run: Run, dump: Record) -> list[str]:
    before, after = (read(run, dump[key]).splitlines() for key in ("before", "path"))
    return list(difflib.unified_diff(before, after, dump["before"], dump["path"], n=1, lineterm=""))


def pass_diff(run: Run, name: str) -> list[str]:
    """What each run of the pass changed. `name` may also be part of a dump's path."""
    changes = [dump for dump in dumps(run) if dump.get("before")]
    matches = [dump for dump in changes if dump.get("name") == name]
    spans = [span for span in run.spans if span["name"] == name and not span.get("internal")]
    if not matches and spans and not any(span.get("changed", True) for span in spans):
        return [f"{name} ran {text.plural(len(spans), 'time')} and changed nothing."]
    if not matches and not spans:
        matches = [dump for dump in changes if name in dump["path"]]
    if not matches and spans:
        raise InputError(
            f"{name} has no dumps. Record them with PASSLIGHT_VERBOSE=all,filter={name}"
        )
    if not matches:
        meant = nearest(name, {span["name"] for span in run.spans if span["kind"] == "pass"})
        raise InputError(
            f"no pass {name!r} changed a graph" + (f"; did you mean {meant!r}?" if meant else "")
        )
    return [each for dump in matches for each in diff_lines(run, dump)]
