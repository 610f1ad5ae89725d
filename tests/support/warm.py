"""Runs a script in a fork of a process that has imported ExecuTorch, which saves 25 s a script.

The script still has a process of its own, with its own exit code, streams and exit handlers.
Tracing starts as the `.pth` hook starts it, but after the imports.
"""

import functools
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.runs import ROOT, environment_with


@functools.cache
def _server():
    return subprocess.Popen(
        [sys.executable, "-m", __name__],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def run_script(path, *arguments, timeout=300, **variables):
    """Like `command(sys.executable, path, ...)`. Past the timeout, SIGALRM ends the script."""
    words, server = [os.path.abspath(path), *map(str, arguments)], _server()
    with tempfile.TemporaryDirectory() as folder:
        streams = [f"{folder}/stdout", f"{folder}/stderr"]
        order = [words, os.getcwd(), environment_with(variables), streams, timeout]
        print(json.dumps(order), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        output = [Path(stream).read_text(errors="replace") for stream in streams]
    return subprocess.CompletedProcess(words, status, *output)


def _warm_up():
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
    gc.freeze()


def _become_script(words, folder, environment, streams, timeout):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, sys.path[0] = words, os.path.dirname(words[0])
    sys.modules["__main__"].__spec__ = None
    signal.alarm(timeout)

    from passlight import startup

    startup.arm()
    runpy.run_path(words[0], run_name="__main__")


def _serve():
    _warm_up()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            return _become_script(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
