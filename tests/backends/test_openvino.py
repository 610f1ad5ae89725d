"""OpenVINO, lowered and executed for real."""

import contextlib
import json
from pathlib import Path

import pytest
import torch

from passlight.backends.registry import keeping_out
from tests.support import warm
from tests.support.advice import follows
from tests.support.kits import mismatch_of, planted
from tests.support.runs import cli, only_run, rows

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).with_name("openvino_scripts.py")
QUIET = {"OPENVINO_TELEMETRY_OPTOUT": 1, "NNCF_CI": 1}


def run(*arguments, **variables):
    done = warm.run_script(SCRIPTS, *arguments, **QUIET, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def line(code):
    (number,) = (n for n, text in enumerate(SCRIPTS.read_text().splitlines(), 1) if code in text)
    return number


def layers():
    """The layers of `Net`, with the same weights."""
    torch.manual_seed(0)
    stem, body = torch.nn.Conv2d(3, 16, 3), torch.nn.Conv2d(16, 32, 3)
    return {"stem": stem, "body": body, "head": torch.nn.Linear(32, 10)}


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openvino")
    with contextlib.chdir(folder):
        kit = {"PASSLIGHT_DEVICE_KIT": "kit", "PASSLIGHT_DEVICE_TAPS": 1}
        run("net", PASSLIGHT_VERBOSE="all", **kit)
    saved = only_run(folder / "passlight-runs")
    saved.pte, saved.kit = folder / "model.pte", folder / "kit"
    return saved


def test_a_fallback_has_its_true_cause(net):
    fallback = net.one("op.fallback")
    assert (fallback["cause"], fallback["reason"]) == ("unsupported_op", "OpenVINO has no expm1")
    assert fallback["model_line"] == line("torch.expm1(") and not net.events("probe.unavailable")


def test_a_delegate_that_logs_no_kernels_is_not_called_overhead(net):
    said = cli("profile", net.folder).stdout
    assert "outside its" not in said and "No kernel was timed inside OpenvinoBackend" in said


def test_each_weight_has_its_name_size_and_line(net):
    wanted = {
        f"{name}.{kind}": (weight.numel() * 4, line(f"self.{name}("))
        for name, layer in layers().items()
        for kind, weight in layer.named_parameters()
    }
    parts = rows("size", net.folder, "--all")
    weights = [part for part in parts if part["kind"] == "weight"]
    assert {part["name"]: (part["bytes"], part["model_line"]) for part in weights} == wanted
    assert sum(part["bytes"] for part in parts) == net.pte.stat().st_size


def test_the_dump_has_openvinos_own_layers_on_model_lines(net):
    dump = net.one("graph.dumped", format="ovgraph", delegate_index=1)
    described = json.loads((net.folder / dump["path"]).read_text())["layers"]
    lines = {layer["type"]: layer.get("source", {}).get("model_line") for layer in described}
    assert lines["Convolution"] == line("self.body(") and lines["ReduceMean"] == line("maps.mean")
    assert "FullyConnected(%n" in cli("graph", net.folder, "delegate_1").stdout


def test_a_replay_puts_nine_tenths_of_the_time_on_model_lines(net):
    cli("profile", net.pte, "--run", PASSLIGHT_DIR=net.folder.parent, **QUIET)
    (replayed,) = set(net.folder.parent.glob("*/")) - {net.folder}
    by_line = {row["model_line"]: row for row in rows("profile", replayed, "--by", "line")}
    assert sum(row["share"] for number, row in by_line.items() if number) >= 0.9
    body, head = by_line[line("self.body(")], by_line[line("self.head(")]
    assert body["derived_from"] == "replay" and body["share"] > head["share"]
    assert not by_line[line("torch.expm1(")].get("derived_from")
    assert "Replayed:" in cli("profile", replayed).stdout


def test_a_kit_finds_a_fault_in_the_devices_copy(net):
    def compared(program):
        run("device", program, net.kit / "forward" / "input-0.bin")
        return mismatch_of("numerics", net.kit, "--outputs", *sorted(Path().glob("out-*.bin")))

    assert compared(net.kit / "tapped.pte") is None
    found = compared(planted(net.kit / "tapped.pte", layers()["body"].weight))
    assert (found["backend"], found["model_line"]) == ("OpenvinoBackend", line("self.body("))


@follows("with_other_ops")
def test_each_hint_gives_the_same_values_with_no_fallback():
    lacking = ["x.expm1()", "x.trunc()", "x % y", "x % 1.5"]
    lacking += [f"torch.logical_{name}(x, y)" for name in ("and", "or", "xor")]
    run("expressions", *lacking, PASSLIGHT_VERBOSE=1)
    hints = [fallback["hint"] for fallback in only_run().events("op.fallback")]
    formulas = [hint.partition(": ")[2].partition(". ")[0].rstrip(".") for hint in hints]
    assert len(formulas) == len(lacking)

    x, y = torch.randn(2, 64) * 3
    for original, formula in zip(lacking, formulas, strict=True):
        names = {"x": x * (y > -1), "y": 1.5 if "1.5" in original else y, "torch": torch}
        torch.testing.assert_close(eval(formula, names), eval(original, names))
    said = run("expressions", *formulas, PASSLIGHT_VERBOSE=1, PASSLIGHT_DIR="after")
    assert "right: True" in said and not only_run("after").events("op.fallback")


@follows("keep_out")
def test_a_planted_fault_is_shrunk_and_cured():
    assert "right: False" in run("faulty", PASSLIGHT_VERBOSE="diagnose")
    diagnosed = only_run()
    mismatch = diagnosed.one("mismatch")
    assert (mismatch["source"], mismatch["backend"]) == ("delegate", "OpenvinoBackend")
    assert mismatch["model_line"] == line("functional.leaky_relu(")
    assert diagnosed.events("trial", outcome="cured", remedy="keep_out")

    (hint,) = keeping_out(mismatch["backend"], mismatch["op"])
    said = run("faulty", hint.words.partition("delegate: ")[2])
    assert "right: True" in said and "Op not supported:  torch.ops.passlight.kept_out" in said
