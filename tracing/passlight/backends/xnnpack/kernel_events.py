"""XNNPACK's events in an ETDump: one for each kernel, named like `Add (ND) #3`."""

from collections.abc import Sequence

from passlight.profiling.device_events import DeviceEvents, Kernel
from passlight.store.sourcemap import DelegateNode


def _match(nodes: Sequence[DelegateNode], kernels: Sequence[Kernel]) -> list[DelegateNode | None]:
    # Imported here, because numpy must not load ahead of a script's own set-up.
    from passlight.backends.xnnpack.alignment import align

    return align(nodes, [kernel.name for kernel in kernels])


DEVICE_EVENTS = DeviceEvents(_match, matched_by="sequence")
