"""Names the one thing that takes the most run time, in a sentence that `why` and the page share."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from passlight import text
from passlight.events import OpTiming
from passlight.views.run_time import OpTime, RunTime, method_id

_MOST = 0.5
"""What takes more than this share of the run time takes most of it."""


@dataclass(frozen=True)
class HotSpot:
    """The op on one model line, or the delegates of one backend, that take the most time."""

    words: str
    timing: OpTiming
    """The slowest of its timings."""
    is_news: bool
    """Whether it takes most of the run time inside delegates, where no fallback tells of it."""


def _name(timing: OpTiming) -> str:
    return timing.place.op or timing.name


def _subject(timing: OpTiming) -> Hashable:
    """Returns a key that is equal for the timings that are added up as one."""
    if timing.kind == "delegate":
        return timing.backend or timing.name
    return timing.kind, _name(timing), timing.place.model_file, timing.place.model_line


def _total_ns(ops: Sequence[OpTime]) -> int:
    return sum(op.ns for op in ops)


def _delegate_words(own: Sequence[OpTime], time: RunTime) -> str:
    """Words the time that one backend's delegates take, apart from any kernels that were timed."""
    # Importing the backends takes time, which most runs are spared.
    from passlight.backends.registry import backend_named

    backend_id = own[0].timing.backend or own[0].timing.name
    backend = backend_id.removesuffix("Backend")
    noun = backend_named(backend_id).kernel_noun
    share = _total_ns(own) / time.op_ns
    calls = {(method_id(op.timing), op.timing.instruction) for op in own}
    kernels = Counter[str]()
    for op in time.ops:
        if op.timing.kind == "kernel" and (method_id(op.timing), op.timing.instruction) in calls:
            kernels[_name(op.timing)] += op.ns
    if not kernels:
        return f"{share:.1%} of run time is in {backend}'s delegates, whose {noun}s were not timed."
    slowest, slowest_ns = kernels.most_common(1)[0]
    return (
        f"{share:.1%} of run time is {backend}'s own overhead, outside its {noun}s. "
        f"The slowest {noun} is {slowest} ({slowest_ns / time.op_ns:.1%})."
    )


def _op_words(ops: Sequence[OpTime], time: RunTime) -> str:
    """Words the time of one op on one line. A layer that alone takes most of it is named."""
    timing = ops[0].timing
    place = timing.place
    name = _name(timing)
    kind = "delegated" if timing.kind == "kernel" else "portable"
    share = _total_ns(ops) / time.op_ns
    modules = Counter[str | None]()
    for op in ops:
        modules[op.timing.place.module] += op.ns
    module, module_ns = modules.most_common(1)[0]
    if not module and not place.model_file:
        return f"{share:.1%} of run time goes to the op {name}, which has no model line."
    where = ""
    if place.model_file:
        where = f", at {text.model_line(place)}{text.caveat(place.line_from)}"
    if len(modules) > 1 and module_ns <= _MOST * time.op_ns:
        return f"{share:.1%} of run time goes to {len(modules)} {kind} layers: {name}{where}."
    layer = f"{name} in {module}" if module else name
    return f"{module_ns / time.op_ns:.1%} of run time goes to one {kind} layer: {layer}{where}."


def hot_spot(time: RunTime) -> HotSpot | None:
    """Finds what takes the most run time. Returns None if no op was timed."""
    if not time.op_ns:
        return None
    groups = defaultdict(list)
    for op in sorted(time.ops, key=lambda op: -op.ns):
        groups[_subject(op.timing)].append(op)
    ops = max(groups.values(), key=_total_ns)
    timing = ops[0].timing
    words = _delegate_words(ops, time) if timing.kind == "delegate" else _op_words(ops, time)
    takes_most = _total_ns(ops) > _MOST * time.op_ns
    # Where there is only one layer, it is no news that it takes the time.
    layers = {op.timing.place for op in time.ops if op.timing.kind != "delegate"}
    return HotSpot(words, timing, takes_most and timing.kind != "op" and len(layers) > 1)
