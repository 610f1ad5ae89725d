"""Executes a program that came with no script, for `passlight profile --run`.

The command works out an `Order` without torch. This module, run as a traced script, carries it out.
"""

import dataclasses
import functools
import importlib
import json
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from passlight import text
from passlight.compat.executorch import KERNEL_MODULES, load_with_data_file, loads_data_files
from passlight.errors import InputError, nearest
from passlight.readers import containers, plans, pte, schemas
from passlight.readers.anatomy import Anatomy
from passlight.readers.flatbuffers import FlatTable

Shapes = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Order:
    """The program and method to execute, with the input shapes and the number of calls."""

    path: str
    method: str
    shapes: Shapes
    """The shapes of the first input tensors. The rest get their largest shape, or a bundle's."""
    calls: int
    data_path: str | None

    def as_text(self) -> str:
        """Serializes the order, to be passed as the script's only argument."""
        return json.dumps(dataclasses.asdict(self))


def chosen_method(anatomy: Anatomy, wanted: str | None) -> str:
    """Returns the method that was asked for, or else `forward`, or the only one that computes."""
    names = [plan.name for plan in anatomy.plans]
    if wanted is not None:
        if wanted not in names:
            raise InputError(
                f"there is no method {wanted!r}; did you mean {nearest(wanted, names)!r}?"
            )
        return wanted
    if "forward" in names:
        return "forward"
    computing = [name for name in names if name not in anatomy.constants]
    if len(computing) != 1:
        raise InputError(f"pick one of {text.some(computing or names, 8)} with --method")
    return computing[0]


def _check_fits(shape: Sequence[int], tensor: pte.ProgramTensor) -> None:
    """Raises InputError unless the input accepts a tensor of this shape."""
    if not tensor.dynamic:
        if list(shape) != list(tensor.sizes):
            raise InputError(f"--shape: {shape} does not suit an input of {list(tensor.sizes)}")
        return
    is_within = all(size <= most for size, most in zip(shape, tensor.sizes, strict=False))
    if len(shape) != len(tensor.sizes) or not is_within:
        raise InputError(f"--shape: {shape} does not suit an input of at most {list(tensor.sizes)}")


def chosen_shapes(anatomy: Anatomy, method: str, given: str | None) -> Shapes:
    """Parses `--shape`, written as `1x100,1` or `[1, 100], [1]`, and checks it against
    the inputs.
    """
    if not given:
        return []
    listed = re.findall(r"\[(.*?)\]", given) or given.split(",")
    if not all(re.fullmatch(r"(\s*\d{1,9}\s*[x,]?)*", words) for words in listed):
        raise InputError(f"--shape: {given!r} is no list of shapes, such as 1x100,1")
    shapes = [list(map(int, re.findall(r"\d+", words))) for words in listed]
    assert anatomy.program is not None
    tensors = list(filter(None, anatomy.program.methods[method].inputs))
    if len(shapes) > len(tensors):
        raise InputError(f"--shape: {method} takes {text.plural(len(tensors), 'tensor')}")
    for shape, tensor in zip(shapes, tensors, strict=False):
        _check_fits(shape, tensor)
    return shapes


def _in_order(flat: Any, sizes: Sequence[int], dim_order: Sequence[int]) -> object:
    """Reshapes a flat torch tensor to `sizes`, with its memory laid out in `dim_order`."""
    order = list(dim_order) or list(range(len(sizes)))
    as_stored = flat.reshape([sizes[dim] for dim in order])
    return as_stored.permute([order.index(dim) for dim in range(len(order))])


def _generated(torch: ModuleType, tensor: pte.ProgramTensor, sizes: Sequence[int]) -> object:
    """Makes up an input. Floats are random, and integers are 0 because they may be indexes."""
    dtype = getattr(torch, tensor.dtype or "float32")
    count = torch.Size(sizes).numel()
    if dtype.is_floating_point:
        flat = torch.randn(count).to(dtype)
    else:
        flat = torch.full([count], dtype is torch.bool, dtype=dtype)
    return _in_order(flat, sizes, tensor.dim_order)


def _bundled(torch: ModuleType, value: FlatTable) -> object:
    """Converts one input of a bundled test case to a tensor or a scalar."""
    if value.kind != "Tensor":
        return value[f"{value.kind.lower()}_val"]
    start, count = value.span("data")
    dtype = getattr(torch, schemas.DTYPES[value["scalar_type"]][0])
    data = bytearray(value.buffer.data[start : start + count])
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return _in_order(flat, value["sizes"], value["dim_order"])


def _bundled_inputs(torch: ModuleType, bundle: FlatTable, method: str) -> list[list[object]]:
    """Returns the inputs of each test case that a `.bpte` holds for the method."""
    input_sets = []
    for suite in bundle["method_test_suites"]:
        if suite["method_name"] == method:
            for case in suite["test_cases"]:
                input_sets.append([_bundled(torch, value["val"]) for value in case["inputs"]])
    return input_sets


def _input_sets(torch: ModuleType, file: containers.Container, order: Order) -> list[list[object]]:
    """Returns the inputs to call the method with: a bundle's own, or else one made-up set."""
    if file.bundle and not order.shapes:
        bundled = _bundled_inputs(torch, file.bundle, order.method)
        if bundled:
            return bundled
    plan = next(plan for plan in plans.plans_in(file, {}) if plan.name == order.method)
    shapes = iter(order.shapes)
    inputs: list[object] = []
    for index in plan.inputs:
        value = plan.values[index]
        if isinstance(value, pte.ProgramTensor):
            inputs.append(_generated(torch, value, next(shapes, value.sizes)))
        else:
            inputs.append(value)
    return [inputs]


def _loaded(runtime: ModuleType, program: str | bytes, order: Order) -> Callable[[Any], object]:
    """Loads the method, with its `.ptd` file if it has one, and returns what executes it."""
    if order.data_path and not loads_data_files():
        module = load_with_data_file(order.path, order.data_path)
        return functools.partial(module.run_method, order.method)
    options = {"data_path": order.data_path} if order.data_path else {}
    loaded = runtime.Runtime.get().load_program(program, **options)
    method = loaded.load_method(order.method)
    # A method does not keep its program alive.
    return lambda inputs: (method.execute(inputs), loaded)


def carry_out(order: Order) -> None:
    """Loads the kernels that the program needs, and makes the calls."""
    torch = importlib.import_module("torch")
    runtime = importlib.import_module("executorch.runtime")
    torch.manual_seed(0)
    with containers.mapped(Path(order.path)) as source:
        file = containers.open_container(source, order.path)
        inputs = _input_sets(torch, file, order)
        operators = pte.program_in(file).methods[order.method].operators
        program = source[file.root.buffer.start : file.end] if file.bundle else order.path
    for namespace, module in KERNEL_MODULES.items():
        if any(operator.startswith(f"{namespace}::") for operator in operators):
            importlib.import_module(module)
    execute = _loaded(runtime, program, order)
    for number in range(order.calls):
        execute(inputs[number % len(inputs)])


if __name__ == "__main__":
    from passlight.replaying import replay_delegates

    given = Order(**json.loads(sys.argv[1]))
    carry_out(given)
    replay_delegates(Path(given.path), given.method)
