"""Tells which of the script's classes an export or a lowering is about."""

from collections.abc import Iterable
from typing import Any

from passlight.events import SpanDetails
from passlight.probes.core.tracing import SessionState, Tracing


def _is_graph_module(class_name: str) -> bool:
    """Whether a class is one that torch makes for a graph, which says nothing of the model."""
    return class_name.startswith("GraphModule")


def _root_class(program: Any) -> str | None:
    """Returns the class of the outermost module that an exported program's nodes remember."""
    for node in program.graph.nodes:
        for path, kind in (node.meta.get("nn_module_stack") or {}).values():
            if not path:
                return str(getattr(kind, "__name__", kind)).rpartition(".")[2]
    return None


class Models(SessionState):
    """Follows the model's class, which a quantized model that is exported again has lost."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._latest: str | None = None
        self._was_lowered = False

    def _named(self, class_name: str | None) -> SpanDetails:
        if class_name and not _is_graph_module(class_name):
            self._latest = class_name
        details = SpanDetails(model=self._latest)
        self.recorder.root.add(details)
        return details

    def exporting(self, module: Any) -> SpanDetails:
        """Returns what an export's span says of its model."""
        if self._was_lowered:
            # A new compile begins, which must have its own record of a problem that is still there.
            self.recorder.forget_warnings()
            self._was_lowered = False
        return self._named(type(module).__name__)

    def lowering(self, programs: Iterable[Any]) -> SpanDetails:
        """Returns what the span of a stage of lowering says of its model."""
        self._was_lowered = True
        return self._named(next(map(_root_class, programs), None))
