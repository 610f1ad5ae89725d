"""The cures that no case script needs, each on a small problem that it cures."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from executorch.exir.backend.partitioner import Partitioner

from tests.support import models
from tests.support.advice import follows
from tests.support.models import ROWS, Calls
from tests.support.runs import tracing

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unchecked_reproducers")]


class Broken(Partitioner):
    def partition(self, program):
        raise RuntimeError("the SDK is missing")


def unbatched_pools(m, x):
    """XNNPACK takes either pool without a batch, and cannot compile it."""
    return F.max_pool2d(x, 2), F.avg_pool2d(x, 2, count_include_pad=False), x.sigmoid()


PROBLEMS = {
    "decompose": lambda: models.compiled(
        Calls(lambda m, x: F.adaptive_max_pool2d(x[None], 2)), ROWS, []
    ),
    "no_delegate": lambda: models.compiled(torch.nn.Tanh(), ROWS, [Broken()]),
    "without_config": lambda: models.lowered(torch.nn.MaxPool2d(2), (torch.randn(3, 8, 8),)),
    "keep_out": lambda: models.compiled(Calls(unbatched_pools), (torch.randn(3, 8, 8),)),
}


@follows(**{name: name for name in PROBLEMS})
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_cure_is_tried_and_cures(name):
    with tracing("diagnose") as run, contextlib.suppress(Exception):
        PROBLEMS[name]()
    trials = {trial["remedy"]: trial["outcome"] for trial in run.events("trial")}
    assert trials.get(name) == "cured", trials


def test_the_search_ends_at_the_first_cure_of_a_program_with_many_ops():
    def pool_and_sines(m, x):
        y = x
        for _ in range(70):
            y = y.sin()
        return F.max_pool2d(x, 2), y

    with tracing("diagnose") as run, pytest.raises(Exception, match="ChannelsLast"):
        models.lowered(Calls(pool_and_sines), (torch.randn(3, 8, 8),))
    assert [(one["remedy"], one["outcome"]) for one in run.events("trial")] == [
        ("keep_out", "cured")
    ]


@follows("wrong_kernel")
def test_a_wrong_kernel_is_avoided_with_other_ops():
    slots = (torch.arange(10) - 3,)
    with tracing("numerics") as before:
        models.compiled(Calls(lambda m, x: x % 8), slots, [])
    assert "other ops" in before.one("mismatch")["hint"]
    with tracing("numerics") as after:
        rewritten = Calls(lambda m, x: x - 8 * x.div(8, rounding_mode="floor"))
        assert models.execute(models.compiled(rewritten, slots, []), slots)[0].equal(slots[0] % 8)
    assert not after.events("mismatch")
