"""Every hint is given for its problem, and following it makes the problem go."""

import re
import sys

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.xnnpack.partition.config.generic_node_configs import ReLUConfig, SinConfig
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig
from executorch.exir.dialects._ops import ops
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from torch import nn

from passlight.rules.missing_parts import missing_kernel
from tests.support import advice, arm, models
from tests.support.advice import follows
from tests.support.models import IMAGE, ROWS, Calls, coreml, vulkan
from tests.support.runs import DATA, only_run, script, tracing, write_script
from tests.support.warm import run_script

pytestmark = pytest.mark.slow

SIN, RELU = ops.edge.aten.sin.default, ops.edge.aten.relu.default
_library = torch.library.Library("hinted", "DEF")
_library.define("twice(Tensor x) -> Tensor")
_library.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")
_library.define("double(Tensor x) -> Tensor")
_library.impl("double", lambda x: x * 2, "CompositeExplicitAutograd")
_library.define("double.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)")


def lower(function, inputs=ROWS, partitioner=XnnpackPartitioner, **options):
    parts = {"w": nn.Parameter(torch.ones(3, 8)), "conv": nn.Conv2d(3, 2, 1)}
    return lambda: models.lowered(Calls(function, **parts), inputs, [partitioner()], **options)


def sine(partitioner, inputs=ROWS):
    return lower(lambda m, x: x.sin(), inputs, partitioner)


def emit(function):
    return lambda: lower(function)().to_executorch()


def run_rows(function):
    return lambda: models.execute(emit(function)().buffer, ROWS)


def feed(inputs, most=None):
    shapes = most and ({0: torch.export.Dim("rows", max=most)},)
    return lambda: models.execute(
        models.compiled(nn.Linear(8, 2), ROWS, dynamic_shapes=shapes), inputs
    )


def resize(exported, given, layout=torch.contiguous_format, fed=None, **bounds):
    """Two images whose heights are `2 * half` and `half`."""

    def images(heights, layout):
        return [torch.ones(1, 2, each, 3).contiguous(memory_format=layout) for each in heights]

    half = torch.export.Dim("half", max=9, **bounds)
    model, shapes = Calls(lambda m, x, y: (x + x, y + y)), (({2: 2 * half}, {2: half}),)
    return lambda: models.execute(
        models.compiled(model, tuple(images(exported, layout)), dynamic_shapes=shapes),
        images(given, fed or layout),
    )


def recur(layer, steps, shape=None):
    model = Calls(lambda m, x: m.layer(x)[0], layer=layer)
    return lambda: models.lowered(model, (steps,), dynamic_shapes=shape and ((shape,),))


def attention(m, x):
    return torch.bmm((torch.bmm(x, x.transpose(1, 2)) * x.shape[-1] ** -0.5).softmax(-1), x)


def layer_norm(m, x):
    rows = x.reshape(1, -1, 1, 8)
    centred = rows - rows.mean((-1, -2), True)
    return (centred * torch.rsqrt((centred * centred).mean((-1, -2), True) + 1e-5)).reshape(x.shape)


def fold_exported():
    exported = models.exported(
        Calls(lambda m, x: x + m.w[0].erf(), w=nn.Parameter(torch.ones(4, 8))), ROWS
    )
    exported = constant_prop_pass(exported.run_decompositions({}))
    models.to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])


