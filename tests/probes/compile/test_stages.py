from collections import Counter

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower

from tests.support import models
from tests.support.backends import ToyPartitioner
from tests.support.models import IMAGE, ROWS, Calls, Thinner
from tests.support.runs import rows, tracing


def kernel_counts(plan):
    calls = (i.instr_args for i in plan.chains[0].instructions if hasattr(i.instr_args, "op_index"))
    used = (plan.operators[call.op_index] for call in calls)
    names = (f"{op.name.replace('::', '.')}.{op.overload or 'default'}" for op in used)
    return Counter(name for name in names if "et_view" not in name)


def two_methods():
    means = Calls(lambda m, x: x.sin().mean(0).view(2, 4).mean())
    return {"forward": models.exported(Thinner(), IMAGE), "means": models.exported(means, ROWS)}


@pytest.mark.compat
@pytest.mark.parametrize(
    "lower",
    [
        lambda programs: to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()]),
        lambda programs: to_edge(programs).to_backend(XnnpackPartitioner()),
    ],
    ids=["in one call", "step by step"],
)
def test_each_method_has_its_spans_counts_and_fallbacks(lower):
    with tracing() as run:
        program = lower(two_methods()).to_executorch().buffer
    names = {span["name"] for span in run.spans(internal=None)}
    assert {"export", "to_edge", "to_backend", "emit_program", "serialize"} <= names
    assert not run.events("probe.unavailable")
    for plan in models.decoded(program).execution_plan:
        spans = run.spans(method=plan.name, internal=None)
        names = Counter(span["name"] for span in spans)
        assert names["XnnpackPartitioner"] == names["memory_planning"] == 1
        assert names["XnnpackBackend.preprocess"] == len(plan.delegates) > 0
        assert names["run_decompositions"] and names["ToOutVarPass"] == 1
        counts = {r["stage"]: r["counts"] for r in run.events("ops.counted", method=plan.name)}
        assert list(counts) == ["export", "edge", "lowered", "final"]
        assert counts["final"] == kernel_counts(plan)
        fallbacks = run.events("op.fallback", method=plan.name)
        assert Counter(record["op"] for record in fallbacks) == counts["lowered"]
        arenas = run.one("memory.planned", method=plan.name)["arenas"]
        assert arenas == plan.non_const_buffer_sizes[1:]
    assert all("method" in span for span in run.spans(kind="pass", internal=None))


def test_edge_counts_agree_with_cadences_counter():
    from executorch.backends.cadence.aot.utils import get_ops_count

    with tracing("ops") as run:
        edge = to_edge(models.exported(Thinner(), IMAGE))
    theirs = get_ops_count(edge.exported_program().graph_module)
    ours = run.one("ops.counted", stage="edge")["counts"]
    # Cadence leaves out the overload where it is `default`, and spells the rest in its own way.
    named = {op.replace("::", ".").removesuffix(".default"): n for op, n in theirs.items()}
    named = {op: n for op, n in named.items() if "getitem" not in op}
    assert {op.removesuffix(".default"): n for op, n in ours.items()} == named


def scripts():
    dynamic = ({0: torch.export.Dim("rows", max=16)},)
    dense = Calls(lambda m, x: m.dense(x)[:, ::2].flatten().erf(), dense=torch.nn.Linear(8, 8))
    traces = ExecutorchBackendConfig(emit_stacktrace=True)
    return {
        "static": lambda: models.compiled(Thinner(), IMAGE),
        "dynamic": lambda: models.compiled(dense, ROWS, dynamic_shapes=(dynamic,)),
        "quantized": lambda: models.compiled(models.quantized(Thinner(), IMAGE), IMAGE),
        "vulkan": lambda: models.compiled(dense, ROWS, [models.vulkan()]),
        "stack traces": lambda: models.lowered(dense, ROWS, []).to_executorch(traces).buffer,
    }


@pytest.mark.compat
@pytest.mark.parametrize("kind", scripts())
def test_the_pte_is_the_same_under_all(kind):
    def build():
        torch.manual_seed(0)
        return scripts()[kind]()

    plain = build()
    with tracing("all") as run:
        assert build() == plain
    assert run.events("graph.dumped") and not run.events("probe.unavailable")
    if kind == "quantized":
        assert len(run.spans(name="prepare_pt2e")) == len(run.spans(name="convert_pt2e")) == 1
        assert len(run.events("ops.counted", stage="edge")) == 1


