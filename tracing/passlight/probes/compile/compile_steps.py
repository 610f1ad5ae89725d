"""Defines the kinds of step that compiling has, each with what its probe knows of the call.

A step is one watched call. A stage is a step for a call of the export or lowering API, such
as `to_edge`. The probes fill the steps in, and the observers read them. A field that says
what came out is set once the call has returned, before the observers' `after`.
"""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from passlight.backends.base import BuiltDelegate
from passlight.compat.torch_types import Node
from passlight.events import Place
from passlight.graphs.places import node_place
from passlight.graphs.snapshot import Snapshot
from passlight.probes.compile.check_log import CheckLog
from passlight.probes.compile.lowerings import LoweringState, Round
from passlight.probes.core.steps import Step
from passlight.readers import pte
from passlight.readers.anatomy import Anatomy
from passlight.readers.containers import Chunks
from passlight.store.parts import WeightName, blob_key
from passlight.store.sourcemap import DelegateNode

Programs = Mapping[str, Any]
"""`ExportedProgram`s by method."""


@dataclass(eq=False)
class GraphStep(Step):
    """A step that gives one graph."""

    @functools.cached_property
    def graph_after(self) -> Snapshot | None:
        """The graph that came out."""
        return self.snapshot(self.call.result)

    @functools.cached_property
    def changed(self) -> bool:
        """Whether a graph came out that differs from the one that went in."""
        if self.graph_after is None:
            return False
        return self.graph is None or self.graph.differs(self.graph_after)


@dataclass(eq=False)
class ExportStep(GraphStep):
    """A call of `torch.export.export` on the model."""

    marked: Sequence[tuple[Any, int, Any]] = ()
    """Each example tensor and dimension that is to be dynamic, with its `Dim`."""
    examples_at: Place | None = None
    """The script's line that made the examples."""
    nodes_by_line: Counter[Place] = field(default_factory=Counter)
    """How many nodes each line of each module has made so far."""
    stack: Any = None
    """The Python stack that torch has taken for the node that it is making."""


@dataclass(eq=False)
class RewriteStep(GraphStep):
    """Decomposition or quantization, which take a graph and give a new one."""


@dataclass(eq=False, kw_only=True)
class QuantizeStep(Step):
    """torchao's `quantize_`, which replaces a model's weights in place."""

    model: Any


@dataclass(eq=False, kw_only=True)
class CalibrationStep(Step):
    """One call of a model that has observers in it, to calibrate it or to train it."""

    model: Any


@dataclass(eq=False, kw_only=True)
class PassStep(GraphStep):
    """One run of a pass."""

    given: Any
    """The module or program that it was given."""

    @functools.cached_property
    def graph_after(self) -> Snapshot | None:
        """The graph that it returned, or else the one that it may have changed in place."""
        return self.snapshot(self.call.result) or self.snapshot(self.given)


@dataclass(eq=False)
class VerifierStep(Step):
    """A call of a verifier that has raised. A verifier that passes gets no step."""


@dataclass(eq=False, kw_only=True)
class CheckingStep(Step):
    """A step during which a partitioner's checks may run."""

    checks: CheckLog | None = None
    """The log of the checks, while they are being watched."""


@dataclass(eq=False, kw_only=True)
class LoweringStep(CheckingStep):
    """A stage from `to_edge` to `to_executorch`, which works on all of a program's methods."""

    state: LoweringState
    """How far the program has come: before the call, and then after it."""
    programs: Programs
    is_entry: bool = False
    """True if a lowering begins here, from exported programs."""
    gives: Literal["edge", "transform", "lowered"] | None = None
    programs_after: Programs = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class ToBackendStep(LoweringStep):
    """One partitioner's turn at each method, and the preprocessing of what it took."""

    waiting: list[str] = field(default_factory=list)
    """The methods that are still to be partitioned, in order."""
    rounds: dict[str, Round] = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class ToExecutorchStep(LoweringStep):
    """The last stage, inside which the program is emitted and then serialized."""

    emit: "EmitStep | None" = None


