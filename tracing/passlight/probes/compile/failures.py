"""Records one `failure` for an exception that leaves a traced call."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from passlight.explain.failures import (
    Explanation,
    causes_of,
    explain_compile,
    frames_of,
    real_exception,
)
from passlight.explain.hints import hint_for
from passlight.graphs.snapshot import Snapshot
from passlight.probes.compile.dumps import Dumps
from passlight.probes.core.patching import Call, Patch, Watch
from passlight.probes.core.steps import Part, Step, Tracing
from passlight.recorder.core import Fields, exception_fields

MAX_EXPLAINED = 50
_VERIFIER = "verifier"


@dataclass
class _Raised:
    """The steps that exceptions have left, innermost first. Upstream may yet catch them."""

    entries: list[tuple[BaseException, Step, Fields]] = field(default_factory=list)


class _Repeats(Part):
    """A server may be sent bad inputs without end, and its log must not grow with them."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._failed = Counter[str]()

    def is_one_too_many(self, step: Step) -> bool:
        self._failed[step.context["method"]] += 1
        return self._failed[step.context["method"]] > MAX_EXPLAINED

    def close(self, exiting: bool) -> None:
        for method, count in self._failed.items():
            if count > MAX_EXPLAINED:
                reason = (
                    f"{count} executions of {method} failed; the first {MAX_EXPLAINED} are recorded"
                )
                self.recorder.warn("many_failures", reason, {"method": method})


def on_error(tracing: Tracing, step: Step) -> None:
    error, top = step.call.error, list(step.lineage())[-1]
    assert error is not None
    if step.kind == "execute" and tracing.part(_Repeats).is_one_too_many(step):
        return step.span.fail(error) if step.span else None
    raised = top.find(_Raised) or _Raised()
    if not raised.entries:
        top.notes.append(raised)
    raised.entries.append((error, step, tracing.recorder.context))
    # A pass that the filter left out still belongs on the path to a failure.
    if step.span is not None or not step.internal:
        tracing.span_for(step).fail(real_exception(error))
    if step is top:
        chain = causes_of(error)
        entries = [entry for entry in raised.entries if any(entry[0] is each for each in chain)]
        culprit = next((entry for entry in entries if not entry[1].internal), entries[-1])
        with tracing.recorder.inside(step.span, culprit[2]):
            _record(tracing, culprit[1], culprit[0], error)
        raised.entries.clear()
        with tracing.recorder.inside(step.span, {}):
            for part in list(tracing.parts.values()):
                part.on_failure()


def _record(tracing: Tracing, step: Step, inner: BaseException, outer: BaseException) -> None:
    recorder, failed_in = tracing.recorder, step.python_name or step.call.name
    graph = step.graph or next((each.graph for each in step.lineage() if each.graph), None)
    if not isinstance(inner, Exception):
        found = Explanation(f"interrupted by {type(inner).__name__}")
    else:
        found = step.explain(inner) if step.explain else explain_compile(inner, graph)
    if step.subject is _VERIFIER and isinstance(inner, Exception):
        frame, line = frames_of(inner)[-1]
        source = {"code.file.path": frame.f_code.co_filename, "code.line.number": line}
        check = {"component": failed_in, "check": frame.f_code.co_name, "reason": found.reason}
        recorder.event("check.failed", check | source | found.fields)
    hint = hint_for(failed_in, None, found.fields.get("op"), found.reason)
    failure = {"failed_in": failed_in, "reason": found.reason, "hint": hint}
    recorder.event("failure", failure | exception_fields(outer) | found.fields)
    recorder.root.error = type(outer).__name__
    if graph is not None:
        tracing.part(Dumps).graph(graph, failed_in, "failure")


def _is_users_own() -> bool:
    """Whether a verifier outside any stage has raised to the script. `is_valid` catches it."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "is_valid":
        frame = frame.f_back
    return frame is None and "executorch.exir" in sys.modules


def _watch_verifier(tracing: Tracing, call: Call) -> Watch:
    # It runs a thousand times a model, so it only becomes a step once it has raised.
    yield
    if call.error is not None and (tracing.step or _is_users_own()):
        name = type(call.args[0]).__name__.lstrip("_")
        step = Step(name, "stage", call, name, _VERIFIER, graph=Snapshot(call.argument(1)))
        with tracing.running(step, recorded=False):
            pass


PATCHES = (
    Patch("verifiers", "torch._export.verifier", "Verifier._check_graph_module", _watch_verifier),
)
