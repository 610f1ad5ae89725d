"""Writes graph dumps into the run folder, and announces each one."""

import dataclasses
import itertools
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from passlight.graphs import listing
from passlight.graphs.snapshot import Snapshot
from passlight.probes.core.steps import Part, Tracing

FOLDER = "graphs"


def json_data(value: Any, adapt: Callable[[Any], Any]) -> Any:
    """A backend's dataclasses as lists and dicts. Each value goes through `adapt` first."""
    value = adapt(value)
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {name: json_data(member, adapt) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [json_data(item, adapt) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def json_bytes(data: Any) -> bytes:
    return orjson.dumps(data, default=str, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def file_word(name: object) -> str:
    """A user's name for a method or a pass, made safe as part of a file name."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", str(name)).strip("_")[:60] or "unnamed"


class Dumps(Part):
    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._numbers = itertools.count(1)
        self._texts: dict[int, str] = {}

    def prefix(self) -> str:
        """Sorts in running order, and differs between the processes of a run."""
        process = f"{os.getpid()}-" if self.recorder.identity.joined else ""
        return f"{process}{next(self._numbers):05d}"

    def write(self, path: Path, data: bytes) -> bool:
        return self.recorder.save(path, lambda: path.write_bytes(data))

    def path(self, file: str) -> Path:
        return self.recorder.folder / FOLDER / file

    def _dump(self, file: str, data: bytes, fields: dict[str, Any]) -> str | None:
        if not self.write(self.path(file), data):
            return None
        self.recorder.event("graph.dumped", {"path": f"{FOLDER}/{file}", **fields})
        return f"{FOLDER}/{file}"

    def graph(
        self,
        graph: Snapshot,
        name: str,
        when: str = "after",
        *,
        method: str | None = None,
        before: Snapshot | None = None,
        with_json: bool = False,
    ) -> str | None:
        method = method or self.recorder.context.get("method")
        fields = {"name": name, "when": when, "method": method, "format": "fx"}
        if before is not None:
            fields["before"] = self._known(before) or self.graph(before, name, "before")
        words = [self.prefix(), *map(file_word, filter(None, [method, name]))]
        stem = "-".join(words if when == "after" else [*words, when])
        path = self._dump(f"{stem}.txt", graph.listing(listing.as_text).encode(), fields)
        if path:
            self._texts[hash(graph.listing(listing.as_text))] = path
        if with_json:
            fields |= {"format": "fx-json", "before": None}
            self._dump(f"{stem}.json", json_bytes(listing.as_json(graph)), fields)
        return path

    def _known(self, graph: Snapshot) -> str | None:
        return self._texts.get(hash(graph.listing(listing.as_text)))
