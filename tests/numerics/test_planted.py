"""Faults that are planted in models of over 50 ops are found, and the hints remove them."""

import os
import re
import signal

import pytest
import torch
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnn
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.pass_base import ExportPass, PassResult
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torchao.quantization import Int8WeightOnlyConfig, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from tests.numerics import deep
from tests.numerics.deep import IMAGE, ROWS, Deep, Middle, Rewrite, serializer_fault
from tests.support import models
from tests.support.advice import follows
from tests.support.runs import line_of, tracing

pytestmark = pytest.mark.slow


def checked(model, inputs=ROWS, *partitioners, config=None, **options):
    with tracing("ops,numerics") as run:
        run.pte = (
            models.lowered(model, inputs, *partitioners, **options).to_executorch(config).buffer
        )
    assert sum(run.one("ops.counted", stage="export")["counts"].values()) >= 50
    return run


def is_right(program, model, inputs=ROWS):
    return torch.allclose(models.execute(program, inputs)[0], model(*inputs), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("clamp", lambda x, low, high: (x, low), "clamp(min=-0.8, max=0.8) on float32[8, 16]"),
        ("cumsum", lambda x, dim: (x, 0), "cumsum(dim=-1)"),
        ("sub", lambda x, y: (y, x), "sub on float32[8, 16], float32[16]"),
    ],
)
def test_a_wrong_pass_is_found_among_right_ones(name, change, words):
    passes = [ExportPass(), Rewrite(name, change), ExportPass()]
    found = checked(Deep(), ROWS, [], transform_passes=passes).one("mismatch")
    assert (found["source"], found["pass"]) == ("pass", "Rewrite") and words in found["reason"]
    assert found["model_line"] == line_of(Middle, {"sub": "x - self"}.get(name, name))


@follows("spare_the_op")
def test_a_pass_that_spoils_a_weight_in_place_is_found():
    model = Deep()

    def halve_bias(module):
        model.middle.bias.data.mul_(0.5)
        return PassResult(module, True)

    found = checked(model, ROWS, [], transform_passes=[halve_bias]).one("mismatch")
    assert (found["pass"], found["model_line"]) == ("halve_bias", line_of(Middle, "x - self"))
    assert not checked(model, ROWS, []).events("mismatch")


def test_a_pass_of_to_executorch_that_makes_nans_is_found():
    config = ExecutorchBackendConfig(passes=[Rewrite("leaky", lambda x, slope: (x, float("nan")))])
    found = checked(Deep(), ROWS, [], config=config).one("mismatch")
    assert found["op"] == "aten.leaky_relu.default" and "NaN" in found["reason"]


def swap_inputs(xnode):
    node = xnode.xnode_union
    node.input1_id, node.input2_id = node.input2_id, node.input1_id


def normed_twice(m, x):
    maps = m.norm(m.conv(x))
    return (maps - m.norm(m.mix(maps))).relu()


def test_a_delegate_whose_backend_fuses_weights_can_be_cut():
    layers = {"conv": torch.nn.Conv2d(3, 8, 3), "mix": torch.nn.Conv2d(8, 8, 1)}
    model = models.Calls(normed_twice, norm=torch.nn.BatchNorm2d(8), **layers)
    with serializer_fault("aten.sub.Tensor", swap_inputs), tracing("numerics") as run:
        models.compiled(model, deep.NOISE)
    assert run.one("mismatch")["op"] == "aten.sub.Tensor"


@pytest.mark.parametrize(
    ("op", "spoil", "code"),
    [
        (
            "aten.leaky_relu.default",
            lambda n: setattr(n.xnode_union, "negative_slope", 0.29),
            "leaky",
        ),
        ("aten.sub.Tensor", swap_inputs, "x - self"),
    ],
)
def test_a_wrong_serializer_is_found_and_the_hint_keeps_the_op_out(op, spoil, code):
    with serializer_fault(op, spoil):
        run = checked(model := Deep())
        found = run.one("mismatch")
        assert (found["source"], found["backend"], found["op"]) == (
            "delegate",
            "XnnpackBackend",
            op,
        )
        assert found["model_line"] == line_of(Middle, code) and "even alone" in found["reason"]
        names = {
            "XnnpackPartitioner": XnnpackPartitioner,
            "ALL_PARTITIONER_CONFIGS": ALL_PARTITIONER_CONFIGS,
        }
        partitioner = eval(found["hint"].partition(": ")[2], names)
        assert is_right(models.compiled(model, ROWS, [partitioner]), model)
    assert not is_right(run.pte, model)


