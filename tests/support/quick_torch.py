"""Spares the tests work that torch repeats to no effect: a third of the time of a small lowering.

Nothing here changes a result, and ExecuTorch is left alone. Scripts in a new interpreter,
the survey and the benchmarks run on torch as it is.
"""

import gc
import typing

import torch._ops
from torch._export import utils
from torch.export import decomp_utils, exported_program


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
    """Call it once, after the imports."""
    _scan_the_dispatcher_once_for_each_table()
    # `py_impl` evaluates two annotations for each op of each table, and only `typing` caches them.
    torch._ops.Callable = typing.Callable
    # The cycle collector need not walk the imported modules again.
    gc.freeze()
