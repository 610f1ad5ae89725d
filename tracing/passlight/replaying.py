"""Records the kernels of delegates whose runtime logs none, for `passlight profile --run`.

The program has just been executed in this traced process. Each such delegate's blob now runs again
in its backend's own library, which can time the kernels.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from passlight import session
from passlight.backends.registry import BLOB_READERS, DEVICES
from passlight.events import OpTiming
from passlight.events.common import Envelope
from passlight.profiling.device_events import Replay
from passlight.profiling.event_layout import MethodCode
from passlight.profiling.replays import split_by_replay
from passlight.readers import containers, plans, pte
from passlight.store import sourcemap
from passlight.store.runs import Run

_REPLAYS = {backend: events.replay for backend, events in DEVICES.items() if events.replay}


def _made_up(tensor: pte.ProgramTensor) -> Any:
    """Makes an input at its largest size. Integers are 0, because they may be indexes."""
    dtype = np.dtype((tensor.dtype or "float32").replace("bfloat16", "float32"))
    if dtype.kind == "f":
        return np.random.default_rng(0).standard_normal(tensor.sizes).astype(dtype)
    return np.zeros(tensor.sizes, dtype)


def _replay_of(file: containers.Container, plan: plans.Plan, call: OpTiming) -> Replay:
    """Describes one of the method's delegate calls, with made-up inputs."""
    delegate = plan.delegates[call.delegate_index or 0]
    blob = bytes(file.source[delegate.start : delegate.start + delegate.size])
    inputs = [_made_up(plan.tensors[index]) for index in plan.steps[call.instruction or 0].reads]
    return Replay(blob, delegate.specs, inputs, call.calls)


def replay_delegates(path: Path, method: str) -> None:
    """Splits the recorded time of each delegate call that can be replayed among its kernels."""
    running = session.current()
    if running is None:
        return
    recorder = running.recorder
    running.flush()
    timings = Run(recorder.folder).events(OpTiming)
    calls = [call for call in timings if call.kind == "delegate" and call.name in _REPLAYS]
    if not calls:
        return
    source_map = sourcemap.find(calls[0].fingerprint or "", Path(running.settings.dir))
    code = MethodCode(DEVICES, sources=source_map.methods[method] if source_map else ())
    with containers.mapped(path) as source:
        file = containers.open_container(source, str(path))
        plan = next(plan for plan in plans.plans_in(file, BLOB_READERS) if plan.name == method)
        for call in calls:
            with recorder.guard("replay"):
                replayed = _REPLAYS[call.name](_replay_of(file, plan, call))
                nodes = code.source(call.instruction or 0).nodes
                for timing in split_by_replay(call, replayed, nodes, DEVICES):
                    recorder.emit(replace(timing, **vars(Envelope())))
