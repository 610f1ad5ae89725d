"""Each kind of failure gets one record, and its exception goes on untouched."""

import traceback
from pathlib import Path

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import PassResult
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime
from torch import nn

import passlight
from tests.support import models
from tests.support.backends import ToyPartitioner
from tests.support.models import ROWS, Calls
from tests.support.runs import cli, line_of, tracing


def branching(m, x):
    return x if x.sum() > 0 else -x


def mismatched(m, x):
    return x @ x


def breaks_midway(module):
    for node in module.graph.find_nodes(op="call_function", target=ops.edge.aten.sin.default):
        node.target = ops.edge.aten.tan.default
        raise KeyError("no table for this")


def to_aten(module):
    for node in module.graph.find_nodes(op="call_function", target=ops.edge.aten.sin.default):
        node.target = torch.ops.aten.sin.default
    return PassResult(module, True)


def demands_rank_3(module):
    node = module.graph.find_nodes(op="call_function", target=ops.edge.aten.sin.default)[0]
    passlight.Checker("layout").require(False, "invalid_shape", "rank must be 3", node=node, rank=2)


def edge(function=lambda m, x: x.relu().sin()):
    return to_edge(models.exported(Calls(function), ROWS))


def run_with(inputs, **options):
    return models.execute(models.compiled(nn.Linear(8, 2), ROWS, **options), inputs)


def via_module(inputs):
    program = models.compiled(nn.Linear(8, 2), ROWS, [])
    portable_lib._load_for_executorch_from_buffer(program).run_method("forward", inputs)


