"""Makes a run from a program's file, so that every report on a run also works on a `.pte`.

The run holds what compiling would have recorded at its end: the size, the kernel counts, the memory
plan and the final graph. Lifetimes and edges are derived from the order of the instructions.
"""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from passlight.events import (
    Event,
    GraphDumped,
    MemoryPlanned,
    OpsCounted,
    Place,
    PlannedTensor,
    Span,
    codec,
)
from passlight.events.common import JsonObject
from passlight.graphs.ops import DELEGATE_CALL
from passlight.graphs.planned_memory import MAX_SLICES, MAX_TENSORS
from passlight.readers.anatomy import Anatomy
from passlight.readers.plans import Plan
from passlight.readers.pte import Method, Program, ProgramTensor
from passlight.store import run_folder
from passlight.store.parts import state_key
from passlight.store.sourcemap import InstructionSource, SourceMap
from passlight_exporters.lines import format_time

_TRACE_ID = "1".zfill(32)
_ROOT_ID = "1".zfill(16)
_SERIALIZE_ID = "2".zfill(16)
Sources = Sequence[InstructionSource]


def _place(method: Method, sources: Sources, index: int) -> Place:
    """Returns an instruction's op, with its model line if the source map has one."""
    place = sources[index].place if index < len(sources) else Place()
    return replace(place, op=method.instructions[index].name or "move")


@dataclass(frozen=True)
class _Lifetimes:
    """For each value of a method: the first and last step that use it, and its first writer."""

    first: dict[int, int]
    last: dict[int, int]
    writers: dict[int, int]


def _lifetimes(plan: Plan) -> _Lifetimes:
    """Follows the steps of a method. Inputs live from the start, outputs to the end, state both."""
    first = dict.fromkeys((*plan.inputs, *plan.state), 0)
    last: dict[int, int] = {}
    writers: dict[int, int] = {}
    for position, step in enumerate(plan.steps):
        for index in (*step.reads, *step.writes):
            first.setdefault(index, position)
            last[index] = position
        for index in step.writes:
            writers.setdefault(index, position)
    last_step = max(len(plan.steps) - 1, 0)
    last |= dict.fromkeys((*plan.outputs, *plan.state), last_step)
    return _Lifetimes(first, last, writers)


def _planned_tensors(
    anatomy: Anatomy, plan: Plan, method: Method, sources: Sources
) -> list[PlannedTensor]:
    """Lists the tensors in a method's arenas, each with its lifetime and the op that writes it."""
    lifetimes = _lifetimes(plan)
    state = plan.state
    tensors = []
    for index, tensor in plan.tensors.items():
        if tensor.planned_at is None or index not in lifetimes.first:
            continue
        if index in plan.inputs:
            place = Place(op="input")
        elif index in state:
            known = anatomy.names.get(state_key(plan.name, tensor.planned_at))
            place = Place(op="state", node=tensor.name or (known.name if known else None))
        elif index in lifetimes.writers:
            place = _place(method, sources, lifetimes.writers[index])
        else:
            place = Place(op="view")
        planned = PlannedTensor(
            place=place,
            nbytes=tensor.nbytes,
            sizes=tensor.sizes,
            dtype=tensor.dtype or "unknown",
            arena=tensor.planned_at[0],
            offset=tensor.planned_at[1],
            first_step=lifetimes.first[index],
            last_step=lifetimes.last.get(index, lifetimes.first[index]),
        )
        tensors.append(planned)
    return tensors


