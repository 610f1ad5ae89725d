"""A program with two methods, for tests that leave one running."""

import torch
from executorch.runtime import Runtime

GOOD = torch.ones(4), torch.tensor([1])
BAD = torch.ones(4), torch.tensor([9])


def served(buffer, calls=100, **options):
    program = Runtime.get().load_program(buffer, **options)
    method = program.load_method("forward")
    for _ in range(calls):
        method.execute(GOOD)
    return program, method


def calls_of(run):
    return {timing["op"]: timing["calls"] for timing in run.timings()}
