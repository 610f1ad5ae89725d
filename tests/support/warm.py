"""Runs a script in a fork of a process that has imported ExecuTorch, which saves 25 s a script."""

import os

from tests.support import forks
from tests.support.runs import environment_with


def run_script(path, *arguments, timeout=300, **variables):
    """Like `command(sys.executable, path, ...)`. Past the timeout, SIGALRM ends the script."""
    words = [os.path.abspath(path), *map(str, arguments)]
    return forks.run_in_fork(__name__, words, environment_with(variables), timeout)


def warm_up():
    """The first lowering to XNNPACK builds its patterns. The runtime is left unloaded."""
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    from tests.support import quick_torch

    quick_torch.install()
    # OpenMP's threads do not survive a fork.
    torch.set_num_threads(1)
    exported = torch.export.export(torch.nn.Linear(2, 2), (torch.ones(1, 2),))
    to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()


if __name__ == "__main__":
    warm_up()
    forks.serve()
