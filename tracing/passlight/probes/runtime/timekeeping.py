"""Counts a session's executions, drains the buffers that hold their ops, and writes statistics.

An execution's duration counts at once. Its ops count when its program's buffer is drained: once
the batch is full, when the statistics are written, or when another program loads. Until then
`Timings` keeps the program alive, so that a script which drops it loses no call.
The module `buffers` defines the words block, stray and drain.

Programs with one fingerprint share their profiles, so one lock guards all profiles. It is taken
after a buffer's lock. Whoever already holds it may only try a buffer's lock, and never wait.
"""

import contextlib
import math
import os
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any

from passlight.backends.registry import DEVICES
from passlight.events import Context
from passlight.findings import Finding
from passlight.interruptions import Held
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.probes.runtime.buffers import (
    Batch,
    EnabledBy,
    EtdumpBuffer,
    OpSpanParent,
)
from passlight.probes.runtime.loaded_programs import LoadedMethod, LoadedProgram
from passlight.probes.runtime.pacing import Pacer
from passlight.profiling.sampling import RECENT
from passlight.rules.missing_timings import INTERRUPTED_CALL, NO_EVENT_TRACER, OWN_ETDUMP
from passlight.store import unwritten

if TYPE_CHECKING:
    from passlight.profiling.live_statistics import Calls, LiveProfile, OpTimes

_SECONDS_TO_WAIT_AT_CLOSE = 0.5
"""How long a final write waits for another thread's execution to end."""
_WAITING_DURATIONS = 1024
"""The durations of whole calls wait in a list until there are this many, or until a write."""