def test_a_wrong_kernel_is_found_between_right_ones():
    found = checked(Deep(deep.Slots()), ROWS, []).one("mismatch")
    assert (found["source"], found["model_line"]) == ("kernel", line_of(deep.Slots, "% 5"))
    assert "wrong integers" in found["reason"]


def test_a_fault_of_ours_in_the_search_is_skipped_and_blames_nothing(monkeypatch):
    monkeypatch.setattr("passlight.experiments.model_graphs.ModelGraph.piece", lambda *_: 1 / 0)
    with tracing("numerics", PASSLIGHT_STRICT=0) as run:
        models.compiled(deep.Slots(), ROWS, [])
    assert "not known" in run.one("mismatch")["reason"]
    assert "ZeroDivisionError" in run.events("numerics.compared", verdict="skipped")[0]["reason"]
    with pytest.raises(Exception, match="ZeroDivisionError"), tracing("numerics"):
        models.compiled(deep.Slots(), ROWS, [])


@follows("initial_state")
def test_lost_initial_state_is_found_and_the_hint_saves_it():
    found = checked(Deep(deep.Smoothed(1.0)), ROWS, []).one("mismatch")
    assert (found["source"], found["model_line"]) == ("state", line_of(deep.Smoothed, "mul_"))
    code = re.search(r"Pass (.*) to to_executorch", found["hint"])[1]
    config = eval(code, {"InitializedMutableBufferPass": InitializedMutableBufferPass, **globals()})
    assert not checked(Deep(deep.Smoothed(1.0)), ROWS, [], config=config).events("mismatch")


def dropping_the_write_to(buffer):
    def drop_write_back(module):
        for node in list(module.graph.nodes):
            if "copy_" in str(node.target) and buffer in node.args[0].name:
                node.replace_all_uses_with(node.args[1])
                module.graph.erase_node(node)
        module.recompile()
        return PassResult(module, True)

    return drop_write_back


def test_a_dropped_write_back_is_found():
    config = ExecutorchBackendConfig(passes=[dropping_the_write_to("average")])
    found = checked(Deep(deep.Smoothed(0.0)), ROWS, [], config=config).one("mismatch")
    assert found["source"] == "state" and "middle.average is not written back" in found["reason"]


class Counts(torch.nn.Module):
    calls = 0

    def forward(self, x):
        level = x.tanh()
        type(self).calls += 1
        faded = level / self.calls
        return faded.relu()


@follows("state_in_tensors")
def test_a_value_that_export_froze_is_found_on_its_line():
    with tracing("numerics") as run:
        models.exported(Counts(), ROWS)
    found = run.one("mismatch")
    assert (found["source"], found["model_line"]) == ("export", line_of(Counts, "faded ="))
    assert Counts.calls == 1
    counting = models.Calls(lambda m, x: x.tanh() / m.calls.add_(1))
    counting.register_buffer("calls", torch.zeros(1))
    with tracing("numerics") as run:
        models.exported(counting, ROWS)
    assert run.one("numerics.compared")["verdict"] == "same"


