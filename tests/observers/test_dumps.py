import json
import re
import runpy
import subprocess
from pathlib import Path

import executorch.backends.xnnpack.serialization as xnn_serialization
import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir._serialize._flatbuffer import _flatc_decompile
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass

from tests.support import models
from tests.support.backends import ToyPartitioner
from tests.support.models import ROWS, Calls, Thinner
from tests.support.runs import DATA, cli, line_of, program, refusal, rows, tracing

pytestmark = pytest.mark.slow


def delegate_dumps(run, **wanted):
    dumps = [d for d in run.events("graph.dumped", **wanted) if not d["format"].startswith("fx")]
    return [(dump, json.loads((run.folder / dump["path"]).read_text())) for dump in dumps]


def by_flatc(blob):
    header = XNNHeader.from_bytes(blob[: XNNHeader.EXPECTED_LENGTH])
    Path("blob.bin").write_bytes(blob[header.flatbuffer_offset :][: header.flatbuffer_size])
    schema = Path(next(iter(xnn_serialization.__path__)), "schema.fbs")
    _flatc_decompile(".", str(schema), "blob.bin", ["--raw-binary"])
    return json.loads(re.sub(r"(-?inf)\b", r'"\1"', Path("blob.json").read_text()))


def test_each_xnngraph_matches_the_blob_at_its_index():
    with tracing("graph") as run:
        runpy.run_path(str(DATA / "cases" / "xnn_many_partitions.py"))
    decoded = models.decoded(Path("encoder.pte").read_bytes())
    dumps = delegate_dumps(run, format="xnngraph")
    assert [dump["delegate_index"] for dump, _ in dumps] == [0, 1, 2, 3, 4]
    for (dump, ours), delegate in zip(dumps, decoded.execution_plan[0].delegates, strict=True):
        theirs = by_flatc(decoded.backend_delegate_data[delegate.processed.index].data)
        keys = ("xnode_union_type", "xnode_union", "debug_handle")
        assert [[n[k] for k in keys] for n in ours["xnodes"]] == [
            [n[k] for k in keys] for n in theirs["xnodes"]
        ]
        assert ours["constant_data"][1:] == theirs["constant_data"][1:]
        assert f"forward-delegate_{dump['delegate_index']}" in dump["path"]
    assert {node["source"]["model_line"] for _, d in dumps[:4] for node in d["xnodes"]} == {15}


def test_indexes_hold_for_two_backends_equal_blobs_methods_and_models():
    def model(m, x):
        first = x.cumsum(0).erf()
        second = first.relu().erf()
        return second.cumsum(0)

    programs = {name: models.exported(Calls(model), ROWS) for name in ("b", "a/../x")}
    with tracing("graph") as run:
        for _ in range(2):
            lowered = to_edge_transform_and_lower(
                programs, partitioner=[XnnpackPartitioner(), ToyPartitioner()]
            )
            lowered.to_executorch()
    for method in programs:
        for number in (1, 2):
            dumps = delegate_dumps(run, method=method, program=number)
            found = [(d["delegate_index"], d["backend"]) for d, _ in dumps]
            assert found == [(0, "ToyBackend"), (1, "XnnpackBackend"), (2, "ToyBackend")]
    toys = [graph for _, graph in delegate_dumps(run, format="delegate")]
    assert toys[0]["size_bytes"] == 8 and toys[0]["ops"] == {"aten.cumsum.default": 1}
    assert toys[0]["compile_specs"] == [{"key": "level", "value": "3"}]
    paths = sorted(dump["path"] for dump in run.events("graph.dumped"))
    assert paths == sorted(f"graphs/{path.name}" for path in (run.folder / "graphs").iterdir())


def test_dumps_survive_a_failure_before_emit_and_follow_the_compile_spec():
    partitioner = XnnpackPartitioner()
    partitioner.delegation_spec.compile_specs.append(CompileSpec("passlight_dump_dir", b"mine"))
    with tracing("error") as run, pytest.raises(NotImplementedError):
        models.lowered(Calls(lambda m, x: x.relu().cumsum(0).erf()), ROWS, [partitioner])
        models.lowered(Calls(lambda m, x: x.cos()), ROWS, [ToyPartitioner()])
    ((dump, graph),) = delegate_dumps(run)
    assert "delegate_index" not in dump
    assert [json.loads(path.read_text()) for path in Path("mine").iterdir()] == [graph]