FREE = (({0: torch.export.Dim("rows", max=9)},),)
HALF, CUBE, NINE = (ROWS[0].bfloat16(),), (torch.ones(2, 4, 8),), (torch.ones(9, 8),)
EXEMPT = EdgeCompileConfig(_core_aten_ops_exception_list=[torch.ops.aten.var_mean.correction])
# fmt: off
REMEDIES = {
    "bfloat16": (lower(lambda m, x: x + x, HALF), lower(lambda m, x: x + x, HALF, lambda: XnnpackPartitioner(enable_bf16=True))),
    "float64": (sine(XnnpackPartitioner, (ROWS[0].double(),)), sine(XnnpackPartitioner)),
    "static_weight": (lower(lambda m, x: x @ m.w.t()), lower(lambda m, x: F.linear(x, m.w))),
    "attention_as_bmm": (lower(lambda m, x: F.scaled_dot_product_attention(x, x, x), CUBE), lower(attention, CUBE)),
    "literal": (lower(lambda m, x: x * 7), lower(lambda m, x: x * 7.0)),
    "fold_constants": (lower(lambda m, x: x + m.w[0].erf()), fold_exported),
    "split": (lower(lambda m, x: x.chunk(2, 1)[0]), lower(lambda m, x: x[:, :4])),
    "squeeze": (lower(lambda m, x: x.squeeze(0), IMAGE), lower(lambda m, x: x.reshape(3, 16, 16), IMAGE)),
    "unsqueeze": (lower(lambda m, x: x.unsqueeze(0)), lower(lambda m, x: x.reshape(1, -1, 8), dynamic_shapes=FREE)),
    "dynamic_view": (lower(lambda m, x: x.view(x.shape[0], 2, 4), dynamic_shapes=FREE), lower(lambda m, x: x.view(-1, 2, 4), dynamic_shapes=FREE)),
    "layer_norm_as_means": (lower(lambda m, x: F.layer_norm(x, [8])), lower(layer_norm)),
    "mean_in_4d": (lower(lambda m, x: x.mean(-1, True)), lower(lambda m, x: x.reshape(1, -1, 1, 8).mean((-1, -2), True))),
    "keepdim": (lower(lambda m, x: x.mean((2, 3)), IMAGE), lower(lambda m, x: x.mean((2, 3), True).flatten(1), IMAGE)),
    "softmax_dim": (lower(lambda m, x: x.softmax(0)), lower(lambda m, x: x.t().softmax(-1).t())),
    "count_include_pad": (lower(lambda m, x: F.avg_pool2d(x, 3, padding=1), IMAGE), lower(lambda m, x: F.avg_pool2d(F.pad(x, [1] * 4), 3), IMAGE)),
    "alpha": (lower(lambda m, x: x.add(x, alpha=3)), lower(lambda m, x: x + x * 3.0)),
    "power": (lower(lambda m, x: x**3), lower(lambda m, x: (x * x * x).sqrt())),
    "conv_batch": (lower(lambda m, x: m.conv(x), (torch.ones(2, 3, 4, 4),), vulkan), lower(lambda m, x: m.conv(x), IMAGE, vulkan)),
    "configs": (sine(lambda: XnnpackPartitioner([ReLUConfig])), sine(lambda: XnnpackPartitioner([ReLUConfig, SinConfig]))),
    "precisions": (sine(lambda: XnnpackPartitioner(config_precisions=ConfigPrecisionType.DYNAMIC_QUANT)), sine(XnnpackPartitioner)),
    "blocklist": (sine(lambda: coreml(skip_ops_for_coreml_delegation=["aten.sin.default"])), sine(coreml)),
    "allowlist": (sine(lambda: vulkan(operator_allowlist=[RELU])), sine(lambda: vulkan(operator_allowlist=[RELU, SIN]))),
    "int64": (lower(lambda m, x: x + x, (ROWS[0].long(),), arm.tosa_integer), lower(lambda m, x: x + x, (ROWS[0].int(),), arm.tosa_integer)),
    "double": (sine(arm.tosa, (ROWS[0].double(),)), sine(arm.tosa)),
    "no_partitioner": (lambda: models.lowered(nn.ReLU(), ROWS, []), lambda: models.lowered(nn.ReLU(), ROWS)),
    "missing_out_variant": (emit(lambda m, x: torch.ops.hinted.twice(x)), emit(lambda m, x: torch.ops.hinted.double(x))),
    "no_verifier": (lower(lambda m, x: torch.var_mean(x)), lambda: models.execute(lower(lambda m, x: torch.var_mean(x), compile_config=EXEMPT)().to_executorch().buffer, ROWS)),
    "no_kernel": (lower(lambda m, x: x.cummax(0).values), lower(lambda m, x: torch.stack([x[: row + 1].amax(0) for row in range(4)]))),
    "no_kernel: at run time": (run_rows(lambda m, x: x.sin().sort().values), run_rows(lambda m, x: x.sin().topk(8, largest=False).values)),
    "fft_dimension": (run_rows(lambda m, x: torch.fft.irfft(x.view(4, 2, 4), dim=0)), run_rows(lambda m, x: torch.fft.irfft(x.view(4, 2, 4).movedim(0, -1).contiguous()).movedim(-1, 0))),
    "quantized_example": (lambda: lower(lambda m, x: x.sin(), (torch.quantize_per_tensor(ROWS[0], 0.1, 0, torch.qint8),))(), lower(lambda m, x: x.sin())),
    "unrolled": (recur(nn.RNN(8, 2), torch.ones(20, 8)), recur(nn.RNNCell(8, 2), torch.ones(1, 8))),
    "recurrent_size": (recur(nn.RNN(8, 2), torch.ones(3, 8), {0: torch.export.Dim("steps", max=9)}), recur(nn.RNNCell(8, 2), torch.ones(1, 8))),
    "data_dependent": (lower(lambda m, x: x if x.sum() > 0 else -x), lower(lambda m, x: torch.where(x.sum() > 0, x, -x))),
    "static_shape": (feed(NINE), feed(NINE, most=9)),
    "upper_bound": (feed(NINE, most=6), feed(NINE, most=9)),
    "lower_bound": (resize((8, 4), (4, 2), min=3), resize((8, 4), (4, 2), min=2)),
    "derived_size": (resize((8, 4), (7, 4)), resize((8, 4), (8, 4))),
    "sizes_disagree": (resize((8, 4), (8, 5)), resize((8, 4), (10, 5))),
    "layout_contiguous": (resize((8, 4), (8, 4), fed=torch.channels_last), resize((8, 4), (8, 4))),
    "layout_channels_last": (resize((8, 4), (8, 4), torch.channels_last, torch.contiguous_format), resize((8, 4), (8, 4), torch.channels_last)),
    "input_dtype": (feed((ROWS[0].long(),)), feed((ROWS[0].long().to(torch.float32),))),
}
# fmt: on


