import functools
import gc
import sys
import threading
import weakref
from collections import Counter
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from executorch.exir import to_edge
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime
from torch import nn

from tests.support import models
from tests.support.collectors import wait_for
from tests.support.models import IMAGE, ROWS, Calls, Thinner
from tests.support.runs import Saved, cli, line_of, only_run, rows, script, tracing


def blocks(path):
    dump = deserialize_from_etdump_flatcc(Path(path).read_bytes())
    return Counter(block.name for block in dump.run_data)


def test_ops_and_kernels_have_spans_and_lines(small_run):
    lines = {t["op"]: t.get("model_line") for t in small_run.timings() if "op" in t}
    assert lines["aten.convolution.default"] == line_of(Thinner, "self.stem(image)")
    assert lines["aten.slice_copy.Tensor_out"] == line_of(Thinner, "::2")
    assert lines["aten.native_layer_norm.out"] == line_of(Thinner, "self.norm(maps)")
    assert lines["aten.linear.default"] == line_of(Thinner, "self.head(maps)")
    assert {timing["calls"] for timing in small_run.timings()} == {5}
    convolutions = small_run.spans(kind="kernel", op="aten.convolution.default")
    assert len(convolutions) == 3
    path = [span["kind"] for span in small_run.ancestors(convolutions[0])]
    assert path == ["delegate", "execute", "run"]


@pytest.mark.parametrize("by", ["op", "line", "module", "instruction", "op,line"])
def test_a_profile_counts_nothing_twice(small_run, by):
    instructions = [t for t in small_run.timings() if t["kind"] != "kernel"]
    table = rows("profile", small_run.folder, "--by", by)
    assert sum(row["total_ns"] for row in table) == sum(t["total_ns"] for t in instructions)
    assert sum(row["share"] for row in table) == pytest.approx(1)


class Dense(nn.Module):
    def __init__(self, heavy):
        super().__init__()
        self.layers = nn.ModuleList(Wide(nn.Linear, 16, index == heavy) for index in range(3))

    def forward(self, x):
        x = torch.relu(x + self.layers[0](x))
        x = self.layers[1](x.transpose(0, 1).reshape(-1, 16)).erf()
        return self.layers[2](x).softmax(-1)


class Convolutional(nn.Module):
    def __init__(self, heavy):
        super().__init__()
        self.layers = nn.ModuleList(Wide(nn.Conv2d, 16, index == heavy, 1) for index in range(3))

    def forward(self, x):
        x = torch.relu(x + self.layers[0](x))
        x = torch.relu(self.layers[1](F.pad(x, [1] * 4)) + 1.0)
        return F.max_pool2d(self.layers[2](torch.cat([x, x], 2)), 2)


class Wide(nn.Sequential):
    def __init__(self, layer, width, heavy, *kernel):
        inner = 2048 if heavy else 4
        super().__init__(layer(width, inner, *kernel), nn.ReLU(), layer(inner, width, *kernel))


@pytest.mark.parametrize("heavy", range(3))
@pytest.mark.parametrize(
    ("architecture", "precision"),
    [
        (Dense, "float"),
        (Dense, "dynamic"),
        *((Convolutional, p) for p in ("float", "half", "int8")),
    ],
)
def test_the_dominant_layer_gets_the_blame(architecture, precision, heavy):
    model = architecture(heavy)
    inputs = (torch.randn(512, 16) if architecture is Dense else torch.randn(1, 16, 20, 20),)
    if precision == "half":
        model, inputs = model.half(), (inputs[0].half(),)
    elif precision != "float":
        model = models.quantized(
            model, inputs, is_per_channel=True, is_dynamic=precision == "dynamic"
        )
    with tracing("runtime") as run:
        models.execute(models.compiled(model, inputs), inputs, times=9)
    matmuls = [t for t in run.timings(kind="kernel") if "GEMM" in t["name"]]
    # In running order, so the names and not only the times show that each is in its place.
    assert [t["module"] for t in matmuls] == [f"layers.{i}.{j}" for i in range(3) for j in (0, 2)]
    slowest = max(matmuls, key=lambda timing: min(map(int, timing["durations"])))
    assert slowest["model_line"] == line_of(architecture, f"self.layers[{heavy}](")


def test_an_op_that_the_backend_rebuilt_keeps_its_line():
    # Decomposed to addmm first, each linear is put together again with no trace of its source.
    inputs = (torch.randn(2, 16),)
    with tracing("runtime") as run:
        edge = to_edge(models.exported(Dense(0), inputs)).to_backend(models.XnnpackPartitioner())
        models.execute(edge.to_executorch().buffer, inputs)
    modules = [t.get("module") for t in run.timings(kind="kernel") if "GEMM" in t["name"]]
    assert modules == [f"layers.{i}.{j}" for i in range(3) for j in (0, 2)]


