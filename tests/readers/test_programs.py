"""`inspect`, `size` and the other commands on a `.pte`, against upstream's own readers."""

import contextlib
import re
import tracemalloc
from pathlib import Path

import pytest
import torch
import yaml
from executorch.codegen.tools.gen_oplist import gen_oplist
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.runtime import Runtime
from hypothesis import given
from hypothesis import strategies as st

from passlight.backends.registry import BLOB_READERS
from passlight.errors import InputError
from passlight.readers.anatomy import dissect
from passlight.reports.inspection_screen import inspection_lines
from passlight.views.inspection import Inspection
from tests.readers import programs
from tests.support import models
from tests.support.advice import follows
from tests.support.runs import DATA, cli, line_of, only_run, refusal, rows, tracing
from tests.support.warm import run_script

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A folder with each program's file, and the run that compiled them."""
    folder = tmp_path_factory.mktemp("programs")
    with tracing("1", PASSLIGHT_DIR=folder / "runs"):
        for name in programs.MAKERS:
            (folder / f"{name}.pte").write_bytes(programs.made(name))
    return folder


@pytest.mark.compat
def test_the_rows_agree_with_upstreams_reader():
    Path("model.pte").write_bytes(program := models.compiled(models.Thinner(), models.IMAGE))
    found, upstream = rows("size", "model.pte"), deserialize_pte_binary(program)
    assert sum(row["bytes"] for row in found) == len(program)
    in_delegates = [row["bytes"] for row in found if row["kind"] == "weight" and row["backend"]]
    assert sorted(in_delegates) == sorted(map(len, upstream.named_data.buffers))
    blobs = [row["bytes"] for row in found if row["kind"] == "delegate"]
    assert sorted(blobs) == sorted(
        len(each.data) for each in upstream.program.backend_delegate_data
    )


@pytest.mark.parametrize("name", programs.MAKERS)
def test_every_byte_is_counted_once_and_weights_have_their_names(compiled, name):
    path = compiled / f"{name}.pte"
    found = rows("size", path, "--map", compiled / "runs")
    weights = [row for row in found if row["kind"] == "weight"]
    named = [row for row in weights if re.search(r"\.(weight|bias)", row["name"] or "")]
    assert sum(row["bytes"] for row in found) == path.stat().st_size
    assert sum(row["bytes"] for row in named) >= 0.99 * sum(row["bytes"] for row in weights)
    assert all(row["dtype"] and row["module"] for row in named)
    for by in ("dtype", "module,line", "delegate"):
        assert sum(row["bytes"] for row in rows("size", path, "--by", by)) == path.stat().st_size


def test_a_run_gives_the_same_rows_as_its_file_with_lines(compiled):
    of_run = rows("size", compiled / "runs", "--program", "1")
    assert of_run == rows("size", compiled / "two_methods.pte", "--map", compiled / "runs")
    (stem,) = (row for row in of_run if row["name"] == "stem.weight")
    assert (stem["model_line"], stem["bytes"]) == (line_of(models.Thinner, "self.stem(image)"), 864)
    assert [row["name"] for row in of_run if row["kind"] == "state"] == ["cache"]


def test_inspect_agrees_with_method_meta(compiled):
    path = compiled / "two_methods.pte"
    found, loaded = rows("inspect", path), Runtime.get().load_program(path)
    for method in ("forward", "look"):
        meta, own = loaded.metadata(method), [row for row in found if row["method"] == method]
        inputs = [meta.input_tensor_meta(index) for index in range(meta.num_inputs())]
        outputs = [meta.output_tensor_meta(index) for index in range(meta.num_outputs())]
        tensors = [
            (tuple(r["sizes"]), r["bytes"]) for r in own if r["section"] in ("input", "output")
        ]
        assert tensors == [(each.sizes(), each.nbytes()) for each in (*inputs, *outputs)]
    shown = cli("inspect", path, "--map", compiled / "runs").stdout
    for words in ("int64[1, 3..16]", "get_limit = 16", "[7, 8]", "cache  float32[1, 32]"):
        assert words in shown
    assert "EXECUTORCH_BUILD_XNNPACK" in shown and len(shown.splitlines()) <= 24


def test_the_selective_build_list_is_gen_oplists(compiled):
    gen_oplist(Path("ops.yaml").absolute(), str(compiled / "two_methods.pte"))
    listed = cli("ops", compiled / "two_methods.pte", "--selective-build").stdout
    assert (
        listed == ",".join(sorted(yaml.safe_load(Path("ops.yaml").read_text())["operators"])) + "\n"
    )


def test_the_other_commands_take_a_file(compiled):
    path, traced = compiled / "two_methods.pte", rows("memory", compiled / "runs")
    memory = [row for row in rows("memory", path) if row["method"] == "forward"]
    assert memory[0]["nbytes"] == traced[0]["nbytes"] and memory[0]["kind"] == "arena"
    assert all("state" in {row["op"] for row in each} for each in (memory, traced))
    assert re.search(r"= aten.slice_copy\S+\(%i0\)", cli("graph", path, "look").stdout)
    assert cli("graph", path, "-f", "dot").stdout.startswith("digraph")
    assert "Cannot be told from this input: a .pte" in cli("why", path).stdout
    cli("report", path, "-o", "page.html")
    assert "two_methods.pte" in Path("page.html").read_text()


