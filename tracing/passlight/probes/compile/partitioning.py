"""Watches partitioners and their checks, whichever backend they belong to."""

import inspect
import re
import sys
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from passlight.explain.conditions import deciding_condition
from passlight.explain.fallbacks import Evidence, Refusal, Wording, refusal
from passlight.graphs.ops import node_op
from passlight.graphs.places import ancestor_key, node_fields
from passlight.graphs.snapshot import graphs_in
from passlight.graphs.tensors import input_tensors
from passlight.probes.compile.changes import snapshot
from passlight.probes.compile.lowerings import Lowering, Round, node_keys
from passlight.probes.compile.returns import ReturnLog
from passlight.probes.core.patching import Call, Patch, Watch, is_wrapper_frame
from passlight.probes.core.steps import Step, Tracing

WORDINGS: dict[str, Wording] = {}
"""By backend id. Each backend's module adds its own."""


@dataclass
class Partitioning:
    """A note of `to_backend`: the methods still to be partitioned, and the verdicts so far."""

    waiting: list[str]
    rounds: dict[str, tuple[str, Round]] = field(default_factory=dict)


@dataclass
class _Message:
    text: str
    frame: FrameType
    line: int


@dataclass
class _Ledger:
    """A note: what one partitioner's checks have said of each node."""

    backend: str
    has_configs: bool
    checked: dict[Any, Refusal | None] = field(default_factory=dict)
    messages: dict[Any, _Message] = field(default_factory=dict)
    checking: Any = None

    @classmethod
    def of(cls, partitioner: Any) -> "_Ledger":
        spec = getattr(partitioner, "delegation_spec", None)
        backend = getattr(spec, "backend_id", None) or type(partitioner).__name__
        return cls(backend, hasattr(partitioner, "target_partitioner_configs"))

    @property
    def wording(self) -> Wording:
        return WORDINGS.get(self.backend) or Wording()


def _refuse(tracing: Tracing, ledger: _Ledger, node: Any, condition: Any = None) -> None:
    message = ledger.messages.pop(node, None)
    source = (message.frame.f_code.co_filename, message.line) if message else None
    found = refusal(node, message.text if message else None, source, condition, ledger.wording)
    ledger.checked[node] = found
    if tracing.wants("check", ledger.backend):
        check = {"component": ledger.backend, "check": _code(found), "reason": found.reason}
        where = {"code.file.path": found.file, "code.line.number": found.line}
        about = {"values": found.values, "tensors": input_tensors(node), **node_fields(node)}
        tracing.recorder.event("check.failed", {**check, **where, **about})


def _code(found: Refusal) -> str:
    if found.cause != "constraint":
        return found.cause
    topics = ("dtype", "dtype|mixed input"), ("shape", r"shape|rank|\bdims?\b|numel|batch")
    return next(
        (f"invalid_{code}" for code, p in topics if re.search(p, found.reason)), found.cause
    )


def _close(tracing: Tracing, ledger: _Ledger) -> None:
    """A reason that was logged outside any check is a refusal too, unless the node was taken."""
    for node in list(ledger.messages):
        if ledger.checked.get(node) is None and "delegation_tag" not in node.meta:
            _refuse(tracing, ledger, node)


def _check(tracing: Tracing, call: Call, node: Any) -> Watch:
    ledger = tracing.find(_Ledger)
    if (
        ledger is None
        or ledger.checking is not None
        or not hasattr(node, "users")
        or not node_op(node)
    ):
        return
    ledger.checking = node
    try:
        if node in ledger.checked:
            yield
            ledger.messages.pop(node, None)
            return
        with ReturnLog() as log:
            yield
    finally:
        ledger.checking = None
    if call.error is not None:
        return
    if call.result:
        ledger.checked[node] = None
        ledger.messages.pop(node, None)
        return
    message = ledger.messages.get(node)
    explained_in = message.frame if message and not ledger.wording.is_vague(message.text) else None
    code = inspect.unwrap(call.function).__code__
    _refuse(tracing, ledger, node, deciding_condition(code, log.returns, explained_in))


def _watch_config(tracing: Tracing, call: Call) -> Watch:
    return _check(tracing, call, call.argument(1, "node"))


def _watch_support(tracing: Tracing, call: Call) -> Watch:
    ledger = tracing.find(_Ledger)
    # A partitioner with configs has decided already; its OperatorSupport only reads the marks.
    if ledger is not None and not ledger.has_configs:
        yield from _check(tracing, call, call.kwargs.get("node", call.args[-1]))


def _tidy(message: str) -> str:
    """On one line, and with any printed set sorted, since its order differs between runs."""
    line = " ".join(message.split())
    return re.sub(r"(?<=\{)[\w., ]+(?=\})", lambda m: ", ".join(sorted(m[0].split(", "))), line)


