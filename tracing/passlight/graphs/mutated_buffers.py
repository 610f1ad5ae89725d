"""Finds the buffers that a program changes as it runs."""

from dataclasses import replace
from typing import Any

from passlight.compat.torch_types import ExportedProgram, Node
from passlight.events import Place
from passlight.graphs.places import node_place


def buffer_values(program: ExportedProgram) -> dict[str, Any]:
    """Returns each of an exported program's buffers, by its path in the model."""
    held = {**program.constants, **program.state_dict}
    return {name: held[name] for name in program.graph_signature.buffers if name in held}


def writer_place(node: Node) -> Place:
    """Finds where the model computes this node's value, looking past copies with no line."""
    place = node_place(node)
    while place.model_file is None and node.all_input_nodes:
        node = node.all_input_nodes[-1]
        place = node_place(node)
    if place.model_file:
        return place
    return replace(place, op=None, node=None)


def mutated_buffers(program: ExportedProgram) -> dict[str, Place]:
    """Returns the place that changes each buffer.

    Only a program that has been decomposed lists them.
    """
    outputs = program.graph.output_node().args[0]
    return {
        spec.target: writer_place(node)
        for spec, node in zip(program.graph_signature.output_specs, outputs, strict=False)
        if spec.kind.name == "BUFFER_MUTATION"
    }


def saved_buffers(program: ExportedProgram) -> set[str]:
    """Names the buffers whose initial value is saved in the `.pte`, even if they are mutated."""
    buffers = program.graph_signature.inputs_to_buffers
    marked = (n for n in program.graph.find_nodes(op="placeholder") if n.meta.get("et_init_buffer"))
    return {buffers[node.target] for node in marked if node.target in buffers}
