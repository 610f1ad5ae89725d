"""What the terminal shows while a script runs, and the summary at its end."""

from collections import Counter
from pathlib import Path

from passlight import schema, text
from passlight.errors import InputError
from passlight.reports import page, summary, why
from passlight.store.runs import Run
from passlight_exporters.console import print_line
from passlight_exporters.lines import SPAN_END, SPAN_START, Line

_LEAD = "passlight: "
_SLOW_NS = 10**9
_LIMITS = {"progress": 60, "failure": 5, "warning": 12, "check": 20, "event": 20, "pass": 200}


class Console:
    """A sink that prints the few lines worth seeing as they happen."""

    def __init__(self, filtered: bool) -> None:
        """With a filter the user has asked for particular passes and checks, so those show."""
        self._filtered = filtered
        self._shown = Counter[str]()

    def _has_room(self, kind: str) -> bool:
        self._shown[kind] += 1
        if self._shown[kind] == _LIMITS[kind] + 1:
            text.say(f"further {kind} lines are in the run folder only")
        return self._shown[kind] <= _LIMITS[kind]

    def __call__(self, line: Line) -> bool:
        event = line["event"]
        if line.get("internal"):
            return True
        if event in (SPAN_START, SPAN_END):
            self._span(line)
        elif event == "failure" and self._has_room("failure"):
            page.show(why.failure_block(line, _LEAD), to_stderr=True)
        elif event in ("warning", "probe.unavailable") and self._has_room("warning"):
            page.show(why.warning_block(line, _LEAD), to_stderr=True)
        elif event == "check.failed":
            if (self._filtered or why.is_standalone(line)) and self._has_room("check"):
                title = f"{line['component']}: {line['check']}: {line['reason']}"
                where = {"op": line.get("op"), "at": text.place(line)}
                self._print(title, line.get("values", {}) | {k: v for k, v in where.items() if v})
        elif event not in schema.EVENTS and self._has_room("event"):
            self._print(event, line.get("values", {}))
        return True

    def _span(self, line: Line) -> None:
        name, kind, ended = line["name"], line["kind"], line["event"] == SPAN_END
        if kind == "pass" and ended and self._filtered and self._has_room("pass"):
            changes = {key: line[key] for key in ("ops_added", "ops_removed") if line.get(key)}
            self._print(f"{name} took {text.duration(line['duration_ns'])}", changes)
        elif kind == "stage" and not ended and name in summary.MAIN_STAGES:
            if self._has_room("progress"):
                text.say(f"{name} …")
        elif ended and kind in ("stage", "load", "user") and line["duration_ns"] >= _SLOW_NS:
            worth_it = kind != "stage" or name in summary.MAIN_STAGES
            if worth_it and line["status"] == "ok" and self._has_room("progress"):
                text.say(f"{name} took {text.duration(line['duration_ns'])}")

    @staticmethod
    def _print(title: str, values: Line) -> None:
        taken = ("event", "level", *schema.ENVELOPE)
        shown = {key + "_" * (key in taken): text.shorten(str(v), 200) for key, v in values.items()}
        print_line({"event": text.shorten(title, 400), **dict(list(shown.items())[:12])}, _LEAD)


def print_summary(folder: Path, kept: bool, lost: int) -> None:
    try:
        run = Run(folder, skip_kinds=("op", "delegate", "kernel", "user"))
    except InputError:
        return
    page.show(summary.summary(run, kept, lost), to_stderr=True)
