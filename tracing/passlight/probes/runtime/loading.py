"""Watches programs load, in the bindings that `executorch.runtime` calls too."""

import contextlib
import dataclasses
import os
import threading
import weakref
from pathlib import Path
from typing import Any

from passlight.errors import InputError
from passlight.explain.failures import Explanation
from passlight.explain.runtime_errors import explain_runtime, failed_instruction, kernel_checks
from passlight.probes.core.patching import Call, Patch, Watch
from passlight.probes.core.steps import Part, Step, Tracing
from passlight.probes.runtime.loaded import STREAKS, Executed, Loaded, native
from passlight.probes.runtime.native_log import LISTENING, NativeLog
from passlight.probes.runtime.registry import BINDINGS, loaded_registry
from passlight.probes.runtime.timings import Timings
from passlight.readers import pte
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

# Not a session's: a program keeps recording into its buffer for as long as it lives.
_programs = weakref.WeakKeyDictionary[Any, Loaded]()
_methods = weakref.WeakKeyDictionary[Any, tuple[Any, str]]()
"""For each method, its program and its name. The script may let go of the program."""


_kept: set[Any] = set()


class _Keeper(Part):
    """A method writes to its program's ETDump, but does not keep the program alive. Once we no
    longer see methods being loaded, a program that has more to load must stay for good."""

    def on_fault(self) -> None:
        for holder, loaded in list(_programs.items()):
            if loaded.owner == "passlight" and hasattr(holder, "num_methods"):
                names = {name for program, name in list(_methods.values()) if program is holder}
                _kept.update([holder] * (len(names) < holder.num_methods()))

    def close(self, exiting: bool) -> None:
        self.on_fault()


def after_fork() -> None:
    STREAKS.clear()
    LISTENING.clear()
    for loaded in list(_programs.values()):
        # Another thread may have held the lock, and the parent counts its own executions.
        loaded.lock = threading.RLock()
        unsettled = len(loaded.streak.durations) if loaded.streak else 0
        inherited = len(loaded.undrained) + unsettled if loaded.owner == "script" else 0
        loaded.streak = None
        loaded.undrained, loaded.clean = [Executed(None, None, 0, 0)] * inherited, False


def _identify(
    tracing: Tracing, source: Any
) -> tuple[pte.Program | None, sourcemap.SourceMap | None]:
    try:
        if not isinstance(source, str | os.PathLike | bytes):
            return None, None
        program = pte.decode(source) if isinstance(source, bytes) else pte.read(Path(source))
    except (InputError, OSError):
        return None, None
    folder = tracing.recorder.folder
    try:
        found = sourcemap.find(program.fingerprint, folder, Path(tracing.recorder.settings.dir))
    except (InputError, OSError) as error:
        tracing.recorder.warn("source_map", f"ops will have no model lines: {error}")
        return program, None
    if found is not None and found.run != folder.name:
        found = dataclasses.replace(found, program=None)
    return program, found


def explainer(tracing: Tracing, loaded: Loaded, name: str, log: NativeLog, inputs: Any) -> Any:
    def explain(error: BaseException) -> Explanation:
        heard, steps = log.text or str(error), loaded.steps(name)
        for check in kernel_checks(heard):
            fields = {"component": "runtime", "check": check.condition}
            fields |= {"reason": check.message or check.condition, "code.file.path": check.file}
            place = failed_instruction(heard, steps) or {}
            tracing.recorder.event(
                "check.failed", {**fields, "code.line.number": check.line, **place}
            )
        given = [inputs] if hasattr(inputs, "dtype") else inputs
        given = given if isinstance(given, list | tuple) else None
        return explain_runtime(error, heard, loaded_registry(), loaded.method(name), steps, given)

    return explain


def _replace_argument(call: Call, position: int, name: str, value: Any) -> None:
    if position < len(call.args):
        call.args = (*call.args[:position], value, *call.args[position + 1 :])
    else:
        call.kwargs = {**call.kwargs, name: value}


