"""The messages about a program's file, its weights and its methods."""

import re
from collections.abc import Iterable, Sequence

from passlight import text
from passlight.findings import Finding
from passlight.messages.base import FailedCall, Message, Role
from passlight.messages.runtime_log import (
    has_run,
)
from passlight.rules import runtime_failures as rules
from passlight.rules.device_failures import OUT_OF_MEMORY, WRONG_TARGET
from passlight.rules.large_arena import LARGE_ARENA
from passlight.store.demands import Demands

CUT_FILE = Message(
    "File size is too small",
    r".*?Expected file size from extended header is (\d{1,20}), .* is (\d{1,20})",
    ends_call=True,
    phase="load",
)
_COMPARE = "Compare the size and the checksum of the device's copy with those of the exported file."
OTHER_FORMAT = Message(
    "Program identifier '",
    ends_call=True,
    phase="load",
    rule=rules.BAD_FILE,
    means="the loaded file does not begin as a .pte does",
    advises="Load the file that to_executorch wrote, and not a .pt, a .ptd, a bundled program, a "
    f"Git LFS pointer or an error page. {_COMPARE}",
)
DAMAGED = Message(
    "(?:Verification failed; data may be|Program validation failed|Extended header may be corrupt|"
    r"Program data size \d+ is too small|File .{1,300}: offset \d+ \+ size \d+ > file_size_)",
    phase="load",
    rule=rules.BAD_FILE,
    means="the loaded file is cut, empty or damaged",
    advises=_COMPARE,
)
UNALIGNED = Message(
    r"Program data \w+ must be aligned to (\d+)",
    phase="load",
    rule=rules.BAD_FILE,
    means=r"the buffer that holds the program does not begin at a multiple of \1 bytes",
    advises=r"Declare the buffer with alignas(\1).",
)
NOT_OPENED = Message(
    r"Failed to open (.{1,400}?): ([A-Z][\w ]{1,60}) \(\d+\)",
    ends_call=True,
    phase="load",
    rule=rules.BAD_FILE,
    means=r"the file \1 cannot be opened: \2",
    advises="Check the path on the device, and that the app may read it. An Android asset has no "
    "path: copy it into the app's filesDir first.",
)
NOT_IN_MEMORY = Message(
    r"(?:Failed to map .{1,400}?: mmap|Reading from .{1,400}? (?:et_aligned_alloc|malloc)\(|"
    r"std::bad_alloc)",
    rule=OUT_OF_MEMORY,
    means="the process could not get the memory for the program",
    advises="Quantize the model, or export it with smaller bounds. `passlight size` and "
    "`passlight memory` say what takes the room.",
    is_likely=True,
)
OTHER_VERSION = Message(
    r"(?:Constant buffer (?:index )?\d+ (?:out of|invalid for) program|PTE file relies on the "
    r"constant_buffer path|Unknown KernelTypes value|Invalid instruction type|"
    r"Expected \d+ args received \d+)",
    phase="load",
    rule=WRONG_TARGET,
    means="the file and the runtime come from different versions of ExecuTorch",
    advises="Export with the same version of ExecuTorch as the app's runtime.",
    is_likely=True,
)
BAD_TENSOR = Message(
    "Failed parsing tensor at index", ends_call=True, role=Role.SEQUEL, phase="load"
)
NO_METHOD = Message("No method named '", r"(.*)' in program", ends_call=True)
NO_DATA_MAP = Message("external_data_map is null", ends_call=True)
NO_METADATA = Message("Failed to get metadata for key", r" (\S+)", ends_call=True)
NO_CONSTANT = Message("Failed to get constant data for key", r" (\S+)")


def missing_key(log: str) -> str | None:
    """Returns the key of the weight that the log says no loaded file has."""
    match = NO_METADATA.search(log) or NO_CONSTANT.search(log)
    return match[1] if match else None


def lacks_data(log: str) -> bool:
    """Says whether the log complains of weights that are kept apart, in any backend's words."""
    return bool(NO_DATA_MAP.search(log) or re.search("named_data_map|get constant data", log))


def bad_file(call: FailedCall) -> Finding | None:
    """Explains a failure by the file: it is damaged, plans too much memory, or lacks weights."""
    if call.file_problem and not has_run(call.log) and not isinstance(call.error, TypeError):
        return Finding(rules.BAD_FILE, call.file_problem)
    if call.program is not None and isinstance(call.error, MemoryError):
        planned = max((sum(method.arenas) for method in call.program.methods.values()), default=0)
        reason = f"there is too little memory for a program that plans {text.size(planned)}"
        return call.foretold(LARGE_ARENA) or Finding(LARGE_ARENA, reason)
    if cut := CUT_FILE.search(call.log):
        reason = f"the loaded file is cut: it has {int(cut[2]):,} of its {int(cut[1]):,} bytes"
        return Finding(rules.CUT_PROGRAM, reason)
    apart = f"the program keeps its weights apart, in {data_file_names(call.demands)}"
    if key := missing_key(call.log):
        reason = f"{apart}, and was loaded without them: no loaded file has the key {key}"
        return Finding(rules.MISSING_DATA, reason)
    if lacks_data(call.log):
        reason = f"{apart}, and was loaded without them"
        return Finding(rules.MISSING_DATA, reason)
    return None


def data_file_names(demands: Sequence[Demands]) -> str:
    """Names the `.ptd` files of a program, as far as they are known."""
    return next((" and ".join(needs.data_files) for needs in demands), "") or "a .ptd file"


def no_method(call: FailedCall) -> Finding | None:
    """Explains a call of a method that the program does not have."""
    asked = NO_METHOD.search(call.log)
    if asked is None:
        return None
    if call.program is None:
        reason = (
            f"the program has no method {asked[1]!r}; `passlight inspect` lists those that it has"
        )
        return Finding(rules.NO_METHOD, reason)
    return lacks_method(asked[1], call.program.methods)


def lacks_method(name: str, methods: Iterable[str]) -> Finding:
    """Says that a program with these methods has none of that name."""
    reason = f"the program has no method {name!r}; it has {text.some(methods, 8)}"
    return Finding(rules.NO_METHOD, reason)
