"""Weights in `.ptd` files count wherever a program's size does, against the files on disk."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from executorch.exir import (
    EdgeCompileConfig,
    ExecutorchBackendConfig,
    to_edge,
    to_edge_transform_and_lower,
)

from tests.readers.programs import TOKENS
from tests.support import models
from tests.support.runs import cli, rows, tracing

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The files and runs of two tied models. One has four times the other's weights."""
    folder = tmp_path_factory.mktemp("apart")
    for name, words in (("small", 300), ("large", 1200)):
        model = torch.nn.Sequential(
            torch.nn.Embedding(words, 32), torch.nn.Linear(32, words, bias=False)
        )
        model[1].weight = model[0].weight
        with tracing("1", PASSLIGHT_DIR=folder / name):
            exported = models.exported(model, TOKENS)
            for node in exported.graph.find_nodes(op="placeholder"):
                node.meta["custom"] = {"delegate_constant_tag": name}
            edge = to_edge_transform_and_lower(exported, partitioner=[models.XnnpackPartitioner()])
            config = ExecutorchBackendConfig(external_constants=lambda _, tag=name: tag)
            program = edge.to_executorch(config)
        (folder / f"{name}.pte").write_bytes(program.buffer)
        program.write_tensor_data_to_file(str(folder))
    return folder


def on_disk(folder, name):
    return sum(path.stat().st_size for path in folder.glob(f"{name}.pt?"))


@pytest.mark.parametrize("source", ["small", "small.pte", "large", "large.pte"])
def test_the_rows_add_up_to_both_files(built, source):
    name = Path(source).stem
    found = rows("size", built / source)
    assert sum(row["bytes"] for row in found) == on_disk(built, name)
    assert (found[0]["file"], found[0]["dtype"]) == (f"{name}.ptd", "float32")


def test_a_run_knows_the_weights_module(built):
    assert rows("size", built / "small")[0]["module"] in ("0", "1")


@pytest.mark.parametrize("suffix", ["", ".pte"])
def test_the_size_gate_sees_them(built, suffix):
    small, large = built / f"small{suffix}", built / f"large{suffix}"
    shown = cli("diff", small, large, "--fail-on", "size", status=1).stdout
    assert f"{on_disk(built, 'large'):,} B" in shown and ".pte and .ptd" in shown
    cli("diff", large, small, "--fail-on", "size")


@pytest.mark.parametrize("source", ["small", "small.pte"])
def test_the_size_limit_sees_them(built, source):
    cli("check", built / source, "--max-size", on_disk(built, "small"))
    cli("check", built / source, "--max-size", on_disk(built, "small") - 1, status=1)


def test_inspect_counts_a_tied_weight_once(built):
    (data,) = (row for row in rows("inspect", built / "small.pte") if row["section"] == "data")
    assert (data["name"], data["bytes"]) == ("small.ptd", 300 * 32 * 4)


def test_another_models_file_is_not_taken_for_a_missing_one(built):
    for name in ("large.pte", "small.ptd"):
        shutil.copy(built / name, name)
    assert "not beside the program" in cli("size", "large.pte").stdout
    assert rows("size", "large.pte")[0]["bytes"] == 1200 * 32 * 4
    cli("diff", built / "small.pte", "large.pte", "--fail-on", "size", status=1)


def test_an_older_run_does_not_pass_its_pte_off_as_the_whole(built):
    shutil.copytree(built / "small", "older")
    (events,) = Path("older").glob("*/events.jsonl")
    records = list(map(json.loads, events.read_text().splitlines()))
    (serialize,) = (record for record in records if "data_bytes" in record)
    del serialize["data_bytes"]
    events.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert "Not recorded" in cli("size", "older").stdout
    cli("check", "older", "--max-size", "1GB", status=1)
    assert ".pte and .ptd" not in cli("diff", "older", built / "large").stdout


def test_the_summary_names_them(capfd):
    with tracing("1"):
        edge = to_edge(models.exported(torch.nn.Embedding(4096, 64), TOKENS))
        edge.to_executorch(ExecutorchBackendConfig(external_constants=True))
    assert "with .ptd of 1.0 MiB" in capfd.readouterr().err


def test_a_complex_weight_is_a_weight():
    class Filter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("response", torch.randn(513, dtype=torch.complex64))

        def forward(self, signal):
            return torch.fft.rfft(signal) * self.response

    exported = torch.export.export(Filter(), (torch.randn(1024),))
    edge = to_edge(exported, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    Path("filter.pte").write_bytes(edge.to_executorch().buffer)
    largest = rows("size", "filter.pte")[0]
    assert (largest["kind"], largest["dtype"], largest["bytes"]) == ("weight", "complex64", 513 * 8)
    needs = {row["name"]: row["needs"] for row in rows("inspect", "filter.pte")}
    assert "KERNELS_OPTIMIZED" in needs["aten::_fft_r2c.out"]
