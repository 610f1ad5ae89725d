"""Shrinking, remedies and reproducers, on faults that the tests plant."""

import html
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.pass_base import ExportPass, PassResult
from torch import nn

import passlight
from tests.numerics import deep
from tests.support import models
from tests.support.models import ROWS, Calls
from tests.support.runs import cli, line_of, refusal, tracing

pytestmark = pytest.mark.slow


class Chain(nn.Module):
    @torch.no_grad()
    def forward(self, x):
        x = x.sin()
        for _ in range(6):
            x = x.abs().sqrt()
        return x.cos()


class HatesBoth(ExportPass):
    """Raises on a graph that has both a sine and a cosine."""

    def call(self, module):
        ops = str(module.graph)
        if "aten.sin" in ops and "aten.cos" in ops:
            raise ValueError("not both")
        return super().call(module)


def test_a_fault_between_two_distant_ops_is_shrunk_to_them_and_cured():
    with tracing("diagnose") as run, pytest.raises(Exception, match="HatesBoth"):
        models.lowered(Chain(), ROWS, [], transform_passes=[ExportPass(), HatesBoth()])
    lines = line_of(Chain, "sin"), line_of(Chain, "cos")
    assert "sin (line {}), cos (line {})".format(*lines) in run.one("diagnosis")["reason"]
    assert run.one("reproducer")["ops"] == ["aten.sin.default", "aten.cos.default"]
    cure = run.one("trial", outcome="cured")
    assert "HatesBoth" in cure["hint"] and "transform_passes=[ExportPass()]" in cure["snippet"]
    shown = cli("why", run.folder).stdout
    assert cure["hint"] in shown and "passlight repro" in shown and "=diagnose" not in shown
    cli("report", run.folder, "-o", "report.html")
    assert cure["snippet"] in html.unescape(Path("report.html").read_text())


def test_a_failure_that_the_replay_does_not_show_gets_no_trial():
    marks = []

    def fails_once(module):
        marks.append(module)
        if len(marks) == 1:
            raise ValueError("only the first time")

    with tracing("diagnose") as run, pytest.raises(Exception, match="fails_once"):
        models.lowered(nn.ReLU(), ROWS, [], transform_passes=[fails_once])
    assert run.one("diagnosis")["extent"] == "not_shown" and not run.events("trial")
    assert "does not show the problem" in refusal("repro", run.folder)


def test_the_time_budget_ends_the_experiments_and_without_the_word_a_failure_offers_it():
    for word, said in (("diagnose", "DIAGNOSE_TIMEOUT (0 s) ran out"), ("1", "VERBOSE=diagnose")):
        with (
            tracing(word, PASSLIGHT_DIAGNOSE_TIMEOUT=0) as run,
            pytest.raises(Exception, match="H"),
        ):
            models.lowered(Chain(), ROWS, [], transform_passes=[HatesBoth()])
        assert said in cli("why", run.folder).stdout


def test_keep_out_leaves_one_layer_of_three_to_a_portable_kernel():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8))
    partitioner = passlight.keep_out(XnnpackPartitioner(), op="linear", module="1")
    program = models.compiled(model, ROWS, [partitioner])
    (plan,) = models.decoded(program).execution_plan
    assert len(plan.delegates) == 2 and "aten::addmm" in {op.name for op in plan.operators}
    assert torch.allclose(models.execute(program, ROWS)[0], model(*ROWS), atol=1e-5)


@pytest.mark.usefixtures("unchecked_reproducers")
def test_two_methods_are_replayed_and_the_wrong_one_is_cured_at_a_second_size():
    shapes = ({0: torch.export.Dim("rows", max=9)},)
    throttle = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Hardtanh())
    with tracing("diagnose") as run:
        methods = {
            "right": models.exported(nn.Tanh(), ROWS),
            "wrong": models.exported(throttle, ROWS, dynamic_shapes=shapes),
        }
        to_edge_transform_and_lower(methods, partitioner=[XnnpackPartitioner()]).to_executorch()
    cure = run.events("trial", outcome="cured")[0]
    assert (cure["method"], cure["remedy"]) == ("wrong", "keep_out")
    assert "second size" in cure["reason"]


