"""Says when a method's planned memory deserves a look, and what its largest tensors share."""

from passlight.events import MemoryPlanned
from passlight.store.runs import Run

_NOTABLE_BYTES = 8 << 20
_FEWEST_TENSORS = 3
"""With fewer tensors than this, an equal first size may be chance."""


def notable_plan(run: Run) -> MemoryPlanned | None:
    """Returns the largest plan, if it takes at least 8 MiB and more than any program's files."""
    plan = max(run.events(MemoryPlanned), key=lambda plan: sum(plan.arenas), default=None)
    files = [(span.size_bytes or 0) + (span.data_bytes or 0) for span in run.serialized]
    if plan is None or sum(plan.arenas) < max([_NOTABLE_BYTES, *files]):
        return None
    return plan


def batch_size(plan: MemoryPlanned) -> int | None:
    """Returns the first size that all of the largest tensors have, if there is one above 1."""
    first_sizes = {tensor.sizes[0] if tensor.sizes else 1 for tensor in plan.tensors}
    if len(plan.tensors) < _FEWEST_TENSORS or len(first_sizes) > 1 or first_sizes == {1}:
        return None
    return first_sizes.pop()
