"""Gives saved timings the ops and model lines of a source map that the run did not have."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from passlight.errors import InputError
from passlight.events import OpTiming, Place, codec
from passlight.events.fields import declared_fields
from passlight.profiling.layout import kernel_fields
from passlight.readers.shaders import Shader
from passlight.store import sourcemap


def _moved(timing: OpTiming, fields: Mapping[str, object]) -> OpTiming:
    """The timing with the map's fields, and nothing of its earlier place."""
    line = {**codec.line_of(timing), **dict.fromkeys(declared_fields(Place)), **fields}
    return codec.read_part(OpTiming, line, process=timing.process)


def with_map(timings: Sequence[OpTiming], source_map: sourcemap.SourceMap) -> list[OpTiming]:
    """The timings, in which those of the map's program have the places that it gives them."""
    structure = sourcemap.structure_of(source_map.fingerprint)
    by_instruction = defaultdict(list)
    for timing in timings:
        if sourcemap.structure_of(timing.fingerprint or "") == structure:
            by_instruction[timing.process, timing.method, timing.instruction].append(timing)
    if not by_instruction:
        raise InputError("the source map is of a program that this run did not execute")
    moved: dict[int, OpTiming] = {}
    for (_, method, index), group in by_instruction.items():
        sources = source_map.methods.get(method or "", [])
        source = sources[index] if index is not None and 0 <= index < len(sources) else None
        kernels = sorted((t for t in group if t.kind == "kernel"), key=lambda t: t.position or 0)
        is_vulkan = source is not None and source.name == "VulkanBackend"
        names = [Shader(t.name, t.place.op) if is_vulkan else t.name for t in kernels]
        found = list(zip(kernels, kernel_fields(source, names), strict=True))
        found += [(t, source.fields) for t in group if t.kind != "kernel" and source]
        moved |= {id(timing): _moved(timing, fields) for timing, fields in found if fields}
    return [moved.get(id(timing), timing) for timing in timings]
