"""The memory plan: arenas, the peak, and the largest tensors live at it."""

from passlight import text
from passlight.reports.tables import Table, how_to_record
from passlight.store.runs import Record, Run

_COLUMNS = ["kind", "method", "program", "arena", "nbytes", "op", "node", "dtype", "sizes"]
_COLUMNS += ["offset", "model_file", "model_line", "module"]


def headline(plan: Record) -> str:
    arenas = " + ".join(f"{size:,}" for size in plan["arenas"]) or "0"
    return (
        f"{plan['method']}: {text.size(sum(plan['arenas']))} planned "
        f"({text.plural(len(plan['arenas']), 'arena')}: {arenas} bytes); "
        f"at the peak {text.size(plan['peak_bytes'])} is live"
    )


def memory_table(run: Run) -> Table:
    plans, rows = run.events("memory.planned"), []
    for plan in plans:
        about = {"method": plan["method"], "program": plan.get("program")}
        for arena, size in enumerate(plan["arenas"], 1):
            rows.append(about | {"kind": "arena", "arena": arena, "nbytes": size})
        rows.append(about | {"kind": "peak", "nbytes": plan["peak_bytes"]})
        rows += [about | {"kind": "tensor", **tensor} for tensor in plan.get("tensors", ())]
    shown = [
        "kind",
        *["method"] * (len(plans) > 1),
        "nbytes",
        "op",
        "dtype",
        "sizes",
        "line",
        "module",
    ]
    note = (
        "Tensors are the largest live at the peak. A delegate's inner tensors are its own affair."
    )
    notes = [note if plans else how_to_record("memory plans", "ops")]
    return Table(_COLUMNS, rows, shown, list(map(headline, plans)), notes)
