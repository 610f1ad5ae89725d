"""Real models that are compiled and called in the right way get no warning of a mistake."""

import runpy

import pytest

from survey import models
from survey.mistakes import MISTAKES
from tests.support.models import execute
from tests.support.runs import DATA, ROOT, tracing


def minilm():
    model, inputs = models.encoder()
    execute(models.compiled(model, inputs), inputs)


def resnet_in_float():
    model, inputs = models.resnet50()
    execute(models.compiled(model, inputs), inputs)


def resnet_in_int8():
    model, inputs = models.resnet50()
    execute(models.compiled(models.int8(model, inputs), inputs), inputs)


def llama():
    runpy.run_path(str(ROOT / "benchmarks" / "workloads" / "llama.py"))


def qat():
    runpy.run_path(str(DATA / "answers" / "qat_filter.py"))


@pytest.mark.parametrize("work", [minilm, resnet_in_float, resnet_in_int8, llama, qat])
def test_a_right_script_gets_no_warning_of_a_mistake(work):
    with tracing("1") as run:
        work()
    assert run.spans(name="serialize") and not run.events("probe.unavailable")
    assert [each["reason"] for each in run.events("warning") if each["code"] in MISTAKES] == []
