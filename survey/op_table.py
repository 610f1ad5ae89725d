"""Torch's own table of ops. As a program, it serves forks in which that table is imported."""

import torch
from torch.testing._internal.common_methods_invocations import op_db

from tests.support import forks, warm

OPS = {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}


def sample_of(name):
    """The op's first sample with a tensor of several elements, or else its first, or None."""
    torch.manual_seed(0)
    samples = list(OPS[name].sample_inputs("cpu", torch.float32))
    samples = [sample for sample in samples if isinstance(sample.input, torch.Tensor)]
    samples = [sample for sample in samples if sample.input.layout == torch.strided]
    return min(samples, key=lambda sample: sample.input.numel() < 2, default=None)


if __name__ == "__main__":
    import survey.op_table  # noqa: F401

    warm.warm_up()
    forks.serve()
