"""Saves a device kit for each program, if PASSLIGHT_DEVICE_KIT asks for that."""

from collections.abc import Sequence
from pathlib import Path

from passlight import text
from passlight.compat.torch_types import Node
from passlight.events import KitSaved, NumericsCompared
from passlight.kits.kit_writing import KIT, write_kit
from passlight.kits.manifest import README, TAPPED_PROGRAM
from passlight.kits.method_writing import KitOrder
from passlight.kits.tapping import Tapped, tapped_program
from passlight.numerics.checking import Compiled
from passlight.numerics.findings import Progress
from passlight.observers.accuracy.searches import Searches
from passlight.probes.compile.compile_steps import Emitted, SerializeStep, ToExecutorchStep
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.readers import pte


def _computing_node(emitted: Emitted | None) -> Node | None:
    """An instruction's node. None for a move, a jump or a view, which the runtime does not log."""
    if emitted is None or emitted.op is pte.VIEW:
        return None
    node: Node = emitted.node
    return node


def _announce(record: object) -> None:
    """Says on the console that a kit was saved, or why a part of it was not."""
    if isinstance(record, KitSaved):
        readme = text.path(Path(record.path, README))
        text.say(f"saved a device kit of {text.size(record.size_bytes)}; see {readme}")
    elif isinstance(record, NumericsCompared):
        text.say(f"no device kit for {record.method or 'this program'}: {record.reason}")


class DeviceKits(SessionState):
    """Has a worker write each kit, so that the script is not disturbed."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._tapped: Tapped | None = None

    def prepare(self, step: ToExecutorchStep) -> None:
        """Builds `tapped.pte`, before `to_executorch` changes the lowered graphs."""
        self._tapped = None
        settings = self.recorder.settings
        if not settings.device_kit or not settings.device_taps:
            return
        call = step.call
        work = Progress(None, "device", f"the kit's {TAPPED_PROGRAM}")

        def build() -> Tapped:
            return tapped_program(call.args[0], lambda: call.function(*call.args, **call.kwargs))

        self._tapped = self.tracing.state(Searches).result_of(work, build)

    def save(self, compiled: Compiled, step: SerializeStep, findings: Sequence[object]) -> None:
        """Saves the kit of a program that has just been serialized and checked."""
        settings = self.recorder.settings
        if not settings.device_kit:
            return
        instructions = {
            method: list(map(_computing_node, emitted))
            for method, emitted in step.emit.instructions.items()
        }
        trace_id = f"{self.recorder.identity.trace_id:032x}"
        folder = Path(settings.device_kit)
        order = KitOrder(folder, trace_id, compiled, instructions, findings, self._tapped)
        self._tapped = None
        work = Progress(None, "device", KIT)
        for record in self.tracing.state(Searches).run(work, lambda: write_kit(order)):
            if "console" in settings.export:
                _announce(record)
