"""Programs that are not the plain result of `to_executorch` get model lines too."""

import gc
import weakref
from pathlib import Path

import pytest
import torch
from executorch.devtools import BundledProgram
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.devtools.bundled_program.serialize import (
    serialize_from_bundled_program_to_flatbuffer,
)
from executorch.exir import to_edge
from executorch.exir.backend.backend_api import to_backend
from executorch.extension.pybindings import portable_lib

from tests.support import models
from tests.support.models import IMAGE, ROWS
from tests.support.runs import cli, line_of, refusal, tracing


@pytest.fixture
def bundle(small_run):
    suite = MethodTestSuite("forward", [MethodTestCase(IMAGE)])
    bundled = BundledProgram(None, [suite], pte_file_path=str(small_run.pte))
    return serialize_from_bundled_program_to_flatbuffer(bundled)


def test_a_bundle_that_is_loaded_in_process_has_lines(small_run, bundle):
    Path("passlight-runs").mkdir()
    Path("passlight-runs", small_run.folder.name).symlink_to(small_run.folder)
    with tracing() as run:
        loaded = portable_lib._load_bundled_program_from_buffer(bundle)
        portable_lib._load_for_executorch_from_bundled_program(loaded).forward(IMAGE)
    (norm,) = run.timings(op="aten.native_layer_norm.out")
    assert norm["model_line"] == line_of(models.Thinner, "self.norm(maps)")


def test_a_bundle_serves_as_the_program_of_an_etdump(small_run, bundle):
    module = portable_lib._load_for_executorch(str(small_run.pte), enable_etdump=True)
    module.forward(IMAGE)
    module.write_etdump_result_to_file("small.etdump")
    Path("small.bpte").write_bytes(bundle)
    words, runs = ("profile", "small.etdump", "--by", "line", "--pte"), small_run.folder.parent
    table = cli(*words, "small.bpte", PASSLIGHT_DIR=runs).stdout
    assert table == cli(*words, small_run.pte, PASSLIGHT_DIR=runs).stdout and "models.py" in table
    assert "pass it as --pte" in refusal("profile", "small.bpte")
    Path("small.bpte").write_bytes(bundle[:500])
    assert "cut or corrupt" in refusal(*words, "small.bpte")


class Gate(torch.nn.Module):
    def forward(self, rows):
        gate = torch.sigmoid(rows)
        return gate + rows


@pytest.mark.filterwarnings("ignore:MemoryPlanningPass.call")
def test_a_lowered_modules_buffer_has_lines():
    def lowered():
        edge = to_edge(models.exported(Gate(), ROWS)).exported_program()
        return to_backend("XnnpackBackend", edge, [])

    plain = lowered().buffer()
    with tracing("all") as run:
        module = lowered()
        assert module.buffer() == plain
        models.execute(plain, ROWS)
        alive = weakref.ref(module.program())
        gc.collect()
        assert alive() is None
    lines = {timing["model_line"] for timing in run.timings(kind="kernel")}
    assert lines == {line_of(Gate, "sigmoid"), line_of(Gate, "gate + rows")}
