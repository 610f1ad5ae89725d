"""Watches each backend's preprocess, and keeps its graph until emit gives it an index."""

import contextlib
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from passlight.graphs.ops import node_op
from passlight.graphs.places import node_fields
from passlight.graphs.replacements import Replacements
from passlight.probes.compile.changes import snapshot
from passlight.probes.compile.dumps import FOLDER, Dumps, file_word, json_bytes
from passlight.probes.core.patching import Call, Patch, Watch
from passlight.probes.core.steps import Part, Step, Tracing
from passlight.store.sourcemap import DelegateNode

DUMP_DIR_KEY = "passlight_dump_dir"


@dataclass(eq=False)
class Delegate:
    """A note of preprocess, which a backend's own probe fills in."""

    backend: str
    dumping: bool
    copy_to: Path | None
    describe: Callable[[Any], dict[str, Any]] = node_fields
    """Gives the op and the model line of a node of the backend's finished graph."""
    nodes: list[DelegateNode] = field(default_factory=list)
    format: str = "delegate"
    graph: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)
    file: Path | None = None


@dataclass(frozen=True)
class _MethodsOf:
    """A note of `preprocess_multimethod`: the method of each program, by id."""

    methods: dict[int, str]


def _blob_key(blob: Any) -> tuple[int, int, int]:
    # The very object that preprocess returned reaches emit, so equal blobs stay apart. The rest
    # guards against a reused id, since holding on to blobs would hold on to weights.
    return id(blob), len(blob), zlib.crc32(blob[:65536])


def _spec_text(value: Any) -> str:
    with contextlib.suppress(UnicodeDecodeError, AttributeError):
        if (text := value.decode()).isprintable():
            return str(text)
    return f"0x{value[:256].hex()}" if isinstance(value, bytes) else str(value)


class Delegates(Part):
    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._by_blob: dict[tuple[int, int, int], Delegate] = {}
        self._waiting: dict[Delegate, None] = {}
        self._dumps = tracing.part(Dumps)

    def add(self, delegate: Delegate, blob: Any, program: Any, specs: Any) -> None:
        self._by_blob[_blob_key(blob)] = delegate
        delegate.describe = node_fields  # Lets go of the graph, and of its weights.
        if not delegate.dumping:
            return
        nodes = list(filter(node_op, program.graph.nodes))
        document = {
            "format": delegate.format,
            "backend": delegate.backend,
            "size_bytes": len(blob),
            "compile_specs": [{"key": spec.key, "value": _spec_text(spec.value)} for spec in specs],
            "ops": dict(Counter(map(node_op, nodes))),
            **(delegate.graph or {"nodes": list(map(node_fields, nodes))}),
        }
        delegate.graph, delegate.context = {}, dict(self.recorder.context)
        method = file_word(delegate.context.get("method", "unknown"))
        file = self._dumps.path(f"{self._dumps.prefix()}-{method}-delegate.{delegate.format}.json")
        # On disk at once, so that it is there even if the process dies before emit.
        if self._dumps.write(file, json_bytes(document)):
            delegate.file = file
            self._waiting[delegate] = None

    def of(self, blob: Any) -> Delegate | None:
        return self._by_blob.get(_blob_key(blob))

    def emitted(self, delegate: Delegate, method: str, index: int) -> None:
        """Renames the dump after its index. A delegate that is emitted again gets a second file."""
        source = delegate.file
        if source is None:
            return
        name = f"{file_word(method)}-delegate_{index}.{delegate.format}.json"
        target = self._dumps.path(f"{self._dumps.prefix()}-{name}")
        waiting = delegate in self._waiting
        self._waiting.pop(delegate, None)
        move = source.rename if waiting else lambda path: path.write_bytes(source.read_bytes())
        if self.recorder.save(target, lambda: move(target)):
            delegate.file = target
            self._announce(delegate, {"method": method, "delegate_index": index})

    def _announce(self, delegate: Delegate, fields: dict[str, Any]) -> None:
        file = delegate.file
        assert file is not None
        if delegate.copy_to is not None:
            copy = delegate.copy_to / file.name
            if self.recorder.save(copy, lambda: copy.write_bytes(file.read_bytes())):
                fields["copy"] = str(copy)
        about = {
            "path": f"{FOLDER}/{file.name}",
            "format": delegate.format,
            "name": delegate.backend,
        }
        self.recorder.event("graph.dumped", delegate.context | about | fields)

    def on_failure(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for delegate in waiting:
            self._announce(delegate, {})

    def close(self, exiting: bool) -> None:
        self.on_failure()


def _backend_name(call: Call) -> str:
    # A static method is not told its class.
    given = call.args[0] if call.args else None
    return str(
        given.__name__ if isinstance(given, type) else call.function.__qualname__.split(".")[-2:][0]
    )


def _delegate(tracing: Tracing, backend: str, specs: Any) -> Delegate:
    folder = next((_spec_text(spec.value) for spec in specs if spec.key == DUMP_DIR_KEY), None)
    return Delegate(
        backend, bool(folder) or tracing.wants("graph"), Path(folder) if folder else None
    )


def _watch_preprocess(tracing: Tracing, call: Call) -> Watch:
    backend, outer = _backend_name(call), tracing.step
    given = [*call.args, *call.kwargs.values()]
    program, specs = given[1:3] if isinstance(given[0], type) else given[:2]
    methods = tracing.find(_MethodsOf)
    step = Step(f"{backend}.preprocess", "preprocess", call, context={"backend": backend})
    step.internal = bool(outer and outer.kind in ("pass", "partition"))
    if methods and id(program) in methods.methods:
        step.context = {**step.context, "method": methods.methods[id(program)]}
    step.graph = snapshot(tracing, program)
    delegate = _delegate(tracing, backend, specs)
    if step.graph is not None:
        delegate.describe = Replacements(step.graph).node_fields
    step.notes.append(delegate)
    with tracing.running(step):
        yield
        blob = getattr(call.result, "processed_bytes", None)
        if isinstance(blob, bytes | bytearray) and step.span is not None and not step.internal:
            step.span.fields["size_bytes"] = len(blob)
            tracing.part(Delegates).add(delegate, blob, program, specs)


def _watch_multimethod(tracing: Tracing, call: Call) -> Watch:
    backend, (programs, specs) = _backend_name(call), [*call.args, *call.kwargs.values()][-2:]
    step = Step(f"{backend}.{call.name}", "preprocess", call, context={"backend": backend})
    step.notes.append(_MethodsOf({id(each): name for name in programs for each in programs[name]}))
    # The inherited version only calls `preprocess` for each partition, and those get the spans.
    inherited = call.function.__qualname__.startswith("BackendDetails.")
    with tracing.running(step, recorded=not inherited):
        yield
        delegates = tracing.part(Delegates)
        for method, results in (call.result or {}).items():
            for result, program, own in zip(results, programs[method], specs[method], strict=False):
                if not step.internal and delegates.of(result.processed_bytes) is None:
                    with tracing.recorder.inside(None, {"method": method}):
                        delegate = _delegate(tracing, backend, own)
                        delegates.add(delegate, result.processed_bytes, program, own)


_DETAILS = "executorch.exir.backend.backend_details"
PATCHES = (
    Patch("preprocess", _DETAILS, "BackendDetails.preprocess", _watch_preprocess, subclasses=True),
    Patch(
        "preprocess",
        _DETAILS,
        "BackendDetails.preprocess_multimethod",
        _watch_multimethod,
        subclasses=True,
    ),
)
