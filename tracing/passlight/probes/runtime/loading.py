"""Watches programs load, in the bindings that `executorch.runtime` calls too.

A load is the one chance to switch a program's ETDump on. Where the script did not ask for that, it
must not be able to tell: `has_etdump` and writing the ETDump answer as if it were off. Where it
did, the buffer stays the script's, and we read the file that it writes.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from passlight.backends.registry import NOT_IN_A_FORK, logged_trait
from passlight.compat.executorch import BINDINGS, loads_data_files
from passlight.errors import InputError
from passlight.events import CheckFailure, Context, SpanDetails
from passlight.events.common import NOWHERE
from passlight.explain.script_lines import inputs_line
from passlight.explain.tracebacks import calling_line
from passlight.findings import Finding
from passlight.messages.base import FailedCall
from passlight.messages.files import lacks_method
from passlight.messages.runtime_errors import explain_runtime
from passlight.messages.runtime_log import failed_place, kernel_checks
from passlight.probes.core.calls import Call
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Tracing
from passlight.probes.core.watchers import Patch, Watch
from passlight.probes.runtime import faults, loaded_programs, native_log
from passlight.probes.runtime.aborts import record_abort
from passlight.probes.runtime.buffers import EnabledBy, EtdumpBuffer, unpatched
from passlight.probes.runtime.installed_kernels import loaded_registry
from passlight.probes.runtime.loaded_programs import Contents, LoadedMethod, LoadedProgram
from passlight.probes.runtime.native_log import NativeLog
from passlight.probes.runtime.timekeeping import Timings
from passlight.readers import pte
from passlight.rules.call_inputs import UPPER_BOUND
from passlight.rules.missing_timings import SOURCE_MAP
from passlight.store import sourcemap

# Where each loader takes `enable_etdump`; `debug_buffer_size` follows it.
_LOADERS = {
    "_load_program": 1,
    "_load_program_from_buffer": 1,
    "_load_for_executorch": 2,
    "_load_for_executorch_from_buffer": 2,
    "_load_for_executorch_from_bundled_program": 2,
    "_load_for_executorch_from_data_loader": 2,
}


@dataclasses.dataclass(eq=False, kw_only=True)
class LoadingStep(Step):
    """The loading of a program, or of one of its methods."""

    contents: Contents


@dataclasses.dataclass(eq=False, kw_only=True)
class LoadStep(LoadingStep):
    """One load of a program."""

    source: object
    """The path, the bytes or the bundle."""
    program: pte.Program | None
    """None if it could not be read."""


def after_fork() -> None:
    """Resets the runtime probes in a forked child, which lacks the parent's other threads."""
    faults.release(remove=False)
    native_log.after_fork()
    loaded_programs.after_fork()


def identify(tracing: Tracing, source: object) -> Contents:
    """Reads a program from a path, bytes or a loaded bundle, and finds its source map."""
    try:
        if not isinstance(source, str | os.PathLike | bytes):
            return loaded_programs.bundled_in(source)
        program = pte.decode(source) if isinstance(source, bytes) else pte.read(Path(source))
    except InputError as error:
        return Contents(problem=str(error))
    except OSError as error:
        return Contents(problem=f"{error.filename}: {error.strerror}")
    folder = tracing.recorder.folder
    try:
        source_map = sourcemap.find(
            program.fingerprint, folder, Path(tracing.recorder.settings.dir)
        )
    except (InputError, OSError) as error:
        reason = f"ops will have no model lines: {error}"
        tracing.recorder.warn(Finding(SOURCE_MAP, reason))
        return Contents(program)
    if source_map is not None and source_map.run != folder.name:
        # A program's number only has a meaning within the run that compiled it.
        source_map = dataclasses.replace(source_map, program=None)
    return Contents(program, source_map)


def _numerics_would_search(tracing: Tracing, contents: Contents, name: str) -> bool:
    """Whether turning `numerics` on would search this method's delegates.

    It needs the run to have compiled the program, and backends that can run in its worker.
    """
    method = contents.method(name)
    if method is None or contents.source_map is None or contents.source_map.program is None:
        return False
    return not tracing.wants("numerics") and NOT_IN_A_FORK.isdisjoint(method.delegates())


