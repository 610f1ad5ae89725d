"""The profile in an ETDump file."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from passlight.errors import InputError, nearest
from passlight.events import CompileLink, Context, SpanDetails
from passlight.profiling.kernels import Devices
from passlight.profiling.layout import LOAD, Entry, MethodCode, entries_of, fits
from passlight.profiling.methods import Layout, MethodName, MethodProfile, record_spans
from passlight.profiling.sampling import Sampler
from passlight.readers.etdump import Events, Ints
from passlight.readers.pte import Program
from passlight.recorder.core import Recorder
from passlight.store.sourcemap import SourceMap

_LONGEST_NS = 10**18


@dataclass(frozen=True)
class KnownProgram:
    """What there is to name an ETDump's events by."""

    devices: Devices
    program: Program | None = None
    source_map: SourceMap | None = None
    method: str | None = None

    def method_of(self, entries: Sequence[Entry]) -> str | None:
        """The one method that could have made these events. Raises InputError if there is not."""
        known = {}
        if self.source_map:
            known = {
                name: [s.name for s in sources] for name, sources in self.source_map.methods.items()
            }
        if self.program:
            known = {
                name: [i.name for i in m.instructions] for name, m in self.program.methods.items()
            }
        if not known:
            return self.method
        if self.method and self.method not in known:
            meant = nearest(self.method, known)
            raise InputError(f"the program has no method {self.method!r}; did you mean {meant!r}?")
        fitting = [
            name for name in ([self.method] if self.method else known) if fits(entries, known[name])
        ]
        reached = max((entry.instruction for entry in entries), default=0) + 1
        fitting = [name for name in fitting if len(known[name]) == reached] or fitting
        if not fitting:
            raise InputError(
                "the ETDump was not recorded from this program: its instructions differ"
            )
        if len(fitting) > 1:
            raise InputError(
                f"the ETDump fits the methods {', '.join(fitting)}; pick one with --method"
            )
        return fitting[0]

    def profile(self, method: str | None) -> MethodProfile:
        """An empty profile for that method."""
        source = self.program or self.source_map
        code = MethodCode(
            self.devices,
            self.program.methods.get(method or "") if self.program else None,
            self.source_map.methods.get(method or "", []) if self.source_map else [],
        )
        return MethodProfile(MethodName(method, source.fingerprint if source else None), code)


class ETDumpProfile:
    """The statistics of a whole ETDump, whose like executions are counted together."""

    def __init__(self, events: Events, known: KnownProgram, tick_ns: float) -> None:
        self._events = events
        self._known = known
        self._tick_ns = tick_ns
        self._methods: dict[str | None, MethodProfile] = {}
        self._executions: dict[int, tuple[MethodProfile, Layout]] = {}
        signature = events.name.astype(np.int64) << 32 | events.instruction.view(np.uint32)
        alike = defaultdict(list)
        bounds = events.bounds.tolist()
        for block in range(len(bounds) - 1):
            alike[signature[bounds[block] : bounds[block + 1]].tobytes()].append(block)
        for blocks in alike.values():
            self._add(blocks)

    @property
    def profiles(self) -> list[MethodProfile]:
        """One for each method that ran."""
        return list(self._methods.values())

    def _nanoseconds(self, ticks: Ints, on_gpu: Ints) -> Ints:
        if self._tick_ns == 1:
            return ticks
        scaled: Ints = np.clip(np.rint(ticks * self._tick_ns), -_LONGEST_NS, _LONGEST_NS).astype(
            np.int64
        )
        # A shader's times come from the GPU, in nanoseconds whatever the host counts in.
        scaled[..., on_gpu] = ticks[..., on_gpu]
        return scaled

    def _add(self, blocks: list[int]) -> None:
        entries = entries_of(self._events, blocks[0])
        if not any(entry.name.endswith(("_CALL", "::execute")) for entry in entries):
            return
        method = self._known.method_of(entries)
        if method not in self._methods:
            self._methods[method] = self._known.profile(method)
        profile = self._methods[method]
        layout = profile.layout(entries)
        index = self._events.bounds[blocks][:, None] + np.arange(len(entries))
        ticks = self._events.end[index] - self._events.start[index]
        durations = self._nanoseconds(ticks, layout.on_gpu)
        profile.add(layout, durations)
        profile.add_whole(durations[:, layout.whole].ravel())
        self._executions.update(dict.fromkeys(blocks, (profile, layout)))

    def record(self, recorder: Recorder) -> None:
        """Load and execute spans, placed so that the last one ends now."""
        events = self._events
        host = ~events.from_delegate
        last, now = int(events.end[host].max()), time.time_ns()

        def unix(ticks: int) -> int:
            return max(1, now - round((last - int(ticks)) * self._tick_ns))

        recorder.backdate(unix(int(events.start[host].min())))
        source_map = self._known.source_map
        link = source_map.link() if source_map else CompileLink()
        if LOAD in events.names:
            for event in np.flatnonzero(events.name == events.names.index(LOAD))[:100]:
                began = unix(events.start[event])
                span = recorder.start(
                    "load_method", "load", SpanDetails(rebased=True), link, at=began
                )
                span.end(unix(events.end[event]))
        samplers: dict[int, Sampler] = defaultdict(lambda: Sampler(recorder.settings.runtime_spans))
        for block, (profile, layout) in sorted(self._executions.items(), key=lambda item: item[0]):
            part = slice(events.bounds[block], events.bounds[block + 1])
            outer = layout.whole or [slot.event for slot in layout.slots if slot.parent is None]
            starts, ends = events.start[part], events.end[part]
            began, ended = unix(starts[outer].min()), unix(ends[outer].max())
            sampler = samplers[id(profile)]
            with_span, with_ops = sampler.next()
            outlier = sampler.is_outlier(ended - began)
            if with_span or outlier:
                details = SpanDetails(execution=sampler.executions, rebased=True)
                with recorder.inside(context=Context(method=profile.name.method)):
                    span = recorder.start("execute", "execute", details, at=began)
                    span.add(SpanDetails(outlier=outlier or None))
                    if with_ops or outlier:
                        times = list(map(unix, starts))
                        for event in layout.on_gpu.tolist():
                            times[event] = int(starts[event])
                        durations = self._nanoseconds(ends - starts, layout.on_gpu).tolist()
                        record_spans(recorder, span, layout.slots, times, durations)
                span.end(ended)
