"""A run as a Chrome trace, which Perfetto opens."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from passlight import schema
from passlight.store.runs import Record, Run, start_ns
from passlight_exporters.lines import parse_time

_FACTS = ("failure", "warning", "op.fallback", "check.failed", "graph.dumped")


def _arguments(record: Record) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in schema.ENVELOPE}


def _tracks(run: Run) -> dict[str, int]:
    """A track must nest strictly, so spans that overlap their siblings get another."""
    tracks: dict[str, int] = {}
    open_ends: dict[str, list[list[tuple[int, str]]]] = defaultdict(list)
    for span in sorted(run.spans, key=lambda each: (start_ns(each), -each["duration_ns"])):
        start, end, stacks = start_ns(span), parse_time(span["time"]), open_ends[span["process"]]
        for stack in stacks:
            while stack and stack[-1][0] <= start:
                stack.pop()
        parent = span.get("parent_span_id")
        under = (i for i, s in enumerate(stacks) if s and s[-1][1] == parent and s[-1][0] >= end)
        free = (index for index, stack in enumerate(stacks) if not stack)
        track = tracks[span["span_id"]] = next(under, next(free, len(stacks)))
        stacks += [[]] * (track == len(stacks))
        stacks[track].append((end, span["span_id"]))
    return tracks


def _events(run: Run) -> Iterator[dict[str, Any]]:
    # Times are floats of microseconds, and only small ones keep their nanoseconds.
    origin, tracks = min(map(start_ns, run.spans), default=0), _tracks(run)
    facts = [fact for name in _FACTS for fact in run.events(name)]
    files = dict.fromkeys(record["process"] for record in [*run.spans, *facts])
    processes = {name: number for number, name in enumerate(files, 1)}
    for name, number in processes.items():
        title = run.root.get("name", name) if name == "events.jsonl" else name
        yield {
            "ph": "M",
            "name": "process_name",
            "pid": number,
            "tid": 1,
            "ts": 0,
            "args": {"name": title},
        }
    for record in [*run.spans, *facts]:
        where = {"pid": processes[record["process"]], "tid": tracks.get(record["span_id"], 0) + 1}
        event = {"ts": (start_ns(record) - origin) / 1e3, **where, "args": _arguments(record)}
        if "duration_ns" in record:
            yield event | {
                "ph": "X",
                "name": record["name"],
                "cat": record["kind"],
                "dur": record["duration_ns"] / 1e3,
            }
        else:
            yield event | {"ph": "i", "s": "t", "name": record["event"], "cat": "event"}


def chrome_trace(run: Run) -> dict[str, Any]:
    return {"displayTimeUnit": "ns", "traceEvents": list(_events(run))}
