"""The TOSA and Ethos-U partitioners, with Vela, lowering for real."""

from unittest import mock

import pytest
import torch
from executorch.exir.backend.utils import WhyNoPartitionReporter
from torch import nn

from tests.support import arm, models
from tests.support.advice import follows
from tests.support.flanked import Flanked
from tests.support.models import IMAGE, ROWS
from tests.support.runs import tracing

pytestmark = pytest.mark.slow

# fmt: off
TOSA = {
    "x.sort().values": ("sort", "unsupported_op", "Not included in BaseTOSASupportList", ROWS),
    "x + x": ("add", "constraint", "Non-constant node with int64 output", (torch.ones(3).long(),)),
    "x * x": ("mul", "constraint", "rank 7 which is unsupported", (torch.ones(1, 1, 1, 1, 1, 2, 2),)),
    "x.double()": ("_to_dim", "constraint", "not supported in dim_order_ops._to_dim_order_copy.default for", ROWS),
    "x.expand(4, 8)": ("expand", "neighbour", "only ops which are removed", ROWS),
}
ETHOS_U = {
    "F.avg_pool2d(m.conv(x), 9, padding=1)": ("avg_pool2d", "needs stride <= 3, got [9, 9]"),
    "m.wide(x)": ("convolution", "stride, pad and dilation"),
    "m.conv(x) > 0": ("gt", "torch.bool output"),
}
# fmt: on


def fallback_of(run, op):
    (record,) = [r for r in run.events("op.fallback") if r["op"].split(".")[1].startswith(op)]
    assert not run.events("op.fallback", cause="unknown") and not run.events("probe.unavailable")
    return record


@pytest.mark.parametrize("expression", TOSA)
def test_a_tosa_refusal_has_its_reason_and_line(expression):
    op, cause, words, inputs = TOSA[expression]
    model = Flanked(expression, list(TOSA).index(expression))
    with tracing("check") as run:
        models.lowered(model.module, inputs, [arm.tosa()])
    record = fallback_of(run, op)
    assert (record["backend"], record["cause"]) == ("TOSABackend", cause)
    assert words in record["reason"] and "schema =" not in record["reason"]
    model.assert_lines(run, record)


@pytest.mark.parametrize("expression", ETHOS_U)
def test_an_ethos_u_limit_is_a_constraint_in_arms_own_words(expression):
    op, words = ETHOS_U[expression]
    model = Flanked(expression, conv=nn.Conv2d(3, 4, 1), wide=nn.Conv2d(3, 4, 5, 5, padding=1))
    quantized = arm.quantized(model.module, IMAGE)
    table = WhyNoPartitionReporter.get_table_report
    with mock.patch.object(WhyNoPartitionReporter, "get_table_report", autospec=True) as spy:
        spy.side_effect = table
        with tracing("check") as run:
            models.lowered(quantized, IMAGE, [arm.ethos_u()])
    record = fallback_of(run, op)
    assert (record["backend"], record["cause"]) == ("EthosUBackend", "constraint")
    assert words in record["reason"]
    theirs = {node.name: why for node, why in spy.call_args.args[0]._rejected_nodes.items()}
    assert record["reason"] == theirs[record["node"]]
    model.assert_lines(run, record)


@follows("integers_only")
def test_a_float_model_is_told_to_quantize_and_then_only_its_edges_are_left():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU())
    with tracing("check") as before:
        models.lowered(model, IMAGE, [arm.ethos_u()])
    assert ["EthosUQuantizer" in r["hint"] for r in before.events("op.fallback")] == [True, True]

    quantized = arm.quantized(model, IMAGE)
    plain = models.lowered(quantized, IMAGE, [arm.ethos_u()])
    with tracing("all") as after:
        traced = models.lowered(quantized, IMAGE, [arm.ethos_u()])
    left = after.events("op.fallback")
    assert [r["op"].split(".")[1] for r in left] == ["quantize_per_tensor", "dequantize_per_tensor"]
    assert all("edge of a partition" in r["reason"] and "hint" not in r for r in left)
    blobs = [each.exported_program().graph_module.lowered_module_0 for each in (plain, traced)]
    assert blobs[0].processed_bytes == blobs[1].processed_bytes
    names = {span["name"] for span in after.spans(kind="pass", backend="EthosUBackend")}
    assert len(names) > 50 and not any("Adapter" in name for name in names)
