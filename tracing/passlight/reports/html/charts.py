"""Works out the shapes of the page's charts: error along the model, calls, and live memory."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from passlight.events import (
    Evaluation,
    MemoryPlanned,
    Mismatch,
    NumericsCompared,
    Place,
    QuantizationSite,
)
from passlight.reports import memory_tables
from passlight.store.runs import method_key
from passlight.views.overview import Overview
from passlight.views.ratios import decibels
from passlight.views.timed_instructions import instructions_of

_MOST_BARS = 24
_GRID_DB = 5
_NO_ERROR_DB = 80
"""A bar is empty from here up, where an error does no harm, and full at 0 dB."""


@dataclass(frozen=True)
class ErrorBar:
    """The worst mismatch, quantization site or device's value of one line in one module."""

    place: Place
    what: str
    sqnr_db: float | None
    is_wrong: bool
    loss: str | None = None
    """The values that are lost here, in words. An SQNR hides that if other values are larger."""
    has_turn: bool = False
    """Whether the run says when the program gets to this place."""

    @property
    def figure(self) -> str:
        """The bar's label. A mismatch whose output is not finite has no SQNR, and reads `wrong`."""
        return decibels(self.sqnr_db) or "wrong"

    @property
    def length(self) -> float:
        """The bar's length, from 0 to 1. A fault's bar is full, whatever its SQNR."""
        if self.is_wrong:
            return 1.0
        return min(1.0, max(0.0, 1 - (self.sqnr_db or 0) / _NO_ERROR_DB))


def _bar(event: Mismatch | QuantizationSite | NumericsCompared) -> ErrorBar:
    if isinstance(event, NumericsCompared):
        return ErrorBar(event.place, event.place.op or event.name, event.sqnr_db, False)
    if isinstance(event, Mismatch):
        loss = event.effect if event.source == "quantization" else None
        return ErrorBar(event.place, event.place.op or event.source, event.sqnr_db, True, loss)
    sqnr_db = event.sqnr_db if event.output_sqnr_db is None else event.output_sqnr_db
    if event.reason and event.sqnr_db is not None:
        sqnr_db = min(event.sqnr_db, sqnr_db or 0)
    return ErrorBar(event.place, event.name, sqnr_db, False, event.reason)


def _spot(place: Place) -> Hashable:
    """Returns the module and line that one bar stands for."""
    return place.module, place.model_file, place.model_line


def _running_order(overview: Overview) -> dict[Hashable, int]:
    """Numbers each module and line in the order in which the program runs them."""
    order: dict[Hashable, int] = {}
    for step in overview.accuracy.done(["instruction"]):
        order.setdefault(_spot(step.place), len(order))
    # A call's record may not say which program it ran, so it must not replace a stage's record.
    for compared in {method_key(check): check for check in overview.accuracy.compared}.values():
        for instruction in instructions_of(overview.compiled, compared, overview.time):
            source = instruction.source
            for place in [node.place for node in source.nodes] or [source.place]:
                order.setdefault(_spot(place), len(order))
    return order


def _severity(bar: ErrorBar) -> tuple[bool, bool, float]:
    return bar.is_wrong, bar.loss is not None, -(bar.sqnr_db or 0)


def error_bars(overview: Overview) -> list[ErrorBar]:
    """Returns bars for the worst places, in running order, or else in the source's order."""
    accuracy = overview.accuracy
    by_spot = defaultdict(list)
    measured = [
        site for site in accuracy.sites if (site.output_sqnr_db, site.sqnr_db) != (None,) * 2
    ]
    events: list[Mismatch | QuantizationSite | NumericsCompared] = [*accuracy.mismatches, *measured]
    events += accuracy.done(["instruction"])
    for event in events:
        if event.place.model_file or event.place.module:
            by_spot[_spot(event.place)].append(_bar(event))
    bars = [max(candidates, key=_severity) for candidates in by_spot.values()]
    worst = sorted(bars, key=_severity, reverse=True)[:_MOST_BARS]
    order = _running_order(overview)

    def position(bar: ErrorBar) -> tuple[int, str, int]:
        place = bar.place
        return order.get(_spot(place), len(order)), place.model_file or "", place.model_line or 0

    return [replace(bar, has_turn=_spot(bar.place) in order) for bar in sorted(worst, key=position)]


@dataclass(frozen=True)
class CallDot:
    """One evaluated call. `x` and `y` are percentages of the plot, from its top left corner."""

    call: int
    figure: str
    x: float
    y: float
    disagrees: bool
    is_worst: bool


@dataclass(frozen=True)
class CallChart:
    """A plot of one method's SQNR, call by call."""

    dots: Sequence[CallDot]
    """In the order of drawing, so that the marked calls lie on top."""
    top: int
    bottom: int
    """The dB at the plot's lower edge."""
    last_call: int

    @classmethod
    def of(cls, evaluation: Evaluation) -> "CallChart":
        """Plots the calls that the record lists, and always the worst."""
        figures = dict(zip(evaluation.plotted_calls, evaluation.plotted_sqnr_db, strict=False))
        figures[evaluation.worst_call] = evaluation.sqnr_db
        bottom = _GRID_DB * math.floor(min(figures.values()) / _GRID_DB)
        top = max(_GRID_DB * math.ceil(max(figures.values()) / _GRID_DB), bottom + _GRID_DB)
        last_call = max(evaluation.calls_made or 1, *figures)
        disagreeing = set(evaluation.disagreeing_calls)
        dots = [
            CallDot(
                call,
                decibels(sqnr_db),
                x=round(100 * (call - 1) / max(last_call - 1, 1), 2),
                y=round(100 * (top - sqnr_db) / (top - bottom), 2),
                disagrees=call in disagreeing,
                is_worst=call == evaluation.worst_call,
            )
            for call, sqnr_db in figures.items()
        ]
        dots.sort(key=lambda dot: (dot.is_worst, dot.disagrees))
        return cls(dots, top, bottom, last_call)


@dataclass(frozen=True)
class MemoryChart:
    """A chart of one method's live bytes from its first node to its last, sized 1000 by 100."""

    plan: MemoryPlanned
    headline: str
    top: int
    outline: str
    """An SVG path."""

    @classmethod
    def of(cls, plan: MemoryPlanned) -> "MemoryChart":
        """Draws a memory plan. The chart's full height stands for the size of all arenas."""
        live: Sequence[int] = plan.live_bytes or [0]
        top = max(sum(plan.arenas), plan.peak_bytes, 1)
        edges = (
            f"V{100 - 100 * size / top:.1f}H{1000 * (index + 1) / len(live):.1f}"
            for index, size in enumerate(live)
        )
        return cls(plan, memory_tables.headline(plan), top, f"M0,100{''.join(edges)}V100Z")

    @property
    def peak(self) -> float | None:
        """The position of the peak along the chart, from 0 to 1, or None if it is unknown."""
        step = self.plan.peak_step
        steps = self.plan.steps
        if step is None or not steps:
            return None
        return (step + 0.5) / steps