class Delayed(torch.nn.Module):
    """Its two buffers begin with equal values."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8, 16))
        self.register_buffer("earlier", torch.zeros(8, 16))

    def forward(self, x):
        change = x - self.earlier
        self.earlier.copy_(self.total * 1)
        self.total.add_(x)
        return change * self.total


def test_a_copy_between_equal_buffers_is_right_until_its_write_back_is_dropped():
    with tracing("numerics") as run:
        models.compiled(Delayed(), ROWS, [])
    assert {check["verdict"] for check in run.events("numerics.compared")} == {"same"}
    config = ExecutorchBackendConfig(passes=[dropping_the_write_to("earlier")])
    with tracing("numerics") as run:
        models.lowered(Delayed(), ROWS, []).to_executorch(config)
    found = run.one("mismatch")
    assert (found["code"], found["model_line"]) == ("state_not_written", line_of(Delayed, "copy_"))


def test_a_late_input_in_another_layout_and_one_under_its_bound_are_found():
    sizes = ({2: torch.export.Dim("height", min=6, max=12)},)
    with tracing("numerics") as run:
        program = models.compiled(deep.Pictures(), IMAGE, [], dynamic_shapes=sizes)
        forward = (loaded := models.Runtime.get().load_program(program)).load_method("forward")
        for _ in range(30):
            forward.execute(IMAGE)
        forward.execute([IMAGE[0].contiguous(memory_format=torch.channels_last)])
        forward.execute([IMAGE[0][:, :, :4].contiguous()])
    layout, bound = run.events("mismatch", source="input")
    assert "channels_last" in layout["reason"] and "height at least 6" in bound["reason"]
    assert len(run.events("mismatch")) == 2 and loaded


def quantized(model, calibration, prepare=lambda quantizer: None):
    quantizer = xnn.XNNPACKQuantizer().set_global(xnn.get_symmetric_quantization_config(True))
    prepare(quantizer)
    observed = prepare_pt2e(models.exported(model, ROWS).module(), quantizer)
    observed(*calibration)
    return convert_pt2e(observed)


@follows("quantizer_filter")
def test_an_outlier_that_sets_a_scale_is_found_and_the_hint_gains_what_it_says():
    with tracing("numerics") as run:
        quantized(model := Deep(deep.Outlier()), ROWS)
    found = run.one("mismatch")
    assert found["model_line"] == line_of(deep.Outlier, "x + self") and "-5" in found["reason"]
    promised, code = re.search(r"for (\d+) dB: (.*)", found["hint"]).groups()
    better = quantized(model, ROWS, lambda quantizer: eval(code))
    error = (better(*ROWS) - model(*ROWS)).square().sum() / model(*ROWS).square().sum()
    assert -10 * error.log10().item() == pytest.approx(int(promised), abs=3) and int(promised) > 12


@follows("calibrate_on_real_inputs")
def test_calibration_on_other_values_is_found_at_export():
    with tracing("numerics") as run:
        converted = quantized(Deep(), (ROWS[0] / 100,))
        models.to_edge_transform_and_lower(torch.export.export(converted, ROWS))
    found = run.events("mismatch")[0]
    assert found["source"] == "quantization" and "Calibration saw" in found["reason"]
    with tracing("numerics") as run:
        models.to_edge_transform_and_lower(torch.export.export(quantized(Deep(), ROWS), ROWS))
    assert not run.events("mismatch")


@follows("even_out_values")
def test_a_site_that_no_filter_can_spare_is_cured_by_values_of_one_size():
    def mismatches(largest):
        layer = torch.nn.Linear(16, 16)
        layer.bias.data[0] = largest
        with tracing("numerics") as run:
            quantized(layer, ROWS)
        return run.events("mismatch")

    assert "No filter helps" in mismatches(5000.0)[0]["hint"]
    assert not mismatches(1.0)


@follows("skip_the_layer")
def test_a_weight_that_an_outlier_ruins_is_spared_by_a_filter():
    def mismatches(filter_fn):
        model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16))
        model[1].weight.data[:, 0] = 5000.0
        with tracing("numerics") as run:
            quantize_(model, Int8WeightOnlyConfig(), filter_fn)
        return [(found["code"], found["module"]) for found in run.events("mismatch")]

    assert mismatches(None) == [("ruined_weight", "1")]
    assert not mismatches(lambda _, path: path == "0")


library = torch.library.Library("planted", "DEF")
library.define("dies(Tensor x) -> Tensor")
library.impl("dies", lambda x: os.kill(os.getpid(), signal.SIGSEGV), "CPU")
library.impl("dies", torch.empty_like, "Meta")


def test_a_crash_in_a_run_of_ours_is_a_finding():
    with tracing("numerics") as run:
        models.lowered(models.Calls(lambda m, x: torch.ops.planted.dies(x)), ROWS, [])
    assert "SIGSEGV" in run.one("warning", code="cannot_run")["reason"]
    assert run.one("numerics.compared")["verdict"] == "skipped"
