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
    return coverage.from_compiling(run, "graph dumps", "graph", "exporting a program")


def dumps(run: Run) -> list[GraphDumped]:
    """A run's graph dumps, in running order."""
    return sorted(run.events(GraphDumped), key=lambda dump: dump.path)


def read(run: Run, path: str) -> str:
    """The text of a dump, by its path in the run."""
    return run.file(path).read_text("utf-8-sig", errors="replace")


def _json(run: Run, path: str) -> Json:
    try:
        return dict(orjson.loads(read(run, path)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON dump: {error}") from error


def as_data(run: Run, dump: GraphDumped) -> Json:
    """A dump as JSON data. One that is only text is parsed."""
    if dump.format != "fx":
        return _json(run, dump.path)
    twin = dump.path.removesuffix(".txt") + ".json"
    has_twin = any(other.path == twin for other in dumps(run))
    return _json(run, twin) if has_twin else listing.parse_text(read(run, dump.path))


def plain_nodes(data: Json) -> list[Json]:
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
