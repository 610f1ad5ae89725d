"""Runs Python scripts in forks of a server process that has already done the slow imports.

Each script still has a process of its own, with its own exit code, streams and exit handlers.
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

ROOT = Path(__file__).parents[2]


@functools.cache
def _server(module):
    return subprocess.Popen(
        [sys.executable, "-m", module],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def run_in_fork(module, words, environment, timeout):
    """Runs the script `words[0]` in a fork of `python -m module`, which must call `serve`.

    Past the timeout, SIGALRM ends the script.
    """
    server = _server(module)
    with tempfile.TemporaryDirectory() as folder:
        streams = [f"{folder}/stdout", f"{folder}/stderr"]
        order = [words, os.getcwd(), environment, streams, timeout]
        print(json.dumps(order), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        output = [Path(stream).read_text(errors="replace") for stream in streams]
    return subprocess.CompletedProcess(words, status, *output)


def _become_script(words, folder, environment, streams, timeout):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = words
    sys.path[0] = os.path.dirname(words[0])
    sys.modules["__main__"].__spec__ = None
    signal.alarm(timeout)

    from passlight import startup

    # Tracing starts as the `.pth` hook starts it, but after the imports.
    startup.arm()
    runpy.run_path(words[0], run_name="__main__")


def serve():
    """Forks once for each order on standard input, and prints the fork's exit code."""
    gc.freeze()
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            return _become_script(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
