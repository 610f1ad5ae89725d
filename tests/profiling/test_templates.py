"""Templates against real ETDumps, as upstream's own reader sees them."""

import itertools
from pathlib import Path

import pytest
import torch
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from executorch.runtime import Runtime

from passlight.profiling.templates import Blocks, Template
from passlight.readers import etdump
from tests.support import models
from tests.support.models import IMAGE, Calls


def etdump_of(program, method, inputs):
    for each in inputs:
        method.execute(each)
    program.write_etdump_result_to_file("dump", "debug")
    return Path("dump").read_bytes()


def template_of(data, numbers):
    """What these blocks of an ETDump have in common."""
    blocks, events = Blocks.of(data), etdump.decode(data)
    first, *others = (Template.of(blocks, events, number) for number in numbers)
    assert all(first.absorb(other) for other in others)
    return first


@pytest.mark.parametrize("count", [6, 7, 64])
def test_a_template_reads_the_times_that_upstream_does(small_run, count):
    program = Runtime.get().load_program(small_run.pte, enable_etdump=True)
    method = program.load_method("forward")
    _, seed, data = (etdump_of(program, method, [IMAGE] * n) for n in (1, 5, count))
    template, words = template_of(seed, [2, 3]), Blocks.of(data).words(list(range(2, count)))
    blocks = deserialize_from_etdump_flatcc(data).run_data[2:]
    assert template.fits(words).all()
    assert [times.tolist() for times in template.times_in(words)] == [
        [[getattr(event.profile_event, time) for event in block.events] for block in blocks]
        for time in ("start_time", "end_time")
    ]


def test_another_branch_anywhere_in_a_batch_does_not_fit_a_template():
    model = Calls(lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]))
    up, down = (torch.ones(4, 8),), (-torch.ones(4, 8),)
    program = Runtime.get().load_program(models.compiled(model, up, []), enable_etdump=True)
    method = program.load_method("forward")
    _, seed = (etdump_of(program, method, [up] * n) for n in (1, 5))
    template, size = template_of(seed, [2, 3]), Blocks.of(seed).sizes[2]
    for odd in range(2, 9):
        blocks = Blocks.of(etdump_of(program, method, [down if i == odd else up for i in range(8)]))
        alike = [i for i in range(2, 8) if blocks.sizes[i] == size]
        fitting = list(itertools.compress(alike, template.fits(blocks.words(alike))))
        assert odd not in fitting
        assert fitting[: odd - 2] == list(range(2, odd))


def test_a_runtime_that_wrote_nothing_has_no_blocks():
    assert Blocks.of(b"") is None
