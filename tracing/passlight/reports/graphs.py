"""A run's graph dumps: the list, one of them as text, JSON or DOT, and a pass's diff."""

import difflib
import os

import orjson

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import GraphDumped, codec
from passlight.graphs import listing
from passlight.reports import coverage
from passlight.reports.backend_dumps import Json, backend_nodes
from passlight.reports.tables import Table
from passlight.store.runs import Run
from passlight_exporters.terminal import printable


def _why_no_dumps(run: Run) -> coverage.Missing:
    return coverage.from_compiling(run, "graph dumps", "graph", "exporting a program")


def dumps(run: Run) -> list[GraphDumped]:
    """A run's graph dumps, in running order."""
    return sorted(run.events(GraphDumped), key=lambda dump: dump.path)


def dumps_table(run: Run) -> Table:
    """The list that `passlight graph` prints."""
    rows = list(map(codec.fields_of, dumps(run)))
    columns = ["path", "name", "format", "when", "stage", "method", "backend", "delegate_index"]
    note = "passlight graph RUN NAME prints one; NAME is a step, or part of a path."
    shown = ["path", "format", "stage", "backend", "delegate_index"]
    if not rows:
        return Table(columns, rows, shown, missing=_why_no_dumps(run))
    return Table(columns, rows, shown, notes=[note])


def read(run: Run, path: str) -> str:
    """The text of a dump, by its path in the run."""
    return run.file(path).read_text("utf-8-sig", errors="replace")


def _json(run: Run, path: str) -> Json:
    try:
        return dict(orjson.loads(read(run, path)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON dump: {error}") from error


def _find(run: Run, name: str) -> GraphDumped:
    found = dumps(run)
    if not found:
        raise InputError(str(_why_no_dumps(run)))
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


def as_data(run: Run, dump: GraphDumped) -> Json:
    """A dump as JSON data. One that is only text is parsed."""
    if dump.format != "fx":
        return _json(run, dump.path)
    twin = dump.path.removesuffix(".txt") + ".json"
    has_twin = any(other.path == twin for other in dumps(run))
    return _json(run, twin) if has_twin else listing.parse_text(read(run, dump.path))


def _nodes(data: Json) -> list[Json]:
    """Any dump as a list of nodes with `name`, `op` and `inputs`."""
    try:
        nodes = backend_nodes(data) or data.get("nodes", [])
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
        return _dot(_nodes(as_data(run, dump)))
    else:
        lines = list(map(_node_line, _nodes(as_data(run, dump))))
    return "".join(f"{printable(each)}\n" for each in lines)


def diff_lines(run: Run, dump: GraphDumped) -> list[str]:
    """A unified diff from the graph that went in to this dump."""
    assert dump.before is not None
    before, after = (read(run, path).splitlines() for path in (dump.before, dump.path))
    return list(difflib.unified_diff(before, after, dump.before, dump.path, n=1, lineterm=""))


def pass_diff(run: Run, name: str) -> list[str]:
    """What each run of the pass changed. `name` may also be part of a dump's path."""
    changes = [dump for dump in dumps(run) if dump.before]
    matches = [dump for dump in changes if dump.name == name]
    spans = [span for span in run.spans if span.name == name and not span.internal]
    if not matches and spans and not any(span.changed is not False for span in spans):
        return [f"{name} ran {text.plural(len(spans), 'time')} and changed nothing."]
    if not matches and not spans:
        matches = [dump for dump in changes if name in dump.path]
    if not matches and not any(span.kind == "pass" for span in run.spans):
        raise InputError(str(coverage.from_filtered(run, "pass spans", "pass")))
    if not matches and spans and run.recorded("graph"):
        raise InputError(f"{name} has no dumps, though graph was on: see the run's warnings")
    if not matches and spans:
        raise InputError(
            f"{name} has no dumps. Record them with PASSLIGHT_VERBOSE=all,filter={name}"
        )
    if not matches:
        meant = nearest(name, {span.name for span in run.spans if span.kind == "pass"})
        raise InputError(
            f"no pass {name!r} changed a graph" + (f"; did you mean {meant!r}?" if meant else "")
        )
    return [each for dump in matches for each in diff_lines(run, dump)]
