"""Builds and runs `examples/runner.cpp`, which stands in for an app on a device.

Builds are kept in `.tools/runner/`, under a digest of the source and of the runtime.
"""

import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "examples" / "runner.cpp"
BUILDS = ROOT / ".tools" / "runner"
KERNELS = ("kernels_optimized", "kernels_quantized")
XNNPACK = ("backend_xnnpack",)
# The CPU `max` has SME, on which int8 results are wrong.
QEMU = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "cortex-a76")


@dataclass(frozen=True)
class Runner:
    """A built runner."""

    command: tuple[str, ...]

    def run(self, program, *arguments, check=False, cwd=None):
        """Runs a .pte file with the runner's options. The runtime's log is the result's stderr."""
        command = [*self.command, "--model_path", str(program), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=900)
        assert not check or result.returncode == 0, result.stderr
        return result


def host_runner(libraries=KERNELS + XNNPACK):
    """Returns the runner for this machine, linked with these kernels and backends."""
    _require("g++")
    package = Path(importlib.metadata.distribution("executorch").locate_file("executorch"))
    return Runner((str(_build("g++", package, libraries)),))


def arm_runner(libraries=KERNELS + XNNPACK):
    """Returns the runner as Arm code under qemu. The first call downloads the Arm wheel.

    It needs Debian's `g++-aarch64-linux-gnu` and `qemu-user`: run `.ci/tools arm`.
    """
    _require("aarch64-linux-gnu-g++")
    _require(QEMU[0])
    return Runner((*QEMU, str(_build("aarch64-linux-gnu-g++", _arm_package(), libraries))))


def _require(tool):
    if shutil.which(tool) is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{tool} is not installed; see .ci/tools")


def _locked():
    """Returns an open file whose lock keeps other test processes waiting until it is closed."""
    BUILDS.mkdir(parents=True, exist_ok=True)
    lock = (BUILDS / "lock").open("w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def _version():
    return importlib.metadata.version("executorch").partition("+")[0]


def _arm_package():
    """Returns the `executorch` folder of the Arm wheel of the installed version."""
    folder = BUILDS / f"arm-{_version()}"
    with _locked():
        if not (folder / "executorch").exists():
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            download += ["--only-binary=:all:", "--platform", "manylinux_2_28_aarch64"]
            subprocess.run([*download, "--dest", folder, f"executorch=={_version()}"], check=True)
            (wheel,) = folder.glob("*.whl")
            with zipfile.ZipFile(wheel) as archive:
                wanted = ("executorch/include/", "executorch/lib/")
                names = [name for name in archive.namelist() if name.startswith(wanted)]
                archive.extractall(folder / "unpacked", names)
            (folder / "unpacked" / "executorch").rename(folder / "executorch")
            wheel.unlink()
    return folder / "executorch"


def _make(target, command):
    """Runs a compiler's command unless its output exists. A broken build leaves no output."""
    if not target.exists():
        partial = target.with_suffix(".partial")
        subprocess.run([*command, "-o", partial], check=True)
        partial.rename(target)


def _build(compiler, package, libraries):
    """Compiles the source once, links it once for each set of libraries, and returns the path."""
    identity = f"{compiler} {package} {_version()} {SOURCE.read_text()}"
    folder = BUILDS / hashlib.sha256(identity.encode()).hexdigest()[:16]
    compiled = folder / "runner.o"
    program = folder / "-".join(["runner", *libraries])
    flags = ["-std=c++17", "-w", "-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_EVENT_TRACER_ENABLED"]
    flags += [
        f"-I{package}/include",
        f"-I{package}/include/executorch/runtime/core/portable_type/c10",
    ]
    links = [f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-Wl,--no-as-needed", "-lexecutorch"]
    links += [f"-lexecutorch_{name}" for name in ("etdump", *libraries)]
    with _locked():
        folder.mkdir(exist_ok=True)
        _make(compiled, [compiler, *flags, "-c", SOURCE])
        _make(program, [compiler, compiled, *links])
    return program
