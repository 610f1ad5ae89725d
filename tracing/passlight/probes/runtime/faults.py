"""Has Python's fault handler write into the run folder, unless the script has a use for it.

It costs nothing until the process dies, and so covers executions that have no span. The script must
not be able to tell: while the handler is ours, `faulthandler` says that it is off, and switching it
on hands it over.
"""

import contextlib
import faulthandler
import fcntl
import os
import resource
from pathlib import Path

from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import Tracing
from passlight.probes.core.watchers import Patch, Watch
from passlight.probes.core.wrappers import original

# A daemon closes every descriptor. It will not soon open so many that ours is used again.
_LEAST_DESCRIPTOR = 900

_ours: tuple[int, Path, os.stat_result] | None = None
"""The descriptor and the file that the process's one handler writes to, while it is ours."""


def _high_descriptor(descriptor: int) -> int:
    """Duplicates a descriptor to a high number that the limit on open files allows."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    least = _LEAST_DESCRIPTOR
    if limit != resource.RLIM_INFINITY:
        least = min(least, limit * 7 // 8)
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, least)


def catch_crashes(path: Path) -> None:
    """Points Python's fault handler at `path`, unless it is already on. Raises OSError."""
    global _ours
    if _ours is not None or original(faulthandler.is_enabled)():
        return
    with path.open("a") as file:
        descriptor = _high_descriptor(file.fileno())
        original(faulthandler.enable)(descriptor, all_threads=False)
        _ours = descriptor, path, os.fstat(descriptor)


def release(remove: bool = True) -> None:
    """Switches our handler off. A forked child must not `remove` its parent's file."""
    global _ours
    if _ours is None:
        return
    descriptor, path, opened = _ours
    _ours = None
    original(faulthandler.disable)()
    with contextlib.suppress(OSError):
        if os.path.samestat(os.fstat(descriptor), opened):
            os.close(descriptor)
    if remove:
        with contextlib.suppress(OSError):
            path.unlink()


def _watch_switch(tracing: Tracing, call: Call) -> Watch:
    """Gives up the fault handler before the script switches it on or off."""
    release()
    yield


def _watch_is_enabled(tracing: Tracing, call: Call) -> Watch:
    """Tells the script that the fault handler is off while the handler is ours."""
    yield
    if _ours is not None:
        call.result = False


PATCHES = (
    Patch("crashes", "faulthandler", "enable", _watch_switch),
    Patch("crashes", "faulthandler", "disable", _watch_switch),
    Patch("crashes", "faulthandler", "is_enabled", _watch_is_enabled),
)
