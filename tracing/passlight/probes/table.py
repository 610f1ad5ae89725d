"""The one patch table."""

import importlib
import pkgutil

from passlight.probes import backends
from passlight.probes.compile import delegates, emit, failures, partitioning, passes, stages
from passlight.probes.core.patching import Patch
from passlight.probes.runtime import executions, loading


def patches() -> list[Patch]:
    """The patches of each area, and of each module in `backends/`."""
    names = [module.name for module in pkgutil.iter_modules(backends.__path__)]
    modules = [stages, passes, failures, partitioning, delegates, emit, loading, executions]
    modules += [importlib.import_module(f"{backends.__name__}.{name}") for name in names]
    return [patch for module in modules for patch in module.PATCHES]
