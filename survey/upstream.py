"""A pytest plugin that traces each of upstream's tests, and fails it on a false alarm.

It also writes each distinct fallback reason to `reasons.txt`, to be read against the check's
source.

A test that fails its own assertion stays failed, because tracing may be the cause. Upstream draws
unseeded inputs, on which its groupwise int4 linear sometimes misses its tolerance untraced too, so
each test is seeded here.
"""

import random
from pathlib import Path

import numpy
import pytest
import torch

import passlight
from passlight.events import (
    CheckFailure,
    Fallback,
    Mismatch,
    NumericsCompared,
    ProbeUnavailable,
    RunWarning,
)
from passlight.store.runs import Run
from survey.mistakes import MISTAKES

TRUE_WARNINGS = {"test_training_bn_not_partitioned": ["training_mode"]}
"""The tests that make a mistake on purpose, with the warnings that they must get."""


def _seed():
    random.seed(0)
    numpy.random.seed(0)
    torch.manual_seed(0)


def pytest_collectstart():
    # Some of upstream's test modules draw their inputs as they are imported.
    _seed()


def pytest_runtest_setup():
    _seed()


def pytest_collection_modifyitems(items):
    # tests/numerics/test_upstream_faults.py has this one, with an oracle that is not ours.
    real_fault = pytest.mark.xfail(reason="XNNPACK's int4 linear is wrong for an odd input width")
    for item in items:
        if item.name.endswith("per_channel_int4"):
            item.add_marker(real_fault)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with passlight.trace("check,numerics") as traced:
        yield
    run = Run(traced.folder)
    lines = [
        f"{c.reason}  [{c.place.op}, {Path(c.file or '').name}:{c.line}]"
        for c in run.events(CheckFailure)
    ]
    lines += [f"{each.reason}  [{each.place.op}]" for each in run.events(Fallback)]
    lines += [
        f"numerics {each.verdict}: {each.name} {each.reason or ''}"
        for each in run.events(NumericsCompared)
    ]
    with open("reasons.txt", "a") as file:
        file.writelines(f"{line}\t{item.name}\n" for line in dict.fromkeys(lines))
    assert not run.events(ProbeUnavailable)
    warnings = [each for each in run.events(RunWarning) if each.code in MISTAKES]
    assert [each.code for each in warnings] == TRUE_WARNINGS.get(item.name, []), warnings
    # Some tests really do calibrate on a few random values, and then run on others.
    alarms = (
        each for each in run.events(Mismatch) if "outside what calibration" not in each.reason
    )
    assert [f"{each.reason}: {each.effect}" for each in alarms] == []
