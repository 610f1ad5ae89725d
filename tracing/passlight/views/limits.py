"""The limits of `passlight check`: how each is written, and how a run is measured against it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import Event, MemoryPlanned, OpsCounted, RunWarning, WarningCode
from passlight.store.runs import MethodKey, Run, method_key
from passlight.views import coverage, op_totals
from passlight.views.closeness import decibels
from passlight.views.fallback_answer import FallbackAnswer
from passlight.views.gates import parse_amount, units_of
from passlight.views.program_size import Size, shipped_sizes
from passlight.views.run_findings import Findings


@dataclass(frozen=True)
class Measured:
    """A run's worst figure of some kind."""

    value: float | None = None
    about: str | None = None
    """What the figure is of, or where it comes from."""
    gap: str | None = None
    """Why there is no figure, or what the figure leaves out."""


def _largest_program(amounts: Iterable[tuple[Event, int]]) -> int:
    """Adds up the amounts of each program's records, and returns the largest sum."""
    sums = Counter[tuple[str, int | None]]()
    for event, amount in amounts:
        sums[event.process, event.program] += amount
    return max(sums.values(), default=0)


def _size(findings: Findings) -> Measured:
    """Finds the largest program, with its `.ptd` files."""
    run = findings.compiled
    if sizes := shipped_sizes(run):
        return Measured(max(sizes))
    return Measured(gap=str(Size.of(run).missing or coverage.not_recorded("sizes", "ops")))


def _memory(findings: Findings) -> Measured:
    run = findings.compiled
    # A program that is serialized again is planned again.
    plans = {method_key(plan): plan for plan in run.events(MemoryPlanned)}.values()
    if not plans:
        missing = coverage.from_compiling(run, "memory plans", "ops", "serializing a program")
        return Measured(gap=str(missing))
    return Measured(_largest_program((plan, sum(plan.arenas)) for plan in plans))


def _partitions(findings: Findings) -> Measured:
    run = findings.compiled
    methods = op_totals.counted(run, "lowered") or op_totals.counted(run, "final")
    if not methods:
        missing = coverage.from_compiling(run, "op counts", "ops", "lowering a program")
        return Measured(gap=str(missing))
    calls = [(method, sum((method.delegates or {}).values())) for method in methods]
    return Measured(_largest_program(calls))


def _unpartitioned_methods(run: Run) -> set[MethodKey]:
    warnings = run.events(RunWarning)
    return {method_key(one) for one in warnings if one.code == WarningCode.NO_PARTITIONER}


def _fallbacks(findings: Findings) -> Measured:
    """Counts the fallbacks. Every op of a method that had no partitioner is one."""
    run = findings.compiled
    if coverage.is_program(run) and (final := op_totals.counted(run, "final")):
        kernels = op_totals.total(method.counts for method in final)
        return Measured(kernels.total(), text.counted(dict(kernels.most_common()), 3))
    answer = findings.answer
    unpartitioned = _unpartitioned_methods(run)
    portable = [
        method
        for method in op_totals.counted(run, "lowered")
        if method_key(method) in unpartitioned
    ]
    if unpartitioned and not portable:
        return Measured(gap=str(coverage.not_recorded("op counts", "ops")))
    if answer.missing and not (portable and run.recorded("check")):
        return Measured(gap=str(answer.missing))
    return _counted_fallbacks(answer, portable)


def _counted_fallbacks(answer: FallbackAnswer, portable: list[OpsCounted]) -> Measured:
    """Adds up the fallbacks, and the ops of the methods that are wholly `portable`."""
    amounts: list[tuple[Event, int]] = [(fallback, 1) for fallback in answer.fallbacks.fallbacks]
    amounts += [(method, sum(method.counts.values())) for method in portable]
    sources = [group.subject for group in answer.fallbacks.by_subject()]
    sources += [f"all of {method.method}" for method in portable]
    return Measured(_largest_program(amounts), text.some(sources, 3))


def _latency(findings: Findings) -> Measured:
    """Finds the slowest median of any method at any input shape."""
    latencies = findings.time.latencies
    if not latencies:
        return Measured(gap=str(coverage.from_executing(findings.run, "call times", "latency")))
    slowest = max(latencies, key=lambda latency: latency.figures.p50_ns)
    about = f"{slowest.label}, median of {text.plural(slowest.figures.calls, 'call')}"
    lowered = {counts.method for counts in op_totals.counted(findings.run, "lowered")}
    uncalled = sorted(lowered - {latency.id[1] for latency in latencies})
    gap = None
    if uncalled:
        gap = f"Not reached: the run never called {text.some(uncalled, 3)}."
    return Measured(slowest.figures.p50_ns, about, gap)


def _sqnr(findings: Findings) -> Measured:
    accuracy = findings.accuracy
    return Measured(accuracy.output_sqnr_db, gap=next(iter(accuracy.gaps), None))


def _count(value: float) -> str:
    return f"{value:,.0f}"


def _bytes(value: float) -> str:
    return f"{value:,.0f} B"


@dataclass(frozen=True)
class LimitKind:
    """One figure that can be limited."""

    gate: str
    """The gate of `diff` for the same figure, whose units it shares."""
    example: str
    measure: Callable[[Findings], Measured]
    show: Callable[[float], str]
    is_minimum: bool = False


KINDS = {
    "max_size": LimitKind("size", "25MB", _size, _bytes),
    "max_memory": LimitKind("memory", "64MiB", _memory, _bytes),
    "max_fallbacks": LimitKind("fallback", "0", _fallbacks, _count),
    "max_partitions": LimitKind("partitions", "1", _partitions, _count),
    "max_latency": LimitKind("latency", "20ms", _latency, text.duration),
    "min_sqnr": LimitKind("accuracy", "30dB", _sqnr, decibels, is_minimum=True),
}


def _amount(name: str, written: str | float) -> float:
    """Parses one limit into bytes, nanoseconds, decibels or a count."""
    kind = KINDS[name]
    amount = parse_amount(str(written), units_of(kind.gate))
    if amount is None:
        option = name.replace("_", "-")
        raise InputError(f"{written!r} is no limit for {option}; write it like {kind.example}")
    return amount


def _warning_code(word: str) -> WarningCode:
    codes = {str(code): code for code in WarningCode}
    if word not in codes:
        raise InputError(f"{word!r} is no warning code; did you mean {nearest(word, codes)!r}?")
    return codes[word]


@dataclass(frozen=True)
class Limits:
    """What a run must keep to: amounts by their name in `KINDS`, and warnings it must not have."""

    amounts: Mapping[str, float]
    fail_on: tuple[WarningCode, ...]

    @classmethod
    def parse(cls, written: Mapping[str, str | float | None], fail_on: Iterable[str]) -> "Limits":
        """Parses the limits as a user wrote them. Raises InputError for one that is wrong."""
        amounts = {
            name: _amount(name, value) for name in KINDS if (value := written.get(name)) is not None
        }
        words = ",".join(fail_on).lower().replace(",", " ").split()
        return cls(amounts, tuple(map(_warning_code, dict.fromkeys(words))))
