"""The source map: which op and model line each instruction and delegate node stands for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from passlight import schema, text
from passlight.errors import InputError

FOLDER = "maps"
VERSION = 1
MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class DelegateNode:
    """One node of a delegate's own graph."""

    name: str
    """The backend's name for it, such as `FullyConnected`."""
    fields: dict[str, Any]
    traits: list[str] = field(default_factory=list)
    """What helps to tie a kernel to it: `clamped`, `pointwise`, `id:3`, `output:11`."""


@dataclass(frozen=True)
class InstructionSource:
    """One instruction."""

    name: str
    fields: dict[str, Any]
    inner: list[DelegateNode] = field(default_factory=list)


@dataclass(frozen=True)
class SourceMap:
    fingerprint: str
    methods: dict[str, list[InstructionSource]]
    trace_id: str
    span_id: str
    run: str
    program: int | None = None
    v: int = VERSION

    def link(self) -> dict[str, str]:
        """The fields by which a span points to the trace that compiled the program."""
        return {
            "compile_trace_id": self.trace_id,
            "compile_span_id": self.span_id,
            "compile_run": self.run,
        }

    def path(self, run_folder: Path) -> Path:
        return run_folder / FOLDER / f"{self.fingerprint}.json"

    def save(self, run_folder: Path) -> None:
        path = self.path(run_folder)
        # Renamed into place, since another process may be looking for it.
        partial = path.with_suffix(f".{self.span_id}.part")
        partial.write_bytes(orjson.dumps(self))
        partial.replace(path)


def _fields(saved: dict[str, Any]) -> dict[str, Any]:
    known = {key: saved[key] for key in (*schema.PLACE, "edge_op") if saved.get(key) is not None}
    if not all(isinstance(value, schema.FIELDS[key].type) for key, value in known.items()):
        raise TypeError("a field has the wrong type")
    return known


def _instruction_source(saved: dict[str, Any]) -> InstructionSource:
    inner = [
        DelegateNode(str(node["name"]), _fields(node["fields"]), list(map(str, node["traits"])))
        for node in saved["inner"]
    ]
    return InstructionSource(str(saved["name"]), _fields(saved["fields"]), inner)


def load(path: Path) -> SourceMap:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {text.size(MAX_BYTES)}, so it is no source map")
    try:
        saved = orjson.loads(path.read_text("utf-8-sig"))
        version = int(saved["v"])
        if version <= VERSION:
            methods = {
                name: list(map(_instruction_source, steps))
                for name, steps in saved["methods"].items()
            }
            ids = f"{int(saved['trace_id'], 16):032x}", f"{int(saved['span_id'], 16):016x}"
            return SourceMap(
                str(saved["fingerprint"]), methods, *ids, str(saved["run"]), saved["program"]
            )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        hint = f"one is a UTF-8 JSON file in a run's {FOLDER}/ folder"
        raise InputError(f"{path} is not a source map; {hint}") from error
    raise InputError(f"{path} has map version {version}; upgrade passlight to read it")


def structure_of(fingerprint: str) -> str:
    return fingerprint.partition("-")[0]


def find(fingerprint: str, *folders: Path) -> SourceMap | None:
    """The best map for a program in these runs, or folders of runs: exact first, then newest."""
    name = f"{FOLDER}/{structure_of(fingerprint)}-*.json"
    paths = [
        path for folder in folders for glob in (name, f"*/{name}") for path in folder.glob(glob)
    ]
    best = max(paths, key=lambda p: (p.stem == fingerprint, p.stat().st_mtime_ns), default=None)
    return load(best) if best else None


def named(path: Path, fingerprint: str | None) -> SourceMap:
    """The map that the user named: a file, or a folder that holds the right one."""
    if not path.is_dir():
        found = load(path)
        if fingerprint and structure_of(found.fingerprint) != structure_of(fingerprint):
            raise InputError(f"{path} is the source map of another program")
        return found
    if path.name == FOLDER:
        path = path.parent
    if fingerprint and (match := find(fingerprint, path)):
        return match
    maps = [*path.glob(f"{FOLDER}/*.json"), *path.glob(f"*/{FOLDER}/*.json")]
    if fingerprint or not maps:
        raise InputError(f"{path} holds no source map of this program")
    if len(maps) > 1:
        raise InputError(f"{path} holds {len(maps)} source maps; name one, or add --pte")
    return load(maps[0])
