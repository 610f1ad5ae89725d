"""A memory plan that is larger than its program, and the batch behind it."""

import torch

from tests.support import models
from tests.support.runs import cli, tracing


def test_a_plan_for_a_large_batch_is_pointed_out_and_a_smaller_batch_shrinks_it(capsys):
    model = models.Calls(lambda m, x: x.sin() * x.cos() + x)
    planned = {}
    for batch in (256, 1):
        with tracing("1") as run:
            models.compiled(model, (torch.ones(batch, 4096),), [])
        planned[batch] = sum(run.one("memory.planned")["arenas"])
        summary = capsys.readouterr().err
        assert ("forward plans" in summary) == ("passlight memory" in summary) == (batch > 1)
        assert (f"has {batch} as its first size" in cli("memory", run.folder).stdout) == (batch > 1)
    assert planned[256] == 256 * planned[1]


def test_why_names_the_bound_behind_a_large_plan():
    shapes = ({0: torch.export.Dim("frames", max=4096)},)
    with tracing("1") as run:
        models.compiled(torch.nn.Tanh(), (torch.ones(2, 1024),), [], dynamic_shapes=shapes)
    assert run.one("memory.planned")["bounds"] == {"frames": 4096}
    shown = " ".join(cli("why", run.folder).stdout.split())
    assert "forward plans 32.0 MiB" in shown and "frames may be 4,096" in shown
