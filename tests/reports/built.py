"""Run folders made of events, for answers that no small script gives on demand."""

import contextlib
import io
import json
from dataclasses import replace
from pathlib import Path

from passlight import console
from passlight.events import (
    Fallback,
    MethodTiming,
    OpTiming,
    Place,
    ShapeTiming,
    Span,
    Verdict,
    codec,
)
from tests.support.runs import cli

WORDS = ("check", "error", "latency", "ops", "pass", "runtime")
ROOT_ID = "1" * 16


def span(name, kind, **fields):
    known = {"parent_span_id": ROOT_ID, "duration_ns": 1000, "status": "ok"}
    return Span(name=name, kind=kind, **known | fields)


def lowering():
    """The spans of a lowering that went to its end."""
    serialize = span("serialize", "stage", fingerprint="f")
    return [span("to_backend", "stage"), span("XnnpackPartitioner", "partition"), serialize]


def at(line, op="aten.erf.default", **fields):
    known = {"model_file": "/m/model.py", "model_line": line, "model_code": f"step_{line}(x)"}
    return Place(op=op, node="node", **known | fields)


def fallback(origin, place, **fields):
    known = {"backend": "Xnnpack", "cause": "constraint", "reason": f"no {origin}"} | fields
    verdict = Verdict(backend=known["backend"], cause=known["cause"], reason=known["reason"])
    return Fallback(
        origin=origin, place=place, **{"method": "forward", "verdicts": [verdict]} | known
    )


def _figures(ns, calls, method):
    spread = dict.fromkeys(("p50_ns", "p90_ns", "p99_ns", "max_ns"), ns)
    about = {"method": method, "fingerprint": "f"}
    return spread | about | {"calls": calls, "total_ns": ns * calls, "durations": {ns: calls}}


def op_timing(index, place, ns, calls=10, method="forward", kind="op"):
    about = {"name": place.op, "kind": kind, "place": place, "edge_op": place.op}
    return OpTiming(instruction=index, **about, **_figures(ns, calls, method))


def method_timing(ns, calls=10, method="forward"):
    return MethodTiming(**_figures(ns, calls, method))


def shape_timing(shape, ns, calls=10):
    return ShapeTiming(shape=shape, **_figures(ns, calls, "forward"))


def write_run(name, *events, words=WORDS):
    root = span("script.py", "run", parent_span_id=None, verbose=words)
    stamp = {"time": "2026-01-01T00:00:00.000000000Z", "trace_id": "a" * 32}
    lines = [
        codec.line_of(replace(event, span_id=f"{int(ROOT_ID) + index}", **stamp))
        for index, event in enumerate([root, *events])
    ]
    Path(name).mkdir()
    Path(name, "events.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return name


def summary_of(folder):
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        console.print_summary(Path(folder), kept=True, lost=0)
    return shown.getvalue()


def page_of(folder):
    cli("report", folder, "-o", "page.html")
    return Path("page.html").read_text()
