"""Says what to change in an app, in the terms of the platform that its log came from."""

from passlight.backends.base import Backend
from passlight.events import WarningCode
from passlight.explain.hints import Problem
from passlight.explain.kernel_libraries import Library, library_of_kernel
from passlight.explain.reason_codes import ReasonCode
from passlight.readers.log_lines import Platform

_ANDROID_PACKAGE = "org.pytorch:executorch-android"
_LOAD_ALL = "link with -Wl,-all_load or -force_load"
_WHOLE = (
    "link it whole: $<LINK_LIBRARY:WHOLE_ARCHIVE,…> or -Wl,--whole-archive, "
    "and -Wl,--no-as-needed for a shared library. Apple's linker takes -force_load"
)
_IN_ANDROID_PACKAGE = (Library.PORTABLE, Library.OPTIMIZED, Library.QUANTIZED)
_SWIFT_PRODUCTS = {
    Library.PORTABLE: "kernels_optimized",
    Library.OPTIMIZED: "kernels_optimized",
    Library.QUANTIZED: "kernels_quantized",
    Library.LLM: "kernels_llm",
    Library.TORCHAO: "kernels_torchao",
}
_IN_AN_APP = {
    ReasonCode.MISSING_DATA: "Ship the .ptd that was written with this .pte, and pass its path "
    "when the app loads the Module.",
    ReasonCode.INPUT_DTYPE: "Make the app's tensor with that dtype, or export with an example of "
    "the dtype that the app passes.",
}
"""The hints that take the place of those for a Python script."""


def _backend_advice(backend: Backend, platform: Platform) -> str:
    if platform == Platform.ANDROID and backend.android_package:
        return f"Depend on {backend.android_package}, which has this backend."
    if platform == Platform.IOS and backend.swift_product:
        return f"Add the SwiftPM product {backend.swift_product}, and {_LOAD_ALL}."
    flags = f" with {backend.build_flags}" if backend.build_flags else ""
    return f"Build the backend's library{flags}, and {_WHOLE}."


def _kernel_advice(kernel: str, platform: Platform) -> str:
    library = library_of_kernel(kernel)
    if library == Library.OWN:
        return "ExecuTorch has no such kernel. Delegate or rewrite the op, or link your own kernel."
    if library == Library.BUILT_IN:
        return f"The executorch library has this kernel, and the linker dropped it: {_WHOLE}."
    if library == Library.UNKNOWN:
        return f"Find the library that has this kernel, and {_WHOLE}."
    if platform == Platform.ANDROID and library in _IN_ANDROID_PACKAGE:
        return f"Depend on {_ANDROID_PACKAGE}, no older than the ExecuTorch that wrote the file."
    if platform == Platform.IOS:
        return f"Add the SwiftPM product {_SWIFT_PRODUCTS[library]}, and {_LOAD_ALL}."
    if platform == Platform.ZEPHYR and library == Library.PORTABLE:
        return "Set CONFIG_EXECUTORCH_BUILD_PORTABLE_OPS=y, or add the op to your selective build."
    advice = f"Build {library.value}, and {_WHOLE}."
    if library in (Library.PORTABLE, Library.OPTIMIZED):
        advice += " A selective build needs the op in EXECUTORCH_SELECT_OPS_LIST."
    return advice


def _allocator_advice(kind: str, platform: Platform) -> str:
    if platform == Platform.ZEPHYR:
        pool = "METHOD" if kind == "method" else "TEMP"
        return f"Raise CONFIG_EXECUTORCH_{pool}_ALLOCATOR_POOL_SIZE."
    return f"Give the {kind} allocator a larger pool. The log shows only the request that failed."


def device_hint(problem: Problem, backend: Backend, platform: Platform) -> str | None:
    """Returns the hint for a problem on a device, where it differs from that for a script."""
    if problem.code == WarningCode.MISSING_BACKEND:
        return _backend_advice(backend, platform)
    if problem.code == WarningCode.MISSING_KERNEL:
        return _kernel_advice(problem.op, platform)
    if problem.code == ReasonCode.SMALL_ALLOCATOR:
        return _allocator_advice(problem.words["kind"], platform)
    return _IN_AN_APP.get(problem.code) if isinstance(problem.code, ReasonCode) else None


def logging_hint(platform: Platform) -> str:
    """Says how to get the runtime's own messages, which name the cause."""
    android = "adb logcat -d | passlight why -"
    ios = "link the executorch_debug product in place of executorch"
    cmake = "build with -DEXECUTORCH_ENABLE_LOGGING=ON"
    how = {
        Platform.ANDROID: f"{android}. In a runtime of your own, {cmake}",
        Platform.IOS: ios,
        Platform.UNKNOWN: f"{cmake}. On iOS, {ios}. On Android, {android}",
    }.get(platform, cmake)
    return f"The runtime's log names the cause. To get it: {how}"
