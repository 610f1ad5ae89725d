"""Dumps each delegate's graph, under the index that it has in the `.pte`.

That index is not known until emit. The dump is written as soon as the backend has made it, so that
it is there even if the process dies, and is renamed and announced later.
"""

import contextlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from passlight.backends.registry import backend_named
from passlight.events import Context, GraphDumped
from passlight.events.codec import fields_of
from passlight.events.common import JsonObject
from passlight.graphs.ops import node_op
from passlight.graphs.places import node_place
from passlight.observers.graph.dump_files import DumpFiles, file_word, json_bytes
from passlight.probes.compile.compile_steps import BackendStep, Delegate, EmitStep, Preprocessed
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.store.run_folder import GRAPHS

DUMP_DIR_KEY = "passlight_dump_dir"
"""The compile spec that asks for a partitioner's dumps, and names a folder for a copy of each."""


@dataclass
class _Dump:
    """A delegate's dump that has been written, and whether its event has been recorded."""

    file: Path
    format: str
    context: Context
    copy_to: Path | None
    announced: bool = False


def _spec_text(value: object) -> str:
    """A compile spec's value as text, or in hex if it is binary."""
    if isinstance(value, bytes | bytearray):
        with contextlib.suppress(UnicodeDecodeError):
            if (text := value.decode()).isprintable():
                return text
        return f"0x{value[:256].hex()}"
    return str(value)


def _document(partition: Preprocessed) -> JsonObject:
    """The backend's own graph where we can read it, and otherwise the nodes that it was given."""
    nodes = list(filter(node_op, partition.program.graph.nodes))
    own_format = backend_named(partition.delegate.backend).dump
    graph = None
    name = "delegate"
    if own_format and partition.built and (graph := own_format.write(partition.built)):
        name = own_format.name
    graph = graph or {"nodes": [fields_of(node_place(node)) for node in nodes]}
    specs = [{"key": spec.key, "value": _spec_text(spec.value)} for spec in partition.compile_specs]
    return {
        "format": name,
        "backend": partition.delegate.backend,
        "size_bytes": len(partition.blob),
        "compile_specs": specs,
        "ops": dict(Counter(map(node_op, nodes))),
        **graph,
    }


class DelegateDumps(Observer):
    """Writes each delegate's dump after preprocess, and records its event once it has an index.

    After a failure, or at the end of the run, the event is recorded without an index.
    """

    NAME = "delegate_dumps"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._files = tracing.state(DumpFiles)
        self._dumps: dict[Delegate, _Dump] = {}

    def after(self, step: Step) -> None:
        if isinstance(step, BackendStep):
            for partition in step.preprocessed:
                self._write(partition)
        elif isinstance(step, EmitStep):
            for method, instructions in step.instructions.items():
                for emitted in instructions:
                    if emitted is not None and emitted.delegate in self._dumps:
                        self._give_index(emitted.delegate, method, emitted.delegate_index)

    def failed(self, step: Step, error: BaseException) -> None:
        if step.parent is None:
            self._announce_the_rest()

    def close(self, exiting: bool) -> None:
        self._announce_the_rest()

    def _write(self, partition: Preprocessed) -> None:
        folders = [
            _spec_text(spec.value) for spec in partition.compile_specs if spec.key == DUMP_DIR_KEY
        ]
        copy_to = Path(folders[0]) if folders and folders[0] else None
        if copy_to is None and not self.tracing.wants("graph"):
            return
        document = _document(partition)
        context = self.recorder.context
        context = replace(context, method=partition.method or context.method)
        method = file_word(context.method or "unknown")
        form = str(document["format"])
        file = self._files.new_path(f"{method}-delegate.{form}.json")
        if self._files.write(file, json_bytes(document)):
            self._dumps[partition.delegate] = _Dump(file, form, context, copy_to)

    def _give_index(self, delegate: Delegate, method: str, index: int | None) -> None:
        """Renames the dump after its index. A delegate that is emitted again gets a second file."""
        dump = self._dumps[delegate]
        target = self._files.new_path(f"{file_word(method)}-delegate_{index}.{dump.format}.json")
        if dump.announced:
            saved = self.recorder.save(target, lambda: target.write_bytes(dump.file.read_bytes()))
        else:
            saved = self.recorder.save(target, lambda: dump.file.rename(target))
        if saved:
            dump.file = target
            dump.context = replace(dump.context, method=method)
            self._announce(delegate, index)

    def _announce_the_rest(self) -> None:
        for delegate, dump in list(self._dumps.items()):
            if not dump.announced:
                self._announce(delegate, None)

    def _announce(self, delegate: Delegate, index: int | None) -> None:
        dump = self._dumps[delegate]
        dump.announced = True
        event = GraphDumped(
            path=f"{GRAPHS}/{dump.file.name}",
            format=dump.format,
            name=delegate.backend,
            delegate_index=index,
        )
        if dump.copy_to is not None:
            copy = dump.copy_to / dump.file.name
            if self.recorder.save(copy, lambda: copy.write_bytes(dump.file.read_bytes())):
                event = replace(event, copy=str(copy))
        with self.recorder.inside(context=dump.context):
            self.recorder.emit(event)