BOUNDED = ({0: torch.export.Dim("rows", max=6)},)
INDEXES = torch.ones(4), torch.tensor([1])
# fmt: off
CASES = {
    "data-dependent branch": (lambda: edge(branching), "export", "data-dependent", None, "x if x.sum()"),
    "strict export": (lambda: models.exported(Calls(branching), ROWS, strict=True), "export", "ata-dependent", None, "x if x.sum()"),
    "bad shapes": (lambda: edge(mismatched), "export", "same reduction dim", "aten.matmul.default", "x @ x"),
    "function pass": (lambda: edge().transform([breaks_midway]), "breaks_midway", "KeyError: 'no table", "aten.tan.default", ".sin("),
    "checker": (lambda: edge().transform([demands_rank_3]), "demands_rank_3", "rank must be 3 (rank=2)", "aten.sin.default", ".sin("),
    "not an edge op": (lambda: edge().transform([to_aten]), "EXIREdgeDialectVerifier", "is not an Edge operator", "aten.sin.default", ".sin("),
    "not core ATen": (lambda: edge(lambda m, x: x.relu().cummax(0).values), "EXIRATenDialectVerifier", "not in Core ATen", "aten.cummax.default", ".cummax("),
    "preprocess": (lambda: models.lowered(Calls(lambda m, x: x.sin().cos()), ROWS, [ToyPartitioner()]), "preprocess", "no cosine unit", "aten.cos.default", ".cos("),
    "missing backend": (lambda: models.execute(models.compiled(Calls(lambda m, x: x.sin()), ROWS, [ToyPartitioner()]), ROWS), "load_method", "NotFound (0x20): the program needs the backend ToyBackend; this runtime has", None, None),
    "not a program": (lambda: Runtime.get().load_program(b"\0" * 256), "load_program", "InvalidProgram", None, None),
    "input dtype": (lambda: run_with((ROWS[0].double(),)), "execute", "input 0 (input) has the dtype float32 and shape (4, 8), but got (4, 8) float64", None, None),
    "input count": (lambda: run_with(ROWS * 2), "execute", "takes 1 input (input), but got 2", None, None),
    "input past its bound": (lambda: run_with((torch.ones(7, 8),), dynamic_shapes=BOUNDED), "execute", "upper bound (6, 8)", None, None),
    "module input": (lambda: via_module((torch.ones(5, 8),)), "run_method", "static shape (4, 8)", None, None),
    "index": (lambda: models.execute(models.compiled(Calls(lambda m, x, i: x.gather(0, i)), INDEXES), (INDEXES[0], torch.tensor([9]))), "execute", "InvalidArgument (0x12): Index is out of bounds", "aten.gather.default", ".gather("),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_failure(name):
    action, failed_in, words, op, code = CASES[name]
    with pytest.raises(Exception) as plain:
        action()
    with tracing("check") as run, pytest.raises(plain.type) as traced:
        action()

    record = run.one("failure")
    assert record["failed_in"] == failed_in and ("model_line" in record) == (code is not None)
    if code is not None:
        assert code in Path(__file__).read_text().splitlines()[record["model_line"] - 1]
    assert words in record["reason"]
    assert op is None or record["op"] == op
    assert record["exception.type"] == plain.type.__name__
    frames = [traceback.extract_tb(each.tb)[1:] for each in (plain, traced)]
    assert frames[0] == frames[1]
    assert failed_in == "export" or str(traced.value) == str(plain.value)
    assert len(run.spans(status="error")) > 1
    if "Verifier" in failed_in:
        assert run.one("check.failed", component=failed_in)["model_line"] == record["model_line"]


def test_the_graph_that_went_in_is_dumped_at_any_verbosity():
    with tracing("error") as run, pytest.raises(Exception, match="breaks_midway"):
        edge().transform([breaks_midway])
    listing = (run.folder / run.one("graph.dumped", when="failure")["path"]).read_text()
    assert "aten.sin.default" in listing and "aten.tan" not in listing
    assert "failed in breaks_midway" in cli("why", run.folder).stdout


def test_an_exception_that_a_pass_catches_is_no_failure():
    def tries(module):
        with pytest.raises(RuntimeError):
            edge(mismatched)

    with tracing() as run:
        edge().transform([tries])
    assert not run.events("failure")
    assert run.one("span.end", kind="run")["status"] == "ok"


@pytest.mark.compat
def test_a_kernels_check_is_recorded_and_still_reaches_stderr(capfd):
    program = models.compiled(nn.Embedding(3, 2), (torch.tensor([1]),))
    with tracing(PASSLIGHT_EXPORT="file") as run, pytest.raises(RuntimeError):
        models.execute(program, (torch.tensor([7]),))
    check = run.one("check.failed", component="runtime")
    assert (
        check["code.file.path"] == "op_embedding.cpp" and "7 >= weight.size(0) 3" in check["reason"]
    )
    assert "index 7 in a table of 3 rows" in run.one("failure")["reason"]
    assert check["reason"] in capfd.readouterr().err


def test_a_users_pass_is_named_by_its_own_line_and_dump():
    with tracing("error") as run, pytest.raises(Exception, match="breaks_midway"):
        edge().transform([breaks_midway])
    shown, record = cli("why", run.folder).stdout, run.one("failure")
    assert f"test_failures.py:{line_of(breaks_midway, 'raise')}" in shown
    name = shown.partition("passlight graph ")[2].split()[0]
    assert record["exception.stacktrace"].count(", in breaks_midway") == 1
    assert record["dump"].endswith(name) and "aten.sin" in cli("graph", run.folder, name).stdout


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4, 8))

    def forward(self, x):
        self.total.add_(x)
        return x.sin()


def test_a_complaint_about_outputs_names_the_buffer_and_its_line():
    program = models.exported(Counts(), ROWS).run_decompositions({})
    edge_program = to_edge(program)
    edge_program.exported_program().graph_signature.output_specs[0].target = "gone"
    with tracing("error") as run, pytest.raises(Exception, match="gone"):
        edge_program.transform([lambda module: PassResult(module, True)])
    record = run.one("failure")
    assert "changes gone" in record["reason"] and record["model_line"] == line_of(Counts, "add_")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-40], "model.pte is cut"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n" * 3, "Git LFS pointer"),
        (lambda data: b"", "model.pte is empty"),
    ],
)
def test_a_bad_file_is_named(spoil, words):
    Path("model.pte").write_bytes(spoil(models.compiled(nn.Linear(8, 2), ROWS, [])))
    with tracing("error") as run, pytest.raises(RuntimeError):
        models.execute("model.pte", ROWS)
    assert words in run.one("failure")["reason"]
