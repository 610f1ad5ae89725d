"""Cuts pieces out of a graph, and runs them alone on the real runtime.

A piece gets the reference's own values as its inputs, so an earlier error does not carry over. Its
sizes are those of this one call, so it is static even where the model is not.
"""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.delegate import executorch_call_delegate
from torch.export import graph_signature as signatures

from passlight.compat.executorch import serialized, unchecked_manager, unchecked_verifier
from passlight.compat.pytorch import fake_mode, flat_call_graph
from passlight.compat.torch_types import Node
from passlight.graphs.snapshot import Row
from passlight.numerics.judging import Judge
from passlight.numerics.pte_runner import Binary, dense, run_binary
from passlight.numerics.runnables import Runnable, State, cloned, flat
from passlight.numerics.trails import MethodCall

_SECONDS_A_RUN = 120.0


def values_in(graph: Runnable, inputs: Sequence[Any], state: State) -> dict[Any, Any]:
    """The value of each node of the main graph in one call."""
    own = {row.node for row in graph.rows}
    values = {}

    def note(row: Row, _: object, value: object) -> object:
        if row.node in own:
            is_state = row.node.op == "placeholder" and graph.buffers.get(row.target) in state
            values[row.node] = cloned(value) if is_state else value
        return value

    graph.run(inputs, state, note)
    return values


def has_tensors(value: Any) -> bool:
    """Whether a node's value is a tensor, or several."""
    return any(isinstance(item, torch.Tensor) for item in flat(value))


@dataclass(frozen=True)
class Piece:
    """Some nodes as a program of their own, with the inputs that they had."""

    program: Any
    inputs: Sequence[Any]

    def judge(self) -> Judge:
        """A judge whose reference is this piece in PyTorch."""
        graph = Runnable.of("a piece", self.program.graph_module, self.program)
        return Judge(lambda visit: graph.run(self.inputs, {}, visit), graph.all_rows())

    def run(self) -> list[Any]:
        """Runs the piece on the runtime, and gives its outputs. Raises RuntimeFailed."""
        binary = Binary(*serialized(unchecked_manager(self.program).to_executorch()))
        return run_binary(binary, [MethodCall("forward", self.inputs)], _SECONDS_A_RUN)[0]

    def delegated(self, like: Any, outputs: Sequence[Any]) -> "Piece":
        """The piece, which gives these outputs, as one delegate of the backend that made `like`."""
        delegate = to_backend(like.backend_id, self.program, like.compile_specs)
        graph = torch.fx.Graph()
        args = tuple(graph.placeholder(f"x{index}") for index in range(1 + len(self.inputs)))
        call = Row(
            graph.call_function(executorch_call_delegate, args),
            executorch_call_delegate,
            args,
            {},
            None,
        )
        values = dict(zip(args, [delegate, *self.inputs], strict=True))
        builder = PieceBuilder({**values, call.node: tuple(outputs)})
        builder.add(call)
        builder.give(call)
        return builder.build()


class PieceBuilder:
    """Copies nodes into a new graph. What they read from outside it becomes an input."""

    def __init__(self, values: Mapping[Any, Any], weights: Collection[Any] = ()) -> None:
        """`values` has each node's value. The placeholders in `weights` stay constants."""
        self._values = values
        self._weights = weights
        self._graph = torch.fx.Graph()
        self._root = torch.nn.Module()
        self._fakes = fake_mode()
        self._placeholders: dict[Any, Any] = {}
        self._copies: dict[Any, Any] = {}
        self._outputs: list[Any] = []

    def _faked(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self._faked, value))
        is_tensor = isinstance(value, torch.Tensor)
        return self._fakes.from_tensor(dense(value), static_shapes=True) if is_tensor else value

    def _outside(self, node: Node) -> Any:
        """What stands in the piece for a node outside it: a new input, a delegate or a number."""
        value = self._values[node]
        if isinstance(value, torch.nn.Module):
            self._root.add_module(name := f"lowered_module_{len(self._graph.nodes)}", value)
            return self._graph.get_attr(name)
        if not isinstance(value, torch.Tensor):
            return value
        if node not in self._placeholders:
            last = next(reversed(self._placeholders.values()), None)
            with self._graph.inserting_after(last) if last else self._graph.inserting_before():
                made = self._graph.placeholder(f"in_{len(self._placeholders)}")
            self._placeholders[node] = made
            made.meta = {**node.meta, "val": self._faked(value)}
            made.meta.pop("spec", None)
        return self._placeholders[node]

    def add(self, row: Row, alone: bool = False) -> None:
        """Copies a node. It reads the copies of earlier ones, unless it is to be `alone`."""

        def source(node: Node) -> Any:
            return self._outside(node) if alone or node not in self._copies else self._copies[node]

        args, kwargs = torch.fx.node.map_arg((row.args, row.kwargs), source)
        copy = self._copies[row.node] = self._graph.call_function(row.target, args, kwargs)
        copy.meta = {**row.node.meta, "val": self._faked(self._values[row.node])}
        copy.meta.pop("spec", None)

    def give(self, row: Row) -> int:
        """Makes the tensors of an added node outputs of the piece, and gives their count."""
        copy = self._copies[row.node]
        before = len(self._outputs)
        if not isinstance(copy.meta["val"], tuple):
            self._outputs.append(copy)
            return 1
        read = [user.args[1] for user in row.node.users if user.target is operator.getitem]
        for index in sorted(set(read)) or range(len(copy.meta["val"])):
            item = self._graph.call_function(operator.getitem, (copy, index))
            item.meta["val"] = copy.meta["val"][index]
            self._outputs.append(item)
        return len(self._outputs) - before

    def _put_weights_first(self) -> None:
        """Moves the weights before the inputs, as export has them and backends' passes expect."""
        for source, placeholder in self._placeholders.items():
            first = next(iter(self._graph.nodes))
            if source in self._weights and first is not placeholder:
                first.prepend(placeholder)

    def build(self) -> Piece:
        """Finishes the graph, and makes an exported program of it."""
        output = self._graph.output(tuple(self._outputs))
        output.meta["val"] = [node.meta["val"] for node in self._outputs]
        self._put_weights_first()
        sources = {placeholder: source for source, placeholder in self._placeholders.items()}
        specs = []
        weights = {}
        inputs = []
        for placeholder in self._graph.find_nodes(op="placeholder"):
            value = dense(self._values[sources[placeholder]])
            argument = signatures.TensorArgument(placeholder.name)
            if sources[placeholder] in self._weights:
                weights[placeholder.name] = value
                kind = signatures.InputKind.BUFFER
                specs.append(signatures.InputSpec(kind, argument, placeholder.name, True))
            else:
                inputs.append(value)
                specs.append(signatures.InputSpec(signatures.InputKind.USER_INPUT, argument, None))
        outputs = [
            signatures.OutputSpec(
                signatures.OutputKind.USER_OUTPUT, signatures.TensorArgument(node.name), None
            )
            for node in self._outputs
        ]
        module = torch.fx.GraphModule(self._root, self._graph)
        program = torch.export.ExportedProgram(
            module,
            module.graph,
            signatures.ExportGraphSignature(specs, outputs),
            weights,
            range_constraints={},
            module_call_graph=flat_call_graph(len(inputs), len(outputs)),
            verifiers=[unchecked_verifier()],
        )
        return Piece(program, inputs)