def test_a_later_process_finds_the_map_and_links_to_the_compile(small_run):
    source = f"""
        import torch
        from executorch.runtime import Runtime
        program = Runtime.get().load_program({str(small_run.pte)!r}, enable_etdump=True)
        for _ in range(4):
            program.load_method("forward").execute((torch.ones(1, 3, 16, 16),))
    """
    Path("passlight-runs").mkdir()
    Path("passlight-runs", small_run.folder.name).symlink_to(small_run.folder)
    assert script(source).returncode == 0
    (later,) = (Saved(path) for path in Path("passlight-runs").iterdir() if not path.is_symlink())

    serialize, load = (
        small_run.one("span.end", name="serialize"),
        later.spans(name="load_program")[0],
    )
    assert (load["compile_trace_id"], load["compile_span_id"]) == (
        serialize["trace_id"],
        serialize["span_id"],
    )
    (norm,) = later.timings(op="aten.native_layer_norm.out")
    assert (norm["calls"], norm["module"]) == (4, "norm")
    assert all(row["total_ns"] for row in rows("why", later.folder))


def test_without_a_map_ops_have_names_and_one_can_be_given_later(small_run):
    with tracing() as run:
        models.execute(small_run.pte, IMAGE)
    assert run.timings(op="aten.native_layer_norm.out")
    assert not any("model_line" in timing for timing in run.timings())
    named = rows("profile", run.folder, "--by", "module", "--map", small_run.folder)
    assert {"stem", "norm", "head"} <= {row["module"] for row in named}


def test_programs_of_one_shape_keep_their_own_lines():
    class First(nn.Module):
        def forward(self, x):
            return x.sin()

    class Second(nn.Module):
        def forward(self, x):
            return x.cos()

    with tracing("runtime") as run:
        for program in [models.compiled(model(), ROWS) for model in (First, Second)]:
            models.execute(program, ROWS)
    found = {t["op"]: t["model_line"] for t in run.timings(kind="kernel")}
    assert found == {
        "aten.sin.default": line_of(First, "sin"),
        "aten.cos.default": line_of(Second, "cos"),
    }


def test_each_branch_of_control_flow_is_counted_under_its_own_ops():
    model = Calls(lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]).erf())
    with tracing("runtime") as run:
        program = Runtime.get().load_program(models.compiled(model, ROWS, []))
        for sign in (1, -1, 1, 1):
            program.load_method("forward").execute((sign * torch.ones(4, 8),))
    calls = {timing["op"]: timing["calls"] for timing in run.timings()}
    assert [calls[f"aten.{op}.out"] for op in ("sin", "cos", "erf")] == [3, 1, 4]


def test_threads_methods_and_both_apis_lose_no_call():
    functions = {"forward": lambda m, x: x.erf(), "other": lambda m, x: x.relu().cumsum(0)}
    programs = {name: models.exported(Calls(each), ROWS) for name, each in functions.items()}
    buffer = models.to_edge_transform_and_lower(programs).to_executorch().buffer
    stderr = sys.stderr
    with tracing("runtime") as run:
        program = Runtime.get().load_program(buffer)
        module = portable_lib._load_for_executorch_from_buffer(buffer)
        calls = [functools.partial(program.load_method(name).execute, ROWS) for name in functions]
        calls += [lambda: module.forward(ROWS), lambda: module.run_method("other", ROWS)]
        threads = [threading.Thread(target=lambda c=c: [c() for _ in range(300)]) for c in calls]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
    found = {(t["method"], t["op"]): t["calls"] for t in run.timings()}
    expected = [
        ("forward", "aten.erf.out"),
        ("other", "aten.relu.out"),
        ("other", "aten.cumsum.out"),
    ]
    assert found == dict.fromkeys(expected, 600)
    assert len(run.records) < 200 and sys.stderr is stderr


@pytest.mark.parametrize(("setting", "expected"), [("0", 0), ("2", 2), ("all", 30)])
def test_runtime_spans_setting(small_run, setting, expected):
    with tracing(PASSLIGHT_RUNTIME_SPANS=setting) as run:
        models.execute(small_run.pte, IMAGE, times=30)
    assert len(run.spans(name="aten.native_layer_norm.out")) == expected
    assert {timing["calls"] for timing in run.timings()} == {30}


