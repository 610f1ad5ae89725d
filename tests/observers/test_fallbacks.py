"""Each kind of fallback gets its cause, its deciding values and its line."""

import cProfile
import sys

import pytest
import torch
from executorch.backends.xnnpack.partition.config.generic_node_configs import ReLUConfig
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.backend.utils import WhyNoPartition, WhyNoPartitionReporter
from executorch.exir.dialects._ops import ops
from torch import nn
from torch.fx.passes.operator_support import chain, create_op_support

from tests.support import models
from tests.support.backends import ToyPartitioner, ToySupport
from tests.support.flanked import Flanked
from tests.support.models import IMAGE, ROWS, Calls, coreml, vulkan
from tests.support.runs import line_of, rows, tracing

CUBE = (torch.ones(2, 3, 4),)
ROWS_FREE = (({0: torch.export.Dim("rows", max=16)},),)
_reporter = WhyNoPartitionReporter()


def reported():
    return ToyPartitioner(chain(_reporter.wrap_check(ToySupport(), "the NPU is too small")))


def logged():
    import logging

    why = WhyNoPartition(logging.getLogger("toy"))
    return ToyPartitioner(create_op_support(lambda _, node: bool(why(node, "sines are out today"))))


def case(expression, op, cause, words, partitioner=XnnpackPartitioner, inputs=ROWS, **parts):
    return expression, op, cause, words, partitioner, inputs, parts