@follows(**{key: key.partition(":")[0] for key in REMEDIES})
@pytest.mark.parametrize("key", REMEDIES)
def test_following_the_hint_works(key):
    problem, remedy = REMEDIES[key]
    with tracing("check,latency") as before:
        try:
            problem()
        except Exception as error:
            print(error)
    name = key.partition(":")[0]
    hinted = {record["event"] for record in before.records if record.get("advice") == name}
    assert hinted
    with tracing("check,latency") as after:
        remedy()
    assert not any(after.events(event) for event in hinted)


@follows("quantized_kernels")
def test_registering_the_quantized_kernels_gives_their_out_variants():
    # In a process of its own, since the registration cannot be undone.
    done = script(f"""
        import runpy
        try:
            runpy.run_path({str(DATA / "cases" / "missing_out_variant.py")!r})
        except RuntimeError:
            import executorch.extension.pybindings.portable_lib
            import executorch.kernels.quantized
            runpy.run_path({str(DATA / "cases" / "missing_out_variant.py")!r})
    """)
    assert done.returncode == 0, done.stderr
    assert only_run().one("failure")["hint"].endswith("lib, then executorch.kernels.quantized.")


@follows("fold_lowered")
def test_constants_that_a_decomposition_makes_are_folded_once_lowered():
    with tracing("1") as run:
        lowered = lower(lambda m, x: x.masked_fill(x > 0, 3.0))()
        constant_prop_pass(lowered.exported_program())
        lowered.to_executorch()
    assert run.one("op.fallback", advice="fold_lowered")["op"] == "aten.scalar_tensor.default"
    assert not any("scalar_tensor" in op for op in run.one("ops.counted", stage="final")["counts"])


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        (lambda: nn.Conv1d(8, 8, 3), (torch.ones(1, 8, 6),)),
        (lambda: nn.Linear(8, 8), (torch.ones(2, 8),)),
        (lambda: nn.Linear(8, 8, bias=False), (torch.ones(1, 2, 8),)),
    ],
)
def test_a_normed_weight_is_constant_work_and_folding_it_delegates_its_layer(layer, inputs):
    # The layer before it shares a delegate with some of the norm's ops.
    model = nn.Sequential(nn.Sigmoid(), nn.utils.parametrizations.weight_norm(layer()))
    exported = models.exported(model, inputs)
    with tracing("1") as run:
        models.to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    *of_the_norm, of_the_layer = run.events("op.fallback")
    assert of_the_norm and {each["code"] for each in of_the_norm} == {"fold_exported"}
    assert of_the_layer["code"] == "fold_weight" and "constant" not in of_the_layer
    folded = eval(of_the_layer["hint"].partition(" = ")[2].partition(", from ")[0])
    lowered = models.to_edge_transform_and_lower(folded, partitioner=[XnnpackPartitioner()])
    program = lowered.to_executorch()
    assert not program.executorch_program.execution_plan[0].operators
    assert torch.allclose(models.execute(program.buffer, inputs)[0], model(*inputs), atol=1e-5)


def test_what_a_delegate_makes_of_an_input_is_not_constant():
    def both(m, x):
        scale = m.w.sigmoid()
        return scale.erf(), (x[:3] * scale).erf(), F.linear(x, x.sigmoid())

    with tracing("1") as run:
        lower(both)()
    assert [each.get("constant") for each in run.events("op.fallback", origin="erf")] == [
        True,
        None,
    ]
    assert "hint" not in run.one("op.fallback", origin="linear")


