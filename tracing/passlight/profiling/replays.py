"""Splits a delegate's measured time among its kernels, by their shares of a replay of its blob."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from passlight.events import OpTiming, Place
from passlight.profiling.device_events import Devices, Kernel, match_kernels
from passlight.store.sourcemap import DelegateNode

REPLAY = "replay"
"""The `derived_from` of a kernel's time that comes from a replay."""


def _part_of(call: OpTiming, share: float) -> OpTiming:
    """Returns a delegate call's timing with each duration cut to a share."""
    durations = Counter[int]()
    for duration, count in call.durations.items():
        durations[round(duration * share)] += count
    return replace(
        call,
        total_ns=round(call.total_ns * share),
        p50_ns=round(call.p50_ns * share),
        p90_ns=round(call.p90_ns * share),
        p99_ns=round(call.p99_ns * share),
        max_ns=round(call.max_ns * share),
        durations=durations,
        self_ns=None,
        shape_ns=None,
    )


def split_by_replay(
    call: OpTiming,
    replayed: Sequence[tuple[Kernel, int]],
    nodes: Sequence[DelegateNode],
    devices: Devices,
) -> list[OpTiming]:
    """Returns a timing for each replayed kernel, and the call's own with no time left to it."""
    replayed_ns = sum(ns for _, ns in replayed)
    if not replayed_ns:
        return []
    matches = match_kernels(devices, call.name, nodes, [kernel for kernel, _ in replayed])
    timings = [replace(call, self_ns=0, shape_ns=None)]
    for position, ((kernel, ns), match) in enumerate(zip(replayed, matches, strict=True)):
        place, matched = match or (Place(), None)
        part = replace(_part_of(call, ns / replayed_ns), name=kernel.name, kind="kernel")
        timings.append(
            replace(part, position=position, place=place, matched=matched, derived_from=REPLAY)
        )
    return timings
