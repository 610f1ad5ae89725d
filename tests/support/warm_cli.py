"""The server whose forks run the `passlight` command. It has imported what the commands share."""

import importlib
import pkgutil

from tests.support import forks

_PACKAGES = ("cli", "views", "reports", "readers", "profiling", "backends")

if __name__ == "__main__":
    for name in _PACKAGES:
        package = importlib.import_module(f"passlight.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    forks.serve()
