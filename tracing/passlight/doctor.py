"""Checks what tracing depends on, by trying it."""

import contextlib
import dataclasses
import importlib
import importlib.metadata
import io
import logging
import os
import platform
import site
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from passlight import session, settings, text
from passlight.backends.registry import BACKENDS
from passlight.compat import executorch, otel, pytorch
from passlight.compat.contracts import PrivateName
from passlight.delivery import courier, destinations
from passlight.delivery.answers import Result
from passlight.events import OpTiming
from passlight.probes import patch_table
from passlight.probes.runtime.installed_kernels import loaded_registry
from passlight.store import locating
from passlight.store.runs import Run

Row = dict[str, str]

_PACKAGES = ("passlight", "executorch", "torch", "torchao", "opentelemetry-sdk", "structlog")


def _row(check: str, status: str, detail: str) -> Row:
    return {"check": check, "status": status, "detail": detail}


def _installation() -> Iterator[Row]:
    """Checks the versions of the packages, and that the start-up hook is installed."""
    yield _row("python", "ok", platform.python_version())
    for package in _PACKAGES:
        try:
            yield _row(package, "ok", importlib.metadata.version(package))
        except importlib.metadata.PackageNotFoundError:
            yield _row(package, "failed", "not installed")
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    if any(Path(folder, "passlight_startup.pth").exists() for folder in folders):
        yield _row("start-up hook", "ok", "PASSLIGHT_VERBOSE works on any script")
    else:
        yield _row(
            "start-up hook", "failed", "missing: install with pip, or call passlight.instrument()"
        )


def _probes() -> Iterator[Row]:
    """Imports each module that a probe patches, and reports whether the probe is on."""
    running = session.current()
    online = [backend.name for backend in BACKENDS if not backend.imports_offline]
    patches = [patch for patch in patch_table.patches() if patch.probe not in online]
    assert running is not None
    problems = running.tracing.unavailable
    for patch in patches:
        try:
            importlib.import_module(patch.module)
        except Exception as error:
            problems.setdefault(patch.probe, f"{patch.module} cannot be imported: {error}")
    for probe, count in Counter(patch.probe for patch in patches).items():
        if probe in problems:
            yield _row(f"probe {probe}", "unavailable", problems[probe])
        else:
            yield _row(f"probe {probe}", "ok", text.plural(count, "target"))
    for probe in online:
        yield _row(f"probe {probe}", "skipped", "importing its package may use the network")


def _private_name(private: PrivateName) -> Row:
    """Checks that a private name which passlight relies on still works."""
    try:
        holds = private.holds()
    except Exception as error:
        return _row(private.name, "unavailable", f"for {private.used_for}: {error!r}")
    return _row(private.name, "ok" if holds else "unavailable", f"for {private.used_for}")


def _private_names() -> list[Row]:
    names = (*executorch.PRIVATE_NAMES, *pytorch.PRIVATE_NAMES, *otel.PRIVATE_NAMES)
    return list(map(_private_name, names))


def _run_a_model() -> None:
    torch = importlib.import_module("torch")
    exir = importlib.import_module("executorch.exir")
    runtime = importlib.import_module("executorch.runtime")
    sample = (torch.ones(2),)
    program = exir.to_edge(torch.export.export(torch.nn.ReLU(), sample)).to_executorch()
    runtime.Runtime.get().load_program(program.buffer).load_method("forward").execute(sample)


def _tracing(loaded: settings.Settings, folder: str) -> list[Row]:
    """Traces a small model in `folder`, and reports on the probes, the runtime and op timing."""
    verbose = settings.parse_verbosity("1", text.say)
    session.start(
        dataclasses.replace(loaded, verbose=verbose, dir=folder, export=frozenset(["file"]))
    )
    try:
        rows = list(_probes())
        _run_a_model()
    except Exception as error:
        return [*rows, _row("runtime", "failed", f"a small model did not run: {error}")]
    finally:
        session.stop()
    registry = loaded_registry()
    timed = Run(locating.find(Path(folder))).events(OpTiming)
    contents = f"{len(registry.kernels)} kernels; backends: {', '.join(sorted(registry.backends))}"
    rows.append(_row("runtime", "ok", contents))
    if timed:
        return [*rows, _row("op timings", "ok", "the runtime has an event tracer")]
    reason = "this runtime has no event tracer; executorch 1.5 and later have one"
    return [*rows, _row("op timings", "unavailable", reason)]


def _collectors(loaded: settings.Settings, folder: str) -> Iterator[Row]:
    """Sends an empty batch to each collector that is set, and reports whether it answers."""
    os.environ.setdefault("OTEL_EXPORTER_OTLP_TIMEOUT", "3")
    os.environ.setdefault("OTEL_EXPORTER_ZIPKIN_TIMEOUT", "3")
    exports = () if courier.is_disabled() else loaded.export - {"otlp-file"}
    routes, notes = destinations.routes(Path(folder), exports, loaded.export_chosen)
    yield from (_row("collector", "failed", note) for note in notes)
    if not routes and not notes:
        yield _row("collector", "ok", "none is set, and nothing leaves this machine")
    for route in (route for route in routes if route.signal == "traces"):
        attempt = route.export([])
        if attempt.result is Result.TAKEN:
            yield _row("collector", "ok", f"{route.destination} answers")
        else:
            yield _row("collector", "failed", f"{route.destination}: {attempt.reason}")


def examine(loaded: settings.Settings) -> list[Row]:
    """Runs every check, and returns a row for each package, probe, private name and collector."""
    logging.disable()
    os.environ.pop(settings.PARENT, None)
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        rows = [*_installation(), *_tracing(loaded, folder)]
        return [*rows, *_private_names(), *_collectors(loaded, folder)]
