"""Each private name of ExecuTorch and torch that we read still means what we take it to."""

import sys

import pytest
import torch
from executorch.exir import to_edge

from passlight.compat import executorch, pytorch
from tests.support import models
from tests.support.models import ROWS, Calls
from tests.support.runs import command, tracing

pytestmark = pytest.mark.compat


@pytest.mark.parametrize(
    "private", [*executorch.PRIVATE_NAMES, *pytorch.PRIVATE_NAMES], ids=lambda each: each.name
)
def test_the_name_holds(private):
    assert private.holds() is True


def test_an_op_that_is_kept_whole_goes_by_its_own_name():
    with tracing("pass") as run:
        models.lowered(torch.nn.Linear(8, 2), ROWS)
    ops = {op for span in run.spans() for op in span.get("ops_added", ())}
    assert "aten.linear.default" in ops and not any("DO_NOT_DECOMP" in op for op in ops)


def test_a_views_spec_is_told_from_a_tensors():
    model = Calls(lambda m, x: x.sin().view(-1).cos())
    graph = to_edge(models.exported(model, ROWS)).to_executorch().exported_program().graph
    views = [node.name for node in graph.nodes if executorch.is_view_spec(node.meta.get("spec"))]
    assert views == ["aten_view_copy_default"]


def test_the_runtime_answers_without_importing_the_compiler():
    ask = "import sys; from passlight.compat import executorch as upstream\n"
    ask += "print(upstream.registered_names_quickly()[0], 'executorch.exir' in sys.modules)"
    names, has_compiler = command(sys.executable, "-c", ask).stdout.rsplit(maxsplit=1)
    assert "aten::relu.out" in names and has_compiler == "False"
