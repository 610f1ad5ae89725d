"""The library that is named for a kernel has it, and a selective build's list is safe to use."""

import re
from pathlib import Path

import executorch
import pytest
import torch

from passlight.explain.kernel_libraries import Library, library_of, selection_for
from tests.support import models
from tests.support.runs import cli


def names_in(library):
    """The kernels' names in one of the wheel's compiled libraries."""
    (path,) = Path(executorch.__path__[0], "lib").glob(f"{library}.*")
    pattern = rb"\0((?:aten|dim_order_ops|executorch_prim|quantized_decomposed)::[\w.]+)(?=\0)"
    return {name.decode() for name in re.findall(pattern, path.read_bytes())}


@pytest.mark.parametrize(
    ("file", "libraries"),
    [
        ("libexecutorch", {Library.BUILT_IN}),
        ("libexecutorch_kernels_optimized", {Library.PORTABLE, Library.OPTIMIZED}),
    ],
)
def test_the_wheels_kernels_are_given_their_library(file, libraries):
    assert set(map(library_of, names_in(file))) == libraries


@pytest.mark.parametrize(
    "operator", ["aten::linalg_qr.out", "quantized_decomposed::choose_qparams_per_token.out"]
)
def test_an_op_with_no_kernel_is_not_given_a_library(operator):
    shipped = names_in("libexecutorch_kernels_optimized")
    shipped |= names_in("libexecutorch_kernels_quantized")
    assert operator not in shipped and library_of(operator) is Library.OWN


def test_a_whole_library_needs_room_in_the_registry():
    notes = " ".join(selection_for(["quantized_decomposed::embedding_byte.out"]).notes)
    assert "KERNELS_QUANTIZED=ON" in notes and "-DMAX_KERNEL_NUM=" in notes
    assert not selection_for(["aten::add.out"]).notes


def test_the_list_is_never_empty():
    Path("model.pte").write_bytes(models.compiled(torch.nn.Linear(8, 2), models.ROWS))
    done = cli("ops", "model.pte", "--selective-build")
    assert done.stdout.strip() in names_in("libexecutorch_kernels_optimized")
    assert "calls no kernel" in done.stderr
