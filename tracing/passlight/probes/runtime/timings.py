"""Drains the runtime's ETDump buffers, counts what is in them, and writes the statistics."""

import functools
import math
import os
import tempfile
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any

from passlight.probes.core.patching import Call
from passlight.probes.core.steps import Part, Tracing
from passlight.probes.runtime.loaded import STREAKS, Executed, Loaded, Streak, native
from passlight.probes.runtime.pacing import Pacer

if TYPE_CHECKING:
    from passlight.profiling.live import LiveProfile

_EAGER_RECORDS = 5000
_LONGEST_STREAK = 64


class Timings(Part):
    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.lock = threading.RLock()
        self.owed: dict[Loaded, Any] = {}
        """The programs that have uncounted executions, each with the object that holds them."""
        self.interrupted_until: float = 0
        """When the last timed write ended. A call that began before then was held up by us."""
        self._profiles: dict[tuple[str, str], LiveProfile] = {}
        self._unnamed = weakref.WeakKeyDictionary[Loaded, str]()
        self._scratch: tuple[Any, str] | None = None
        self._pacer = Pacer(self.recorder.settings.timing_interval, self._on_timer)
        self._written = 0
        self._closed = False

    def begin(self, loaded: Loaded, holder: Any, method: str) -> "LiveProfile":
        """The profile of a method that is about to run. A batch holds one method's executions."""
        self.settle(loaded)
        live = self._profile(loaded, method)
        if loaded.undrained and loaded.undrained[-1].profile is not live:
            self.collect(loaded, holder)
        return live

    def open_streak(self, loaded: Loaded, holder: Any, live: "LiveProfile", call: Call) -> None:
        """Lets repeats of `call` take the shortcut."""
        if (host := self.recorder.host) is not None:
            name = call.argument(1, "method_name") if call.name == "run_method" else None
            renew = functools.partial(self._renew, loaded, holder)
            streak = Streak(call.args[0], call.function, name, live, loaded, host, renew)
            self._resume(loaded, holder, streak)

    def _resume(self, loaded: Loaded, holder: Any, streak: Streak) -> None:
        live, ours = streak.profile, loaded.owner == "passlight"
        room = max(0, live.batch - len(loaded.undrained)) if ours else _LONGEST_STREAK
        slow = live.sampler.unremarkable_up_to()
        with self.lock:
            # It takes a timer to count a streak that no further call ends.
            if slow is not None and self._pacer.is_set and not self._closed:
                streak.slow, streak.room, streak.durations = slow, room, []
                STREAKS[id(streak.target)] = loaded.streak = streak
                self.owed[loaded] = holder

    def _renew(self, loaded: Loaded, holder: Any, _: object) -> None:
        if (streak := loaded.streak) is not None:
            self.collect(loaded, holder)
            with self.lock:
                self._schedule()
            self._resume(loaded, holder, streak)

    def settle(self, loaded: Loaded) -> None:
        """Ends a program's streak, and counts its executions. Hold the program's lock."""
        streak, loaded.streak = loaded.streak, None
        if streak is None:
            return
        streak.room = 0
        STREAKS.pop(id(streak.target), None)
        streak.profile.sampler.passed_over(streak.durations)
        with self.lock:
            streak.profile.add_whole(streak.durations)
            if loaded.owner is not None:
                loaded.undrained += [Executed(streak.profile, None, 0, 0)] * len(streak.durations)
            if not loaded.undrained:
                self.owed.pop(loaded, None)

    def _profile(self, loaded: Loaded, method: str) -> "LiveProfile":
        if loaded.program is None:
            fingerprint = self._unnamed.setdefault(loaded, f"unknown-{len(self._profiles)}")
        else:
            fingerprint = loaded.program.fingerprint
        if (fingerprint, method) not in self._profiles:
            # Imported here, because numpy must not load ahead of a script's own set-up.
            from passlight.profiling.live import LiveProfile
            from passlight.profiling.methods import MethodProfile

            number = loaded.source_map.program if loaded.source_map else None
            fields = {"method": method, "fingerprint": fingerprint, "program": number}
            profile = MethodProfile(fields, loaded.method(method), loaded.steps(method))
            live = LiveProfile(profile, self.recorder.settings.runtime_spans)
            self._profiles.setdefault((fingerprint, method), live)
        return self._profiles[fingerprint, method]

    def drain(self, holder: Any) -> bytes:
        """Empties a buffer. Only call it after an execution: a second drain crashes the runtime."""
        if self._scratch is None:
            if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
                file: Any = open(os.memfd_create("passlight"), "rb", buffering=0)  # noqa: SIM115
                self._scratch = file, f"/proc/self/fd/{file.fileno()}"
            else:
                file = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115
                self._scratch = file, file.name
        file, path = self._scratch
        native(holder, "write_etdump_result_to_file")(path, os.devnull)
        return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)

    def no_tracer(self) -> None:
        reason = "this runtime was built without an event tracer, so it cannot time ops"
        self.recorder.warn("no_event_tracer", reason)

    def count_script_dump(self, loaded: Loaded, data: bytes) -> None:
        """Counts the executions in a dump that the script switched on itself."""
        from passlight.profiling.live import execution_blocks
        from passlight.readers import etdump

        executions, loaded.undrained = loaded.undrained, []
        self.owed.pop(loaded, None)
        if not etdump.is_etdump(data):
            return self.no_tracer()
        events = etdump.decode(data)
        blocks = execution_blocks(events)
        if len(blocks) != len(executions):
            reason = (
                "the script's own ETDump does not match its executions, so they have no op timings"
            )
            return self.recorder.warn("own_etdump", reason)
        for block, each in zip(blocks, executions, strict=True):
            if each.profile is not None:
                execution = each.profile.add_block(events, block)
                if each.span is not None:
                    with self.recorder.inside(
                        None, {"method": each.profile.profile.fields["method"]}
                    ):
                        execution.record(self.recorder, each.span, each.began, each.ended)
        self._schedule()

    def collect(self, loaded: Loaded, holder: Any) -> None:
        """Drains and counts what is in a buffer that we switched on. Hold the program's lock."""
        self.settle(loaded)
        if loaded.owner != "passlight" or not loaded.undrained:
            return
        with self.lock:
            executions, loaded.undrained = loaded.undrained, []
            self.owed.pop(loaded, None)
            loaded.drains += 1
            data, last, count = self.drain(holder), executions[-1], len(executions)
            blocks, loaded.clean = slice(count) if loaded.clean else slice(-count, None), True
            if not data:
                loaded.owner = None
                return self.no_tracer()
            execution = last.profile.add_dump(data, blocks, count) if last.profile else None
        if execution is not None and last.span is not None:
            execution.record(self.recorder, last.span, last.began, last.ended)

    def collect_idle(self, patience: float = 0) -> None:
        for loaded, holder in list(self.owed.items()):
            if streak := loaded.streak:
                # If a call is running, it then ends the streak itself.
                streak.room = 0
            if loaded.lock.acquire(timeout=patience):
                try:
                    self.collect(loaded, holder)
                finally:
                    loaded.lock.release()

    def failed(self, loaded: Loaded, holder: Any, left_a_block: bool) -> None:
        self.collect(loaded, holder)
        loaded.clean = False
        if loaded.owner == "script" and left_a_block:
            with self.lock:
                loaded.undrained.append(Executed(None, None, 0, 0))
                loaded.saved, self.owed[loaded] = None, holder

    def executed(self, loaded: Loaded, holder: Any, execution: Executed, drains: int) -> None:
        """`drains` is what the program's count of them was as the call began."""
        live = execution.profile
        assert live is not None
        with self.lock:
            if loaded.drains != drains:
                loaded.clean = False
                reason = "a signal handler used the runtime during a call, which has no op timings"
                self.recorder.warn("interrupted_call", reason)
            elif loaded.owner is not None:
                loaded.undrained.append(execution)
                loaded.saved, self.owed[loaded] = None, holder
                if execution.span or not loaded.clean or len(loaded.undrained) >= live.batch:
                    self.collect(loaded, holder)
            live.add_whole([execution.ended - execution.began])
            self._schedule()

    def _schedule(self) -> None:
        # A pool ends its workers by signal, with no warning, so a child writes as it goes.
        if self._closed or (self.recorder.identity.joined and self._written < _EAGER_RECORDS):
            self._write()
        else:
            self._pacer.set()

    def _on_timer(self) -> None:
        with self.recorder.guard("timings"), self.lock:
            profiles, streaks = list(self._profiles.values()), [each.streak for each in self.owed]
            executions = sum(live.sampler.executions for live in profiles)
            executions += sum(len(streak.durations) for streak in streaks if streak)
            rows = sum(len(live.profile.statistics) for live in profiles)
            if self._closed or not self._pacer.is_due(executions, rows):
                return
            self.interrupted_until, began = math.inf, time.thread_time_ns()
            try:
                self._write()
            finally:
                self.interrupted_until = time.time_ns()
            self.tracing.own_ns += time.thread_time_ns() - began
            if any(each.streak or each.owner == "passlight" for each in self.owed):
                self._pacer.set()

    def _write(self) -> None:
        self.collect_idle()
        if self._profiles:
            from passlight.profiling.live import write_timings

            self._written += write_timings(self.recorder, list(self._profiles.values()))

    def close(self, exiting: bool) -> None:
        with self.lock:
            self._closed = True
            self._pacer.cancel()
        # Outside our lock, which a thread that is executing needs in order to finish.
        self.collect_idle(patience=0.5)
        with self.lock:
            for loaded, holder in list(self.owed.items()):
                if loaded.owner != "script":
                    continue
                if exiting:
                    loaded.saved = self.drain(holder)
                    self.count_script_dump(loaded, loaded.saved)
                else:
                    reason = "op timings are left in the ETDump that the script has yet to write"
                    self.recorder.warn("own_etdump", reason)
            self._write()
