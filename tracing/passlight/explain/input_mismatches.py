"""Holds a call's inputs against all that was exported.

The runtime checks only their number, dtypes, ranks and upper bounds. It takes a size under a lower
bound, sizes that should agree and do not, and a tensor in another layout, and gives wrong numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from passlight import text
from passlight.events import Place
from passlight.events.common import NOWHERE
from passlight.explain.guards import broken_guard
from passlight.explain.reason_codes import ReasonCode, saved_reason_code
from passlight.graphs.dynamic_sizes import DynamicSize
from passlight.graphs.signatures import Signature
from passlight.graphs.tensors import dtype_name, is_tensor, layout_name, tensor_info, tensors_in
from passlight.readers.pte import ProgramTensor
from passlight.store.demands import Demands

_OF_LAYOUTS = (
    ReasonCode.LAYOUT_CONTIGUOUS,
    ReasonCode.LAYOUT_CHANNELS_LAST,
    ReasonCode.ODD_EXAMPLE,
)
_OF_SIZES = (ReasonCode.STATIC_SHAPE, ReasonCode.UPPER_BOUND)


@dataclass(frozen=True)
class InputSpecs:
    """The inputs that a method takes, as its `.pte` and its source map describe them."""

    tensors: Sequence[ProgramTensor | None]
    sizes: Sequence[DynamicSize] = ()
    demands: Demands | None = None
    """None without a source map."""

    def label(self, index: int) -> str:
        """Returns what a message calls an input, with its name in the model if that is known."""
        signature = self.demands.signature if self.demands else Signature()
        return signature.input_label(index)


@dataclass(frozen=True)
class InputProblem:
    """One way in which the inputs are not as exported. `code` is the reason code."""

    code: ReasonCode
    reason: str
    place: Place = NOWHERE

    @property
    def is_layout(self) -> bool:
        """Whether the problem is about the order of a tensor's elements in memory."""
        return self.code in _OF_LAYOUTS


def _wrong_tensor(spec: ProgramTensor, shape: tuple[int, ...], dtype: str) -> ReasonCode | None:
    """Returns the reason code, if the runtime refuses this tensor."""
    if spec.dtype and dtype != spec.dtype:
        return ReasonCode.INPUT_DTYPE
    if not spec.dynamic and shape != spec.sizes:
        return ReasonCode.STATIC_SHAPE
    if len(shape) != len(spec.sizes):
        return ReasonCode.INPUT_RANK
    if any(size > bound for size, bound in zip(shape, spec.sizes, strict=True)):
        return ReasonCode.UPPER_BOUND
    return None


def what_it_wants(spec: ProgramTensor, code: ReasonCode) -> str:
    """Says what an input must be, and begins with the part that the reason code is about."""
    return {
        ReasonCode.INPUT_DTYPE: f"the dtype {spec.dtype} and shape {spec.sizes}",
        ReasonCode.STATIC_SHAPE: f"the static shape {spec.sizes} and dtype {spec.dtype}",
        ReasonCode.INPUT_RANK: f"the rank {len(spec.sizes)} and dtype {spec.dtype}",
        ReasonCode.UPPER_BOUND: f"the upper bound {spec.sizes} and dtype {spec.dtype}",
    }[code]


def what_it_takes(specs: InputSpecs) -> str:
    """Says how many inputs the method takes, with their names if those are known."""
    takes = f"the method takes {text.plural(len(specs.tensors), 'input')}"
    if specs.demands and specs.demands.signature.inputs:
        takes += f" ({text.some(specs.demands.signature.inputs, 8)})"
    return takes


def refused_tensor(
    specs: InputSpecs, index: int, shape: tuple[int, ...], dtype: str
) -> InputProblem | None:
    """Says why the runtime refuses a tensor of this shape and dtype as one input, if it does."""
    spec = specs.tensors[index]
    if spec is None or (code := _wrong_tensor(spec, shape, dtype)) is None:
        return None
    if code == ReasonCode.UPPER_BOUND and (shrunk := _shrunk_size(specs, index, shape)):
        return shrunk
    fixed = list(_fixed_sizes(specs, index, spec, shape)) if code in _OF_SIZES else []
    # Where every size is static, and was meant to be, the whole shape says more.
    if fixed and (code == ReasonCode.UPPER_BOUND or fixed[0].code != ReasonCode.STATIC_SHAPE):
        return fixed[0]
    wanted = what_it_wants(spec, code)
    return InputProblem(code, f"{specs.label(index)} has {wanted}, but got {shape} {dtype}")


def refused_problem(specs: InputSpecs, inputs: Sequence[Any]) -> InputProblem | None:
    """Finds the input that the runtime refuses, for which it gives only an error code."""
    if len(inputs) != len(specs.tensors):
        reason = f"{what_it_takes(specs)}, but got {len(inputs)}"
        return InputProblem(ReasonCode.INPUT_COUNT, reason)
    for index, (spec, given) in enumerate(zip(specs.tensors, inputs, strict=True)):
        if spec is None:
            continue
        if not is_tensor(given):
            reason = f"{specs.label(index)} must be a tensor, but got {type(given).__name__}"
            return InputProblem(ReasonCode.INPUT_TYPE, reason)
        if problem := refused_tensor(specs, index, tuple(given.shape), dtype_name(given.dtype)):
            return problem
    return None


