"""Ranks quantization sites by what each does to the model's output.

A tensor's own SQNR misleads: one with a huge mask in it reads well while all else in it is lost. So
the model runs once for each site, with only that one quantized. Ordinary noise is a figure. A site
is a mismatch if it alone ruins the output, rounds a channel of the output to nothing, or loses
most of its own tensor and so makes nearly all of the noise.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from passlight import text
from passlight.events import Mismatch, QuantizationSite
from passlight.explain.compile_errors import summary_of
from passlight.graphs.snapshot import Row
from passlight.numerics.findings import Finding, Progress
from passlight.numerics.gaps import EXACT_DB, Gap, gap_between, worst
from passlight.numerics.sites import Observed, Simulation, Site
from passlight.numerics.trails import Series

RUINED_DB, _MISCALIBRATED_DB = 6.0, 3.0
_POOR_DB, _USEFUL_GAIN_DB, _LARGE_GAIN_DB = 20.0, 5.0, 10.0
_MOST_ROWS, _MOST_PREDICTED = 64, 24
_CURED_DB = 15.0
_RANKING_SECONDS = 30.0
"""More than one calibration input is used only while the ranking stays within this."""
_LEAST_CHANNEL, _LEAST_MAGNITUDE = 8, 0.01
NAME = "quantized"


def _floats(outputs: Sequence[Any]) -> list[Any]:
    return [each for each in outputs if isinstance(each, torch.Tensor) and each.is_floating_point()]


def _gap(expected: Sequence[Sequence[Any]], got: Sequence[Sequence[Any]]) -> Gap:
    """Each float output over all of the inputs together, and the worst of those."""

    def joined(runs: Sequence[Sequence[Any]]) -> list[Any]:
        outputs = zip(*(_floats(run) or run for run in runs), strict=True)
        return [
            torch.cat([torch.as_tensor(each).flatten() for each in same])
            for same in outputs
            if same[0] is not None
        ]

    return worst(map(gap_between, joined(expected), joined(got)))


def lost_channels(exact: Any, rounded: Any) -> tuple[int, int] | None:
    """How many channels had values of some size and are all zero now, and of how many."""
    for dim in dict.fromkeys([1, exact.dim() - 1, 0] if exact.dim() > 1 else []):
        before, after = (each.movedim(dim, 0).flatten(1) for each in (exact, rounded))
        if before.shape[1] >= _LEAST_CHANNEL:
            lost = (before.abs().median(dim=1).values > _LEAST_MAGNITUDE) & ~after.bool().any(dim=1)
            if lost.any():
                return int(lost.sum()), len(lost)
    is_lost = exact.numel() >= _LEAST_CHANNEL and exact.abs().median() > _LEAST_MAGNITUDE
    return (1, 1) if is_lost and not rounded.bool().any() else None


@dataclass
class _Measured:
    site: Site
    row: Row
    """The one of its tensors that suffers most."""
    own_db: float = EXACT_DB
    note: str | None = None
    is_mostly_lost: bool = False
    clipped: float = 0.0
    output: Gap = Gap()  # noqa: RUF009
    lost_output: tuple[int, int] | None = None


def _measure_tensors(simulation: Simulation, inputs: Sequence[Any]) -> list[_Measured]:
    found = {site: _Measured(site, site.rows[0]) for site in simulation.sites}

    def see(site: Site, row: Row, value: Any) -> None:
        rounded, measured = site.quantized(value), found[site]
        if (own_db := gap_between(value, rounded).sqnr_db) < measured.own_db:
            measured.row, measured.own_db = row, own_db
            measured.clipped = float(
                ((value - rounded).abs() > (site.scale or math.inf)).float().mean()
            )
            if value.any() and not rounded.any():
                measured.note, measured.is_mostly_lost = "every value rounds to 0", True
            elif lost := lost_channels(value, rounded):
                measured.note = f"{lost[0]} of its {lost[1]} channels round to 0"
                measured.is_mostly_lost = 2 * lost[0] > lost[1]

    simulation.run(inputs, (), see)
    return list(found.values())


def _leave_out(observed: Observed, nodes: Sequence[str]) -> str:
    if observed.has_filter is None:
        return f"have the quantizer skip {', '.join(nodes)}"
    test = f"node: node.name not in {list(nodes)}"
    if observed.has_filter:
        test = f"node, keep=quantizer.filter_fn: keep(node) and node.name not in {list(nodes)}"
    return f"quantizer.set_filter_function(lambda {test})"


class _Ranking:
    def __init__(self, observed: Observed, batches: Sequence[Sequence[Any]]) -> None:
        self._observed, self._simulation = observed, Simulation(observed)
        began = time.monotonic()
        self._exact = [self._simulation.run(batches[0], ())]
        seconds = (time.monotonic() - began) * (len(self._simulation.sites) + _MOST_PREDICTED)
        self._batches = batches[: max(1, int(_RANKING_SECONDS / seconds))]
        self._exact += [self._simulation.run(inputs, ()) for inputs in self._batches[1:]]
        self._owners = {
            site: {row.node.name for row in self._simulation.owners(site)}
            for site in self._simulation.sites
        }
        self.whole = self._gap_with(self._simulation.sites)

    def _outputs(self, on: Sequence[Site]) -> list[list[Any]]:
        return [self._simulation.run(inputs, set(on)) for inputs in self._batches]

    def _gap_with(self, on: Sequence[Site]) -> Gap:
        return _gap(self._exact, self._outputs(on))

    def _without(self, nodes: Sequence[str]) -> Gap:
        return self._gap_with(
            [s for s, owners in self._owners.items() if not owners or owners - set(nodes)]
        )

    def _measure_output(self, measured: _Measured) -> None:
        outputs = self._outputs([measured.site])
        measured.output = _gap(self._exact, outputs)
        pairs = zip(_floats(self._exact[0]), _floats(outputs[0]), strict=True)
        measured.lost_output = next(filter(None, (lost_channels(*pair) for pair in pairs)), None)

    def _row(self, measured: _Measured) -> QuantizationSite:
        name, place = self._simulation.describe(measured.row)
        return QuantizationSite(
            name=name,
            scale=measured.site.scale,
            range=measured.site.range,
            sqnr_db=measured.own_db,
            output_sqnr_db=measured.output.sqnr_db,
            reason=measured.note,
            place=place,
        )

    def _cure(self, cause: _Measured, every: Sequence[_Measured]) -> str:
        """The hint. If sparing the cause is not enough, it goes on down the ranking."""
        nodes = set(self._owners[cause.site])
        if cause.lost_output:
            return f"Leave it in float: {_leave_out(self._observed, sorted(nodes))}"
        others = sorted((m for m in every if m is not cause), key=lambda m: m.output.sqnr_db)
        after, count = self._without(sorted(nodes)).sqnr_db, 0
        if after < RUINED_DB:
            while after < _CURED_DB and count < min(len(others), _MOST_PREDICTED):
                nodes |= self._owners[others[count].site]
                after, count = self._without(sorted(nodes)).sqnr_db, count + 1
        sites = f"it and the next {text.plural(count, 'site')} of the ranking" if count else "it"
        how = _leave_out(self._observed, sorted(nodes))
        return f"Leave {sites} in float, for {round(after)} dB: {how}"

    def _mismatch(self, measured: _Measured, every: Sequence[_Measured]) -> Mismatch:
        row, site = self._row(measured), measured.site
        reason = (
            f"{row.name} has the scale {row.scale:.3g}" if row.scale else f"{row.name} is quantized"
        )
        if row.range:
            reason += f", set by the range {row.range[0]:.4g} to {row.range[1]:.4g}"
        others = dict.fromkeys(
            self._simulation.describe(each)[0] for each in site.rows if each is not measured.row
        )
        if others:
            reason += f" that it shares with {text.some(others, 2)}"
        if measured.clipped > 0.01:
            reason += f"; {measured.clipped:.0%} of its values lie outside what calibration saw"
        elif measured.note:
            reason += f", so {measured.note}"
        effect = measured.output.words(
            "with only this tensor quantized, the output", "the float model's"
        )
        if lost := measured.lost_output:
            effect = f"{lost[0]} of the output's {lost[1]} channels are all 0"
        is_clipped = measured.clipped > 0.01
        hint = (
            "Calibrate on inputs like the real ones." if is_clipped else self._cure(measured, every)
        )
        return Mismatch(
            source="quantization",
            reason=reason,
            effect=effect,
            hint=hint,
            sqnr_db=measured.output.sqnr_db,
            max_error=measured.output.max_error,
            place=row.place,
        )

    def _is_fault(self, measured: _Measured) -> bool:
        if measured.output.sqnr_db < RUINED_DB or measured.lost_output:
            return True
        if not measured.is_mostly_lost:
            return False
        in_float = self._without(sorted(self._owners[measured.site]))
        return in_float.sqnr_db > self.whole.sqnr_db + _LARGE_GAIN_DB

    def _mismatches(self, measured: Sequence[_Measured]) -> list[Mismatch]:
        causes: list[_Measured] = []
        for each in measured:
            earlier = [cause.site for cause in causes]
            if self._is_fault(each) and not self._simulation.follows(each.site, earlier):
                causes.append(each)
        causes.sort(key=lambda each: each.output.sqnr_db)
        return [self._mismatch(each, measured) for each in causes[:3]]

    def _rows(self, measured: Sequence[_Measured]) -> list[QuantizationSite]:
        rows, left_out = [], list[str]()
        for rank, each in enumerate(sorted(measured, key=lambda each: each.output.sqnr_db)):
            row = self._row(each)
            if rank < _MOST_PREDICTED:
                nodes = sorted(self._owners[each.site] - set(left_out))
                left_out += nodes
                row = replace(row, nodes=nodes, in_float_sqnr_db=self._without(left_out).sqnr_db)
            if rank < _MOST_ROWS or each.note:
                rows.append(row)
        return rows

    def _advice(self, rows: Sequence[QuantizationSite]) -> str | None:
        nodes: list[str] = []
        for count, row in enumerate(
            rows[:_MOST_PREDICTED] if self.whole.sqnr_db < _POOR_DB else (), 1
        ):
            nodes += row.nodes or ()
            if (after := row.in_float_sqnr_db or 0) >= self.whole.sqnr_db + _USEFUL_GAIN_DB:
                worst_sites = f"the {count} worst sites" if count > 1 else "the worst site"
                how = _leave_out(self._observed, nodes)
                return f"Leave {worst_sites} in float, for {after:.1f} dB: {how}"
        return None

    def run(self, work: Progress, inputs: str, with_rows: bool) -> Iterator[Finding]:
        measured = _measure_tensors(self._simulation, self._batches[0])
        for done, each in enumerate(measured):
            yield replace(
                work, name=f"the ranking of quantization sites ({len(measured) - done} left)"
            )
            self._measure_output(each)
        mismatches, rows = self._mismatches(measured), self._rows(measured) if with_rows else []
        compared = work.compared(
            self.whole, bool(mismatches) or self.whole.sqnr_db < RUINED_DB, inputs
        )
        yield replace(
            compared,
            reason=self.whole.words(reference="the float model's"),
            hint=self._advice(rows),
        )
        yield from rows
        yield from mismatches


def check_calibration(observed: Observed, inputs: str) -> Iterator[Finding]:
    """Ranks the sites on the inputs that the model was calibrated with."""
    yield (work := Progress(None, "quantization", NAME))
    if not observed.inputs:
        yield work.skipped("no call of the prepared model was seen")
        return
    try:
        ranking = _Ranking(observed, observed.inputs)
    except Exception as error:
        yield work.skipped(f"its observers cannot be simulated: {summary_of(error)}")
        return
    simulation = Simulation(observed)
    first, again = ([simulation.run(observed.inputs[0], ())] for _ in range(2))
    if _gap(first, again).max_error:
        yield work.skipped("the model draws random numbers")
        return
    yield from ranking.run(work, inputs, with_rows=True)


def against_float(series: Series, inputs: str, outputs: Sequence[Any]) -> Iterator[Finding]:
    """Compares a quantized reference's outputs for a first call with the float model's.

    If they are ruined, as they are when calibration saw other values, the sites are ranked again.
    """
    call = series.calls[0]
    trail, work = series.trails[call.method], Progress(call.method, "quantization", NAME)
    try:
        if trail.observed is not None:
            exact = Simulation(trail.observed).run(call.inputs, ())
        elif trail.in_float is not None:
            exact = Series(series.trails, [call]).run({call.method: trail.in_float})
        else:
            return
        count = sum(kind == "USER_OUTPUT" for kind, _ in trail.reference.outputs)
        gap = _gap([exact[:count]], [outputs[:count]])
    except Exception as error:
        yield work.skipped(f"the float model cannot be run: {summary_of(error)}")
        return
    # One or two values say nothing of a range, and mild clipping is ordinary noise.
    values = sum(each.numel() for each in _floats(call.inputs))
    if (
        trail.observed is not None
        and gap.sqnr_db < _MISCALIBRATED_DB
        and not 0 < values < _LEAST_CHANNEL
    ):
        calibrated = (
            trail.observed.inputs and _Ranking(trail.observed, trail.observed.inputs[:1]).whole
        )
        if not calibrated or calibrated.sqnr_db > gap.sqnr_db + RUINED_DB:
            yield from _Ranking(trail.observed, [call.inputs]).run(work, inputs, with_rows=False)
            return
    yield replace(
        work.compared(gap, gap.sqnr_db < RUINED_DB, inputs),
        reason=gap.words(reference="the float model's"),
    )
