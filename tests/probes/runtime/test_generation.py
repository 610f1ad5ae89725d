"""The real runners of language models, on a model that counts through the alphabet."""

import contextlib
import gc
import json
import time
import traceback
import weakref
from pathlib import Path

import pytest
from executorch.extension.llm import runner as llm

from passlight_exporters.lines import parse_time
from tests.support import language, warm
from tests.support.runs import only_run, tracing, write_script

PROMPT, ANSWER = "my secret abc", "defgh"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    (folder / "next.pte").write_bytes(language.program())
    language.write_tokenizer(folder / "tokenizer.model")
    return str(folder / "next.pte"), str(folder / "tokenizer.model")


def config(**options):
    return llm.GenerationConfig(max_new_tokens=5, temperature=0.0, **{"echo": False} | options)


def assert_no_text(run):
    written = "".join(path.read_text() for path in run.folder.rglob("*") if path.is_file())
    assert written and "secret" not in written and ANSWER not in written


def test_the_figures_are_the_runners_own(files):
    pieces, reported = [], []

    def slowly(piece):
        pieces.append(piece)
        time.sleep(0.02)

    def on_stats(stats):
        reported.append(json.loads(stats.to_json_string()))
        stats.reset(True)

    with tracing() as run:
        runner = llm.TextLLMRunner(*files)
        runner.generate(PROMPT, config(echo=True), slowly, on_stats)
    (stats,), span = reported, run.one("span.end", name="generate")
    assert "".join(pieces) == PROMPT + ANSWER
    waited = stats["first_token_ms"] - stats["inference_start_ms"]
    decoding = stats["inference_end_ms"] - stats["prompt_eval_end_ms"]
    assert waited >= 20 and decoding >= 100
    for record in (span, run.one("generation.timing", name="next.pte", calls=1)):
        assert (record["prompt_tokens"], record["generated_tokens"]) == (len(PROMPT), 4)
        assert record["time_to_first_token_ns"] == waited * 10**6
        assert record["tokens_per_second"] == pytest.approx(4000 / decoding, abs=0.01)
    phases = run.spans(parent_span_id=span["span_id"])
    assert [each["name"] for each in phases] == ["load_method", "prefill", "decode"]
    for phase, ms in zip(phases[1:], (waited, decoding), strict=True):
        assert phase["rebased"] and phase["duration_ns"] == pytest.approx(ms * 1e6, abs=1e6)
        assert parse_time(phase["time"]) <= parse_time(span["time"])
    assert run.one("span.end", name="TextLLMRunner")["fingerprint"] == span["fingerprint"]
    assert_no_text(run)


def test_a_warmup_and_an_earlier_prefill_are_told_apart(files):
    with tracing() as run:
        runner = llm.TextLLMRunner(model_path=files[0], tokenizer_path=files[1])
        runner.generate(prompt=PROMPT, config=config(warming=True))
        runner.prefill(PROMPT, config())
        runner.generate("", config())
        alive = weakref.ref(runner)
        del runner
        gc.collect()
        assert alive() is None
    warmup, continued = run.spans(name="generate")
    assert warmup["warmup"] and "warmup" not in continued
    assert not {"prompt_tokens", "time_to_first_token_ns"} & continued.keys()
    assert [each["name"] for each in run.spans(parent_span_id=continued["span_id"])] == ["decode"]
    assert len(run.spans(name="prefill")) == 2
    assert run.one("generation.timing")["calls"] == 1
    assert_no_text(run)


def refuse(_):
    raise ValueError(f"{PROMPT} gave {ANSWER}")


FAILING = {
    "config": (lambda runner: runner.generate(PROMPT, 3), "the runner raised TypeError"),
    "keyword": (lambda runner: runner.generate(PROMPT, config(), x=1), "the runner raised"),
    "surrogate": (lambda runner: runner.generate(PROMPT + "\ud800", config()), "the runner"),
    "prefill": (lambda runner: runner.prefill(PROMPT), "the runner raised TypeError"),
    "too long": (lambda runner: runner.generate(PROMPT * 9, config()), "Generation failed"),
    "tokens": (lambda runner: runner.generate(PROMPT, config(), refuse), "a callback raised"),
    "stats": (lambda runner: runner.generate(PROMPT, config(), None, refuse), "a callback raised"),
}


@pytest.mark.parametrize("case", FAILING)
def test_a_failure_is_as_untraced_and_is_recorded_without_text(files, case):
    attempt, reason = FAILING[case]

    def raised():
        with pytest.raises(Exception) as caught:
            attempt(llm.TextLLMRunner(*files))
        return caught.value

    plain = raised()
    with contextlib.suppress(LookupError), tracing("all") as run:
        traced = raised()
        raise LookupError(f"while answering: {traced}") from traced
    assert traceback.format_exception(traced) == traceback.format_exception(plain)
    assert run.one("failure")["reason"].startswith(reason)
    assert run.one("span.end", kind="run")["exception.type"] == "LookupError"
    assert_no_text(run)


def test_a_failed_load_names_the_file(files):
    with tracing() as run, pytest.raises(RuntimeError):
        llm.TextLLMRunner("absent.pte", files[1])
    assert "absent.pte" in run.one("failure", failed_in="TextLLMRunner")["reason"]


def test_the_multimodal_runner_is_traced_too(files):
    Path("two.pte").write_bytes(language.multimodal_program())
    inputs, pieces = [llm.make_text_input(PROMPT)], []
    with tracing() as run:
        runner = llm.MultimodalRunner("two.pte", files[1])
        runner.generate(inputs, config(), pieces.append)
        assert runner.generate_text(inputs, config()) == ANSWER
    assert "".join(pieces) == ANSWER
    assert run.one("span.end", name="generate")["prompt_tokens"] == len(PROMPT)
    assert run.spans(name="MultimodalRunner") and run.spans(name="generate_text")
    assert_no_text(run)


@pytest.mark.slow
def test_a_script_gets_a_summary_and_dies_without_giving_its_prompt_away(files):
    source = f"""
        import time
        from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner
        runner = TextLLMRunner(*{files!r})
        config = GenerationConfig(max_new_tokens=5, temperature=0.0)
        runner.generate({PROMPT!r}, config, lambda _: time.sleep(0.01))
        runner.generate({PROMPT!r}, None, 1, 2, 3)
    """
    done = warm.run_script(write_script(source), PASSLIGHT_VERBOSE="1")
    assert done.returncode == 1 and done.stdout.startswith(PROMPT + ANSWER)
    assert "next.pte: 1 call, first token in" in done.stderr and "tokens/s" in done.stderr
    assert_no_text(only_run())
