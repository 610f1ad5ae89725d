"""The one patch table."""

import importlib
import pkgutil

from passlight.patching import Patch
from passlight.probes import (
    backends,
    delegates,
    emit,
    executions,
    failures,
    partitioning,
    passes,
    runtime,
    stages,
)


def patches() -> list[Patch]:
    """The patches of each area, and of each module in `backends/`."""
    names = [module.name for module in pkgutil.iter_modules(backends.__path__)]
    modules = [stages, passes, failures, partitioning, delegates, emit, runtime, executions]
    modules += [importlib.import_module(f"{backends.__name__}.{name}") for name in names]
    return [patch for module in modules for patch in module.PATCHES]
