"""Makes a run of a program's file, so that every report on a run works on a `.pte` too.

It holds what compiling would have recorded at the end: the size, the kernels' counts, the memory
plan and the final graph. Lifetimes and edges are derived from the order of the instructions.
"""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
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
from passlight.readers.pte import Method, Program, Tensor
from passlight.store import run_folder
from passlight.store.parts import state_key
from passlight.store.sourcemap import InstructionSource, SourceMap
from passlight_exporters.lines import format_time

_TRACE_ID, _ROOT_ID, _SERIALIZE_ID = "1".zfill(32), "1".zfill(16), "2".zfill(16)
Sources = Sequence[InstructionSource]


def _place(method: Method, sources: Sources, index: int) -> Place:
    place = sources[index].place if index < len(sources) else Place()
    return replace(place, op=method.instructions[index].name or "move")


def _planned_tensors(
    anatomy: Anatomy, plan: Plan, method: Method, sources: Sources
) -> list[PlannedTensor]:
    last_step, state = max(len(plan.steps) - 1, 0), plan.state
    first, last, writers = dict.fromkeys((*plan.inputs, *state), 0), {}, dict[int, int]()
    for position, step in enumerate(plan.steps):
        for index in (*step.reads, *step.writes):
            first.setdefault(index, position)
            last[index] = position
        for index in step.writes:
            writers.setdefault(index, position)
    last |= dict.fromkeys((*plan.outputs, *state), last_step)
    found = []
    for index, tensor in plan.tensors.items():
        if tensor.planned_at is None or index not in first:
            continue
        place = _place(method, sources, writers[index]) if index in writers else Place(op="view")
        if index in state:
            known = anatomy.names.get(state_key(plan.name, tensor.planned_at))
            place = Place(op="state", node=tensor.name or (known.name if known else None))
        planned = PlannedTensor(
            place=Place(op="input") if index in plan.inputs else place,
            nbytes=tensor.nbytes,
            sizes=tensor.sizes,
            dtype=tensor.dtype or "unknown",
            arena=tensor.planned_at[0],
            offset=tensor.planned_at[1],
            first_step=first[index],
            last_step=last.get(index, first[index]),
        )
        found.append(planned)
    return found


def _memory_plan(tensors: Sequence[PlannedTensor], method: Method) -> MemoryPlanned:
    waiting = sorted(tensors, key=lambda each: -each.first_step)
    live, totals, at_peak, peak = list[PlannedTensor](), [], list[PlannedTensor](), 0
    for step in range(max(len(method.instructions), 1)):
        live = [each for each in live if each.last_step >= step]
        while waiting and waiting[-1].first_step <= step:
            live.append(waiting.pop())
        # A view lies where its base does, and counts once.
        distinct = {(each.arena, each.offset): each for each in reversed(live)}
        totals.append(sum(each.nbytes for each in distinct.values()))
        if totals[-1] > peak:
            peak, at_peak = totals[-1], list(distinct.values())
    slices = min(len(totals), MAX_SLICES)
    edges = [len(totals) * index // slices for index in range(slices + 1)]
    return MemoryPlanned(
        method=method.name,
        arenas=method.arenas,
        peak_bytes=peak,
        peak_step=totals.index(peak),
        steps=len(totals),
        live_bytes=[max(totals[start:end]) for start, end in itertools.pairwise(edges)],
        tensors=sorted(at_peak, key=lambda each: -each.nbytes)[:MAX_TENSORS],
    )


def _type_text(tensors: Sequence[Tensor]) -> str:
    types = [f"{each.dtype}{list(each.sizes)}" for each in tensors]
    return types[0] if len(types) == 1 else f"({', '.join(types)})"


def _nodes(plan: Plan, method: Method, sources: Sources) -> Iterator[JsonObject]:
    """As in an `fx-json` dump. A view has no instruction, and is found by where it lies."""
    tensors, writers = plan.tensors, dict[object, str]()

    def node(name: str, op: str, reads: Sequence[int], writes: Sequence[int]) -> dict[str, object]:
        known = (
            writers.get(i) or writers.get(tensors[i].planned_at or ())
            for i in reads
            if i in tensors
        )
        inputs, made = list(dict.fromkeys(filter(None, known))), [i for i in writes if i in tensors]
        writers.update(
            {key: name for i in made for key in (i, tensors[i].planned_at) if key is not None}
        )
        kind = _type_text([tensors[index] for index in made])
        return {"name": name, "node": name, "op": op, "inputs": inputs, "type": kind}

    for position, index in enumerate(plan.inputs):
        yield node(f"input_{position}", "placeholder", (), [index])
    for position, index in enumerate(plan.state):
        yield node(f"state_{position}", "placeholder", (), [index])
    for position, (step, call) in enumerate(zip(plan.steps, method.instructions, strict=True)):
        fields = codec.fields_of(_place(method, sources, position))
        made = fields | node(f"i{position}", str(fields["op"]), step.reads, step.writes)
        if call.delegate_index is not None:
            inner = sources[position].nodes if position < len(sources) else ()
            ops = Counter(each.place.op or each.name for each in inner)
            made |= {
                "op": DELEGATE_CALL,
                "backend": call.name,
                "delegate_index": call.delegate_index,
                "ops": ops,
            }
        if call.name or step.writes:
            yield made
    yield node("output", "output", plan.outputs, ())


def _method_events(
    folder: Path, anatomy: Anatomy, program: Program, source_map: SourceMap
) -> Iterator[Event]:
    for number, plan in enumerate(anatomy.plans, 1):
        if plan.name in anatomy.constants or len(plan.steps) != len(
            program.methods[plan.name].instructions
        ):
            continue
        method, sources = program.methods[plan.name], source_map.methods.get(plan.name, ())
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
    source_map = replace(source_map, fingerprint=program.fingerprint, parts=anatomy.parts)
    source_map.save(folder)
    root = Span(
        name=name, kind="run", duration_ns=0, status="ok", ingested="program", span_id=_ROOT_ID
    )
    serialize = replace(root, name="serialize", kind="stage", ingested=None, span_id=_SERIALIZE_ID)
    serialize = replace(
        serialize, parent_span_id=_ROOT_ID, size_bytes=anatomy.size, fingerprint=program.fingerprint
    )
    now = format_time(time.time_ns())
    with run_folder.events_file(folder, None).open("wb") as file:
        for event in (root, serialize, *_method_events(folder, anatomy, program, source_map)):
            stamped = replace(
                event, time=now, trace_id=_TRACE_ID, span_id=event.span_id or _ROOT_ID
            )
            file.write(orjson.dumps(codec.line_of(stamped), option=orjson.OPT_APPEND_NEWLINE))
