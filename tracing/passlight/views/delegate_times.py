"""Says what is known of the time inside delegates whose runtime logs no kernels."""

from passlight import text
from passlight.profiling.replays import REPLAY
from passlight.views.run_time import RunTime, is_opaque


def opaque_backends(time: RunTime) -> list[str]:
    """Lists the backends that have a delegate with no timed kernel inside it."""
    return list(dict.fromkeys(op.timing.name for op in time.ops if is_opaque(op.timing)))


def delegate_notes(time: RunTime) -> list[str]:
    """Says which delegates were timed only as a whole, and which kernels' times are replayed."""
    notes = []
    if opaque := opaque_backends(time):
        # Importing the backends takes time, which most runs are spared.
        from passlight.backends.registry import DEVICES

        note = f"No kernel was timed inside {text.some(opaque, 3)}, so each call counts as a whole."
        if any(backend in DEVICES and DEVICES[backend].replay for backend in opaque):
            note += " passlight profile FILE.pte --run splits it by a replay."
        notes.append(note)
    if any(op.timing.derived_from == REPLAY for op in time.ops):
        notes.append(
            "Replayed: a delegate's measured time is split by its kernels' shares in a second run "
            "of it, on made-up inputs."
        )
    return notes
