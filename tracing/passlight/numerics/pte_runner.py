"""Runs a `.pte` on the real runtime, in a process of its own, since a kernel can abort."""

import contextlib
import importlib
import io
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from passlight.compat.executorch import load_methods, registered_names
from passlight.experiments.worker import Crashed, Raised, Stalled, TimedOut, in_fork
from passlight.explain.runtime_errors import Registry
from passlight.explain.runtime_log import logged_reason
from passlight.numerics.runnables import cloned
from passlight.numerics.trails import MethodCall


@dataclass(frozen=True)
class Binary:
    """A serialized program and its files of external weights, each as anything `bytes` takes."""

    program: Any
    data: Sequence[Any] = ()


class RuntimeFailed(Exception):
    """The runtime gave no outputs. The message says what it did, such as `aborts (SIGABRT)`."""

    def __init__(self, what: str, is_crash: bool) -> None:
        super().__init__(what)
        self.is_crash = is_crash


def runtime_registry() -> Registry:
    """Lists the runtime's kernels and backends, after loading the quantized kernels."""
    registered_names()
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        importlib.import_module("executorch.kernels.quantized")
    return Registry.of(*registered_names())


def dense(value: Any) -> Any:
    """A copy in a layout that the bindings take: channels-last, or else contiguous."""
    if not isinstance(value, torch.Tensor):
        return value
    is_channels_last = (
        value.dim() == 4
        and not value.is_contiguous()
        and value.is_contiguous(memory_format=torch.channels_last)
    )
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    return value.detach().clone(memory_format=layout)


def _outputs(binary: Binary, calls: Sequence[MethodCall]) -> Iterator[list[Any]]:
    sys.stderr = log = io.StringIO()
    try:
        execute = load_methods(bytes(binary.program), list(map(bytes, binary.data)))
        for call in calls:
            yield list(map(cloned, execute(call.method, list(map(dense, call.inputs)))))
    except Exception as error:
        raise RuntimeError(logged_reason(log.getvalue()) or str(error)) from None


def run_binary(binary: Binary, calls: Sequence[MethodCall], seconds: float) -> list[list[Any]]:
    """Loads the program, makes the calls, and gives their outputs. Raises RuntimeFailed."""
    try:
        return list(in_fork(lambda: _outputs(binary, calls), seconds))
    except Raised as error:
        said = " ".join(str(error).removeprefix("RuntimeError: ").split())
        raise RuntimeFailed(f"fails ({said})", is_crash=False) from None
    except Crashed as error:
        raise RuntimeFailed(f"crashes the runtime ({error})", is_crash=True) from None
    except Stalled:
        raise RuntimeFailed("hangs: it waits, and does no work", is_crash=True) from None
    except TimedOut:
        raise RuntimeFailed(
            f"hangs: it had not ended after {seconds:.0f} s", is_crash=True
        ) from None
