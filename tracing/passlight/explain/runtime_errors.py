"""Says what a runtime error code meant, from the program, its inputs and the native log."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Literal

from passlight.events import Place
from passlight.events.common import NOWHERE
from passlight.explain.failures import Explanation, summary_of
from passlight.explain.hints import Problem
from passlight.explain.inputs import InputSpecs, refused_problem, unnoticed_problems
from passlight.graphs.ops import kernel_name
from passlight.readers.pte import Method
from passlight.store.sourcemap import InstructionSource

CODES = {
    0x01: "Internal",
    0x02: "InvalidState",
    0x03: "EndOfMethod",
    0x04: "AlreadyLoaded",
    0x10: "NotSupported",
    0x11: "NotImplemented",
    0x12: "InvalidArgument",
    0x13: "InvalidType",
    0x14: "OperatorMissing",
    0x15: "RegistrationExceedingMaxKernels",
    0x16: "RegistrationAlreadyRegistered",
    0x20: "NotFound",
    0x21: "MemoryAllocationFailed",
    0x22: "AccessFailed",
    0x23: "InvalidProgram",
    0x24: "InvalidExternalData",
    0x25: "OutOfResources",
    0x30: "DelegateInvalidCompatibility",
    0x31: "DelegateMemoryAllocationFailed",
    0x32: "DelegateInvalidHandle",
}
_CODE = re.compile(r"0x:?([0-9a-fA-F]{1,2})\b")
_LOG_LINE = re.compile(r"\[([\w./-]+):(\d+)\] (.*)")
_CHECK = re.compile(r"Check failed \((.*?)\)(?:: ?(.*))?$")
_KERNEL_FAILED = re.compile(
    r"KernelCall failed at instruction \d+:(\d+) in operator ([\w:]+)\.(\w*)"
)
_DELEGATE_FAILED = re.compile(r"CALL_DELEGATE execute failed at instruction (\d+)")


@dataclass(frozen=True)
class Registry:
    """What a runtime was built with."""

    kernels: Set[str]
    backends: Set[str]

    @classmethod
    def of(cls, operators: Sequence[str], backends: Sequence[str]) -> "Registry":
        """From the names as the bindings give them, such as `aten::add.out`."""
        kernels = {kernel_name(*name.partition(".")[::2]) for name in operators}
        return cls(kernels, set(backends))


@dataclass(frozen=True)
class Gap:
    """A backend or a kernel that a method needs and a runtime lacks."""

    code: Literal["missing_backend", "missing_kernel"]
    name: str
    backends_present: Sequence[str] = ()
    place: Place = NOWHERE

    @property
    def problem(self) -> Problem:
        """What a hint for it is keyed on."""
        if self.code == "missing_backend":
            return Problem(self.code, backend=self.name)
        return Problem(self.code, op=self.name)

    def reason(self, runtime: str) -> str:
        """The gap in words, where `runtime` is what to call the runtime."""
        if self.code == "missing_kernel":
            return f"{runtime} has no kernel for {self.name}"
        present = ", ".join(self.backends_present) or "none"
        return f"the program needs the backend {self.name}; {runtime} has {present}"


@dataclass(frozen=True)
class KernelCheck:
    """A check in the runtime's C++ that failed."""

    file: str
    line: int
    condition: str
    message: str


def kernel_checks(log: str) -> list[KernelCheck]:
    """The failed checks in what the runtime logged."""
    return [
        KernelCheck(file, int(line), check[1], (check[2] or "").strip())
        for file, line, message in _LOG_LINE.findall(log)
        if (check := _CHECK.match(message.strip()))
    ]


def _kernel_place(index: int, kernel: str, sources: Sequence[InstructionSource]) -> Place:
    if index >= len(sources):
        return Place(op=kernel)
    return replace(sources[index].place, op=sources[index].edge_op or kernel)


def missing_from(
    registry: Registry, method: Method, sources: Sequence[InstructionSource]
) -> Iterator[Gap]:
    """Each backend and kernel that the method needs and the runtime lacks."""
    for backend in sorted(method.delegates().keys() - registry.backends):
        yield Gap("missing_backend", backend, sorted(registry.backends))
    seen = set(registry.kernels)
    for index, instruction in enumerate(method.instructions):
        if instruction.name and instruction.delegate_index is None and instruction.name not in seen:
            seen.add(instruction.name)
            place = _kernel_place(index, instruction.name, sources)
            yield Gap("missing_kernel", instruction.name, place=place)


def _wrong_input(specs: InputSpecs | None, inputs: Sequence[Any] | None) -> Explanation | None:
    if specs is None or inputs is None:
        return None
    for found in (refused_problem(specs, inputs), *unnoticed_problems(specs, inputs)):
        if found is not None:
            return Explanation(found.reason, problem=Problem(found.code))
    return None


def failed_instruction(log: str, sources: Sequence[InstructionSource]) -> Place | None:
    """The op and the model line of the instruction that the log blames. None if none had run."""
    if kernel := _KERNEL_FAILED.search(log):
        return _kernel_place(int(kernel[1]), kernel_name(kernel[2], kernel[3]), sources)
    return NOWHERE if _DELEGATE_FAILED.search(log) else None


def logged_reason(log: str) -> str:
    """The failed checks in the runtime's log, or else its first lines."""
    checks = [f"{check.message} (check: {check.condition})" for check in kernel_checks(log)]
    logged = [line[2].strip() for line in _LOG_LINE.findall(log) if "cpuinfo" not in line[0]]
    return "; ".join(checks[:2] or logged[:2]).strip()


def explain_runtime(
    error: BaseException,
    log: str,
    registry: Registry,
    method: Method | None,
    sources: Sequence[InstructionSource],
    specs: InputSpecs | None,
    inputs: Sequence[Any] | None,
) -> Explanation:
    """Explains a failed load or call: by what the runtime lacks, by the inputs, or by its log."""
    place = failed_instruction(log, sources)
    gaps = list(missing_from(registry, method, sources)) if method and place is None else []
    wrong_input = _wrong_input(specs, inputs)
    if gaps:
        reason = "; ".join(gap.reason("this runtime") for gap in gaps[:5])
        found = Explanation(reason, gaps[0].place, gaps[0].problem)
    else:
        found = wrong_input or Explanation(logged_reason(log) or summary_of(error))
        found = replace(found, place=place or NOWHERE)
    number = _CODE.search(str(error))
    if number is None or (code := CODES.get(int(number[1], 16))) is None:
        return found
    return replace(found, reason=f"{code} (0x{number[1]}): {found.reason}", error_code=code)
