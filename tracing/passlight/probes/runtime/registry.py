"""Which kernels and backends the installed runtime has."""

import contextlib
import functools
import hashlib
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

from passlight.compat.executorch import BINDINGS, registered_names
from passlight.explain.runtime_errors import Registry
from passlight.settings import untraced_environment

_ASK = (
    "import json, passlight.compat.executorch as upstream\n"
    "print(json.dumps(upstream.registered_names()))"
)


def loaded_registry() -> Registry:
    """What the runtime in this process has now. Importing a library of kernels adds to it."""
    return Registry.of(*registered_names())


@functools.cache
def _registry_elsewhere() -> Registry | None:
    """Loading the runtime registers kernels, and that is the script's decision. So ask another
    process, once for each build of the runtime."""
    import platformdirs

    package = importlib.util.find_spec("executorch")
    roots = package.submodule_search_locations or () if package else ()
    libraries = [path for root in roots for path in Path(root, "extension/pybindings").glob("_*.*")]
    stamps = sorted((str(path), path.stat().st_mtime_ns) for path in libraries if path.is_file())
    name = hashlib.blake2b(repr(stamps).encode(), digest_size=8).hexdigest()
    cache = platformdirs.user_cache_path("passlight") / f"runtime-{name}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Registry.of(*json.loads(cache.read_bytes()))
    try:
        answer = subprocess.run(
            [sys.executable, "-P", "-c", _ASK],
            env=untraced_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
            check=True,
        ).stdout.splitlines()[-1]
    except (OSError, subprocess.SubprocessError):
        return None
    with contextlib.suppress(OSError):
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_bytes(answer)
    return Registry.of(*json.loads(answer))


def installed_registry() -> Registry | None:
    """None where no runtime can be loaded."""
    return loaded_registry() if BINDINGS in sys.modules else _registry_elsewhere()