def _is_dynamic(specs: InputSpecs, index: int, dim: int) -> bool:
    """Says whether a dimension is dynamic. Without a source map, any dimension may be."""
    return specs.demands is None or any(
        (size.input, size.dim) == (index, dim) for size in specs.sizes
    )


def _shrunk_size(specs: InputSpecs, index: int, shape: Sequence[int]) -> InputProblem | None:
    """Finds a dimension that is over a bound which compiling lowered."""
    for size in specs.demands.shrunk if specs.demands else ():
        if size.input == index and shape[size.dim] > size.high:
            reason = (
                f"dimension {size.dim} of {specs.label(index)} is {shape[size.dim]}, but "
                f"compiling lowered its bound from {size.asked} to {size.high}"
            )
            return InputProblem(ReasonCode.BOUND_SHRUNK, reason, size.place)
    return None


def _fixed_sizes(
    specs: InputSpecs, index: int, spec: ProgramTensor, shape: Sequence[int]
) -> Iterator[InputProblem]:
    """Yields a problem for each static dimension that the input has another size in."""
    for dim, (size, exported) in enumerate(zip(shape, spec.sizes, strict=False)):
        if size != exported and not _is_dynamic(specs, index, dim):
            reason = (
                f"dimension {dim} of {specs.label(index)} is {size}, but is fixed at {exported}"
            )
            meant_dynamic = specs.demands.fixed if specs.demands else ()
            fixed = next(
                (entry for entry in meant_dynamic if (entry.input, entry.dim) == (index, dim)), None
            )
            if fixed is None:
                yield InputProblem(ReasonCode.STATIC_SHAPE, reason)
            else:
                reason += ", though it was marked dynamic"
                yield InputProblem(saved_reason_code(fixed.code), reason, fixed.place)


def _formula(size: DynamicSize) -> str:
    scaled = size.name if size.scale == 1 else f"{size.scale}*{size.name}"
    if size.offset:
        return f"{scaled}{size.offset:+}"
    return scaled


def _dynamic_sizes(specs: InputSpecs, inputs: Sequence[Any]) -> Iterator[InputProblem]:
    """Yields a problem for each dynamic size that its `Dim` does not allow."""
    settled: dict[str, tuple[int, str]] = {}
    for size in specs.sizes:
        given = inputs[size.input].shape[size.dim]
        where = f"dimension {size.dim} of {specs.label(size.input)} is {given}"
        value, remainder = divmod(given - size.offset, size.scale)
        if remainder:
            reason = f"{where}, but was exported as {_formula(size)}, which cannot be that"
            yield InputProblem(ReasonCode.DERIVED_SIZE, reason)
            continue
        first, first_where = settled.setdefault(size.name, (value, where))
        if value != first:
            reason = f"{where}, but was exported as {_formula(size)}; {size.name} is {first}, since"
            yield InputProblem(ReasonCode.SIZES_DISAGREE, f"{reason} {first_where}")
        # torch itself lets 0 and 1 through where the bound is the 2 that export assumes.
        elif value < size.low and size.low > 2:
            reason = f"{where}, but was exported as {_formula(size)} with {size.name} at least"
            yield InputProblem(ReasonCode.LOWER_BOUND, f"{reason} {size.low}")


def _layout(label: str, spec: ProgramTensor, given: Any) -> Iterator[InputProblem]:
    """Yields a problem if the input is laid out in memory otherwise than the runtime reads it."""
    order = tensor_info(given).dim_order
    # The place of a dimension of size 1 makes no difference.
    given_order = [dim for dim in order if given.shape[dim] > 1]
    exported_order = [dim for dim in spec.dim_order if given.shape[dim] > 1]
    exported = layout_name(spec.dim_order)
    if exported_order == sorted(exported_order):
        code = ReasonCode.LAYOUT_CONTIGUOUS
    elif exported == "channels_last" and len(order) == 4:
        code = ReasonCode.LAYOUT_CHANNELS_LAST
    else:
        reason = f"{label} was exported from an example with {exported}, which no call can pass"
        yield InputProblem(ReasonCode.ODD_EXAMPLE, reason)
        return
    if given_order != exported_order:
        reason = f"{label} is {layout_name(order)}, but was exported {exported}"
        yield InputProblem(code, f"{reason}, and the runtime reads its bytes as that")
    elif code == ReasonCode.LAYOUT_CONTIGUOUS and not given.is_contiguous():
        yield InputProblem(code, f"{label} is a view whose elements are not side by side")


def unnoticed_problems(
    specs: InputSpecs | None, inputs: Sequence[Any] | None
) -> list[InputProblem]:
    """Lists what is wrong with inputs that pass the runtime's own checks."""
    if specs is None or inputs is None or refused_problem(specs, inputs):
        return []
    problems = list(_dynamic_sizes(specs, inputs))
    if problems and specs.demands and (broken := broken_guard(specs.demands.guards, inputs)):
        problems[0] = replace(problems[0], place=broken[1])
    for index, (spec, given) in enumerate(zip(specs.tensors, inputs, strict=True)):
        if spec is not None and tensors_in(given):
            problems += [
                *_fixed_sizes(specs, index, spec, given.shape),
                *_layout(specs.label(index), spec, given),
            ]
    return problems