class Timings(SessionState):
    """Keeps the profile of each method that has run, and writes their statistics.

    A caller that passes a buffer, or a method of its program, must hold that buffer's lock.
    """

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.last_write_ended: float = 0
        """When the last timed write ended. A call that began before then was held up by us."""
        self._lock = threading.RLock()
        self._undrained: dict[EtdumpBuffer, Any] = {}
        """The buffers that have executions, each with the bindings' object that it lives in."""
        self._profiles: dict[tuple[str, str], LiveProfile] = {}
        self._unnamed = weakref.WeakKeyDictionary[LoadedProgram, str]()
        self._pacer = Pacer(self.recorder.settings.timing_interval, self._on_timer)
        self._marker: unwritten.Marker | None = None
        self._closed = False

    def profile_of(self, method: LoadedMethod) -> "LiveProfile":
        """Returns the profile of a method that is about to execute."""
        contents = method.program.contents
        if contents.program is None:
            fingerprint = self._unnamed.setdefault(method.program, f"unknown-{len(self._profiles)}")
        else:
            fingerprint = contents.program.fingerprint
        return self._profiles.get((fingerprint, method.name)) or self._start(fingerprint, method)

    def _start(self, fingerprint: str, method: LoadedMethod) -> "LiveProfile":
        """Creates a method's profile, at its first execution in this session."""
        # Imported here, because numpy must not load ahead of a script's own set-up.
        from passlight.profiling.event_layout import MethodCode
        from passlight.profiling.live_statistics import LiveProfile
        from passlight.profiling.methods import MethodName, MethodProfile

        # The program may have run between two sessions, where nothing listed its executions.
        self.drain_before_strays(method.program.buffer)
        contents = method.program.contents
        name = method.name
        number = contents.source_map.program if contents.source_map else None
        code = MethodCode(DEVICES, contents.method(name), contents.sources(name))
        profile = MethodProfile(MethodName(name, fingerprint, number), code)
        live = LiveProfile(profile, self.recorder.settings.runtime_spans)
        return self._profiles.setdefault((fingerprint, name), live)

    def count(
        self,
        buffer: EtdumpBuffer,
        calls: "Calls",
        duration: int,
        parent: OpSpanParent | None,
        drains: int,
    ) -> None:
        """Counts an execution that succeeded. `drains` is `buffer.drains` as it began.

        Most executions are only added to two lists, which needs no lock but the buffer's.
        """
        if buffer.unloaded and (name := calls.method.profile.name.method) in buffer.unloaded:
            with Held(), self._lock:
                buffer.unloaded -= {name}
                calls.method.profile.add_loading(calls.shape, duration)
        calls.durations.append(duration)
        if buffer.drains != drains:
            self._count_interruption(buffer, calls)
        elif buffer.is_recording:
            buffer.add(calls, parent)
            if buffer not in self._undrained:
                with self._lock:
                    self._undrained[buffer] = buffer.handle()
            if buffer.is_due():
                with Held():
                    self._drain(buffer)
        # The duration is listed by now, so a write that begins after this check includes it.
        if not self._pacer.is_set or not len(calls.durations) % RECENT:
            self._catch_up(calls)

    def _catch_up(self, calls: "Calls") -> None:
        """Does the work that one execution in a few does for them all."""
        if len(recent := calls.durations[-RECENT:]) == RECENT:
            calls.pace.follow(recent)
        if not self._pacer.is_set or len(calls.durations) >= _WAITING_DURATIONS:
            with Held(), self._lock:
                calls.fold()
                self._schedule_write()

    def _count_interruption(self, buffer: EtdumpBuffer, calls: "Calls") -> None:
        """Warns of an execution whose block may be gone, and keeps that block out of the ops."""
        self.drain_before_strays(buffer)
        reason = "a signal handler used the runtime during a call, which has no op timings"
        name = calls.method.profile.name.method
        self.recorder.warn(Finding(INTERRUPTED_CALL, reason, method=name))

    def count_failure(self, buffer: EtdumpBuffer, left_a_block: bool) -> None:
        """Keeps a failed execution's partial block, if it left one, out of the statistics."""
        self.drain_before_strays(buffer)
        if buffer.enabled_by is EnabledBy.SCRIPT and left_a_block:
            with self._lock:
                buffer.add_failed()
                self._undrained[buffer] = buffer.handle()

    def drain_before_strays(self, buffer: EtdumpBuffer) -> None:
        """Counts a buffer's executions now, because stray blocks may follow them."""
        self._drain(buffer)
        buffer.expect_strays()

    def drain_idle(self, seconds_to_wait: float = 0) -> None:
        """Counts the executions of every program that is not in a call, and lets go of it."""
        for buffer in list(self._undrained):
            if buffer.lock.acquire(timeout=seconds_to_wait):
                try:
                    self._drain(buffer)
                finally:
                    buffer.lock.release()

    def _drain(self, buffer: EtdumpBuffer) -> None:
        """Empties a buffer that passlight switched on, and counts the ops in it."""
        if buffer.enabled_by is not EnabledBy.PASSLIGHT or not buffer.has_executions:
            return
        from passlight.profiling.live_statistics import count_batch

        with self._lock:
            batch, data = buffer.drain()
            self._release(buffer)
            if not data:
                buffer.disable()
                return self.warn_of_no_tracer()
            executions = [calls for calls in batch.executions if calls is not None]
            last = count_batch(data, executions, batch.after_strays)
        # An execution with op spans is drained at once, so it is the last of its batch.
        if last is not None:
            self._record_ops(batch, len(executions) - 1, last)

    def _release(self, buffer: EtdumpBuffer) -> None:
        """Stops keeping a program alive once its buffer holds no executions."""
        if not buffer.has_executions:
            self._undrained.pop(buffer, None)

    def _record_ops(self, batch: Batch, position: int, times: "OpTimes") -> None:
        """Records the op spans of one execution in a batch, if it was picked for them."""
        parent = batch.parents.get(position)
        calls = batch.executions[position]
        if parent is not None and calls is not None:
            with self.recorder.inside(context=Context(method=calls.method.profile.name.method)):
                times.record(self.recorder, parent.span, parent.began, parent.ended)

    def count_script_etdump(self, buffer: EtdumpBuffer, batch: Batch, data: bytes) -> None:
        """Counts the executions in an ETDump that the script switched on itself."""
        from passlight.profiling.live_statistics import execution_blocks
        from passlight.readers import etdump

        with self._lock:
            self._release(buffer)
            if not etdump.is_etdump(data):
                return self.warn_of_no_tracer()
            events = etdump.decode(data)
            blocks = execution_blocks(events)
            if len(blocks) != len(batch.executions):
                reason = (
                    "the script's own ETDump does not match its executions, "
                    "so they have no op timings"
                )
                return self.recorder.warn(Finding(OWN_ETDUMP, reason))
            for position, (block, calls) in enumerate(zip(blocks, batch.executions, strict=True)):
                if calls is not None:
                    times = calls.method.add_block(calls.shape, events, block)
                    self._record_ops(batch, position, times)
            self._schedule_write()

    def warn_of_no_tracer(self) -> None:
        """Says, once, that this runtime gives no op timings."""
        reason = "this runtime was built without an event tracer, so it cannot time ops"
        self.recorder.warn(Finding(NO_EVENT_TRACER, reason))

    def _schedule_write(self) -> None:
        """Arranges for the statistics to be written, at once if the session is closed.

        A child process also leaves a marker, by which its parent can ask for a write.
        """
        if self._closed:
            return self._write()
        self._pacer.set()
        if self.recorder.identity.joined and self._marker is None:
            self._marker = unwritten.Marker(self.recorder.folder, os.getpid())
            self._marker.set()
            watcher = threading.Thread(target=self._write_when_asked, args=[self._marker])
            watcher.daemon = True
            with contextlib.suppress(RuntimeError):
                watcher.start()

    def _write_when_asked(self, marker: unwritten.Marker) -> None:
        """Writes a child's statistics when its parent asks. It runs on its own thread."""
        while self._marker is marker:
            time.sleep(unwritten.POLL)
            if marker.is_wanted():
                with self.recorder.guard("timings"):
                    self.flush()

    def _on_timer(self) -> None:
        """Writes the statistics if the pacer says that they are due."""
        with self.recorder.guard("timings"), self._lock:
            profiles = list(self._profiles.values())
            executions = sum(live.sampler.executions for live in profiles)
            rows = sum(len(live.profile.statistics) for live in profiles)
            if self._closed or not self._pacer.is_due(executions, rows):
                return
            self.last_write_ended = math.inf
            began = time.thread_time_ns()
            try:
                self._write()
            finally:
                self.last_write_ended = time.time_ns()
            self.tracing.own_ns += time.thread_time_ns() - began
            if any(buffer.enabled_by is EnabledBy.PASSLIGHT for buffer in self._undrained):
                self._schedule_write()

    def _write(self) -> None:
        self.drain_idle()
        if self._profiles:
            from passlight.profiling.live_statistics import write_timings

            write_timings(self.recorder, list(self._profiles.values()))
        if self._marker is not None:
            self._marker.clear()
            self._marker = None

    def flush(self) -> None:
        """Counts the executions so far, and writes the statistics."""
        self.drain_idle(_SECONDS_TO_WAIT_AT_CLOSE)
        with self._lock:
            self._pacer.cancel()
            self._write()

    def close(self, exiting: bool) -> None:
        """Counts what is left, and writes the statistics. Later executions write their own."""
        with self._lock:
            self._closed = True
            self._pacer.cancel()
        # Outside our lock, which a thread that is executing needs in order to finish.
        self.drain_idle(_SECONDS_TO_WAIT_AT_CLOSE)
        for buffer in list(self._undrained):
            if buffer.enabled_by is not EnabledBy.SCRIPT or not buffer.has_executions:
                continue
            if not (exiting and self._drain_for_script(buffer)):
                reason = "op timings are left in the ETDump that the script has yet to write"
                self.recorder.warn(Finding(OWN_ETDUMP, reason))
        with self._lock:
            self._write()

    def _drain_for_script(self, buffer: EtdumpBuffer) -> bool:
        """Counts what is left in the script's own ETDump. False if another thread is using it."""
        if not buffer.lock.acquire(timeout=_SECONDS_TO_WAIT_AT_CLOSE):
            return False
        try:
            # The thread that held the lock may have drained the buffer.
            if buffer.has_executions:
                self.count_script_etdump(buffer, *buffer.drain())
        finally:
            buffer.lock.release()
        return True
