"""Executes a program that came with no script, for `passlight profile --run`.

The command works out an `Order` without torch. This module, run as a traced script, carries it out.
"""

import dataclasses
import importlib
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from passlight import text
from passlight.errors import InputError, nearest
from passlight.readers import containers, plans, pte, schemas
from passlight.readers.anatomy import Anatomy
from passlight.readers.flatbuffers import Table

_KERNEL_MODULES = {
    "quantized_decomposed": "executorch.kernels.quantized",
    "llama": "executorch.extension.llm.custom_ops.custom_ops",
}
Shapes = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Order:
    """What to execute."""

    path: str
    method: str
    shapes: Shapes
    """Of the first input tensors. The others have their largest, or a bundle's."""
    calls: int
    data_path: str | None

    def as_text(self) -> str:
        """As the script's one argument."""
        return json.dumps(dataclasses.asdict(self))


def chosen_method(anatomy: Anatomy, wanted: str | None) -> str:
    """The one that was asked for, or else `forward`, or else the only one that computes."""
    names = [plan.name for plan in anatomy.plans]
    if wanted is not None and wanted not in names:
        raise InputError(f"there is no method {wanted!r}; did you mean {nearest(wanted, names)!r}?")
    computing = [name for name in names if name not in anatomy.constants]
    if wanted is None and "forward" not in names and len(computing) != 1:
        raise InputError(f"pick one of {text.some(computing or names, 8)} with --method")
    return wanted or ("forward" if "forward" in names else computing[0])


def chosen_shapes(anatomy: Anatomy, method: str, given: str | None) -> Shapes:
    """From `1x100,1`, or from `[1, 100], [1]` as the reports print it."""
    if not given:
        return []
    listed = re.findall(r"\[(.*?)\]", given) or given.split(",")
    if not all(re.fullmatch(r"(\s*\d{1,9}\s*[x,]?)*", each) for each in listed):
        raise InputError(f"--shape: {given!r} is no list of shapes, such as 1x100,1")
    shapes = [list(map(int, re.findall(r"\d+", each))) for each in listed]
    assert anatomy.program is not None
    tensors = list(filter(None, anatomy.program.methods[method].inputs))
    if len(shapes) > len(tensors):
        raise InputError(f"--shape: {method} takes {text.plural(len(tensors), 'tensor')}")
    for shape, tensor in zip(shapes, tensors, strict=False):
        pairs = list(zip(shape, tensor.sizes, strict=False))
        fits = all(size <= most if tensor.dynamic else size == most for size, most in pairs)
        if len(shape) != len(tensor.sizes) or not fits:
            limit = "at most " if tensor.dynamic else ""
            raise InputError(
                f"--shape: {shape} does not suit an input of {limit}{list(tensor.sizes)}"
            )
    return shapes


def _in_order(torch: Any, flat: Any, sizes: Sequence[int], dim_order: Sequence[int]) -> Any:
    order = list(dim_order) or list(range(len(sizes)))
    return flat.reshape([sizes[dim] for dim in order]).permute(
        [order.index(d) for d in range(len(order))]
    )


def _generated(torch: Any, tensor: pte.Tensor, sizes: Sequence[int]) -> Any:
    """Whole numbers are 0, since they may be indexes or positions."""
    dtype, count = getattr(torch, tensor.dtype or "float32"), torch.Size(sizes).numel()
    if dtype.is_floating_point:
        flat = torch.randn(count).to(dtype)
    else:
        flat = torch.full([count], dtype is torch.bool, dtype=dtype)
    return _in_order(torch, flat, sizes, tensor.dim_order)


def _bundled(torch: Any, value: Table) -> Any:
    if value.kind != "Tensor":
        return value[f"{value.kind.lower()}_val"]
    start, count = value.span("data")
    dtype = getattr(torch, schemas.DTYPES[value["scalar_type"]][0])
    data = bytearray(value.buffer.data[start : start + count])
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return _in_order(torch, flat, value["sizes"], value["dim_order"])


def _input_sets(torch: Any, file: containers.Container, order: Order) -> list[list[Any]]:
    suites = file.bundle["method_test_suites"] if file.bundle and not order.shapes else ()
    cases = [
        case
        for each in suites
        if each["method_name"] == order.method
        for case in each["test_cases"]
    ]
    if cases:
        return [[_bundled(torch, each["val"]) for each in case["inputs"]] for case in cases]
    plan = next(each for each in plans.plans_in(file, {}) if each.name == order.method)
    shapes, values = iter(order.shapes), (plan.values[index] for index in plan.inputs)
    return [
        [
            _generated(torch, v, next(shapes, v.sizes)) if isinstance(v, pte.Tensor) else v
            for v in values
        ]
    ]


def carry_out(order: Order) -> None:
    """Loads the kernels that the program needs, and makes the calls."""
    torch, runtime = map(importlib.import_module, ("torch", "executorch.runtime"))
    torch.manual_seed(0)
    with containers.mapped(Path(order.path)) as source:
        file = containers.open_container(source, order.path)
        inputs, operators = (
            _input_sets(torch, file, order),
            pte.program_in(file).methods[order.method].operators,
        )
        program = source[file.root.buffer.start : file.end] if file.bundle else order.path
    for namespace, module in _KERNEL_MODULES.items():
        if any(each.startswith(f"{namespace}::") for each in operators):
            importlib.import_module(module)
    options = {"data_path": order.data_path} if order.data_path else {}
    loaded = runtime.Runtime.get().load_program(program, **options)
    method = loaded.load_method(order.method)
    for number in range(order.calls):
        method.execute(inputs[number % len(inputs)])


if __name__ == "__main__":
    carry_out(Order(**json.loads(sys.argv[1])))
