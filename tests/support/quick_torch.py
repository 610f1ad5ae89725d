"""Spares the tests work that torch repeats to no effect: a third of the time of a small lowering.

Nothing here changes a result, and ExecuTorch is left alone. `--plain-torch` switches it off, as
the second tier of tests does. The survey and the benchmarks also run on torch as it is.
"""

import gc
import hashlib
import inspect
import os
import typing

import torch._ops
from torch._export import utils
from torch.export import decomp_utils, exported_program

OFF = "TESTS_USE_PLAIN_TORCH"
"""The variable by which `--plain-torch` reaches the servers that scripts are forked from."""

_KNOWN_SOURCE = "452a1bee18f159dc"


def _check_that_torch_is_unchanged():
    """The patches are known to be harmless only for the code that they were written against."""
    patched = (
        utils._materialize_cpp_cia_ops,
        utils._collect_all_valid_cia_ops,
        utils._collect_all_valid_cia_ops_for_namespace,
        torch._ops.OperatorBase.py_impl,
    )
    source = "".join(map(inspect.getsource, patched))
    digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    assert digest == _KNOWN_SOURCE, (
        f"torch has changed code that {__file__} patches. Check the patches against it, and then "
        f"set _KNOWN_SOURCE to {digest!r}. Until then, run pytest with --plain-torch."
    )


def _scan_the_dispatcher_once_for_each_table():
    """To list the ops that decompose, torch scans the whole dispatcher again for each namespace."""
    scan, collect = utils._materialize_cpp_cia_ops, utils._collect_all_valid_cia_ops

    def collect_after_one_scan():
        scan()
        return collect()

    utils._materialize_cpp_cia_ops = lambda: None
    for caller in (decomp_utils, exported_program):
        caller._collect_all_valid_cia_ops = collect_after_one_scan


def install():
    """Patches torch, unless that is switched off. Call it once, after the imports."""
    # The cycle collector need not walk the imported modules again.
    gc.freeze()
    if os.environ.get(OFF):
        return
    _check_that_torch_is_unchanged()
    _scan_the_dispatcher_once_for_each_table()
    # `py_impl` evaluates two annotations for each op of each table, and only `typing` caches them.
    torch._ops.Callable = typing.Callable