def test_an_op_that_a_later_partitioner_takes_is_no_fallback():
    program = models.exported(Calls(lambda m, x: x.relu().cumsum(0).erf()), ROWS)
    with tracing() as run:
        to_edge(program).to_backend(XnnpackPartitioner()).to_backend(ToyPartitioner())
    record = run.one("op.fallback")
    assert (record["op"], record["backend"]) == ("aten.erf.default", "XnnpackBackend")
    assert [verdict["backend"] for verdict in record["verdicts"]] == [
        "XnnpackBackend",
        "ToyBackend",
    ]


def test_lowering_further_replaces_what_was_reported():
    with tracing() as run:
        first = models.lowered(Calls(lambda m, x: x.relu().cumsum(0).erf()), ROWS)
        first.to_backend(ToyPartitioner()).to_executorch()
    assert [row["op"] for row in rows("why", run.folder) if row["count"]] == ["aten.erf.default"]


def test_one_edge_program_lowered_two_ways_is_two_programs():
    with tracing() as run:
        edge = to_edge(models.exported(Calls(lambda m, x: x.relu().cumsum(0)), ROWS))
        edge.to_backend(XnnpackPartitioner())
        edge.to_backend(ToyPartitioner())
    found = {(r["program"], r["backend"], r["op"]) for r in run.events("op.fallback")}
    assert found == {
        (1, "XnnpackBackend", "aten.cumsum.default"),
        (2, "ToyBackend", "aten.relu.default"),
    }


def test_an_export_alone_is_counted():
    with tracing("ops") as run:
        models.exported(Calls(lambda m, x: x.sin()), ROWS)
    assert run.one("ops.counted")["counts"] == {"aten.sin.default": 1}


@pytest.mark.parametrize(
    ("word", "present", "absent"),
    [
        ("error", "stage", "pass op op.fallback check.failed ops.counted graph.dumped execute"),
        ("check", "op.fallback check.failed", "pass op ops.counted memory.planned"),
        ("ops", "ops.counted memory.planned", "pass op op.fallback"),
        ("runtime", "load execute op delegate kernel op.timing", "pass op.fallback"),
        ("all,-runtime", "pass graph.dumped", "load execute op op.timing"),
    ],
)
def test_each_word_records_its_own_topic(word, present, absent):
    with tracing(word) as run:
        models.execute(models.compiled(Calls(lambda m, x: x.relu()[:, ::2]), ROWS), ROWS)
    seen = {r["event"] for r in run.records} | {span["kind"] for span in run.spans()}
    assert set(present.split()) <= seen and seen.isdisjoint(absent.split())


@pytest.mark.parametrize(
    ("partitioners", "code", "words"),
    [
        (list, "no_partitioner", "no partitioner was used"),
        (lambda: [ToyPartitioner(single_nodes=False)], "nothing_delegated", "ToyBackend"),
        (lambda: [ToyPartitioner()], "missing_backend", "a device's runtime may have it"),
        (lambda: [XnnpackPartitioner()], "missing_kernel", "aten.sort.values"),
    ],
)
def test_warnings(partitioners, code, words, capsys):
    with tracing() as run:
        models.compiled(Calls(lambda m, x: x.sin().sort().values), ROWS, partitioners())
    assert words in run.one("warning", code=code)["reason"]
    assert words in capsys.readouterr().err


def test_a_pass_after_partitioning_is_reflected_in_the_fallbacks():
    from tests.probes.compile.test_passes import SinToCos

    program = models.exported(Calls(lambda m, x: x.erf().cumsum(0).view(2, 4, 4).sin()), ROWS)
    with tracing() as run:
        to_edge(program).to_backend(ToyPartitioner()).transform([SinToCos()]).to_executorch()
    causes = {record["op"].split(".")[1]: record["cause"] for record in run.events("op.fallback")}
    assert causes == {"erf": "unsupported_op", "cos": "unknown"}


def test_the_function_form_of_to_backend_is_counted_once():
    from executorch.exir.backend import backend_api

    with tracing() as run:
        edge = to_edge(models.exported(Calls(lambda m, x: x.relu().erf()), ROWS))
        backend_api.to_backend(edge.exported_program(), XnnpackPartitioner())
    assert run.one("ops.counted", stage="lowered")["counts"] == {run.one("op.fallback")["op"]: 1}
    assert not run.events("warning")
