"""Reads a run's graph dumps, and compares the dumps from before and after a pass."""

import difflib

import orjson

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import GraphDumped
from passlight.graphs import listing
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.backend_dumps import Json, backend_nodes


def why_no_dumps(run: Run) -> coverage.Missing:
    """Explains why a run has no graph dumps."""
    return coverage.from_compiling(run, "graph dumps", "graph", "exporting a program")


def dumps(run: Run) -> list[GraphDumped]:
    """Returns a run's graph dumps, in the order in which they were made."""
    return sorted(run.events(GraphDumped), key=lambda dump: dump.path)


def read(run: Run, path: str) -> str:
    """Returns the text of a dump, given its path inside the run."""
    return run.file(path).read_text("utf-8-sig", errors="replace")


def _json(run: Run, path: str) -> Json:
    try:
        return dict(orjson.loads(read(run, path)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON dump: {error}") from error


def as_data(run: Run, dump: GraphDumped) -> Json:
    """Returns a dump as JSON data. A dump that exists only as text is parsed."""
    if dump.format != "fx":
        return _json(run, dump.path)
    twin = dump.path.removesuffix(".txt") + ".json"
    if any(other.path == twin for other in dumps(run)):
        return _json(run, twin)
    return listing.parse_text(read(run, dump.path))


def plain_nodes(data: Json) -> list[Json]:
    """Returns a dump of any format as a list of nodes with `name`, `op` and `inputs`."""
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


def diff_lines(run: Run, dump: GraphDumped) -> list[str]:
    """Returns a unified diff from the graph that went into a step to this dump."""
    assert dump.before is not None
    before, after = (read(run, path).splitlines() for path in (dump.before, dump.path))
    return list(difflib.unified_diff(before, after, dump.before, dump.path, n=1, lineterm=""))


def _why_no_diff(run: Run, name: str, has_run: bool) -> str:
    """Explains why there is no diff of the pass `name`."""
    passes = {span.name for span in run.spans if span.kind == "pass"}
    if not passes:
        return str(coverage.from_filtered(run, "pass spans", "pass"))
    if has_run and run.recorded("graph"):
        return f"{name} has no dumps, though graph was on: see the run's warnings"
    if has_run:
        return f"{name} has no dumps. Record them with PASSLIGHT_VERBOSE=all,filter={name}"
    return f"no pass {name!r} changed a graph; did you mean {nearest(name, passes)!r}?"


def _changes_named(run: Run, name: str, by_path: bool) -> list[GraphDumped]:
    """Returns the dumps made after the step `name`, or failing that, with `name` in their path."""
    changes = [dump for dump in dumps(run) if dump.before]
    matches = [dump for dump in changes if dump.name == name]
    if matches or not by_path:
        return matches
    return [dump for dump in changes if name in dump.path]


def pass_diff(run: Run, name: str) -> list[str]:
    """Returns a diff for each time that a pass ran. `name` may also be part of a dump's path."""
    spans = [span for span in run.spans if span.name == name and not span.internal]
    if matches := _changes_named(run, name, by_path=not spans):
        return [line for dump in matches for line in diff_lines(run, dump)]
    if spans and all(span.changed is False for span in spans):
        return [f"{name} ran {text.plural(len(spans), 'time')} and changed nothing."]
    raise InputError(_why_no_diff(run, name, has_run=bool(spans)))
