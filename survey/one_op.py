"""Compiles and runs one op of torch's table, and prints whether the result is PyTorch's.

Any further arguments name ops to let past the verifier.
"""

import operator
import sys

import torch
from executorch.exir import EdgeCompileConfig
from torch.utils._pytree import tree_leaves

from survey.op_table import OPS, sample_of
from tests.support import models

name, *allowed = sys.argv[1:]
sample = sample_of(name)
if sample is None:
    print("no sample")
    sys.exit()


class OneOp(torch.nn.Module):
    def forward(self, given):
        copy = given * 1.0
        result = OPS[name].op(copy, *sample.args, **sample.kwargs)  # The op's line
        return tree_leaves(result)


inputs = (sample.input.detach().contiguous(),)
expected = OneOp()(*inputs)
exceptions = [operator.attrgetter(op)(torch.ops) for op in allowed]
config = {"compile_config": EdgeCompileConfig(_core_aten_ops_exception_list=exceptions)}
program = models.compiled(OneOp(), inputs, **(config if allowed else {}))
outputs = models.execute(program, inputs)
try:
    torch.testing.assert_close(list(outputs), expected, atol=1e-4, rtol=1e-4, equal_nan=True)
    print("right")
except (AssertionError, TypeError):
    print("wrong")