def test_folding_keeps_quantized_weights_as_integers():
    parts = {"w": nn.Parameter(torch.ones(4, 8)), "fc": nn.Linear(8, 8)}
    model = models.quantized(Calls(lambda m, x: (m.fc(x), m.w.erf() > x), **parts), ROWS)
    with tracing("1") as run:
        exported = models.exported(model, ROWS)
        models.to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    hint = run.one("op.fallback", op="aten.erf.default")["hint"]
    folded = eval(hint.partition(" = ")[2].partition(", from ")[0])
    ops = {str(node.target) for node in folded.graph.nodes}
    assert "aten.erf.default" not in ops and any("dequantize" in op for op in ops)
    assert any(each.dtype == torch.int8 for each in folded.state_dict.values())


@pytest.mark.parametrize(
    ("key", "kernel"),
    [
        ("quantized_kernels", "quantized_decomposed::quantize_per_tensor"),
        ("llm_kernels", "llama::custom_sdpa"),
    ],
)
@follows(llm_kernels="llm_kernels")
def test_the_import_gives_the_runtime_its_kernels(key, kernel, monkeypatch):
    finding = missing_kernel(f"{kernel.replace('::', '.')}.out", "")
    for name in ("kernels.quantized", "extension.llm.custom_ops.custom_ops"):
        monkeypatch.delitem(sys.modules, f"executorch.{name}", raising=False)
    assert finding.best_advice.name == key
    advice.note([finding.fields()])
    module = re.search(r"import ([\w.]+\w)", finding.hint)[1]
    source = f"""
        from executorch.extension.pybindings.portable_lib import _get_operator_names as names
        print("{kernel}.out" in names())
        import {module}
        print("{kernel}.out" in names())
    """
    assert run_script(write_script(source)).stdout.split() == ["False", "True"]
    monkeypatch.setitem(sys.modules, module, None)
    assert finding.best_advice.name == "link_kernel"


KERNELS = "import executorch.kernels.quantized\n"
RUNTIME = "import executorch.extension.pybindings.portable_lib\n"
FUSED = {
    "to_executorch()": "to_executorch(ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True))",
    "exir import ": "exir import ExecutorchBackendConfig, ",
}
TABLE = (DATA / "diagnosis" / "int8_table.py").read_text()
UNDELEGATED = (DATA / "cases" / "missing_out_variant.py").read_text()
DYNAMIC = """
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
model = torch.nn.Sequential(torch.nn.Linear(32, 8)).eval()
quantize_(model, Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4))
exported = torch.export.export(model, (torch.ones(1, 32),))
to_edge_transform_and_lower(exported, partitioner=[]).to_executorch()
"""
QUANTIZED_SCRIPTS = {
    "Import executorch.kernels.quantized first.": (
        TABLE,
        FUSED | {"import torch\n": f"import torch\n{KERNELS}"},
    ),
    "any other weight is stored as float.": (RUNTIME + KERNELS + TABLE, FUSED),
    "variants: import executorch.kernels.quantized.": (
        RUNTIME + UNDELEGATED,
        {RUNTIME: RUNTIME + KERNELS},
    ),
    "leave the layer out of quantize_.": (DYNAMIC, {"=[]": "=[XnnpackPartitioner()]"}),
}


@pytest.mark.parametrize("key", QUANTIZED_SCRIPTS)
@follows(**{"leave the layer out of quantize_.": "torchao_activation"})
def test_the_hint_for_quantized_ops_fits_the_script_and_works(key):
    source, edits = QUANTIZED_SCRIPTS[key]
    run_script(write_script(source), PASSLIGHT_VERBOSE="error")
    assert only_run().one("failure")["hint"].endswith(key)
    for old, new in edits.items():
        source = source.replace(old, new)
    done = run_script(write_script(source))
    assert done.returncode == 0, done.stderr


@follows("input_mutated")
def test_state_in_an_input_is_kept_by_passing_its_output_back():
    model = models.Calls(lambda m, x, total: total.add_(x) * 2)
    step, total = torch.ones(3), torch.zeros(3)
    with tracing() as run:
        program = models.compiled(model, (step, torch.zeros(3)), [])
    assert "to the next call" in run.one("warning", code="input_mutated")["hint"]
    for _ in range(3):
        total, result = models.execute(program, (step, total))
    assert result.tolist() == [6, 6, 6]
