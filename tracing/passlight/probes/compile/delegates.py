"""Watches each backend's preprocess, and remembers which delegate each blob belongs to."""

import zlib
from collections.abc import Iterator

from passlight.backends.base import BuiltDelegate, NodeBuilder
from passlight.backends.registry import BACKENDS
from passlight.events import Context, SpanDetails
from passlight.graphs.replacements import Replacements
from passlight.graphs.weight_names import weight_paths
from passlight.probes.compile.compile_steps import (
    BackendStep,
    Delegate,
    MultimethodStep,
    Preprocessed,
    PreprocessStep,
)
from passlight.probes.compile.stored_weights import name_blob_weights
from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.probes.core.watchers import Patch, Watch, Watcher


def _blob_key(blob: bytes | bytearray) -> tuple[int, int, int]:
    """Returns a key that identifies this very blob without keeping it alive."""
    # The very object that preprocess returned reaches emit, so equal blobs stay apart. The rest
    # guards against a reused id, since holding on to blobs would hold on to weights.
    return id(blob), len(blob), zlib.crc32(blob[:65536])


class Delegates(SessionState):
    """Every delegate that has been preprocessed, by its blob."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._by_blob: dict[tuple[int, int, int], Delegate] = {}

    def add(self, step: BackendStep, made: Preprocessed) -> None:
        """Notes a delegate that `step` has made."""
        self._by_blob[_blob_key(made.blob)] = made.delegate
        step.preprocessed.append(made)

    def of(self, blob: bytes | bytearray) -> Delegate | None:
        """Returns the delegate whose blob this very object is."""
        return self._by_blob.get(_blob_key(blob))


def _backend_id(call: Call) -> str:
    """Returns the name of the backend class whose method is being called."""
    if call.args and isinstance(call.args[0], type):
        return call.args[0].__name__
    # A static method is not told its class.
    return call.function.__qualname__.split(".")[-2:][0]


def _watch_preprocess(tracing: Tracing, call: Call) -> Watch:
    """Records a backend's `preprocess` of one partition, and notes the blob."""
    backend = _backend_id(call)
    outer = tracing.step
    given = [*call.args, *call.kwargs.values()]
    program, specs = given[1:3] if isinstance(given[0], type) else given[:2]
    batch = tracing.enclosing(MultimethodStep)
    step = PreprocessStep(
        f"{backend}.preprocess",
        "preprocess",
        call,
        internal=outer is not None and outer.kind in ("pass", "partition"),
        context=Context(backend=backend, method=batch.methods.get(id(program)) if batch else None),
        delegate=Delegate(backend),
    )
    step.graph = step.snapshot(program)
    if step.graph is not None:
        step.place_of = Replacements(step.graph).node_place
        step.weight_paths = weight_paths(program)
    with tracing.running(step):
        yield
        blob = getattr(call.result, "processed_bytes", None)
        if isinstance(blob, bytes | bytearray) and not step.internal:
            tracing.span_for(step).add(SpanDetails(size_bytes=len(blob)))
            built = None
            if step.backend_graph is not None:
                built = BuiltDelegate(step.backend_graph, step.delegate.nodes, blob)
                name_blob_weights(step, built)
            made = Preprocessed(step.delegate, program, specs, blob, None, built)
            tracing.state(Delegates).add(step, made)


def _watch_multimethod(tracing: Tracing, call: Call) -> Watch:
    """Records `preprocess_multimethod`, and notes blobs that no `preprocess` gave."""
    backend = _backend_id(call)
    programs, specs = [*call.args, *call.kwargs.values()][-2:]
    step = MultimethodStep(
        f"{backend}.{call.name}",
        "preprocess",
        call,
        context=Context(backend=backend),
        methods={id(partition): method for method in programs for partition in programs[method]},
    )
    # The inherited version only calls `preprocess` for each partition, and those get the spans.
    inherited = call.function.__qualname__.startswith("BackendDetails.")
    with tracing.running(step, recorded=not inherited):
        yield
        if call.error is not None or step.internal:
            return
        delegates = tracing.state(Delegates)
        for method, results in (call.result or {}).items():
            for result, program, own_specs in zip(
                results, programs[method], specs[method], strict=False
            ):
                if delegates.of(blob := result.processed_bytes) is None:
                    delegates.add(
                        step, Preprocessed(Delegate(backend), program, own_specs, blob, method)
                    )


def _node_watcher(builder: NodeBuilder) -> Watcher:
    """Makes a watcher that notes the nodes which a backend adds to its own graph."""

    def watch(tracing: Tracing, call: Call) -> Watch:
        if (step := tracing.enclosing(PreprocessStep)) is not None:
            yield
            if call.error is None:
                step.delegate.nodes += builder.read(call, len(step.delegate.nodes), step.place_of)

    return watch


def _watch_serializer(tracing: Tracing, call: Call) -> Watch:
    """Keeps the backend's own graph as it is serialized, for dumps."""
    if (step := tracing.enclosing(PreprocessStep)) is not None:
        step.backend_graph = call.argument(0)
        yield


def _backends_patches() -> Iterator[Patch]:
    for backend in BACKENDS:
        if backend.node_builder is not None:
            target = backend.node_builder.target
            watch = _node_watcher(backend.node_builder)
            yield Patch(backend.name, target.module, target.name, watch, target.subclasses)
        if backend.dump is not None:
            target = backend.dump.serializer
            yield Patch(backend.name, target.module, target.name, _watch_serializer)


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
    *_backends_patches(),
)
