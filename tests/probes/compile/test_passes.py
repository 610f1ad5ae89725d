import functools
import sys
from collections import Counter

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from torch.fx.passes.infra.pass_base import PassBase
from torch.fx.passes.infra.pass_manager import PassManager, this_before_that_pass_constraint

from tests.support import models
from tests.support.models import ROWS, Calls
from tests.support.runs import cli, rows, tracing

SIN, COS = "aten.sin.default", "aten.cos.default"


def sine():
    return to_edge(models.exported(Calls(lambda m, x: x.sin() + 1), ROWS))


class SinToCos(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        op = ops.edge.aten.cos.default if op == ops.edge.aten.sin.default else op
        return super().call_operator(op, args, kwargs, meta)


def in_place(module, claims=False):
    for node in module.graph.find_nodes(op="call_function", target=ops.edge.aten.sin.default):
        node.target = ops.edge.aten.cos.default
    return PassResult(module, claims)


def idle(module):
    return PassResult(module, True)


class Census:
    """Counts pass runs from the interpreter's own call events, knowing nothing of passlight."""

    def __init__(self):
        self.runs, self._running = Counter(), []

    def __call__(self, frame, event, _):
        if event == "return" and self._running and self._running[-1][0] is frame:
            self._running.pop()
        elif event == "call":
            name, file = frame.f_code.co_name, frame.f_code.co_filename
            if name in ("__call__", "call", "run"):
                subject = frame.f_locals.get("self")
                bases = {base.__name__ for base in type(subject).__mro__}
                is_pass = bases & {"PassBase", "ExportedProgramPassBase"}
                if is_pass and not (self._running and self._running[-1][1] is subject):
                    self._running.append((frame, subject))
                    self.runs[type(subject).__name__] += 1
            elif name in ("insert_prepack_nodes", "unsafe_remove_auto_functionalized_pass") or (
                name.endswith("_pass") and "/executorch/" in file
            ):
                self.runs[name] += 1


@pytest.mark.slow
@pytest.mark.parametrize("partitioner", [XnnpackPartitioner, models.vulkan])
def test_every_pass_that_the_interpreter_sees_has_a_span(partitioner):
    model = Calls(lambda m, x: m.dense(x).relu().erf(), dense=torch.nn.Linear(8, 4))
    models.compiled(model, ROWS, [partitioner()])  # Builds upstream's patterns, which is slow.
    census = Census()
    with tracing("pass") as run:
        program = models.exported(model, ROWS)
        sys.setprofile(census)
        try:
            models.to_edge_transform_and_lower(program, partitioner=[partitioner()]).to_executorch()
        finally:
            sys.setprofile(None)
    assert census.runs.total() > 35
    assert Counter(span["name"] for span in run.spans(kind="pass")) == census.runs


class Callable:
    def __call__(self, module):
        return in_place(module, True)


class OwnCall(PassBase):
    def __call__(self, module):
        return in_place(module, True)

    def call(self, module):
        raise AssertionError


ROUTES = {
    "SinToCos": lambda edge: edge.transform([SinToCos()]),
    "SinToCos call": lambda edge: SinToCos().call(edge.exported_program().graph_module),
    "SinToCos lambda": lambda edge: edge.transform([lambda module, p=SinToCos: p()(module)]),
    "OwnCall": lambda edge: edge.transform([OwnCall()]),
    "Callable": lambda edge: edge.transform([Callable()]),
    "in_place": lambda edge: edge.transform([in_place]),
    "in_place partial": lambda edge: edge.transform([functools.partial(in_place, claims=True)]),
    "in_place fx": lambda edge: PassManager([in_place])(edge.exported_program().graph_module),
    "in_place config": lambda edge: edge.to_executorch(ExecutorchBackendConfig(passes=[in_place])),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_users_pass_gets_one_span_under_its_own_name(route):
    edge = sine()
    with tracing("pass") as run:
        ROUTES[route](edge)
    (span,) = run.spans(kind="pass", ops_added={COS: 1})
    assert (span["name"], span["ops_removed"]) == (route.split()[0], {SIN: 1})
    assert span["changed"] and span["nodes_before"] == span["nodes_after"] > 0


def test_a_class_defined_while_tracing_is_seen_and_restored():
    edge = sine()
    with tracing("pass") as run:

        class Late(PassBase):
            def __call__(self, module):
                return idle(module)

            call = __call__

        edge.transform([Late()])
    assert run.one("span.end", name="Late")["changed"] is False
    assert not hasattr(Late.__call__, "__wrapped__")


def test_a_managers_constraints_and_list_are_left_working():
    module = sine().exported_program().graph_module
    manager = PassManager([idle, in_place], [this_before_that_pass_constraint(in_place, idle)])
    with tracing("pass") as run:
        manager(module)
    assert [span["name"] for span in run.spans(kind="pass")] == ["in_place", "idle"]
    assert manager.passes == [in_place, idle]


def test_work_on_a_hidden_graph_is_internal_and_not_counted():
    class Studies(PassBase):
        def call(self, module):
            pattern = models.lowered(Calls(lambda m, x: x.erf()), ROWS)
            pattern.to_executorch()
            return idle(module)

    with tracing("all") as run:
        sine().transform([Studies()])
    inside = [s for s in run.spans() if "Studies" in {a["name"] for a in run.ancestors(s)}]
    assert len(inside) > 20 and all(span["internal"] for span in inside)
    assert not run.events("op.fallback") and not run.events("memory.planned")
    assert not [r for r in run.events("ops.counted") if "aten.erf.default" in r["counts"]]
    assert not [dump for dump in run.events("graph.dumped") if dump.get("internal")]
    assert "aten.erf" not in cli("passes", run.folder, "--all").stdout


def test_a_pass_inside_a_pass_is_credited_once():
    class Outer(PassBase):
        def call(self, module):
            return SinToCos()(module)

    with tracing("pass") as run:
        sine().transform([Outer()])
    assert [row["name"] for row in rows("passes", run.folder, "--op", COS)] == ["SinToCos"]


def test_the_filter_selects_passes_and_dumps():
    with tracing("all,filter=^SinTo(Cos){1,2}$") as run:
        sine().transform([idle, SinToCos()]).to_executorch()
    assert [span["name"] for span in run.spans(kind="pass")] == ["SinToCos"]
    assert {dump.get("pass") for dump in run.events("graph.dumped")} == {None, "SinToCos"}