def test_real_values_go_into_a_reproducer_only_on_request(tmp_path):
    # The portable layer norm loses digits only on rows whose values are nearly equal.
    inputs = (ROWS[0] / 100 + torch.tensor([[9.0], [-9.0], [8.0], [-8.0]]),)
    with tracing("diagnose") as run:
        models.compiled(nn.LayerNorm(8), inputs, [])
    assert "PASSLIGHT_REPRO_VALUES" in refusal("repro", run.folder)
    with tracing("diagnose", PASSLIGHT_REPRO_VALUES=tmp_path / "secret") as run:
        models.compiled(nn.LayerNorm(8), inputs, [])
    (script,) = (tmp_path / "secret").iterdir()
    assert run.one("reproducer")["verified"] and repr(inputs[0][0, 0].item()) in script.read_text()
    assert not list(run.folder.rglob("*.py"))


def test_the_advice_on_a_quantizer_is_tried_by_quantizing_again():
    with tracing("diagnose") as run:
        masked = Calls(lambda m, x: m.mask(m.mix(x)), mix=nn.Linear(16, 16), mask=deep.Outlier())
        models.quantized(masked, deep.ROWS)
    trial = run.one("trial", outcome="improved")
    assert trial["snippet"] in run.events("mismatch")[-1]["hint"]
    assert "helps Have the quantizer" in cli("why", run.folder).stdout


@pytest.mark.usefixtures("unchecked_reproducers")
def test_a_change_that_uncovers_wrong_numbers_is_shown_with_their_cure():
    def two_faults(m, x):
        return F.gelu(F.max_pool2d(x, 2) * 4, approximate="tanh")

    with tracing("diagnose") as run, pytest.raises(Exception, match="ChannelsLast"):
        models.lowered(Calls(two_faults), (torch.randn(3, 8, 8),))
    cure = run.one("trial", outcome="cured")
    assert "max_pool2d" in cure["snippet"] and "gelu" in cure["snippet"]
    assert "dB from PyTorch" in cure["reason"] and len(cure["edits"]) == 1


class TwoResults(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8)

    def forward(self, x):
        hidden = self.mix(x)
        return F.dropout(hidden, training=False), hidden


@pytest.mark.usefixtures("unchecked_reproducers")
def test_a_change_that_matches_no_node_is_not_said_to_be_of_no_help():
    with tracing("diagnose") as run, pytest.raises(RuntimeError, match="already in the inputs"):
        models.lowered(TwoResults(), ROWS)
    outcomes = {trial["remedy"]: trial["outcome"] for trial in run.events("trial")}
    # XNNPACK has no config for dropout, which reaches it as a clone.
    assert (outcomes["keep_out"], outcomes["without_config"]) == ("cured", "skipped")
    assert outcomes["decompose"] == "no_effect"


class Squashed(nn.Module):
    def forward(self, x):
        level = x.sigmoid()
        return level.cumsum(0)


def hates_a_delegate_before_a_sum(module):
    if "call_delegate" in str(module.graph) and "cumsum" in str(module.graph):
        raise ValueError("not both")
    return PassResult(module, False)


@pytest.mark.usefixtures("unchecked_reproducers")
def test_a_diagnosis_and_its_trials_name_the_op_that_the_cure_changes():
    config = ExecutorchBackendConfig(passes=[hates_a_delegate_before_a_sum])
    with tracing("diagnose") as run, pytest.raises(Exception, match=r"hates|not both"):
        models.lowered(Squashed(), ROWS).to_executorch(config)
    assert "op='sigmoid'" in run.one("trial", remedy="keep_out", outcome="cured")["snippet"]
    records = [run.one("diagnosis"), *run.events("trial")]
    places = {(record["op"], record["model_line"]) for record in records}
    assert places == {("aten.sigmoid.default", line_of(Squashed, "x.sigmoid"))}