def _memory_plan(tensors: Sequence[PlannedTensor], method: Method) -> MemoryPlanned:
    """Adds up the live bytes at each instruction, and finds the peak."""
    waiting = sorted(tensors, key=lambda tensor: -tensor.first_step)
    live: list[PlannedTensor] = []
    at_peak: list[PlannedTensor] = []
    totals = []
    peak = 0
    for step in range(max(len(method.instructions), 1)):
        live = [tensor for tensor in live if tensor.last_step >= step]
        while waiting and waiting[-1].first_step <= step:
            live.append(waiting.pop())
        # A view lies where its base does, and counts once.
        distinct = {(tensor.arena, tensor.offset): tensor for tensor in reversed(live)}
        totals.append(sum(tensor.nbytes for tensor in distinct.values()))
        if totals[-1] > peak:
            peak = totals[-1]
            at_peak = list(distinct.values())
    slices = min(len(totals), MAX_SLICES)
    edges = [len(totals) * index // slices for index in range(slices + 1)]
    return MemoryPlanned(
        method=method.name,
        arenas=method.arenas,
        peak_bytes=peak,
        peak_step=totals.index(peak),
        steps=len(totals),
        live_bytes=[max(totals[start:end]) for start, end in itertools.pairwise(edges)],
        tensors=sorted(at_peak, key=lambda tensor: -tensor.nbytes)[:MAX_TENSORS],
    )


def _type_text(tensors: Sequence[ProgramTensor]) -> str:
    types = [f"{tensor.dtype}{list(tensor.sizes)}" for tensor in tensors]
    if len(types) == 1:
        return types[0]
    return f"({', '.join(types)})"


class _NodeMaker:
    """Makes the nodes of a method's graph, and remembers which node wrote each tensor."""

    def __init__(self, plan: Plan) -> None:
        self._tensors = plan.tensors
        # Keyed by a value's index, and also by its place in an arena: a view has no instruction
        # of its own, and is found by where it lies.
        self._writers: dict[object, str] = {}

    def _writer_of(self, index: int) -> str | None:
        return self._writers.get(index) or self._writers.get(self._tensors[index].planned_at or ())

    def __call__(
        self, name: str, op: str, reads: Sequence[int], writes: Sequence[int]
    ) -> dict[str, object]:
        writers = [self._writer_of(index) for index in reads if index in self._tensors]
        inputs = list(dict.fromkeys(filter(None, writers)))
        outputs = {index: self._tensors[index] for index in writes if index in self._tensors}
        for index, tensor in outputs.items():
            self._writers[index] = name
            if tensor.planned_at is not None:
                self._writers[tensor.planned_at] = name
        kind = _type_text([outputs[index] for index in writes if index in outputs])
        return {"name": name, "node": name, "op": op, "inputs": inputs, "type": kind}


def _nodes(plan: Plan, method: Method, sources: Sources) -> Iterator[JsonObject]:
    """Yields a method's instructions as the nodes of an `fx-json` dump."""
    make_node = _NodeMaker(plan)
    for position, index in enumerate(plan.inputs):
        yield make_node(f"input_{position}", "placeholder", (), [index])
    for position, index in enumerate(plan.state):
        yield make_node(f"state_{position}", "placeholder", (), [index])
    for position, (step, call) in enumerate(zip(plan.steps, method.instructions, strict=True)):
        fields = codec.fields_of(_place(method, sources, position))
        node = fields | make_node(f"i{position}", str(fields["op"]), step.reads, step.writes)
        if call.delegate_index is not None:
            inner_nodes = sources[position].nodes if position < len(sources) else ()
            node |= {
                "op": DELEGATE_CALL,
                "backend": call.name,
                "delegate_index": call.delegate_index,
                "ops": Counter(inner.place.op or inner.name for inner in inner_nodes),
            }
        if call.name or step.writes:
            yield node
    yield make_node("output", "output", plan.outputs, ())


def _method_events(
    folder: Path, anatomy: Anatomy, program: Program, source_map: SourceMap
) -> Iterator[Event]:
    """Yields each method's op counts and memory plan, and writes its graph dump."""
    for number, plan in enumerate(anatomy.plans, 1):
        if plan.name in anatomy.constants:
            continue
        method = program.methods[plan.name]
        if len(plan.steps) != len(method.instructions):
            continue
        sources = source_map.methods.get(plan.name, ())
        yield OpsCounted(
            stage="final", method=plan.name, counts=method.ops(), delegates=method.delegates()
        )
        yield _memory_plan(_planned_tensors(anatomy, plan, method, sources), method)
        path = f"{run_folder.GRAPHS}/{number:05d}-final.json"
        graph = {"format": "fx", "nodes": list(_nodes(plan, method, sources))}
        (folder / path).write_bytes(orjson.dumps(graph))
        yield GraphDumped(path=path, format="fx-json", name="final", when="after", method=plan.name)


def write_run(folder: Path, name: str, anatomy: Anatomy, known: SourceMap | None) -> None:
    """Fills an empty folder with the run of a program, whose file is called `name`."""
    program = anatomy.program
    assert program is not None
    for inner in (run_folder.GRAPHS, run_folder.MAPS):
        (folder / inner).mkdir()
    source_map = known or SourceMap("", {}, _TRACE_ID, _SERIALIZE_ID, name)
    source_map = replace(source_map, fingerprint=program.fingerprint, parts=anatomy.shipped_parts)
    source_map.save(folder)
    root = Span(
        name=name, kind="run", duration_ns=0, status="ok", ingested="program", span_id=_ROOT_ID
    )
    serialize = replace(root, name="serialize", kind="stage", ingested=None, span_id=_SERIALIZE_ID)
    serialize = replace(
        serialize, parent_span_id=_ROOT_ID, size_bytes=anatomy.size, fingerprint=program.fingerprint
    )
    serialize = replace(serialize, data_bytes=sum(part.bytes for part in anatomy.data_parts))
    now = format_time(time.time_ns())
    with run_folder.events_file(folder, None).open("wb") as file:
        for event in (root, serialize, *_method_events(folder, anatomy, program, source_map)):
            stamped = replace(
                event, time=now, trace_id=_TRACE_ID, span_id=event.span_id or _ROOT_ID
            )
            file.write(orjson.dumps(codec.line_of(stamped), option=orjson.OPT_APPEND_NEWLINE))