# fmt: off
CASES = {
    "no config": case("x.erf()", "erf", "unsupported_op", "XNNPACK has no erf"),
    "no overload": case("torch.ops.aten.mean.default(x)", "mean", "unsupported_op", "has no mean.default"),
    "literal": case("x.sigmoid() * 100", "_to_dim", "constraint", "whole number 100 is cast"),
    "no keepdim": case("x.mean((2, 3))", "mean", "constraint", "(keepdim is False, must be True)", inputs=IMAGE),
    "stride": case("x[:, ::3]", "slice_copy", "constraint", "stride is 3, must be 1"),
    "integers": case("x + x", "add", "constraint", "input is int32", inputs=(torch.ones(2).int(),)),
    "output dtype": case("x.long()", "_to_dim", "constraint", "output is int64"),
    "empty": case("x.relu()", "relu", "constraint", "numel() is 0", inputs=(torch.ones(0, 2),)),
    "mean dims": case("x.mean(1, True)", "mean", "constraint", "is [1], must be [2, 3]", inputs=IMAGE),
    "conv3d": case("m.conv(x[None])", "convolution", "constraint", "conv_dim is 3", inputs=IMAGE, conv=nn.Conv3d(1, 1, 2)),
    "pool stride": case("F.max_pool2d(x, 2, 3)", "max_pool2d_with", "decomposed", "stride", inputs=IMAGE),
    "computed weight": case("F.linear(x, x.erf())", "mm", "decomposed", "static param"),
    "configs": case("x.sin()", "sin", "excluded", "`configs`", lambda: XnnpackPartitioner([ReLUConfig])),
    "branch": case("torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), [x])", "sin", "control_flow", "branch"),
    "vulkan no op": case("x.erf()", "erf", "unsupported_op", "no operator implementation", vulkan),
    "vulkan args": case("m.conv(x)", "convolution", "constraint", "batches is 2, must be 1", vulkan, (torch.ones(2, 3, 4, 4),), conv=nn.Conv2d(3, 2, 1)),
    "vulkan keepdim": case("x.sum(0)", "sum", "constraint", "keepdim is False", vulkan, CUBE),
    "vulkan dtype": case("x + x", "add", "constraint", "is int16", vulkan, (torch.ones(2).short(),)),
    "vulkan blocklist": case("x.sin()", "sin", "excluded", "blocklist", lambda: vulkan(operator_blocklist=[ops.edge.aten.sin.default])),
    "coreml no op": case("x.acosh()", "acosh", "unsupported_op", "not supported by CoreML", coreml),
    "coreml alpha": case("x.add(x, alpha=3)", "add", "constraint", "alpha != 1", coreml),
    "coreml skip": case("x.sin()", "sin", "excluded", "skip_ops", lambda: coreml(skip_ops_for_coreml_delegation=["aten.sin.default"])),
    "own op": case("x.erf()", "erf", "unsupported_op", "the backend has no erf", ToyPartitioner),
    "own rank": case("x.sin()", "sin", "constraint", "rank is 3, must be at most 2", ToyPartitioner, CUBE),
    "own helper": case("x.cumsum(1)", "cumsum", "constraint", "node.args[1] is 1, must be 0", ToyPartitioner),
    "own lone op": case("x.sin()", "sin", "neighbour", "supported", lambda: ToyPartitioner(single_nodes=False)),
    "own reporter": case("x.sin()", "sin", "constraint", "the NPU is too small (rank is 3", reported, CUBE),
    "own why": case("x.sin()", "sin", "constraint", "sines are out today", logged),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_fallback(name):
    expression, op, cause, words, partitioner, inputs, parts = CASES[name]
    model = Flanked(expression, list(CASES).index(name), **parts)
    with tracing("check") as run:
        models.lowered(model.module, inputs, [partitioner()])
    (record,) = [r for r in run.events("op.fallback") if r["op"].split(".")[1].startswith(op)]
    assert (record["cause"], words in record["reason"]) == (cause, True), record["reason"]
    assert record["verdicts"] == [{key: record[key] for key in ("backend", "cause", "reason")}]
    assert not run.events("op.fallback", cause="unknown")
    model.assert_lines(run, *([] if name == "branch" else [record]))


def test_a_symbolic_size_is_named_as_the_cause():
    with tracing("check") as run:
        models.lowered(Calls(lambda m, x: x[:, 1:3]), ROWS, dynamic_shapes=ROWS_FREE)
    assert run.one("op.fallback")["reason"].startswith("the size rows is dynamic")
    assert isinstance(run.one("check.failed")["tensors"][0]["sizes"][0], str)


def test_quantize_ops_fall_back_with_the_op_that_they_serve():
    model = models.quantized(
        nn.Sequential(nn.Conv1d(4, 4, 3)), (ROWS[0][None],), is_per_channel=True
    )
    with tracing("check") as run:
        models.lowered(model, (ROWS[0][None],), [XnnpackPartitioner([ReLUConfig])])
    record = run.one("op.fallback", op="quantized_decomposed.dequantize_per_channel.default")
    assert record["cause"] == "neighbour"
    assert "fell back with aten.convolution.default" in record["reason"]


def test_a_quantize_op_beside_an_op_that_was_taken_in_float_says_so():
    model = models.quantized(nn.Linear(ROWS[0].shape[1], 4), ROWS, is_per_channel=True)
    in_float = XnnpackPartitioner(
        config_precisions=ConfigPrecisionType.FP32, force_non_static_weights_for_f32_linear=True
    )
    with tracing("check") as run:
        models.lowered(model, ROWS, [in_float])
    record = run.one("op.fallback", op="quantized_decomposed.dequantize_per_channel.default")
    assert record["reason"].endswith("on its own, and took aten.linear.default without it")


def test_a_failed_constraint_names_its_own_source_and_tensors(small_run):
    check = small_run.one("check.failed")
    with open(check["code.file.path"]) as source:
        assert "stride != 1" in source.readlines()[check["code.line.number"] - 1]
    assert (check["component"], check["values"]) == ("XnnpackBackend", {"stride": "2"})
    assert check["tensors"][0]["sizes"] == [1, 8, 14, 14]
    assert check["model_line"] == line_of(models.Thinner, "::2")


def test_a_check_runs_no_more_often_for_being_watched():
    def count_calls():
        calls = []
        support = create_op_support(lambda _, node: calls.append(node) is not None)
        models.lowered(Calls(lambda m, x: x.sin()), ROWS, [ToyPartitioner(support)])
        return len(calls)

    untraced = count_calls()
    with tracing("check"):
        assert count_calls() == untraced


@pytest.mark.parametrize("profiling", [False, True])
def test_a_debugger_and_a_profiler_are_left_as_they_were(profiling):
    program = models.exported(Calls(lambda m, x: x[:, ::2]), ROWS)
    seen, profiler, before = set(), cProfile.Profile(), sys.gettrace()

    def debugger(frame, *_):
        seen.add(frame.f_code.co_name)

    with tracing("check") as run:
        sys.settrace(debugger)
        profiler.enable() if profiling else None
        try:
            models.to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
            hooks = sys.gettrace(), sys.getprofile()
        finally:
            profiler.disable()
            sys.settrace(before)
    assert hooks == (debugger, profiler if profiling else None)
    assert profiling or "check_constraints" in seen
    assert run.one("op.fallback")["reason"] == "stride is 2, must be 1"


def test_why_counts_the_partitions_that_a_group_costs():
    model = Calls(lambda m, x: x.relu().erf().relu().erf().relu().cumsum(0))
    with tracing("check") as run:
        models.lowered(model, ROWS)
    found = {
        row["origin"]: (row["count"], row["extra_partitions"]) for row in rows("why", run.folder)
    }
    assert found == {"erf": (2, 2), "cumsum": (1, 0)}


def test_asserts_sizes_and_free_views_are_no_fallbacks():
    def function(m, x, count):
        rows = count.item()
        torch._check(rows >= 1)
        torch._check(rows <= 4)
        return x.erf().view(x.shape[0], 2, 4).cumsum(1), x.sign()[0, :rows]

    inputs, shapes = (*ROWS, torch.tensor(2)), ((ROWS_FREE[0][0], None),)
    with tracing("1") as run:
        program = models.compiled(Calls(function), inputs, dynamic_shapes=shapes)
    plan = models.decoded(program).execution_plan[0]
    calls = [each.instr_args for each in plan.chains[0].instructions]
    names = [plan.operators[each.op_index].name for each in calls if hasattr(each, "op_index")]
    kernels = [name[6:] for name in names if name.startswith("aten::") and "_scalar" not in name]
    found = [record["op"].split(".")[1] for record in run.events("op.fallback")]
    assert sorted(found) == sorted(name for name in kernels if name != "sym_size")


def test_a_view_that_splits_a_partition_is_a_fallback():
    model = Calls(lambda m, x: x.relu().view(x.shape[0], 2, 4).sigmoid())
    with tracing("check") as run:
        models.lowered(model, ROWS, dynamic_shapes=ROWS_FREE)
    assert run.one("op.fallback", op="aten.view_copy.default")["extra_partitions"] == 1


_library = torch.library.Library("cache", "DEF")
_library.define("store(Tensor x, Tensor(a!) into) -> Tensor")
_library.impl("store", lambda x, into: into.copy_(x).clone(), "CPU")
_library.impl("store", lambda x, into: torch.empty_like(x), "Meta")


def test_a_custom_op_that_changes_a_buffer_goes_by_its_own_name():
    model = Calls(lambda m, x: torch.ops.cache.store(x, m.kept))
    model.register_buffer("kept", torch.zeros(4, 8))
    with tracing("1") as run:
        models.lowered(model, ROWS)
    record = run.one("op.fallback", op="cache.store.default")
    assert record["custom"] and record["origin"] == "store" and "hint" not in record
    assert run.one("ops.counted", stage="edge")["counts"] == {"cache.store.default": 1}


def test_a_message_gets_no_condition_from_another_helper():
    with tracing("check") as run:
        models.lowered(nn.BatchNorm3d(2), (torch.ones(1, 2, 2, 2, 2),))
    reason = run.one("op.fallback")["reason"]
    assert "rank 5" in reason and "placeholder" not in reason
