"""The official exporters, set up by the standard variables, and what became of each export."""

import enum
import importlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from passlight import text
from passlight.compat import otel
from passlight.store import layout

SIGNALS = ("traces", "logs", "metrics")
_OTLP = "opentelemetry.exporter.otlp"
# For each signal, the exporter's module, and the word in its class's name.
_EXPORTERS = {"traces": ("trace", "Span"), "logs": ("log", "Log"), "metrics": ("metric", "Metric")}
_MAX_RETRY_AFTER = 30.0


class Result(enum.Enum):
    """What a collector did with a batch, and so what to do next."""

    TAKEN = enum.auto()
    RETRY = enum.auto()
    TOO_LARGE = enum.auto()
    UNSUPPORTED = enum.auto()
    REFUSED = enum.auto()


_HTTP = dict.fromkeys((408, 429, 500, 502, 503, 504), Result.RETRY)
_HTTP |= dict.fromkeys((404, 405, 501), Result.UNSUPPORTED) | {413: Result.TOO_LARGE}
_GRPC = dict.fromkeys(("UNAVAILABLE", "DEADLINE_EXCEEDED", "ABORTED", "CANCELLED"), Result.RETRY)
_GRPC |= {"UNIMPLEMENTED": Result.UNSUPPORTED, "RESOURCE_EXHAUSTED": Result.RETRY}


@dataclass(frozen=True)
class Attempt:
    """One export of one batch."""

    result: Result
    reason: str = ""
    rejected: int = 0
    """How many items a collector refused while it answered with success."""
    retry_after: float = 0.0


class _Declined(Exception):
    """Raised inside an exporter, so that it gives up at once and the retrying is ours."""


def _partial(response: Any) -> Attempt:
    counts = [v for field, v in response.partial_success.ListFields() if "rejected" in field.name]
    return Attempt(Result.TAKEN, "it rejected part of a batch" if counts else "", sum(counts))


class Route:
    """One signal's way to one destination. The exporters only say success or failure, so their
    transport is observed for the rest."""

    def __init__(self, destination: str, signal: str) -> None:
        self.destination = destination
        self.signal = signal
        self.exporter: Any = None
        self.flat = False
        """Whether attributes must be scalars."""
        self._attempt: Attempt | None = None

    def export(self, batch: Any) -> Attempt:
        """Sends the batch once. Retrying is the caller's job."""
        self._attempt = None
        try:
            succeeded = self.exporter.export(batch).name == "SUCCESS"
        except _Declined:
            succeeded = False
        return self._attempt or Attempt(
            Result.TAKEN if succeeded else Result.REFUSED, "export failed"
        )

    def http_session(self, response_type: Any) -> requests.Session:
        """A session for an HTTP exporter, through which each answer is seen."""
        session = requests.Session()
        send = session.send

        def observed(request: Any, **options: Any) -> Any:
            if isinstance(session.verify, str):
                # requests would let REQUESTS_CA_BUNDLE override OpenTelemetry's own setting.
                options["verify"] = session.verify
            try:
                response = send(request, **options)
            except OSError as error:
                kinds = (requests.Timeout, "timed out"), (requests.exceptions.SSLError, "TLS error")
                reason = next(
                    (why for kind, why in kinds if isinstance(error, kind)), "no connection"
                )
                self._attempt = Attempt(Result.RETRY, reason)
                raise _Declined from error
            if response.status_code >= 300:
                wait = response.headers.get("Retry-After", "")
                result = _HTTP.get(response.status_code, Result.REFUSED)
                seconds = min(int(wait), _MAX_RETRY_AFTER) if wait.isdecimal() else 0
                self._attempt = Attempt(result, f"HTTP {response.status_code}", 0, seconds)
                raise _Declined
            if response_type and "protobuf" in response.headers.get("Content-Type", ""):
                self._attempt = _partial(response_type.FromString(response.content))
            return response

        session.send = observed  # type: ignore[method-assign]
        return session

    def observe_grpc(self) -> None:
        """Sees each answer that the gRPC exporter gets from now on."""
        import grpc

        stub = otel.grpc_stub(self.exporter)
        send = stub.Export

        def observed(**arguments: Any) -> None:
            try:
                self._attempt = _partial(send(**arguments))
            except grpc.RpcError as error:
                code = error.code().name
                large = code == "RESOURCE_EXHAUSTED" and "larger than" in (error.details() or "")
                result = Result.TOO_LARGE if large else _GRPC.get(code, Result.REFUSED)
                self._attempt = Attempt(result, f"gRPC {code}")
                raise _Declined from error

        stub.Export = observed


