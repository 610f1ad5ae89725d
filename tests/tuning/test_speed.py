"""The trials for speed, on programs that spend their time in one known op."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn

from passlight.advice import rewrites
from passlight.advice.recipes import GivenMethod, Recipe
from passlight.advice.situations import Situation
from passlight.experiments.outcomes import LoweredOp
from passlight.running.runnables import graphs_of
from tests.support import models
from tests.support.advice import follows
from tests.support.models import Calls
from tests.support.runs import cli, tracing

pytestmark = pytest.mark.slow


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 4, 256, 16))

    def forward(self, new, positions):
        self.keys.index_copy_(2, positions, new)
        return self.keys[:, :, :2] * 2.0


def attend(m, query, keys):
    return F.scaled_dot_product_attention(query, keys, keys)


@follows("attention_kernel", "rms_norm_as_mean", "cache_in_place")
def test_each_rewrite_is_measured_on_its_own_method_and_keeps_the_outputs():
    rows = torch.randn(256, 64)
    methods = {
        "attend": (Calls(attend), (torch.randn(1, 2, 48, 8), torch.randn(1, 2, 96, 8))),
        "layer": (Calls(lambda m, x: F.layer_norm(x, [64])), (rows,)),
        "rms": (Calls(lambda m, x: F.rms_norm(x, [64])), (rows,)),
        "mean": (Calls(lambda m, x: x.mean(-1, keepdim=True)), (rows,)),
        "write": (Cache(), (torch.randn(1, 4, 256, 16), torch.arange(256))),
    }
    with tracing("diagnose") as run:
        programs = {name: models.exported(*given) for name, given in methods.items()}
        to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()]).to_executorch()
    trials = run.events("trial")
    assert {(trial["method"], trial["remedy"]) for trial in trials} == {
        ("attend", "attention_as_bmm"),
        ("attend", "attention_kernel"),
        ("layer", "layer_norm_as_means"),
        ("rms", "rms_norm_as_mean"),
        ("mean", "mean_in_4d"),
        ("write", "cache_in_place"),
    }
    assert all("same outputs" in trial["reason"] for trial in trials), [t["reason"] for t in trials]
    assert all(trial["partitions_after"] <= 2 for trial in trials), "no other method is compiled"
    for trial in trials:
        (changed,) = trial["changed_lines"]
        fallbacks = run.events("op.fallback", method=trial["method"])
        causes = {(fallback["origin"], fallback.get("model_line")) for fallback in fallbacks}
        assert (changed["origin"], changed["model_line"]) in causes


def blocks(m, x):
    x = x + F.layer_norm(x[0, 0, :1], [16])
    for _ in range(2):
        x = attend(m, x, x).relu().neg()
    return x


def test_a_repeated_op_is_measured_on_a_piece_once_the_script_is_done_and_a_cheap_op_is_not():
    with tracing("diagnose") as run:
        models.compiled(Calls(blocks), (torch.randn(1, 2, 256, 16),))
        events = next(Path("passlight-runs").glob("*/events.jsonl")).read_text()
    assert "numerics.compared" in events and "profiling" not in events
    cheap = run.one("trial", remedy="layer_norm_as_means")
    assert cheap["outcome"] == "skipped" and "of forward's time" in cheap["reason"]
    attempts = [span["name"] for span in run.events("span.end", kind="trial")]
    assert "attention_as_bmm, on a piece of 3 ops" in attempts
    assert not any("layer_norm" in name for name in attempts)
    assert sum(name.endswith("on forward") for name in attempts) <= 1
    assert "layer_norm_as_means: its portable kernels take" in cli("why", "--all").stdout


@pytest.mark.parametrize("advice", [rewrites.ATTENTION_AS_BMM, rewrites.ATTENTION_KERNEL])
def test_attention_stays_right_for_any_lengths_masks_and_groups(advice):
    def every_kind(m, short, long, mask):
        attention = F.scaled_dot_product_attention
        shared = long[:, :2]
        return [
            attention(short, long, long),
            attention(long, short, short),
            attention(short, long, long, is_causal=True),
            attention(long, short, short, is_causal=True),
            attention(short, long, long, mask),
            attention(long, shared, shared, is_causal=True, enable_gqa=True),
        ]

    inputs = torch.randn(1, 4, 3, 8), torch.randn(1, 4, 7, 8), torch.arange(7)[None] < 4
    exported = models.exported(Calls(every_kind), inputs)
    recipe = Recipe({"forward": GivenMethod(graphs_of({"forward": exported})["forward"])})
    situation = Situation(recipe, lowered=[LoweredOp("aten._softmax.default", None, None)])
    (change,) = advice.changes_for(situation)
    rewritten = change.run(exported=exported)[0]["exported"]
    assert "scaled_dot_product" not in str(rewritten.graph)
    outputs = models.execute(to_edge_transform_and_lower(rewritten).to_executorch().buffer, inputs)
    torch.testing.assert_close(list(outputs), every_kind(None, *inputs))
