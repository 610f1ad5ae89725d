"""The backends that passlight knows, and what is looked up across them.

Each module or package here that defines `BACKEND` is one, so adding a backend edits no other file.
"""

import importlib
import pkgutil

from passlight import backends
from passlight.backends.base import Backend
from passlight.events import WarningCode
from passlight.explain.hints import HINTS, Problem, first_hint
from passlight.profiling.device_events import Devices


def _declared() -> tuple[Backend, ...]:
    names = [module.name for module in pkgutil.iter_modules(backends.__path__)]
    modules = [importlib.import_module(f"{backends.__name__}.{name}") for name in names]
    return tuple(module.BACKEND for module in modules if hasattr(module, "BACKEND"))


BACKENDS = _declared()
_BY_ID = {backend_id: backend for backend in BACKENDS for backend_id in backend.ids}

DEVICES: Devices = {id_: each.device_events for id_, each in _BY_ID.items() if each.device_events}
DUMP_FORMATS = {backend.dump.name: backend.dump for backend in BACKENDS if backend.dump}
BLOB_READERS = {id_: each.read_blob for id_, each in _BY_ID.items() if each.read_blob}
LOG_FORMATS = tuple(log for backend in BACKENDS for log in backend.logs)


def backend_named(backend_id: str) -> Backend:
    """The backend with this id. One that we do not know gets the defaults."""
    return _BY_ID.get(backend_id) or Backend(name=backend_id, ids=(backend_id,))


def hint_for(problem: Problem | None) -> str | None:
    """What to try. A problem of no one backend may be answered by any."""
    if problem is None:
        return None
    if problem.backend is None:
        return first_hint([*(hint for each in BACKENDS for hint in each.hints), *HINTS], problem)
    backend = backend_named(problem.backend)
    if problem.code == WarningCode.MISSING_BACKEND and backend.build_option:
        return f"Run it on a runtime that was built with -D{backend.build_option}=ON."
    return first_hint([*backend.hints, *HINTS], problem)


def keep_out_hint(backend_id: str, op: str) -> str | None:
    """How to keep an op, such as `aten.gelu.default`, out of a backend's delegates."""
    if op.count(".") != 2:
        return None
    how = backend_named(backend_id).keep_out
    advice = f"Keep {op.split('.')[1]} out of the delegate"
    return f"{advice}: {how(op)}" if how else f"{advice}, with the partitioner's options."


def logged_trait(backend_id: str, log: str) -> str | None:
    """A trait of the node that a backend's log of an error is about, if it names one."""
    return backend_named(backend_id).logged_trait(log)
