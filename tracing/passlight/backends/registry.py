"""The backends that passlight knows, and what is looked up across them.

Each module or package here that defines `BACKEND` is one, so adding a backend edits no other file.
"""

import importlib
import pkgutil
from dataclasses import replace

from passlight import backends
from passlight.advice.keeping_out import KEEP_OUT
from passlight.advice.trial_order import FOR_SPEED
from passlight.backends.base import Backend
from passlight.findings import Advice, Finding
from passlight.profiling.device_events import Devices
from passlight.running.hosts import Hosts


def _declared() -> tuple[Backend, ...]:
    """Imports every module of this package, and collects the backends that they declare."""
    names = [module.name for module in pkgutil.iter_modules(backends.__path__)]
    modules = [importlib.import_module(f"{backends.__name__}.{name}") for name in names]
    return tuple(module.BACKEND for module in modules if hasattr(module, "BACKEND"))


BACKENDS = _declared()
_BY_ID = {backend_id: backend for backend in BACKENDS for backend_id in backend.ids}

DEVICES: Devices = {
    id_: known.device_events for id_, known in _BY_ID.items() if known.device_events
}
DUMP_FORMATS = {backend.dump.name: backend.dump for backend in BACKENDS if backend.dump}
BLOB_READERS = {id_: known.read_blob for id_, known in _BY_ID.items() if known.read_blob}
COMPONENTS = [backend.component for backend in BACKENDS if backend.component]
CURES = [cure for backend in BACKENDS for cure in backend.cures]
REWRITES = [*FOR_SPEED, *(rewrite for backend in BACKENDS for rewrite in backend.rewrites)]
LOG_FORMATS = tuple(log for backend in BACKENDS for log in backend.logs)

NOT_IN_A_FORK = frozenset(id_ for id_, backend in _BY_ID.items() if not backend.runs_in_a_fork)

HOSTS = Hosts(
    NOT_IN_A_FORK,
    {id_: model for known in BACKENDS for id_, model in known.reference_models.items()},
    {id_: known.half_precision for id_, known in _BY_ID.items() if known.half_precision},
)


def backend_named(backend_id: str) -> Backend:
    """Returns the backend with this id. An unknown backend gets the defaults."""
    return _BY_ID.get(backend_id) or Backend(name=backend_id, ids=(backend_id,))


def with_backend_advice(finding: Finding) -> Finding:
    """Puts the advice of a finding's backend first, and adds the names of that backend's builds.

    A finding that names no backend may get any backend's advice on its rule.
    """
    backend_id = finding.backend or finding.values.get("backend")
    if backend_id is None:
        anyones = [advice for known in BACKENDS for advice in known.advice.get(finding.rule, ())]
        return replace(finding, advice=[*finding.candidates, *anyones])
    backend = backend_named(backend_id)
    own = [*backend.advice.get(None, ()), *backend.advice.get(finding.rule, ())]
    builds = ("build_flags", "android_package", "swift_product")
    names = {kind: name for kind in builds if (name := getattr(backend, kind))}
    return replace(finding, advice=[*own, *finding.candidates], values={**names, **finding.values})


def keeping_out(backend_id: str, op: str) -> list[Advice]:
    """Gives the advice to keep an op, such as `aten.gelu.default`, out of a backend's delegates."""
    if op.count(".") != 2:
        return []
    how = backend_named(backend_id).keep_out
    code = how(op) if how else f"passlight.keep_out(partitioner, op={op!r})"
    return [KEEP_OUT.worded(f"Keep {op.split('.')[1]} out of the delegate: {code}")]


def logged_trait(backend_id: str, log: str) -> str | None:
    """Returns a trait of the node that a backend's log of an error is about, if it names one."""
    return backend_named(backend_id).logged_trait(log)
