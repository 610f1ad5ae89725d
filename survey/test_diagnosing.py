"""`diagnose` on real architectures, and on every earlier case of a failure or of wrong numbers."""

import json
import re
import statistics
import time

import pytest
import torch
import transformers
from executorch.runtime import Runtime

from survey import models
from tests.support.runs import DATA, cli, only_run, tracing
from tests.support.warm import run_script


def deit():
    config = transformers.DeiTConfig(
        hidden_size=192, num_hidden_layers=2, num_attention_heads=3, intermediate_size=768
    )
    return models.FirstOutput(transformers.DeiTModel(config)), (torch.randn(1, 3, 224, 224),)


def qwen2():
    config = transformers.Qwen2Config(
        vocab_size=256,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=8,
        num_key_value_heads=2,
        use_cache=False,
    )
    return models.FirstOutput(transformers.Qwen2Model(config)), (torch.randint(256, (1, 128)),)


def lowered(exported):
    partitioner = [models.XnnpackPartitioner()]
    return models.to_edge_transform_and_lower(exported, partitioner=partitioner).to_executorch()


def gain_of(before, after, inputs):
    """The share of a call's time that the second program saves, in calls that take turns."""
    programs = [Runtime.get().load_program(program.buffer) for program in (before, after)]
    methods = [program.load_method("forward") for program in programs]
    times = [[], []]
    for _ in range(200):
        for method, taken in zip(methods, times, strict=True):
            began = time.perf_counter()
            method.execute(inputs)
            taken.append(time.perf_counter() - began)
    return 1 - statistics.median(times[1]) / statistics.median(times[0])


@pytest.mark.parametrize("build", [models.encoder, deit, qwen2])
def test_the_top_snippet_for_speed_gains_what_is_reported(build):
    model, inputs = build()
    exported = torch.export.export(model.eval(), inputs)
    with tracing("diagnose") as run:
        before = lowered(exported)
    assert not run.events("trial", outcome="cured") and not run.events("reproducer")
    gains = run.events("trial", about="speed", outcome="improved")
    top = min(gains, key=lambda trial: trial["latency_after_ns"] / trial["latency_before_ns"])
    reported = 1 - top["latency_after_ns"] / top["latency_before_ns"]

    names = {"exported": exported}
    exec(top["snippet"], names)
    measured = gain_of(before, lowered(names["exported"]), inputs)
    print(f"{top['remedy']}: reported {reported:.0%}, and measured {measured:.0%}")
    assert measured == pytest.approx(reported, abs=0.1)


_NOT_FAILURES = ("gru_unrolls", "scan_by_hand")
CASES = {
    name: (DATA / folder / f"{name}.py", truth)
    for folder in ("failures", "reported", "wrong_output")
    for name, truth in json.loads((DATA / folder / "truth.json").read_text()).items()
    if name not in _NOT_FAILURES
}
_NO_REPRODUCER = {
    "batch_from_len": "it does not export",
    "no_boxes_kept": "it does not export",
    "copied_model": "the file is at fault",
    "other_format_file": "the file is at fault",
    "weights_kept_apart": "the loading is at fault",
    "shared_state": "the loading is at fault",
    "attention_mask": "quantization is not shrunk",
    "int8_scores": "quantization is not shrunk",
}


@pytest.mark.parametrize("name", CASES)
def test_an_earlier_case_keeps_its_line_and_gets_a_reproducer(name):
    path, truth = CASES[name]
    done = run_script(path, PASSLIGHT_VERBOSE="diagnose")
    assert done.returncode == truth.get("exit_code", 0), done.stderr
    shown = cli("why").stdout
    if "lines" in truth:
        assert any(re.search(rf"{name}.py:{line}\b", shown) for line in truth["lines"]), shown
    assert not any(word in shown for word in truth.get("never", ())), shown
    has_reproducer = any(record.get("path") for record in only_run().events("reproducer"))
    assert has_reproducer == (name not in _NO_REPRODUCER), shown