@dataclass(eq=False)
class Delegate:
    """One partition, as its backend preprocessed it."""

    backend: str
    nodes: list[DelegateNode] = field(default_factory=list)
    """The nodes of the backend's own graph, where the backend lets us see them."""
    weights: dict[str, WeightName] = field(default_factory=dict)
    """The names of its weights, by the key that the backend stored each under."""
    blob_weights: dict[int, WeightName] = field(default_factory=dict)
    """The names of the weights that lie in its blob, by their offsets there."""


@dataclass(frozen=True)
class Preprocessed:
    """A delegate, with the program that went into it and the blob that came out.

    It holds weights, so do not keep it after its step.
    """

    delegate: Delegate
    program: Any
    compile_specs: Sequence[Any]
    blob: bytes | bytearray
    method: str | None = None
    built: BuiltDelegate | None = None
    """The backend's own graph, if that was seen."""


@dataclass(eq=False, kw_only=True)
class BackendStep(Step):
    """A backend's `preprocess` or `preprocess_multimethod`."""

    preprocessed: list[Preprocessed] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class PreprocessStep(BackendStep):
    """A call in which a backend turns one partition into a blob."""

    delegate: Delegate
    place_of: Callable[[Node], Place] = node_place
    """Gives the op and the model line of a node of the backend's finished fx graph."""
    backend_graph: Any = None
    """The backend's own graph, once it has been serialized."""
    weight_paths: dict[str, str] = field(default_factory=dict)
    stored_node: Any = None
    """The node whose weight the backend is storing now."""


@dataclass(eq=False, kw_only=True)
class MultimethodStep(BackendStep):
    """A call in which a backend preprocesses all of its partitions at once."""

    methods: Mapping[int, str]
    """The method of each partition's program, by its id."""


@dataclass(frozen=True)
class Emitted:
    """Where an instruction came from: a node, and its op or else its delegate."""

    node: Any
    op: Any = None
    delegate: Delegate | None = None
    delegate_index: int | None = None


@dataclass(eq=False, kw_only=True)
class EmitStep(Step):
    """A call of `emit_program`, which turns graphs into instructions."""

    programs: Programs
    instructions: dict[str, list[Emitted | None]] = field(default_factory=dict)
    """The source of each instruction, by method. None stands for a move or a jump."""
    seen: dict[int, tuple[Any, Emitted]] = field(default_factory=dict)
    """Each instruction so far, by its id. Holding it keeps the id its own."""
    weights: dict[str, WeightName] = field(default_factory=dict)
    """The kernels' weights and the buffers, by their key."""
    weight_paths: dict[int, tuple[Any, dict[str, str]]] = field(default_factory=dict)
    """Each method's emitter and the paths of its weights, by the emitter's id."""


@dataclass(eq=False, kw_only=True)
class SerializeStep(Step):
    """A call that turns instructions and weights into a `.pte`."""

    emit: EmitStep
    program: pte.Program | None = None
    anatomy: Anatomy | None = None
    """The breakdown of the whole file, where the verbosity asks for sizes."""
    data_files: dict[str, Chunks] = field(default_factory=dict)
    """The bytes of each `.ptd` file that goes with the program, by the file's name."""

    @property
    def weights(self) -> dict[str, WeightName]:
        """The names of all of the program's weights, by their key."""
        stored: dict[str, WeightName] = {}
        # In reverse, so that the first delegate to store a shared weight names it.
        for method, sources in reversed(self.emit.instructions.items()):
            for source in reversed(sources):
                if source is not None and source.delegate is not None:
                    stored |= source.delegate.weights
                    for offset, name in source.delegate.blob_weights.items():
                        stored[blob_key(method, source.delegate_index or 0, offset)] = name
        return stored | self.emit.weights