def _watch_load(tracing: Tracing, call: Call) -> Watch:
    name = "load_program" if call.name.startswith("_load_program") else call.name
    position, timing = _LOADERS[call.name], tracing.wants("runtime")
    owner = "script" if call.argument(position, "enable_etdump") else None
    source = call.argument(0, "path", "program_path", "buffer")
    # With a wrong type the call fails, and its message must not list arguments of ours.
    expected = bytes if "buffer" in call.name else object if "_from_" in call.name else str
    if owner is None and timing and isinstance(source, expected):
        owner = "passlight"
        _replace_argument(call, position, "enable_etdump", True)
        _replace_argument(call, position + 1, "debug_buffer_size", 0)
    loaded, log = Loaded(*_identify(tracing, source), owner, source), NativeLog()
    step = Step(name, "load", call, name, explain=explainer(tracing, loaded, "", log, None))
    step.fields["fingerprint"] = loaded.program.fingerprint if loaded.program else None
    step.fields |= loaded.source_map.link() if loaded.source_map else {}
    # Lets go of programs that the script has dropped, before the next one needs their memory.
    tracing.part(Timings).collect_idle()
    with tracing.running(step, timing), log:
        yield
        if call.error is None:
            _programs[call.result] = loaded
            tracing.part(_Keeper)
    if call.error is None and timing and not native(call.result, "has_etdump")():
        loaded.owner = None
        tracing.part(Timings).no_tracer()


def loaded_of(tracing: Tracing, holder: Any) -> Loaded:
    loaded = _programs.get(holder)
    if loaded is None:
        loaded = _programs.setdefault(holder, Loaded(None, None, None))
        if tracing.wants("runtime"):
            reason = "a program was loaded before tracing began; load it again for op timings"
            tracing.recorder.warn("loaded_before_tracing", reason)
    return loaded


def program_of(method: Any) -> tuple[Any, str]:
    """A method's program and name. One that was loaded before tracing stands for its program."""
    return _methods.get(method) or (method, method.method_meta().name())


def _watch_load_method(tracing: Tracing, call: Call) -> Watch:
    holder, name, log = call.args[0], str(call.argument(1)), NativeLog()
    loaded = loaded_of(tracing, holder)
    step = Step("load_method", "load", call, context={"method": name})
    step.explain = explainer(tracing, loaded, name, log, None)
    with loaded.lock, tracing.running(step, tracing.wants("runtime")), log:
        tracing.part(Timings).collect(loaded, holder)
        loaded.clean = False
        yield
        if call.error is None:
            _methods[call.result] = holder, name


def _refuse_write(*_: Any, **__: Any) -> None:
    raise RuntimeError("No etdump found")


def _watch_write(tracing: Tracing, call: Call) -> Watch:
    loaded, path = _programs.get(call.args[0]), call.argument(1, "path")
    if loaded is None or loaded.owner is None:
        return
    if loaded.owner != "script":
        # The script never asked for an ETDump, and this is what it would have been told.
        call.function = _refuse_write
    elif (saved := loaded.saved) is not None:
        call.function = lambda *_, **__: Path(path).write_bytes(saved) and None
    timings, data = tracing.part(Timings), b""
    with loaded.lock:
        timings.settle(loaded)
        yield
        loaded.drains += call.error is None
        if call.error is None and loaded.owner == "script" and loaded.undrained:
            with contextlib.suppress(OSError):
                data = Path(path).read_bytes() if Path(path).is_file() else b""
            with timings.lock:
                timings.count_script_dump(loaded, data)


def _watch_has_etdump(tracing: Tracing, call: Call) -> Watch:
    yield
    loaded = _programs.get(call.args[0])
    if loaded is not None and loaded.owner == "passlight":
        call.result = False


PATCHES = (
    *(
        Patch("runtime", BINDINGS, name, _watch_load, optional=name.endswith("data_loader"))
        for name in _LOADERS
    ),
    Patch("runtime", BINDINGS, "ExecuTorchProgram.load_method", _watch_load_method),
    *(
        Patch("runtime.etdump", BINDINGS, f"{kind}.{name}", watcher)
        for kind in ("ExecuTorchProgram", "ExecuTorchModule")
        for name, watcher in (
            ("write_etdump_result_to_file", _watch_write),
            ("has_etdump", _watch_has_etdump),
        )
    ),
)
