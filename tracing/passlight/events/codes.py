"""The codes of warnings, declared once with their meanings. The manual's table comes from here."""

from enum import StrEnum
from typing import Self


class Code(StrEnum):
    """Base of the enums of codes. A member is written `NAME = "code", "What it means"`.

    A member is a string, so it equals the code that a saved run holds.
    """

    meaning: str

    def __new__(cls, code: str, meaning: str) -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.meaning = meaning
        return member


class WarningCode(Code):
    """The `code` of a `warning` event."""

    # Compiling
    NO_PARTITIONER = (
        "no_partitioner",
        "No partitioner was used, so the whole method runs on portable kernels",
    )
    NOTHING_DELEGATED = (
        "nothing_delegated",
        "The partitioners took no op, so the whole method runs on portable kernels",
    )
    MISSING_KERNEL = (
        "missing_kernel",
        "The installed runtime lacks a kernel that the program needs. A device's may have it.",
    )
    LOG_MISFIT = (
        "log_misfit",
        "A device's log speaks of a method, op or input that the given `.pte` does not have",
    )
    MISSING_BACKEND = (
        "missing_backend",
        "The installed runtime lacks a backend that the program needs. A device's may have it.",
    )
    SIZE_FIXED = (
        "size_fixed",
        "A size that was marked dynamic takes only one value. The warning has the line that "
        "fixed it.",
    )
    UNROLLED = (
        "unrolled",
        "One line becomes 300 nodes or more, or a recurrent layer has 20 steps or more",
    )
    LARGE_ARENA = (
        "large_arena",
        "A method plans 4 GiB of memory or more. The warning names the largest tensor and the "
        "`Dim` behind it.",
    )
    DUPLICATE_WEIGHT = (
        "duplicate_weight",
        "The `.pte` holds a weight more than once, and the copies take at least 16 KiB and 1% of "
        "the file",
    )
    CANNOT_LOAD = (
        "cannot_load",
        "A backend took something that its runtime cannot load, such as a tensor with too many "
        "dimensions",
    )
    UNINITIALIZED_STATE = (
        "uninitialized_state",
        "A buffer that the model changes does not start at zero, and the `.pte` does not hold "
        "its first value",
    )

    # What was asked for, against what came out
    TRAINING_MODE = (
        "training_mode",
        "A layer that acts differently in training was exported in training mode",
    )
    NOT_CALIBRATED = (
        "not_calibrated",
        "The observers of a prepared model saw no data before `convert_pt2e`",
    )
    NOT_QUANTIZED = (
        "not_quantized",
        "A model was quantized, but the program that was lowered is not",
    )
    DTYPE_CHANGED = (
        "dtype_changed",
        "A stage turned an integer tensor into a float",
    )
    WEIGHT_WIDENED = (
        "weight_widened",
        "A weight is stored wider than it was given",
    )
    BOUND_SHRUNK = (
        "bound_shrunk",
        "A dynamic size has a narrower range than its `Dim` asked for",
    )

    WEIGHT_LEFT_FLOAT = (
        "weight_left_float",
        "One weight that the PT2E quantizer left in float is over half of the converted model",
    )
    FLOAT16_OVERFLOW = (
        "float16_overflow",
        "By the simulation of `numerics`, a value overflows in a delegate that computes in "
        "float16, and spoils the output",
    )

    # Calling a program
    INPUT_MUTATED = (
        "input_mutated",
        "The model changes an input, which moves the outputs along, and the caller's tensor may "
        "not change",
    )
    INPUT_ORDER = (
        "input_order",
        "The program's inputs are not in the order of `forward`'s parameters",
    )
    OTHER_PROGRAM = (
        "other_program",
        "The process built one program, and loads a different one with the same methods",
    )
    INPUT_LAYOUT = (
        "input_layout",
        "An input has another memory layout than was exported, and the runtime reads its bytes "
        "in the exported order",
    )
    INPUT_CONSTRAINT = (
        "input_constraint",
        "An input is under a `Dim`'s minimum, is not of a derived size, or disagrees with "
        "another input",
    )
    CANNOT_RUN = (
        "cannot_run",
        "`numerics` found that the runtime fails on this program, or that PyTorch crashes on it",
    )
    MANY_FAILURES = (
        "many_failures",
        "A method failed more than 50 times, and the later failures were only counted",
    )

    # Why timings, or their lines, are missing
    NO_EVENT_TRACER = (
        "no_event_tracer",
        "The installed runtime was built without its event tracer, so ops cannot be timed",
    )
    LOADED_BEFORE_TRACING = (
        "loaded_before_tracing",
        "A program was loaded before tracing began, so its ops cannot be timed",
    )
    OWN_ETDUMP = (
        "own_etdump",
        "The script switched ETDump on itself, so passlight sees only what the script writes out",
    )
    INTERRUPTED_CALL = (
        "interrupted_call",
        "A signal handler used the runtime during a call, so that call has no op timings",
    )
    UNCOUNTED_EXECUTIONS = (
        "uncounted_executions",
        "A child process ended before it wrote its last statistics",
    )
    SOURCE_MAP = (
        "source_map",
        "A program's source map could not be read, or two models compiled to the same program",
    )

    # The run folder
    SIZE_LIMIT = (
        "size_limit",
        "The run reached `PASSLIGHT_MAX_SIZE`, and ordinary executions are now only counted",
    )
    SPANS_LEFT_OUT = (
        "spans_left_out",
        "How many executions got no span because of that limit",
    )
    RUN_TRUNCATED = (
        "run_truncated",
        "The run's file was emptied or removed while the script ran",
    )

    # Reading a device's files
    METADATA_CALLS = (
        "metadata_calls",
        "Calls that ran no instruction, as a model's constant methods do, were left out",
    )
    METHOD_UNKNOWN = (
        "method_unknown",
        "An ETDump's executions could not be told apart by method",
    )
    CLOCK_WRAPPED = (
        "clock_wrapped",
        "The device's 32-bit tick counter wrapped, and the times were corrected for that",
    )
    DERIVED_TIMES = (
        "derived_times",
        "A delegate counted its kernels in cycles, so each kernel has its share of the call's time",
    )
    CUT_FILE = (
        "cut_file",
        "A device's file ends inside a number, so its last duration may be cut short",
    )
