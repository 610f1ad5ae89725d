"""The failures of loading and executing. `messages/` finds them in what the runtime logs."""

from passlight.findings import Advice, Rule, where
from passlight.readers.log_lines import Platform

BAD_FILE = Rule(
    "bad_file", "The file is damaged, cannot be read, or is no `.pte`.", seen_in="calls"
)
CUT_PROGRAM = Rule(
    "cut_program",
    "The loaded file is shorter than its header says.",
    "Copy or download the file again, and compare its size.",
    seen_in="calls",
)
NO_METHOD = Rule(
    "no_method", "The program has no method of the name that was called.", seen_in="calls"
)
_SHIP_DATA = Advice(
    "ship_data",
    "Ship the .ptd that was written with this .pte, and pass its path when the app loads the "
    "Module.",
    where("platform"),
)
MISSING_DATA = Rule(
    "missing_data",
    "The program was loaded without its `.ptd` file of weights.",
    [
        _SHIP_DATA.worded(
            "Android's Module takes no .ptd, so export with the weights inside the .pte. Only "
            "LlmModule and the speech and training modules take a data path.",
            where("platform", Platform.ANDROID),
        ),
        _SHIP_DATA,
        Advice(
            "missing_data",
            "This ExecuTorch's load_program takes no .ptd. Load both files with "
            "_load_for_executorch(pte_path, data_path=ptd_path), from "
            "executorch.extension.pybindings.portable_lib.",
            where("old_loader"),
        ),
        Advice("missing_data", "Pass the .ptd file to load_program as data_path."),
    ],
    seen_in="calls",
)
_LARGER_POOL = Advice(
    "larger_pool",
    "Give the $kind allocator a larger pool. The log shows only the request that failed.",
    where("platform"),
)
SMALL_ALLOCATOR = Rule(
    "small_allocator",
    "The app gave the runtime an allocator that is too small.",
    [
        _LARGER_POOL.worded(
            "Give the $kind allocator a larger pool. In ExecuTorch's samples, that is "
            "CONFIG_EXECUTORCH_${pool}_ALLOCATOR_POOL_SIZE.",
            where("platform", Platform.ZEPHYR),
        ),
        _LARGER_POOL,
    ],
    seen_in="calls",
)
SMALL_ARENA = Rule(
    "small_arena",
    "The app gave the method a planned buffer that is too small.",
    "Give each planned buffer the size that MethodMeta::memory_planned_buffer_size says.",
    seen_in="calls",
)
BACKEND_UNAVAILABLE = Rule(
    "backend_unavailable",
    "A backend is linked, and cannot start on the machine.",
    "Check that its driver and libraries are there, or lower to another backend.",
    seen_in="calls",
)
REGISTERED_TWICE = Rule(
    "registered_twice",
    "Two linked libraries register the same kernel, which aborts the process.",
    "Two linked libraries hold this kernel. Link only one of them, and link a shared "
    "library of your own to executorch_core, which has no kernels.",
    seen_in="calls",
)
DELEGATE_FAILED = Rule(
    "delegate_failed",
    "A delegate failed to load or to execute.",
    [
        Advice(
            "search_the_delegate",
            "With PASSLIGHT_VERBOSE=1,numerics, the delegate is searched for the op.",
            where("searchable"),
        )
    ],
    seen_in="calls",
)
SMALL_BUFFER = Rule(
    "small_buffer",
    "An index is past the end of a buffer, which may have fewer positions than a `Dim` allows.",
    [
        Advice(
            "small_buffer",
            "Give $buffer room for $high, or keep every index into it below $room.",
            where("high"),
        )
    ],
    seen_in="calls",
)
KERNEL_DIM_ORDER = Rule(
    "kernel_dim_order",
    "A portable kernel refused the dim order of an input, or of its own result.",
    [
        Advice(
            "kernel_dim_order",
            "Portable kernels take contiguous and channels-last tensors only. Keep the weights "
            "contiguous, and call .contiguous() on this op's input.",
            where("refused", "input"),
        ),
        Advice(
            "fft_dimension",
            "Transform along the last dimension: call .movedim(dim, -1).contiguous() on the input, "
            "and move the result's dimension back. Only rfft and irfft have kernels, and fft has "
            "none.",
            lambda finding: finding.op.startswith("aten._fft_"),
        ),
    ],
    seen_in="calls",
)
KERNEL_FAILED = Rule(
    "kernel_failed", "A check in a kernel failed, as for an index out of range.", seen_in="calls"
)
ABORTED = Rule("aborted", "A check in the runtime ended the process.", seen_in="calls")
CANNOT_RUN = Rule(
    "cannot_run",
    "`numerics` found that the runtime fails on this program, or that PyTorch crashes on it.",
    seen_in="accuracy",
)
MANY_FAILURES = Rule(
    "many_failures",
    "A method failed more than 50 times, and the later failures were only counted.",
    seen_in="calls",
)
