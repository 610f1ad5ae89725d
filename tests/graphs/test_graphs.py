"""The pure functions of a graph, on real exported ones."""

import copy
import operator

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops

from passlight.events import Place
from passlight.graphs import listing
from passlight.graphs.ops import functional_name, node_op, op_name, target_name
from passlight.graphs.partitions import PartitionCost
from passlight.graphs.places import ancestor_key, node_place, origin_of
from passlight.graphs.planned_memory import memory_plan
from passlight.graphs.replacements import Replacements
from passlight.graphs.snapshot import Snapshot, delegates_in
from tests.support import models
from tests.support.models import IMAGE, ROWS, Calls, Thinner
from tests.support.runs import line_of

aten = torch.ops.aten


@pytest.fixture(scope="module")
def edge():
    return to_edge(models.exported(Thinner(), IMAGE))


@pytest.fixture
def module(edge):
    return copy.deepcopy(edge.exported_program().graph_module)


def node_of(module, op):
    (node,) = [each for each in module.graph.nodes if node_op(each) == op]
    return node


def test_an_op_has_one_name_in_every_dialect():
    assert (
        target_name(aten.add.Tensor) == target_name(ops.edge.aten.add.Tensor) == "aten.add.Tensor"
    )
    assert (target_name(aten.relu.default), target_name(aten.relu)) == (
        "aten.relu.default",
        "aten.relu",
    )
    assert op_name(operator.getitem) is None


@pytest.mark.parametrize(
    ("out_variant", "functional"),
    [
        (aten.sort.values, "aten.sort.default"),
        (aten.add.out, "aten.add.Tensor"),
        (aten.full.out, "aten.full.default"),
        (aten.relu.default, "aten.relu.default"),
    ],
)
def test_the_op_behind_an_out_variant(out_variant, functional):
    assert functional_name(out_variant) == functional


def test_a_nodes_place_and_origin(module):
    node = node_of(module, "aten.addmm.default")
    assert node_place(node) == Place(
        op="aten.addmm.default",
        node=node.name,
        model_file=models.__file__,
        model_line=line_of(Thinner, "self.head(maps)"),
        model_code="return self.head(maps)",
        module="head",
        line_from="caller",
    )
    assert origin_of(node) == "linear"
    assert ancestor_key(node) == ancestor_key(node_of(module, "aten.permute_copy.default"))
    assert ancestor_key(node) != ancestor_key(node_of(module, "aten.relu.default"))


def test_a_snapshot_keeps_the_graph_as_it_was(module):
    before = Snapshot(module)
    assert before.is_identical(Snapshot(module))
    node_of(module, "aten.relu.default").target = ops.edge.aten.sin.default
    after = Snapshot(module)
    assert before.differs(after) and not before.is_identical(after)
    assert after.counts - before.counts == {"aten.sin.default": 1}
    assert "aten.relu.default" in listing.as_text(before)


def test_an_argument_is_a_change_and_a_name_is_not(module):
    before, node = Snapshot(module), node_of(module, "aten.slice_copy.Tensor")
    node.name = "renamed"
    assert not before.differs(Snapshot(module))
    node.args = (*node.args[:-1], 3)
    assert before.differs(Snapshot(module))


def test_a_snapshot_counts_the_ops_in_branches():
    model = Calls(lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]))
    graph = Snapshot(models.exported(model, ROWS).graph_module)
    assert graph.counts["aten.sin.default"] == graph.counts["aten.cos.default"] == 1
    assert len(graph.graphs) == 3


def test_the_text_of_a_listing_holds_the_wiring_of_its_json(module):
    graph = Snapshot(module)
    forms = listing.as_json(graph), listing.parse_text(listing.as_text(graph))
    keys = ("name", "op", "inputs", "model_line", "module")
    whole, parsed = ([list(map(node.get, keys)) for node in form["nodes"]] for form in forms)
    assert parsed == whole and len(whole) == len(module.graph.nodes)


def test_a_node_that_replaced_another_takes_its_line(module):
    replacements, old = Replacements(Snapshot(module)), node_of(module, "aten.relu.default")
    with module.graph.inserting_after(old):
        new = module.graph.call_function(ops.edge.aten.clamp.default, (old.args[0], 0))
    old.replace_all_uses_with(new)
    module.graph.erase_node(old)
    place = replacements.node_place(new)
    assert (place.op, place.line_from) == ("aten.clamp.default", "replaced")
    assert place.model_line == line_of(Thinner, "torch.relu")


def test_only_a_fallback_between_delegates_costs_a_partition():
    lowered = models.lowered(Calls(lambda m, x: x.relu().erf().relu().cumsum(0)), ROWS)
    module = lowered.exported_program().graph_module
    cost = PartitionCost(module)
    assert len(list(delegates_in(module))) == 2
    assert cost.saved_by({node_of(module, "aten.erf.default")}) == 1
    assert cost.saved_by({node_of(module, "aten.cumsum.default")}) == 0


def test_the_peak_of_a_memory_plan_is_the_widest_step():
    model = Calls(lambda m, x: x.repeat(4, 1).sum(0))
    planned = to_edge(models.exported(model, ROWS)).to_executorch().exported_program()
    plan = memory_plan("forward", planned.graph_module, [1024])
    assert plan.peak_bytes == max(plan.live_bytes) == 4 * 8 * 4 + 16 * 8 * 4
    assert [(t.place.op, t.nbytes) for t in plan.tensors] == [
        ("aten.repeat.out", 512),
        ("input", 128),
    ]
