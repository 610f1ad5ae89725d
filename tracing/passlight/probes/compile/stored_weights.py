"""Notes which of the model's weights each stored tensor is, as a backend or emit stores it.

The `.pte` knows a delegate's weight only by the hash of its bytes, and a kernel's only by a number.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from passlight.backends.base import BuiltDelegate
from passlight.backends.registry import BACKENDS, backend_named
from passlight.compat.emitter import (
    EMITTER_MODULE,
    current_node,
    method_name,
    method_program,
    stored_tensor,
)
from passlight.compat.torch_types import Node
from passlight.events import Place
from passlight.graphs.places import node_place
from passlight.graphs.weight_names import describe_weight, weight_paths
from passlight.probes.compile.compile_steps import EmitStep, PreprocessStep
from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import Tracing
from passlight.probes.core.watchers import Patch, Watch
from passlight.store.parts import WeightName, state_key


def _name(node: Node, paths: dict[str, str], place_of: Callable[[Node], Place]) -> WeightName:
    """Returns the name and the place in the model of the weight that `node` stands for."""
    name, is_derived, place = describe_weight(node, paths, place_of)
    return WeightName(
        name=name, name_from="module" if is_derived else None, place=replace(place, node=None)
    )


def name_blob_weights(step: PreprocessStep, built: BuiltDelegate) -> None:
    """Names the weights that a backend has put into its blob, if it can say whose they are."""
    find = backend_named(step.delegate.backend).stored_nodes
    for offset, node in find(built).items() if find else ():
        paths = {node.name: node.target} if node.op == "get_attr" else step.weight_paths
        step.delegate.blob_weights[offset] = _name(node, paths, step.place_of)


def _watch_writer(tracing: Tracing, call: Call) -> Watch:
    """Notes which node's weight a backend is storing, for `_watch_named_data`."""
    if (step := tracing.enclosing(PreprocessStep)) is not None:
        step.stored_node = call.argument(1)
        yield
        step.stored_node = None


def _watch_named_data(tracing: Tracing, call: Call) -> Watch:
    """Ties the key that a backend stores a weight under to that weight's name."""
    step = tracing.enclosing(PreprocessStep)
    if step is not None and step.stored_node is not None:
        weight_name = _name(step.stored_node, step.weight_paths, step.place_of)
        step.delegate.weights.setdefault(call.argument(1, "key"), weight_name)
        yield


def _watch_placeholder(tracing: Tracing, call: Call) -> Watch:
    """Names a kernel's weight, or a buffer, once emit has given it a place in the program."""
    if (step := tracing.enclosing(EmitStep)) is None:
        return
    yield
    emitter = call.args[0]
    if call.error is not None or (tensor := stored_tensor(emitter, call.result)) is None:
        return
    if id(emitter) not in step.weight_paths:
        step.weight_paths[id(emitter)] = emitter, weight_paths(method_program(emitter))
    _, paths = step.weight_paths[id(emitter)]
    node = current_node(emitter)
    if node.name not in paths:
        return
    if tensor.planned_at is not None:
        key = state_key(method_name(emitter), tensor.planned_at)
    else:
        key = tensor.external_key or f"constant {tensor.buffer_index}"
    step.weights.setdefault(key, _name(node, paths, node_place))


def _backends_patches() -> Iterator[Patch]:
    for backend in BACKENDS:
        if (target := backend.weight_writer) is not None:
            yield Patch(f"{backend.name}.weights", target.module, target.name, _watch_writer)


PATCHES = (
    Patch(
        "weights",
        "executorch.exir._serialize._named_data_store",
        "NamedDataStore.add_named_data",
        _watch_named_data,
    ),
    Patch(
        "weights",
        EMITTER_MODULE,
        "_TopLevelEmitter.placeholder",
        _watch_placeholder,
    ),
    *_backends_patches(),
)
