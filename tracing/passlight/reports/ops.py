"""Op counts across the stages."""

from collections import Counter
from dataclasses import dataclass

from passlight import schema, text
from passlight.errors import InputError, nearest
from passlight.readers.pte import Program
from passlight.reports.tables import Table, how_to_record
from passlight.store.runs import Record, Run, method_key


def counted(run: Run, stage: str) -> list[Record]:
    """The last count of each method of each lowering."""
    records = (record for record in run.events("ops.counted") if record["stage"] == stage)
    return list({method_key(record): record for record in records}.values())


def total(records: list[Record], key: str = "counts") -> Counter[str]:
    return sum((Counter(record.get(key) or {}) for record in records), Counter[str]())


@dataclass(frozen=True)
class Delegation:
    inside: int
    outside: int
    delegates: Counter[str]

    @classmethod
    def of(cls, run: Run) -> "Delegation | None":
        lowered = counted(run, "lowered")
        inside, outside = total(lowered, "delegated").total(), total(lowered).total()
        return cls(inside, outside, total(lowered, "delegates")) if inside + outside else None

    @property
    def share(self) -> float:
        return self.inside / (self.inside + self.outside)

    def __str__(self) -> str:
        parts = [
            text.plural(count, f"{backend} partition") for backend, count in self.delegates.items()
        ]
        where = f", in {' and '.join(parts)}" if parts else ""
        # Rounded down, so that one fallback among thousands never reads as 100%.
        percent = int(100 * self.share)
        return f"{self.inside:,} of {self.inside + self.outside:,} ops ({percent}%){where}"


def _check_method(method: str | None, known: set[str]) -> None:
    if method is not None and known and method not in known:
        raise InputError(f"there is no method {method!r}; did you mean {nearest(method, known)!r}?")


def ops_table(run: Run, method: str | None = None, program: int | None = None) -> Table:
    _check_method(method, {record["method"] for record in run.events("ops.counted")})
    numbers = sorted({record.get("program", 0) for record in run.events("ops.counted")})
    if program is not None and numbers and program not in numbers:
        raise InputError(
            f"there is no program {program}; this run has {text.some(map(str, numbers), 9)}"
        )
    records = {
        stage: [
            r
            for r in counted(run, stage)
            if method in (None, r["method"]) and program in (None, r.get("program"))
        ]
        for stage in schema.STAGES
    }
    counts = {stage: total(found) for stage, found in records.items()}
    counts["delegated"] = total(records["lowered"], "delegated")

    def rank(op: str) -> tuple[list[int], str]:
        return [-counts[stage][op] for stage in ("lowered", "edge", "export", "final")], op

    rows = [
        {"op": op, **{column: found[op] for column, found in counts.items()}}
        for op in sorted(set().union(*counts.values()), key=rank)
    ]
    notes = ["lowered counts the ops left outside delegates; final counts the .pte's kernels."]
    if not rows:
        notes = [how_to_record("op counts", "ops")]
    elif unreached := [stage for stage, found in records.items() if not found]:
        notes.append(f"The run did not reach: {', '.join(unreached)}.")
    if (methods := max(map(len, records.values()))) > 1:
        notes.append(f"Summed over {methods} methods; --method and --program pick one.")
    return Table(["op", *counts], rows, notes=notes)


def program_table(program: Program, method: str | None = None) -> Table:
    _check_method(method, set(program.methods))
    methods = [each for name, each in program.methods.items() if method in (None, name)]
    counts = sum((each.ops() for each in methods), Counter[str]())
    delegates = sum((each.delegates() for each in methods), Counter[str]())
    notes = [
        f"And {text.plural(count, f'{backend} call')}." for backend, count in delegates.items()
    ]
    return Table(
        ["op", "final"], [{"op": op, "final": n} for op, n in counts.most_common()], notes=notes
    )
