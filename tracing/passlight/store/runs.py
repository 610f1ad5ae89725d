"""Finds run folders and reads them, whole or cut short."""

import codecs
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from passlight import schema, text
from passlight.errors import InputError
from passlight_exporters.lines import FORMAT_VERSION, SPAN_END, SPAN_START, parse_time

MAX_LINE = 16 << 20

Record = dict[str, Any]

_TIMING_KEY = ("event", "process", "fingerprint", "method", "instruction", "position", "kind")
_TIMING_KEY_TAIL = ("name", "op", "detail", "global_workgroup", "local_workgroup")


def event_files(folder: Path) -> list[Path]:
    """The owner's file first, then its children's."""
    return [*folder.glob("events.jsonl"), *sorted(folder.glob("events.*.jsonl"))]


def parse(line: bytes) -> Record | None:
    """The record on a line, or None if it holds none."""
    try:
        record = orjson.loads(line.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError:
        return None
    if not isinstance(record, dict):
        return None
    if isinstance(record.get("v"), int) and record["v"] > FORMAT_VERSION:
        raise InputError(f"this run has format version {record['v']}; upgrade passlight to read it")
    return None if schema.violation(record) else record


def lines_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while line := file.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise InputError(f"{path} has a line of over {text.size(MAX_LINE)}")
            if line.strip():
                yield line


def _first_fault(path: Path) -> str:
    first = next(lines_of(path), None)
    try:
        record = orjson.loads((first or b"").removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError:
        record = None
    if isinstance(record, dict):
        return f"in the first line of {path.name}, {schema.violation(record)}"
    return (
        f"{path.name} is not UTF-8 with one JSON object a line"
        if first
        else f"{path.name} is empty"
    )


def _began(folder: Path) -> str:
    try:
        first = next(filter(None, map(parse, lines_of(event_files(folder)[0]))), None)
    except (InputError, OSError):
        return ""
    return first["time"] if first else ""


def find(path: Path) -> Path:
    """`path` if it is a run, and otherwise the newest run in it."""
    if path.is_file() and path in event_files(path.parent):
        return path.parent
    if not path.is_dir():
        if path.exists():
            raise InputError(f"{path} is a file, not a run folder")
        raise InputError(f"{path} does not exist; record a run with PASSLIGHT_VERBOSE=1")
    if event_files(path):
        return path
    runs = [folder for folder in path.iterdir() if folder.is_dir() and event_files(folder)]
    if not runs:
        raise InputError(f"{path} holds no run; record one with PASSLIGHT_VERBOSE=1")
    return max(runs, key=lambda folder: (_began(folder), folder.name))


def start_ns(span: Record) -> int:
    return parse_time(span["time"]) - int(span.get("duration_ns", 0))


def close_unfinished(start: Record, last_time: str) -> Record:
    """The `span.end` that stands in for a span that was still open at `last_time`."""
    return start | {
        "event": SPAN_END,
        "time": last_time,
        "duration_ns": max(0, parse_time(last_time) - parse_time(start["time"])),
        "status": "error",
        "unfinished": True,
    }


class Run:
    """A run's records. Each also has `process`, the name of the file that it was read from."""

    def __init__(self, folder: Path, skip_kinds: tuple[str, ...] = ()) -> None:
        """`skip_kinds` names the kinds of span that the caller has no use for."""
        self.folder = folder
        self.skipped_lines = 0
        self._events: dict[str, list[Record]] = defaultdict(list)
        self._open: dict[str, Record] = {}
        self._timings: dict[tuple[Any, ...], Record] = {}
        self._lowerings: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
        self.last_time = ""
        kinds = "|".join(skip_kinds).encode()
        unwanted = re.compile(rb'[^{]*\{[^{]{0,90}"event":"span\.[^{]*"kind":"(%s)"' % kinds)
        for path in event_files(folder):
            for line in lines_of(path):
                if skip_kinds and self.last_time and unwanted.match(line):
                    continue
                record = parse(line)
                if record is None:
                    self.skipped_lines += 1
                    continue
                self.last_time = max(self.last_time, record["time"])
                record["process"] = path.name
                self._add(record)
        if not self.last_time:
            raise InputError(f"{folder} holds no records: {_first_fault(event_files(folder)[0])}")

    def _add(self, record: Record) -> None:
        event = record["event"]
        if event == SPAN_START:
            self._open[record["span_id"]] = record
        elif event.endswith(".timing") and event in schema.EVENTS:
            self._timings[tuple(map(record.get, _TIMING_KEY + _TIMING_KEY_TAIL))] = record
        elif event == "op.fallback":
            self._lowerings[method_key(record)].append(record)
        else:
            self._events[event].append(record)
            if event == SPAN_END:
                self._open.pop(record["span_id"], None)
            elif event == "ops.counted" and record["stage"] == "lowered":
                # A program that is lowered further gets new counts and new fallbacks.
                self._lowerings.pop(method_key(record), None)

    def events(self, name: str) -> list[Record]:
        """The records of one event that are about the model, and that no later one replaced."""
        if name == "op.fallback":
            return [record for records in self._lowerings.values() for record in records]
        if name.endswith(".timing"):
            return [record for record in self._timings.values() if record["event"] == name]
        return [record for record in self._events.get(name, ()) if not record.get("internal")]

    @functools.cached_property
    def spans(self) -> list[Record]:
        """Every span in order of its start, internal and unfinished ones included."""
        unfinished = [close_unfinished(start, self.last_time) for start in self._open.values()]
        return sorted([*self._events.get(SPAN_END, ()), *unfinished], key=start_ns)

    @functools.cached_property
    def by_id(self) -> dict[str, Record]:
        return {span["span_id"]: span for span in self.spans}

    @functools.cached_property
    def children(self) -> dict[str | None, list[Record]]:
        children = defaultdict(list)
        for span in self.spans:
            children[span.get("parent_span_id")].append(span)
        return children

    @property
    def root(self) -> Record:
        return next((span for span in self.spans if span["kind"] == "run"), {})

    def ancestry(self, span: Record) -> list[Record]:
        """The spans from the root down to `span`."""
        path = [span]
        while (parent := self.by_id.get(path[0].get("parent_span_id", ""))) and len(path) < 1000:
            path.insert(0, parent)
        return path

    def recorded(self, topic: str) -> bool:
        return topic in self.root.get("verbose", [topic])

    def file(self, relative: str) -> Path:
        """A file that a record points to. A shared run cannot point outside itself."""
        path = (self.folder / relative).resolve()
        if not path.is_relative_to(self.folder.resolve()) or not path.is_file():
            raise InputError(f"{relative} is not a file in {self.folder}")
        return path


def method_key(record: Record) -> tuple[Any, ...]:
    """Tells one method of one lowering from every other in a run."""
    return record.get("process"), record.get("program"), record.get("method")
