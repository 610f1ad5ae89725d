"""Holds a call's inputs against all that was exported.

The runtime checks only their number, dtypes, ranks and upper bounds. It takes a size under a lower
bound, sizes that should agree and do not, and a tensor in another layout, and gives wrong numbers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from passlight import text
from passlight.advice.dtypes import INPUT_DTYPES
from passlight.advice.input_sizes import DYNAMIC_SHAPES, LARGER_MAX, SMALLER_MIN
from passlight.events import Place
from passlight.explain.guards import broken_guard
from passlight.explain.script_lines import inputs_line
from passlight.findings import Advice, Finding, Rule, where
from passlight.graphs.dynamic_sizes import DynamicSize
from passlight.graphs.signatures import Signature
from passlight.graphs.tensors import dtype_name, is_tensor, tensors_in
from passlight.readers.pte import ProgramTensor
from passlight.rules.bound_shrunk import BOUND_SHRUNK
from passlight.rules.checks import Check
from passlight.rules.input_layout import INPUT_LAYOUT, wrong_layout
from passlight.rules.size_fixed import SIZE_FIXED
from passlight.store.demands import Demands

if TYPE_CHECKING:
    from passlight.probes.runtime.execute_step import ExecuteStep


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

    @property
    def examples_at(self) -> Place | None:
        """The script's line that made export's examples, if that is known."""
        return self.demands.examples_at if self.demands else None


def _wrong_tensor(spec: ProgramTensor, shape: tuple[int, ...], dtype: str) -> Rule | None:
    """Returns the rule by which the runtime refuses this tensor, if it does."""
    if spec.dtype and dtype != spec.dtype:
        return INPUT_DTYPE
    if not spec.dynamic and shape != spec.sizes:
        return STATIC_SHAPE
    if len(shape) != len(spec.sizes):
        return INPUT_RANK
    if any(size > bound for size, bound in zip(shape, spec.sizes, strict=True)):
        return UPPER_BOUND
    return None


def what_it_wants(spec: ProgramTensor, rule: Rule) -> str:
    """Says what an input must be, and begins with the part that the rule is about."""
    return {
        INPUT_DTYPE: f"the dtype {spec.dtype} and shape {spec.sizes}",
        STATIC_SHAPE: f"the static shape {spec.sizes} and dtype {spec.dtype}",
        INPUT_RANK: f"the rank {len(spec.sizes)} and dtype {spec.dtype}",
        UPPER_BOUND: f"the upper bound {spec.sizes} and dtype {spec.dtype}",
    }[rule]


def what_it_takes(specs: InputSpecs) -> str:
    """Says how many inputs the method takes, with their names if those are known."""
    takes = f"the method takes {text.plural(len(specs.tensors), 'input')}"
    if specs.demands and specs.demands.signature.inputs:
        takes += f" ({text.some(specs.demands.signature.inputs, 8)})"
    return takes


def refused_tensor(
    specs: InputSpecs, index: int, shape: tuple[int, ...], dtype: str
) -> Finding | None:
    """Says why the runtime refuses a tensor of this shape and dtype as one input, if it does."""
    spec = specs.tensors[index]
    if spec is None or (rule := _wrong_tensor(spec, shape, dtype)) is None:
        return None
    if rule == UPPER_BOUND and (shrunk := _shrunk_size(specs, index, shape)):
        return shrunk
    fixed = (
        list(_fixed_sizes(specs, index, spec, shape)) if rule in (STATIC_SHAPE, UPPER_BOUND) else []
    )
    # Where every size is static, and was meant to be, the whole shape says more.
    if fixed and (rule == UPPER_BOUND or fixed[0].rule != STATIC_SHAPE):
        return fixed[0]
    wanted = what_it_wants(spec, rule)
    reason = f"{specs.label(index)} has {wanted}, but got {shape} {dtype}"
    return Finding(rule, reason, made_at=None if rule is UPPER_BOUND else specs.examples_at)


def refused_problem(specs: InputSpecs, inputs: Sequence[Any]) -> Finding | None:
    """Finds the input that the runtime refuses, for which it gives only an error code."""
    if len(inputs) != len(specs.tensors):
        reason = f"{what_it_takes(specs)}, but got {len(inputs)}"
        return Finding(INPUT_COUNT, reason)
    for index, (spec, given) in enumerate(zip(specs.tensors, inputs, strict=True)):
        if spec is None:
            continue
        if not is_tensor(given):
            reason = f"{specs.label(index)} must be a tensor, but got {type(given).__name__}"
            return Finding(INPUT_TYPE, reason)
        if problem := refused_tensor(specs, index, tuple(given.shape), dtype_name(given.dtype)):
            return problem
    return None


def _is_dynamic(specs: InputSpecs, index: int, dim: int) -> bool:
    """Says whether a dimension is dynamic. Without a source map, any dimension may be."""
    return specs.demands is None or any(
        (size.input, size.dim) == (index, dim) for size in specs.sizes
    )


def _shrunk_size(specs: InputSpecs, index: int, shape: Sequence[int]) -> Finding | None:
    """Finds a dimension that is over a bound which compiling lowered."""
    for size in specs.demands.shrunk if specs.demands else ():
        if size.input == index and shape[size.dim] > size.high:
            reason = (
                f"dimension {size.dim} of {specs.label(index)} is {shape[size.dim]}, but "
                f"compiling lowered its bound from {size.asked} to {size.high}"
            )
            return Finding(BOUND_SHRUNK, reason, size.place)
    return None


def _fixed_sizes(
    specs: InputSpecs, index: int, spec: ProgramTensor, shape: Sequence[int]
) -> Iterator[Finding]:
    """Yields a finding for each static dimension that the input has another size in."""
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
                yield Finding(STATIC_SHAPE, reason, made_at=specs.examples_at)
            else:
                reason += ", though it was marked dynamic"
                made_at = specs.examples_at if fixed.size < 2 else None
                yield Finding(SIZE_FIXED, reason, fixed.place, {"how": fixed.code}, made_at=made_at)


def _dynamic_sizes(specs: InputSpecs, inputs: Sequence[Any]) -> Iterator[Finding]:
    """Yields a finding for each dynamic size that its `Dim` does not allow."""
    settled: dict[str, tuple[int, str]] = {}
    for size in specs.sizes:
        given = inputs[size.input].shape[size.dim]
        where = f"dimension {size.dim} of {specs.label(size.input)} is {given}"
        value, remainder = divmod(given - size.offset, size.scale)
        if remainder:
            reason = f"{where}, but was exported as {size.formula}, which cannot be that"
            yield Finding(INPUT_CONSTRAINT, reason, values={"breaks": "form"})
            continue
        first, first_where = settled.setdefault(size.name, (value, where))
        if value != first:
            reason = f"{where}, but was exported as {size.formula}; {size.name} is {first}, since"
            yield Finding(INPUT_CONSTRAINT, f"{reason} {first_where}", values={"breaks": "tie"})
        # torch itself lets 0 and 1 through where the bound is the 2 that export assumes.
        elif value < size.low and size.low > 2:
            reason = f"{where}, but was exported as {size.formula} with {size.name} at least"
            yield Finding(INPUT_CONSTRAINT, f"{reason} {size.low}", values={"breaks": "min"})


def unnoticed_problems(specs: InputSpecs | None, inputs: Sequence[Any] | None) -> list[Finding]:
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
                *wrong_layout(specs.label(index), spec, given),
            ]
    return problems


def problems_of_call(specs: InputSpecs | None, inputs: Sequence[Any] | None) -> list[Finding]:
    """Lists `unnoticed_problems` for the call that is running, each with a line of the script."""
    return [
        replace(problem, made_at=problem.made_at or inputs_line())
        for problem in unnoticed_problems(specs, inputs)
    ]


class UnnoticedInputs(Check):
    """Checks each new shape of input before the call, since a wrong input may crash the call.

    Each kind of problem is reported once for each method.
    """

    def before_execute(self, step: ExecuteStep) -> Iterator[Finding]:
        if not step.is_new_input:
            return
        contents = step.program.contents
        program = contents.program and contents.program.fingerprint
        for found in problems_of_call(contents.input_specs(step.method), step.inputs):
            identity = (program, step.method, found.best_advice)
            finding = replace(found, reason=f"{step.method}: {found.reason}", identity=identity)
            yield finding if finding.rule is INPUT_LAYOUT else finding.under(INPUT_CONSTRAINT)


INPUT_CONSTRAINT = Rule(
    "input_constraint",
    "An input is under a `Dim`'s minimum, is not of a derived size, or disagrees with another "
    "input. The runtime takes it all the same.",
    [
        replace(SMALLER_MIN, when=where("breaks", "min")),
        Advice(
            "derived_size", "Pad or crop the input to a size of that form.", where("breaks", "form")
        ),
        Advice(
            "sizes_disagree",
            "Pass sizes that agree, or export with a Dim for each.",
            where("breaks", "tie"),
        ),
    ],
    [UnnoticedInputs],
    seen_in="calls",
)
INPUT_COUNT = Rule("input_count", "The call has the wrong number of inputs.", seen_in="calls")
INPUT_TYPE = Rule("input_type", "An input must be a tensor, and is not.", seen_in="calls")
INPUT_RANK = Rule("input_rank", "An input has another rank than was exported.", seen_in="calls")
INPUT_DTYPE = Rule(
    "input_dtype",
    "An input has another dtype than was exported.",
    [
        Advice(
            "app_dtype",
            "Make the app's tensor with that dtype, or export with an example of the dtype that "
            "the app passes, and cast it back in forward.",
            where("platform"),
        ),
        INPUT_DTYPES,
    ],
    seen_in="calls",
)
STATIC_SHAPE = Rule(
    "static_shape",
    "An input differs in a size that was exported as static.",
    [DYNAMIC_SHAPES],
    seen_in="calls",
)
UPPER_BOUND = Rule(
    "upper_bound",
    "A size is over the `max` of its `Dim`.",
    [LARGER_MAX],
    seen_in="calls",
)
BROKEN_GUARD = Rule(
    "broken_guard",
    "The inputs fail a test that export assumed to be true.",
    "Pass inputs for which that holds, or export with more room.",
    seen_in="calls",
)
