"""Opens a file from a device, whichever kind it is."""

import itertools
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from passlight import text
from passlight.errors import InputError
from passlight.profiling.etdumps import DumpProfile, Names
from passlight.profiling.layout import Slot, shader_fields
from passlight.profiling.live import write_timings
from passlight.profiling.methods import MethodProfile, record_spans
from passlight.profiling.sampling import Sampler
from passlight.readers import etdump, onednn, pte, querypool
from passlight.recorder.core import Recorder

MAX_BYTES = 2 << 30
MAX_LINE = 1 << 20
# The colours of `logcat -v color`, and the padding of a serial console.
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|\0")
_UNITS = {"ns": 1, "us": 1e3, "µs": 1e3, "ms": 1e6, "s": 1e9}
_RATES = {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}

Progress = Callable[[int, int], None]


def parse_tick(unit: str) -> float:
    """The nanoseconds in one tick, from `us`, `2.5ns` or a clock rate such as `600MHz`."""
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,12})?)?\s*(\w+)", unit.strip().lower())
    number = float(found[1] or 1) if found else 0
    if not found or not number or found[2] not in _UNITS | _RATES:
        raise InputError(
            f"{unit!r} is no tick unit: give ns, us, ms, s, 2.5ns or a rate, like 600MHz"
        )
    return number * _UNITS[found[2]] if found[2] in _UNITS else 1e9 / (number * _RATES[found[2]])


@dataclass(frozen=True)
class Capture:
    profiles: list[MethodProfile]
    checks: list[dict[str, Any]] = field(default_factory=list)
    record_spans: Callable[[Recorder], None] = lambda _: None

    def timings(self) -> list[dict[str, Any]]:
        """The fields of the `op.timing` events. Like `record`, it can be called once."""
        return [
            row for each in self.profiles for name, row in each.changed() if name == "op.timing"
        ]

    def record(self, recorder: Recorder) -> None:
        self.record_spans(recorder)
        for check in self.checks:
            recorder.event("check.failed", check)
        write_timings(recorder, self.profiles)


def _flat_profile(timed: Iterable[tuple[dict[str, Any], int, int]]) -> MethodProfile:
    """From (fields, duration, time in inner kernels), where equal fields make one row."""
    profile = MethodProfile({}, None, [])
    samples = []
    for fields, duration, inner in timed:
        key = tuple(value for name, value in fields.items() if name != "tensors")
        samples.append((profile.statistics.row(key, fields), duration, inner))
    if samples:
        rows, durations, inner_ns = np.array(samples, np.int64).T
        profile.statistics.add(rows, durations[None, :])
        profile.statistics.add_inner(rows, inner_ns)
    return profile


def _querypool(lines: Iterable[str], name: str) -> Capture:
    tables = querypool.decode(lines, name)

    def fields(dispatch: querypool.Dispatch) -> dict[str, Any]:
        return shader_fields(dispatch.shader) | {
            "kind": "kernel",
            "global_workgroup": dispatch.global_workgroup,
            "local_workgroup": dispatch.local_workgroup,
        }

    def spans(recorder: Recorder) -> None:
        # A report has no start times, so the shaders are laid end to end.
        sampler = Sampler(recorder.settings.runtime_spans)
        shown = [table for table in tables if sampler.next()[0]]
        at = time.time_ns() - sum(each.duration_ns for table in shown for each in table)
        recorder.started = at = max(1, at)
        for table in shown:
            durations = [each.duration_ns for each in table]
            slots = [Slot(0, {"name": "VulkanBackend", "kind": "delegate"})]
            slots += [Slot(index, fields(each), 0) for index, each in enumerate(table, 1)]
            starts = [at, *itertools.accumulate(durations, initial=at)]
            record_spans(recorder, recorder.root, slots, starts, [sum(durations), *durations])
            at = starts[-1]

    timed = ((fields(each), each.duration_ns, 0) for table in tables for each in table)
    return Capture([_flat_profile(timed)], record_spans=spans)


def _onednn(lines: Iterable[str], name: str) -> Capture:
    found: dict[type, list[Any]] = defaultdict(list)
    for item in onednn.decode(lines, name):
        found[type(item)].append(item)
    if not found:
        raise InputError(f"{name} has no oneDNN executions or checks; set ONEDNN_VERBOSE=all")

    def fields(run: onednn.Execution) -> dict[str, Any]:
        kind = "kernel" if run.inner_ns is None else "delegate"
        return {"name": run.implementation, "kind": kind, "op": run.op, "detail": run.problem}

    checks = [
        {key: getattr(check, key) for key in ("component", "check", "reason", "values")}
        | {"code.file.path": check.file, "code.line.number": check.line}
        for check in found[onednn.FailedCheck]
    ]
    timed = ((fields(run), run.duration_ns, run.inner_ns or 0) for run in found[onednn.Execution])
    return Capture([_flat_profile(timed)], checks)


def _lines(path: Path, progress: Progress) -> Iterator[str]:
    size, done = path.stat().st_size, 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number in itertools.count():
            line = file.readline(MAX_LINE)
            if not line:
                return
            if len(line) == MAX_LINE:
                raise InputError(
                    f"{path} has a line of over {text.size(MAX_LINE)}, so it is no log"
                )
            done += len(line)
            if number % 16384 == 16383:
                progress(done, size)
            yield _DECORATION.sub("", line).replace("\xa0", " ")


def open_capture(
    path: Path, names: Names | None = None, tick_ns: float = 1, progress: Progress = lambda *_: None
) -> Capture:
    if not path.is_file():
        raise InputError(
            f"{path} is not a regular file" if path.exists() else f"{path} does not exist"
        )
    if not 0 < path.stat().st_size <= MAX_BYTES:
        big = f"is larger than the limit of {text.size(MAX_BYTES)}"
        raise InputError(f"{path} {big if path.stat().st_size else 'is empty'}")
    with path.open("rb") as file:
        head = file.read(12)
    if etdump.is_etdump(head):
        events = etdump.decode(path.read_bytes(), str(path), progress)
        dump = DumpProfile(events, names or Names(), tick_ns)
        if not dump.profiles:
            raise InputError(f"{path} holds no execution: write the ETDump after running a method")
        return Capture(dump.profiles, record_spans=dump.record)
    if head[4:8] == pte.MAGIC:
        raise InputError(
            f"{path} is a .pte program, not a profile; pass it as --pte beside an ETDump"
        )
    for line in _lines(path, progress):
        if querypool.is_header(line):
            return _querypool(_lines(path, progress), str(path))
        if onednn.MARK in line:
            return _onednn(_lines(path, progress), str(path))
    raise InputError(
        f"{path} is not an ETDump, and as UTF-8 text it has no QueryPool header and no oneDNN line"
    )