def test_a_vkgraph_has_layouts_and_lines():
    with tracing("graph") as run:
        models.compiled(Thinner(), models.IMAGE, [models.vulkan()])
    dump, graph = delegate_dumps(run, format="vkgraph")[0]
    (convolution,) = [call for call in graph["chain"] if "conv" in call["name"]]
    assert convolution["source"]["model_line"] == line_of(Thinner, "self.stem(image)")
    output = graph["values"][convolution["args"][-1]]["tensor"]
    assert (output["derived"], output["layout"]) == (True, "TENSOR_CHANNELS_PACKED")
    assert output["logical_limits"] == [14, 14, 2]
    assert "->" in cli("graph", run.folder, dump["path"], "--format", "dot").stdout


def test_passes_are_dumped_when_they_change_the_graph_and_only_then(small_run):
    dumped = {d["span_id"] for d in small_run.events("graph.dumped", when="after") if "pass" in d}
    assert dumped == {
        s["span_id"] for s in small_run.spans(kind="pass", changed=True, internal=None)
    }
    texts = [d["path"] for d in small_run.events("graph.dumped", format="fx")]
    assert texts == sorted(texts)
    assert not any(
        re.search(r"0x[0-9a-f]{6}", (small_run.folder / path).read_text()) for path in texts
    )


def test_a_diff_shows_the_change_and_no_renumbering():
    class DropsFirst(ExportPass):
        seen = False

        def call_operator(self, op, args, kwargs, meta):
            if op == ops.edge.aten.relu.default and not self.seen:
                self.seen = True
                return args[0]
            return super().call_operator(op, args, kwargs, meta)

    with tracing("all") as run:
        edge = to_edge(models.exported(torch.nn.Sequential(*[torch.nn.ReLU()] * 12), ROWS))
        edge.transform([DropsFirst()])
    lines = cli("passes", run.folder, "--diff", "DropsFirst").stdout.splitlines()[2:]
    assert [line[0] for line in lines if line[0] in "+-"] == ["-", "-", "+"]
    assert (
        "changed nothing" in cli("passes", run.folder, "--diff", "RemoveMixedTypeOperators").stdout
    )
    assert "DropsFirst" in refusal("passes", run.folder, "--diff", "DropFirst")


def test_an_ops_history(small_run):
    history = rows("passes", small_run.folder, "--op", "aten.native_layer_norm.default")
    steps = [(row["name"], row["added"], row["removed"]) for row in history]
    assert steps == [("run_decompositions", 1, 0), ("ToOutVarPass", 0, 1)]


@pytest.mark.parametrize("name", ["edge", "ToOutVarPass", "delegate_0"])
def test_a_dump_prints_in_each_form(small_run, name):
    def shown(form):
        return cli("graph", small_run.folder, name, "--format", form).stdout

    line = line_of(Thinner, "self.stem(image)" if "delegate" in name else "::2")
    assert f"models.py:{line}" in shown("text")
    assert f'"model_line": {line}' in json.dumps(json.loads(shown("json")))
    drawn = subprocess.run(
        [program("dot"), "-Tplain"], input=shown("dot"), text=True, capture_output=True, check=True
    )
    assert "\nedge " in drawn.stdout


def test_no_dump_holds_weights():
    values = [0.4242] * 8
    model = Calls(lambda m, x: m.dense(x) * torch.tensor(values), dense=torch.nn.Linear(8, 8))
    torch.nn.init.constant_(model.dense.weight, 0.4242)
    with tracing("all") as run:
        models.compiled(model, ROWS)
    texts = [path.read_text() for path in run.folder.rglob("*.*")]
    assert len(texts) > 5
    # A digit in front makes it part of another number, such as the time 05:39:10.424.
    assert re.findall(r"(?m)^.*(?<!\d)0\.424.*", "\n".join(texts)) == []


def test_the_memory_plan(small_run):
    plan = models.decoded(small_run.pte.read_bytes()).execution_plan[0]
    table = rows("memory", small_run.folder)
    by_kind = {
        kind: [r for r in table if r["kind"] == kind] for kind in ("arena", "peak", "tensor")
    }
    assert [row["nbytes"] for row in by_kind["arena"]] == plan.non_const_buffer_sizes[1:]
    assert by_kind["peak"][0]["nbytes"] == sum(row["nbytes"] for row in by_kind["tensor"])
    largest = by_kind["tensor"][0]
    assert (largest["nbytes"], largest["model_line"]) == (
        8 * 14 * 14 * 4,
        line_of(Thinner, "self.stem(image)"),
    )