def explainer(
    tracing: Tracing, contents: Contents, name: str, log: NativeLog, inputs: Sequence[Any] | None
) -> Callable[[BaseException], Finding]:
    """Makes a step's `explain`, which also records the checks that the runtime's log shows failed.

    `name` is the method's, and is empty while the program itself loads.
    """

    def explain(error: BaseException) -> Finding:
        log_text = log.text or str(error)
        sources = contents.sources(name)
        for check in kernel_checks(log_text):
            failed = CheckFailure(
                component="runtime",
                check=check.condition,
                reason=check.message or check.condition,
                file=check.file,
                line=check.line,
                place=failed_place(log_text, sources),
            )
            tracing.recorder.emit(failed)
        by_method = contents.source_map.demands if contents.source_map else {}
        call = FailedCall(
            error,
            log_text,
            loaded_registry(),
            contents.program,
            contents.method(name),
            sources,
            [demands for method, demands in by_method.items() if name in ("", method)],
            contents.input_specs(name),
            inputs,
            contents.problem,
            logged_trait,
            _numerics_would_search(tracing, contents, name),
        )
        finding = explain_runtime(call)
        if finding.rule is UPPER_BOUND:
            finding = dataclasses.replace(finding, made_at=inputs_line())
        if not loads_data_files():
            finding = dataclasses.replace(finding, values={**finding.values, "old_loader": ""})
        return finding

    return explain


def replace_argument(call: Call, position: int, name: str, value: Any) -> None:
    """Passes `value` by position if the script did, and otherwise by name."""
    if position < len(call.args):
        call.args = (*call.args[:position], value, *call.args[position + 1 :])
    else:
        call.kwargs = {**call.kwargs, name: value}


def _enable_etdump(call: Call, source: object, wanted: bool) -> EnabledBy:
    """Switches ETDump on in a loader's arguments if `wanted`, and returns who enabled it."""
    position = _LOADERS[call.name]
    if call.argument(position, "enable_etdump"):
        return EnabledBy.SCRIPT
    # With a wrong type the call fails, and its message must not list arguments of ours.
    expected: type = object if "_from_" in call.name else str
    if "buffer" in call.name:
        expected = bytes
    if not wanted or not isinstance(source, expected):
        return EnabledBy.NOBODY
    replace_argument(call, position, "enable_etdump", True)
    replace_argument(call, position + 1, "debug_buffer_size", 0)
    return EnabledBy.PASSLIGHT


def _watch_load(tracing: Tracing, call: Call) -> Watch:
    """Records a program's load, switches its ETDump on, and remembers what it holds."""
    name = "load_program" if call.name.startswith("_load_program") else call.name
    source = call.argument(0, "path", "program_path", "buffer", "ptr")
    # The topic "runtime" asks for op timings, which need ETDump. "latency" times whole calls.
    times_ops = tracing.wants("runtime")
    enabled_by = _enable_etdump(call, source, times_ops)
    contents = identify(tracing, source)
    log = NativeLog(functools.partial(record_abort, tracing, contents, None), call)
    step = LoadStep(
        name,
        "load",
        call,
        python_name=name,
        source=source,
        program=contents.program,
        contents=contents,
    )
    step.explain = explainer(tracing, contents, "", log, None)
    step.details += contents.span_fields()
    if isinstance(source, str | os.PathLike):
        step.details.append(SpanDetails(file_name=os.path.basename(source)))
    # Lets go of programs that the script has dropped, before the next one needs their memory.
    tracing.state(Timings).drain_idle()
    with tracing.running(step, tracing.wants("latency")), log:
        yield
        if call.error is not None:
            return
        buffer = EtdumpBuffer(call.result, enabled_by)
        if name != "load_program" and contents.program is not None:
            buffer.unloaded.update(contents.program.methods)
        place = calling_line() if isinstance(source, bytes) else NOWHERE
        loaded = LoadedProgram(contents, buffer, source, place)
        loaded_programs.add_program(tracing, call.result, loaded)
    if times_ops and not unpatched(call.result, "has_etdump")():
        buffer.disable()
        tracing.state(Timings).warn_of_no_tracer()