def test_diff_of_two_files_says_which_weights_grew():
    with tracing("1"):
        for name, width in (("old", 4), ("new", 400)):
            model = torch.nn.Sequential(
                torch.nn.Linear(8, width), *[torch.nn.LayerNorm(400)][width < 9 :]
            )
            Path(f"{name}.pte").write_bytes(models.compiled(model, models.ROWS))
    shown = cli(
        "diff", "old.pte", "new.pte", "--fail-on", "size,fallback,partitions", status=1
    ).stdout
    assert shown.startswith("Regression: fallback, size") and re.search(
        r"0.weight +128 B +12,800 B", shown
    )
    cli("diff", "new.pte", "old.pte", "--fail-on", "size,memory,fallback")


def test_weights_that_are_kept_apart():
    program = programs.two_methods(external_constants=True)
    Path("model.pte").write_bytes(program.buffer)
    assert "in no file beside it" in cli("inspect", "model.pte").stdout
    program.write_tensor_data_to_file(".")
    (data,) = Path().glob("*.ptd")
    assert data.name in cli("inspect", "model.pte").stdout
    found = rows("size", data)
    assert sum(row["bytes"] for row in found) == data.stat().st_size
    assert (found[0]["name"], found[0]["sizes"]) in [
        (n, [300, 32]) for n in ("table.weight", "head.weight")
    ]


def test_tied_weights_are_found_twice():
    done = run_script(DATA / "answers" / "tied_weights.py", PASSLIGHT_VERBOSE="1")
    assert ".pte of 2.0 MiB" in done.stderr and "passlight size" in done.stderr
    assert "is stored again" in only_run().one("warning", code="duplicate_weight")["reason"]
    Path("passlight-runs").rename("elsewhere")
    (copy,) = (row for row in rows("size", "tiny_lm.pte") if row["duplicate_of"])
    assert copy["bytes"] == 4000 * 64 * 4


@follows("shared_weight")
def test_a_ptd_file_holds_a_tied_weight_once():
    model = torch.nn.Sequential(torch.nn.Embedding(300, 32), torch.nn.Linear(32, 300, bias=False))
    model[1].weight = model[0].weight
    with tracing("1") as run:
        models.compiled(model, programs.TOKENS)
    hint = run.one("warning", code="duplicate_weight")["hint"]
    assert "= {'delegate_constant_tag': 'weights'} on" in hint
    exported = models.exported(model, programs.TOKENS)
    for node in exported.graph.find_nodes(op="placeholder"):
        node.meta["custom"] = {"delegate_constant_tag": "weights"}
    lowered = to_edge_transform_and_lower(exported, partitioner=[models.XnnpackPartitioner()])
    program = lowered.to_executorch(ExecutorchBackendConfig(external_constants=lambda _: "weights"))
    Path("model.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(".")
    assert len(program.buffer) + Path("weights.ptd").stat().st_size < 1.2 * 300 * 32 * 4
    loaded = Runtime.get().load_program("model.pte", data_path="weights.ptd")
    output = loaded.load_method("forward").execute(programs.TOKENS)[0]
    assert torch.allclose(output, model(*programs.TOKENS), atol=1e-4)


def test_only_the_flag_runs_a_file(compiled):
    path = compiled / "two_methods.pte"
    assert "--run" in refusal("profile", path) and not Path("passlight-runs").exists()
    assert "at most [1, 16]" in refusal("profile", path, "--run", "--shape", "1x17")
    (row,) = rows("profile", path, "--run", "--shape", "1x5", "--calls", "7", "--by", "shape")
    assert (row["shape"], row["calls"]) == ("[1, 5]", 7)
    assert rows("memory") == rows("memory", path)


def test_a_bundle_runs_on_its_own_inputs():
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program import config, serialize

    shapes = ({0: torch.export.Dim("rows", max=9)},)
    program = models.lowered(
        torch.nn.Linear(8, 2), models.ROWS, dynamic_shapes=shapes
    ).to_executorch()
    suite = config.MethodTestSuite("forward", [config.MethodTestCase([torch.ones(3, 8)])])
    data = serialize.serialize_from_bundled_program_to_flatbuffer(BundledProgram(program, [suite]))
    Path("model.bpte").write_bytes(data)
    assert sum(row["bytes"] for row in rows("size", "model.bpte")) == len(data)
    assert "1 case" in cli("inspect", "model.bpte").stdout
    assert rows("profile", "model.bpte", "--run", "--by", "shape")[0]["shape"] == "[3, 8]"


@given(st.sampled_from(list(programs.MAKERS)), st.data())
def test_a_damaged_file_is_accounted_for_or_gets_one_message(compiled, name, data):
    damaged = bytearray(programs.made(name))
    for _ in range(data.draw(st.integers(0, 8))):
        at = data.draw(st.integers(8, min(len(damaged), 9000) - 4))
        damaged[at : at + 4] = data.draw(st.binary(min_size=4, max_size=4))
    if data.draw(st.integers(0, 4)) == 0:
        del damaged[data.draw(st.integers(0, len(damaged))) :]
    tracemalloc.start()
    with contextlib.suppress(InputError):
        found = dissect(bytes(damaged), "it", BLOB_READERS, lambda _: {}, find_duplicates=True)
        assert sum(part.bytes for part in found.parts) == len(damaged)
        assert inspection_lines(Inspection("it", found, None), everything=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_names_from_the_file_stay_text(compiled):
    Path("odd.pte").write_bytes(programs.made("two_methods").replace(b"look", b"\x1b[2J"))
    assert "\x1b" not in cli("inspect", "odd.pte").stdout + cli("size", "odd.pte").stdout
    Path("cut.pte").write_bytes(programs.made("two_methods")[:-9])
    assert "cut.pte is cut" in refusal("inspect", "cut.pte") == refusal("size", "cut.pte")
