"""Says what a runtime error code meant, from the program, its inputs and the native log."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

from passlight import text
from passlight.explain.failures import Explanation, summary_of
from passlight.graphs.ops import kernel_name
from passlight.graphs.tensors import dtype_name, is_tensor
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
        kernels = {kernel_name(*name.partition(".")[::2]) for name in operators}
        return cls(kernels, set(backends))


@dataclass(frozen=True)
class KernelCheck:
    file: str
    line: int
    condition: str
    message: str


def kernel_checks(log: str) -> list[KernelCheck]:
    return [
        KernelCheck(file, int(line), check[1], (check[2] or "").strip())
        for file, line, message in _LOG_LINE.findall(log)
        if (check := _CHECK.match(message.strip()))
    ]


def _step_fields(index: int, name: str, steps: Sequence[InstructionSource]) -> dict[str, Any]:
    fields = dict(steps[index].fields) if index < len(steps) else {}
    return fields | {"op": fields.pop("edge_op", name)}


def missing_from(
    registry: Registry, method: Method, steps: Sequence[InstructionSource]
) -> Iterator[Explanation]:
    """Each backend and kernel that the method needs and the runtime lacks."""
    for backend in sorted(method.delegates().keys() - registry.backends):
        present = ", ".join(sorted(registry.backends)) or "none"
        yield Explanation(f"the program needs the backend {backend}; this runtime has {present}")
    seen = set(registry.kernels)
    for index, instruction in enumerate(method.instructions):
        if instruction.name and instruction.delegate_index is None and instruction.name not in seen:
            seen.add(instruction.name)
            reason = f"this runtime has no kernel for {instruction.name}"
            yield Explanation(reason, _step_fields(index, instruction.name, steps))


def _wrong_input(method: Method, inputs: Sequence[Any]) -> str | None:
    if len(inputs) != len(method.inputs):
        return f"the method takes {text.plural(len(method.inputs), 'input')}, but got {len(inputs)}"
    for index, (spec, given) in enumerate(zip(method.inputs, inputs, strict=True)):
        if spec is None:
            continue
        if not is_tensor(given):
            return f"input {index} must be a tensor, but got {type(given).__name__}"
        shape, dtype = tuple(given.shape), dtype_name(given.dtype)
        if spec.dtype and dtype != spec.dtype:
            wanted = f"the dtype {spec.dtype} and shape {spec.sizes}"
        elif not spec.dynamic and shape != spec.sizes:
            wanted = f"the static shape {spec.sizes} and dtype {spec.dtype}"
        elif len(shape) != len(spec.sizes):
            wanted = f"the rank {len(spec.sizes)} and dtype {spec.dtype}"
        elif any(size > bound for size, bound in zip(shape, spec.sizes, strict=True)):
            wanted = f"the upper bound {spec.sizes} and dtype {spec.dtype}"
        else:
            continue
        return f"input {index} has {wanted}, but got {shape} {dtype}"
    return None


def failed_instruction(log: str, steps: Sequence[InstructionSource]) -> dict[str, Any] | None:
    """The op and the model line of the instruction that the log blames."""
    if kernel := _KERNEL_FAILED.search(log):
        return _step_fields(int(kernel[1]), kernel_name(kernel[2], kernel[3]), steps)
    return {} if _DELEGATE_FAILED.search(log) else None


def explain_runtime(
    error: BaseException,
    log: str,
    registry: Registry,
    method: Method | None,
    steps: Sequence[InstructionSource],
    inputs: Sequence[Any] | None,
) -> Explanation:
    found = _CODE.search(str(error))
    code = CODES.get(int(found[1], 16)) if found else None
    lead = f"{code} (0x{found[1]}): " if found and code else ""
    fields = failed_instruction(log, steps)
    missing = list(missing_from(registry, method, steps)) if method else []
    checks = [f"{check.message} (check: {check.condition})" for check in kernel_checks(log)]
    logged = [line[2].strip() for line in _LOG_LINE.findall(log) if "cpuinfo" not in line[0]]
    wrong_input = _wrong_input(method, inputs) if method and inputs is not None else None
    if missing and fields is None:
        reason, fields = "; ".join(each.reason for each in missing[:5]), missing[0].fields
    elif wrong_input:
        reason = wrong_input
    else:
        reason = "; ".join(checks[:2] or logged[:2]).strip() or summary_of(error)
    return Explanation(lead + reason, {"error_code": code, **(fields or {})})