def _watch_load_bundle(tracing: Tracing, call: Call) -> Watch:
    """Reads a bundle's program as it loads, since the bindings never give the bytes back."""
    yield
    if call.error is None:
        loaded_programs.add_bundle(call.result, identify(tracing, call.argument(0, "buffer")))


def _watch_load_method(tracing: Tracing, call: Call) -> Watch:
    """Records a method's load, and remembers which program the method belongs to."""
    handle = call.args[0]
    name = str(call.argument(1))
    program = loaded_programs.program_of(tracing, handle)
    log = NativeLog(functools.partial(record_abort, tracing, program.contents, name), call)
    context = Context(method=name)
    step = LoadingStep("load_method", "load", call, context=context, contents=program.contents)
    step.explain = explainer(tracing, program.contents, name, log, None)
    with program.buffer.lock, tracing.running(step, tracing.wants("latency")), log:
        tracing.state(Timings).drain_before_strays(program.buffer)
        yield
        if call.error is None:
            loaded_programs.add_method(call.result, LoadedMethod(name, program, handle))


def _watch_method_name(tracing: Tracing, call: Call) -> Watch:
    """Records a load of a method that does not exist, which fails before it reaches the runtime."""
    yield
    name = str(call.argument(1, "name"))
    if call.error is not None and name not in (known := sorted(call.args[0].method_names)):
        step = Step("load_method", "load", call, explain=lambda _: lacks_method(name, known))
        with tracing.running(step, recorded=False):
            pass


def _refuse_write(*_: Any, **__: Any) -> None:
    raise RuntimeError("No etdump found")


def _read_back(path: Any) -> bytes:
    with contextlib.suppress(OSError):
        if Path(path).is_file():
            return Path(path).read_bytes()
    return b""


def _watch_write(tracing: Tracing, call: Call) -> Watch:
    """Counts the ops in an ETDump that the script writes, and hides an ETDump of ours."""
    buffer = loaded_programs.buffer_of(call.args[0])
    path = call.argument(1, "path")
    if buffer is None or buffer.enabled_by is EnabledBy.NOBODY:
        return
    if buffer.enabled_by is EnabledBy.PASSLIGHT:
        # The script never asked for an ETDump, and this is what it would have been told.
        call.function = _refuse_write
    elif (saved := buffer.saved) is not None:
        # We drained the script's buffer at exit, and writing an empty one crashes the runtime.
        call.function = lambda *_, **__: Path(path).write_bytes(saved) and None
    with buffer.lock:
        yield
        if call.error is None and (batch := buffer.take_batch()).executions:
            tracing.state(Timings).count_script_etdump(buffer, batch, _read_back(path))


def _watch_has_etdump(tracing: Tracing, call: Call) -> Watch:
    """Tells the script that there is no ETDump if only passlight asked for one."""
    yield
    buffer = loaded_programs.buffer_of(call.args[0])
    if buffer is not None and buffer.enabled_by is EnabledBy.PASSLIGHT:
        call.result = False


PATCHES = (
    *(
        Patch("runtime", BINDINGS, name, _watch_load, optional=name.endswith("data_loader"))
        for name in _LOADERS
    ),
    Patch("runtime.bundles", BINDINGS, "_load_bundled_program_from_buffer", _watch_load_bundle),
    Patch("runtime", BINDINGS, "ExecuTorchProgram.load_method", _watch_load_method),
    Patch("runtime.names", "executorch.runtime", "Program.load_method", _watch_method_name),
    *(
        Patch("runtime.etdump", BINDINGS, f"{kind}.{name}", watcher)
        for kind in ("ExecuTorchProgram", "ExecuTorchModule")
        for name, watcher in (
            ("write_etdump_result_to_file", _watch_write),
            ("has_etdump", _watch_has_etdump),
        )
    ),
)