def note_reason(tracing: Tracing, node: Any, reason: Any) -> None:
    """Keeps the first reason that a backend gives for a node, or for the one being checked."""
    ledger = tracing.find(_Ledger)
    node = ledger and (node or ledger.checking)
    if ledger is not None and hasattr(node, "users") and node_op(node):
        frame: Any = sys._getframe()
        while not is_wrapper_frame(frame):
            frame = frame.f_back
        while is_wrapper_frame(frame):
            frame = frame.f_back
        ledger.messages.setdefault(node, _Message(_tidy(str(reason)), frame, frame.f_lineno))


def watch_reason(tracing: Tracing, call: Call) -> Watch:
    """For any method that takes a node and a reason."""
    note_reason(tracing, call.argument(1, "node"), call.argument(2, "reason"))
    yield


def _watch_early_checks(tracing: Tracing, call: Call) -> Watch:
    """Before decomposition, a partitioner picks the ops to keep whole with the same checks."""
    lowering, step = tracing.find(Lowering), tracing.step
    method = call.argument(0, "name")
    partitioners = call.argument(2, "partitioner").get(method)
    if lowering is None or step is None or not partitioners:
        return
    ledger = _Ledger.of(partitioners[0])
    step.notes.append(ledger)
    try:
        with tracing.recorder.inside(None, {"backend": ledger.backend, "method": method}):
            yield
            _close(tracing, ledger)
    finally:
        step.notes.remove(ledger)
    keyed = ((ancestor_key(node), found) for node, found in ledger.checked.items())
    lowering.early[method, ledger.backend] = {key: found for key, found in keyed if key and found}


def _verdicts(partitioner: Any, ledger: _Ledger, early: Any, program: Any) -> Round:
    configs = frozenset(partitioner.target_partitioner_configs) if ledger.has_configs else None
    evidence = Evidence(ledger.backend, ledger.wording, configs, ledger.checked, early)
    return {
        key: evidence.verdict(node, in_branch=bool(path))
        for path, module in graphs_in(program.graph_module)
        for node in module.graph.nodes
        if node_op(node) and "delegation_tag" not in node.meta
        for key in node_keys(path, node)
    }


def _watch_partition(tracing: Tracing, call: Call) -> Watch:
    partitioner, outer = call.args[0], tracing.step
    if outer and outer.subject is partitioner:
        return
    # A partitioner that is made of others answers for all of them.
    partitioning = tracing.find(Partitioning) if outer and outer.name == "to_backend" else None
    method = partitioning.waiting.pop(0) if partitioning and partitioning.waiting else None
    ledger, name = _Ledger.of(partitioner), type(partitioner).__name__
    step = Step(name, "partition", call, "partition", partitioner, fields={"partitioner": name})
    step.context = {"backend": ledger.backend, **({"method": method} if method else {})}
    step.graph = snapshot(tracing, call.argument(1))
    checking = tracing.wants("check") and tracing.find(_Ledger) is None
    step.notes += [ledger] * checking
    with tracing.running(step):
        yield
        tags = getattr(call.result, "partition_tags", None)
        if tags is None or step.span is None:
            return
        step.span.fields["partitions"] = len(tags)
        lowering = tracing.find(Lowering)
        early = lowering.early.get((method or "", ledger.backend), {}) if lowering else {}
        if (
            ledger.backend == name
            and len(named := {spec.backend_id for spec in tags.values()}) == 1
        ):
            ledger.backend = named.pop()
        _close(tracing, ledger)
        if partitioning is not None and method is not None:
            program = call.result.tagged_exported_program
            verdicts = _verdicts(partitioner, ledger, early, program) if checking else {}
            partitioning.rounds[method] = ledger.backend, verdicts


_BACKEND = "executorch.exir.backend"
CHECK = ("check",)
PATCHES = (
    *(
        Patch("partition", f"{_BACKEND}.partitioner", target, _watch_partition, subclasses=True)
        for target in ("Partitioner.__call__", "Partitioner.partition")
    ),
    Patch(
        "checks.early",
        "executorch.exir.program._program",
        "_replace_aten_ops_with_transformed_ops",
        _watch_early_checks,
        topics=CHECK,
    ),
    Patch(
        "checks.configs",
        f"{_BACKEND}.canonical_partitioners.config_partitioner",
        "PartitionerConfig.check_constraints",
        _watch_config,
        subclasses=True,
        topics=CHECK,
    ),
    Patch(
        "checks.support",
        "torch.fx.passes.operator_support",
        "OperatorSupportBase.is_node_supported",
        _watch_support,
        subclasses=True,
        topics=CHECK,
    ),
    *(
        Patch("checks.reasons", f"{_BACKEND}.utils", target, watch_reason, topics=CHECK)
        for target in ("WhyNoPartition.__call__", "WhyNoPartitionReporter.report_reject")
    ),
)
