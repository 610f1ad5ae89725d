"""Runs our own work in a forked process, where it can change nothing of the script's.

A fork has the script's graphs, weights and custom ops without any copying. Whatever it does to
random numbers, buffers and observers stays there, and so does a crash. Its results come back
through a pipe as they are found, so that those from before a timeout are kept.
"""

import contextlib
import faulthandler
import logging
import math
import os
import pickle
import posix
import resource
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn, TypeVar

import torch

T = TypeVar("T")


class TimedOut(Exception):
    """The work was still going at its deadline."""


class Crashed(Exception):
    """Its process died. The message says how."""


class Raised(Exception):
    """The work raised an exception, whose text this has."""


@dataclass(frozen=True)
class _End:
    error: str | None = None
    traceback: str = ""


def _leave_the_script_behind(seconds: float) -> None:
    """The child prints nothing, runs none of the script's handlers, and cannot outlive its time."""
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    signal.alarm(math.ceil(seconds) + 1)
    faulthandler.disable()
    sys.settrace(None)
    sys.setprofile(None)
    sys.stdout = sys.stderr = nowhere = open(os.devnull, "w")  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(nowhere.fileno(), descriptor)
    logging.disable()
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # OpenMP's threads do not survive a fork.
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)


def _work(work: Callable[[], Iterable[object]], pipe: Connection, seconds: float) -> NoReturn:
    try:
        _leave_the_script_behind(seconds)
        for item in work():
            pipe.send_bytes(pickle.dumps(item))
        pipe.send(_End())
    except BaseException as error:
        pipe.send(_End(f"{type(error).__name__}: {error}", traceback.format_exc()))
    finally:
        posix._exit(0)


def _how_it_died(child: int) -> str:
    with contextlib.suppress(ChildProcessError, ValueError):
        return signal.Signals(-os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])).name
    return "an exit"


def in_fork(work: Callable[[], Iterable[T]], seconds: float) -> Iterator[T]:
    """The items of `work()`, as a child finds them. Raises TimedOut, Crashed or Raised."""
    deadline = time.monotonic() + seconds
    reader, writer = Pipe(duplex=False)
    if (child := os.fork()) == 0:
        reader.close()
        _work(work, writer, seconds)
    writer.close()
    is_alive = True
    try:
        while reader.poll(max(0, deadline - time.monotonic())):
            try:
                item = reader.recv()
            except (EOFError, OSError):
                is_alive = False
                raise Crashed(_how_it_died(child)) from None
            if not isinstance(item, _End):
                yield item
            elif item.error is None:
                return
            else:
                raise Raised(item.error) from RuntimeError(item.traceback)
        raise TimedOut
    finally:
        reader.close()
        if is_alive:
            # The script may reap children of its own accord.
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
