"""Run folders made of events, for answers that no small script gives on demand."""

import contextlib
import io
import json
from dataclasses import replace
from pathlib import Path

from passlight import console
from passlight.events import (
    Diagnosis,
    Failure,
    Fallback,
    MethodTiming,
    OpTiming,
    Place,
    ShapeTiming,
    Span,
    Trial,
    Verdict,
    codec,
)
from tests.support.runs import cli

WORDS = ("check", "error", "latency", "ops", "pass", "runtime")
ROOT_ID = "1" * 16
CURE = "lowered = to_edge_transform_and_lower(\n    ..., partitioner=[keep_out(p, '<erf>')]\n)"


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


def moment(ns):
    return f"2026-01-01T00:00:00.{ns:09d}Z"


def write_run(name, *events, words=WORDS, **root_fields):
    root = span("script.py", "run", parent_span_id=None, verbose=words, **root_fields)
    lines = []
    for index, event in enumerate([root, *events]):
        stamp = {"time": event.time or moment(0), "trace_id": "a" * 32}
        lines.append(codec.line_of(replace(event, span_id=f"{int(ROOT_ID) + index}", **stamp)))
    Path(name).mkdir()
    Path(name, "events.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return name


def crowded_run():
    """384 short passes in a row, then a slow one, and then 20 spans of 300 calls."""
    short = [span(f"Short{n}", "pass", time=moment(1000 * (n + 1))) for n in range(384)]
    slow = span("Slow", "pass", time=moment(600_000), duration_ns=200_000)
    calls = [span("forward", "execute", time=moment(700_000 + 9000 * n)) for n in range(20)]
    events = [*short, slow, *calls, method_timing(1000, calls=300)]
    return write_run("crowded", *events, time=moment(1_000_000), duration_ns=1_000_000)


def cured_run():
    """A failure with one change that did not help, and one that cured it."""
    about = {"about": "failure", "problem": "no erf"}
    raised = {"exception_type": "E", "exception_message": ""}
    useless = {"outcome": "no_effect", "hint": "Call eval().", "reason": "still fails"}
    cure = {"outcome": "cured", "hint": "Keep erf out of the delegate.", "reason": "it matches"}
    return write_run(
        "cured",
        *lowering(),
        Failure(failed_in="to_backend", reason="no erf", place=at(4), **raised),
        Trial(remedy="eval_mode", snippet="model.eval()", **useless, **about),
        Trial(remedy="keep_out", snippet=CURE, **cure, **about),
        Diagnosis(extent="piece", reason="erf alone shows it", **about),
        words=(*WORDS, "diagnose"),
    )


def summary_of(folder):
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        console.print_summary(Path(folder), kept=True, lost=0)
    return shown.getvalue()


def page_of(folder):
    cli("report", folder, "-o", "page.html")
    return Path("page.html").read_text()
