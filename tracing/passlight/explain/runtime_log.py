"""Reads what the runtime's C++ logged: its failed checks, their values, and what was running."""

import re
from dataclasses import dataclass

from passlight.graphs.ops import kernel_name

_LINE = re.compile(r"\[([\w./-]+):(\d+)\] (.*)")
_CHECK = re.compile(r"Check failed \((.*?)\)(?:: ?(.*))?$")
_FATAL = re.compile(r"In function (.*?)\(\), assert failed \((.*?)\)(?:: ?(.*))?$")
_KERNEL_FAILED = re.compile(
    r"KernelCall failed at instruction \d+:(\d+) in operator ([\w:]+)\.(\w*)"
)
_DELEGATE_FAILED = re.compile(r"CALL_DELEGATE execute failed at instruction (\d+)")
_INIT_FAILED = re.compile(r"Init failed for backend (\w+)")
# A tensor's shape or order is logged one item a line.
_ITEM = re.compile(r"\s*(\w+)\((\d+)\): (-?\d+)$")
_NOISE = ("cpuinfo", "threadpool", "method.cpp")
_PLAINER = (
    (r"indices_ptr\[\d+\] (-?\d+) >= weight.size\(0\) (\d+)", r"index \1 in a table of \2 rows"),
    (r"indices_ptr\[\d+\] (-\d+) < 0", r"index \1 is negative"),
    (r".*index (-?\d+) must be in range \[0, (\d+)\)", r"index \1 in a table of \2 rows"),
)
FATAL_MARK = "assert failed"


@dataclass(frozen=True)
class KernelCheck:
    """A check in the runtime's C++ that failed."""

    file: str
    line: int
    condition: str
    message: str
    function: str | None = None
    """Only a check that aborts the process names its own."""

    def words(self) -> str:
        """What it found. A check with no message has only its condition to show."""
        for pattern, plainer in _PLAINER:
            if found := re.search(pattern, self.message):
                return f"{found.expand(plainer)} ({self.message})"
        return self.message or f"the check `{self.condition}` failed"


def _joined(lines: list[str]) -> str:
    """Such as `Expected …, but got dim order (0, 2, 1, 3)`."""
    items = [found for line in lines if (found := _ITEM.match(line))]
    words = [line.strip() for line in lines if not _ITEM.match(line)]
    if items:
        words.append(f"{items[0][1].replace('_', ' ')} ({', '.join(item[3] for item in items)})")
    return " ".join(words)


def kernel_checks(log: str) -> list[KernelCheck]:
    """The failed checks, innermost first. One with no message gets the lines just before it."""
    checks = []
    before = list[str]()
    for file, line, message in _LINE.findall(log):
        if fatal := _FATAL.match(message.strip()):
            checks.append(KernelCheck(file, int(line), fatal[2], fatal[3] or "", fatal[1]))
        elif check := _CHECK.match(message.strip()):
            said = (check[2] or "").strip() or _joined(before)
            checks.append(KernelCheck(file, int(line), check[1], said))
        elif not file.startswith(_NOISE):
            before.append(message)
            continue
        before = []
    return checks


def logged_reason(log: str) -> str:
    """The innermost failed check that says anything, or else the first lines of the log."""
    checks = kernel_checks(log)
    if checks:
        return next((each for each in checks if each.message), checks[0]).words()
    logged = [message.strip() for file, _, message in _LINE.findall(log) if "cpuinfo" not in file]
    return "; ".join([line for line in logged if not _DELEGATE_FAILED.match(line)][:2])


def failed_kernel(log: str) -> tuple[int, str] | None:
    """The instruction and the name of the kernel that the log blames."""
    found = _KERNEL_FAILED.search(log)
    return (int(found[1]), kernel_name(found[2], found[3])) if found else None


def failed_delegate(log: str) -> int | None:
    """The instruction of the delegate call that the log blames."""
    found = _DELEGATE_FAILED.search(log)
    return int(found[1]) if found else None


def failed_backend(log: str) -> str | None:
    """The backend that could not load one of its delegates."""
    found = _INIT_FAILED.search(log)
    return found[1] if found else None


def has_run(log: str) -> bool:
    """Whether the call failed in an instruction, and not before its first."""
    return failed_kernel(log) is not None or failed_delegate(log) is not None