def _variable(signal: str, name: str) -> str:
    own = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}")
    return (own or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def _address(endpoint: str) -> str:
    """Host and port alone: the rest of a URL may hold a secret."""
    return re.split(r"[/?#]", endpoint.rpartition("://")[2].rpartition("@")[2])[0]


def _exporter_class(package: str, prefix: str, signal: str) -> Any:
    stem, word = _EXPORTERS[signal]
    module = f"{package}.{stem}_exporter"
    if importlib.util.find_spec(module) is None:
        module = f"{package}._{stem}_exporter"
    return getattr(importlib.import_module(module), f"{prefix}{word}Exporter")


def _otlp(signal: str, folder: Path) -> Route:
    protocol = _variable(signal, "PROTOCOL").lower() or "http/protobuf"
    if protocol not in ("grpc", "http/protobuf"):
        raise ValueError(f"the protocol {protocol!r} is neither 'grpc' nor 'http/protobuf'")
    port = 4317 if protocol == "grpc" else 4318
    route = Route(_address(_variable(signal, "ENDPOINT")) or f"localhost:{port}", signal)
    if protocol == "grpc":
        # By default a channel that has failed waits up to two minutes before it tries again.
        options = [(f"grpc.{which}_reconnect_backoff_ms", 200) for which in ("initial", "max")]
        exporter = _exporter_class(f"{_OTLP}.proto.grpc", "OTLP", signal)
        route.exporter = exporter(channel_options=tuple(options))
        route.observe_grpc()
    else:
        name = "trace" if signal == "traces" else signal
        service = importlib.import_module(
            f"opentelemetry.proto.collector.{name}.v1.{name}_service_pb2"
        )
        session = route.http_session(getattr(service, f"Export{name.title()}ServiceResponse"))
        route.exporter = _exporter_class(f"{_OTLP}.proto.http", "OTLP", signal)(session=session)
    return route


def _zipkin(signal: str, folder: Path) -> Route:
    from opentelemetry.exporter.zipkin.json import ZipkinExporter

    endpoint = os.environ.get("OTEL_EXPORTER_ZIPKIN_ENDPOINT") or "localhost:9411"
    route = Route(_address(endpoint), signal)
    route.exporter, route.flat = ZipkinExporter(session=route.http_session(None)), True
    return route


def _otlp_file(signal: str, folder: Path) -> Route:
    try:
        exporter = _exporter_class(f"{_OTLP}.json.file", "File", signal)
    except ImportError as error:
        raise ValueError("it needs the package opentelemetry-exporter-otlp-json-file") from error
    route = Route("the OTLP files", signal)
    route.exporter = exporter(stream=layout.otlp_file(folder, signal).open("w", encoding="utf-8"))
    return route


_BUILDERS: dict[str, Callable[[str, Path], Route]] = {
    "otlp": _otlp,
    "zipkin": _zipkin,
    "otlp-file": _otlp_file,
}


def _signals(export: str) -> list[str]:
    if export != "otlp":
        return ["traces"] if export == "zipkin" else list(SIGNALS)
    # An endpoint for one signal is no permission to send the others to the default address.
    addressed = [signal for signal in SIGNALS if _variable(signal, "ENDPOINT")] or SIGNALS
    return [
        s for s in addressed if os.environ.get(f"OTEL_{s.upper()}_EXPORTER", "").lower() != "none"
    ]


def routes(folder: Path, exports: Iterable[str]) -> tuple[list[Route], list[str]]:
    """The routes that these exports ask for, and a note on each export that cannot be set up."""
    found, notes = [], []
    for export in sorted(set(exports) & _BUILDERS.keys()):
        try:
            found += [_BUILDERS[export](signal, folder) for signal in _signals(export)]
        except (ValueError, OSError, RuntimeError) as error:
            command = f"passlight send {text.quoted(folder)}"
            notes.append(f"nothing was sent by {export}: {error}; once that is fixed: {command}")
    return found, notes