def test_a_slow_execution_gets_op_spans():
    shapes = (({0: torch.export.Dim("rows", max=500_000)},),)
    buffer = models.compiled(Calls(lambda m, x: x.erf()), ROWS, [], dynamic_shapes=shapes)
    with tracing() as run:
        program = Runtime.get().load_program(buffer)
        for inputs in [ROWS] * 40 + [(torch.ones(500_000, 8),)]:
            program.load_method("forward").execute(inputs)
    slow = run.one("span.end", execution=41, outlier=True)
    assert run.spans(parent_span_id=slow["span_id"], op="aten.erf.out")


def test_statistics_reach_the_disk_while_the_program_is_idle(small_run):
    with tracing(PASSLIGHT_TIMING_INTERVAL="0.1"):
        models.execute(small_run.pte, IMAGE, times=2)
        assert wait_for(lambda: [t for t in only_run().timings() if t["calls"] == 2])
        assert "aten.native_layer_norm.out" in cli("profile").stdout


def test_a_script_that_writes_its_own_etdump_gets_all_of_it(small_run):
    with tracing() as run:
        program = Runtime.get().load_program(small_run.pte, enable_etdump=True)
        method = program.load_method("forward")
        for name, times in (("first", 5), ("second", 2)):
            with pytest.raises(RuntimeError):
                method.execute(ROWS)
            for _ in range(times):
                method.execute(IMAGE)
            program.write_etdump_result_to_file(name, "debug")
        method.execute(IMAGE)
    program.write_etdump_result_to_file("after", "debug")
    assert [blocks(name)["Execute"] for name in ("first", "second", "after")] == [5, 2, 1]
    assert {timing["calls"] for timing in run.timings()} == {7}
    assert run.one("warning", code="own_etdump")


def test_a_script_that_asked_for_no_etdump_sees_none(small_run):
    def observed():
        module = portable_lib._load_for_executorch(str(small_run.pte))
        output = module.forward(IMAGE)[0]
        with pytest.raises(RuntimeError) as refusal:
            module.write_etdump_result_to_file("unwanted")
        return module.has_etdump(), str(refusal.value), output.tolist()

    plain = observed()
    with tracing():
        assert observed() == plain


def test_a_program_loaded_before_tracing_keeps_its_execute_spans(small_run):
    program = Runtime.get().load_program(small_run.pte)
    method = program.load_method("forward")
    with tracing() as run:
        method.execute(IMAGE)
    assert run.one("span.end", kind="execute")["method"] == "forward"
    assert run.one("warning", code="loaded_before_tracing")


@pytest.mark.compat
def test_ops_are_timed_or_the_lack_of_a_tracer_is_said_once(small_run):
    assert len(small_run.spans(kind="execute")) == 5
    said = small_run.events("warning", code="no_event_tracer")
    assert len(said) == (0 if small_run.timings() else 1)


def test_endless_bad_inputs_are_counted_and_do_not_fill_the_log(small_run):
    with tracing() as run:
        program = Runtime.get().load_program(small_run.pte)
        for _ in range(300):
            with pytest.raises(RuntimeError):
                program.load_method("forward").execute(ROWS)
    assert len(run.events("failure")) == 50
    assert run.one("warning", code="many_failures")["reason"].startswith("300 executions")


def test_a_method_loaded_after_tracing_outlives_its_program(small_run):
    with tracing():
        program = portable_lib._load_program(str(small_run.pte))
    method, alive = program.load_method("forward"), weakref.ref(program)
    del program
    assert alive() is not None
    assert method(IMAGE)[0].shape == (1, 8, 14, 4)


def test_failures_loads_and_a_dropped_module_between_batches_lose_no_call(small_run):
    indexes = torch.ones(4), torch.tensor([1])
    buffer = models.compiled(Calls(lambda m, x, i: x.erf().gather(0, i)), indexes)
    with tracing() as run:
        module = portable_lib._load_for_executorch_from_buffer(buffer)
        for _ in range(5):
            for _ in range(150):
                module.forward(indexes)
            for bad in ((indexes[0], torch.tensor([9])), ROWS):
                with pytest.raises(RuntimeError):
                    module.forward(bad)
        for _ in range(7):
            module.forward(indexes)
        alive = weakref.ref(module)
        del module
        gc.collect()
        portable_lib._load_program(str(small_run.pte))
        assert alive() is None
    assert {t["op"]: t["calls"] for t in run.timings()} == {
        "aten.erf.out": 757,
        "aten.gather.out": 757,
    }
