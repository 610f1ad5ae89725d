"""The private names of the OpenTelemetry SDK that we read, each behind one function.

The SDK is imported only inside functions, so importing this module costs nothing.
"""

import importlib
import threading
from collections.abc import Callable
from typing import Any

from passlight.compat.contracts import PrivateName


def span_processor(provider: object) -> Any:
    """Returns the processor that feeds all of a TracerProvider's own, or None if it is not the
    SDK's.
    """
    return getattr(provider, "_active_span_processor", None)


def is_disabled(provider: object) -> bool | None:
    """Returns whether `OTEL_SDK_DISABLED` turned a provider off, or None if it is not the SDK's."""
    return getattr(provider, "_disabled", None)


def enable(provider: Any) -> None:
    """Makes a tracer or logger provider record in spite of `OTEL_SDK_DISABLED`."""
    provider._disabled = False


def context_getter() -> Callable[[], object]:
    """Returns a function that gives the current context, with no Python call where that is
    possible.
    """
    from opentelemetry import context

    variable = getattr(context._RUNTIME_CONTEXT, "_current_context", None)
    return variable.get if variable else context.get_current


def metric_preferences(exporter: Any) -> tuple[Any, Any]:
    """Returns the temporality and the aggregation that a metric exporter wants of its reader."""
    return exporter._preferred_temporality, exporter._preferred_aggregation


def grpc_stub(exporter: Any) -> Any:
    """Returns the stub whose `Export` an OTLP gRPC exporter calls."""
    return exporter._client


def import_logs_sdk() -> None:
    """Imports the logs SDK, even in an exit handler.

    Its import calls `Resource.create` for a default that we never use. That needs a thread pool,
    which Python refuses once the main thread has ended.
    """
    from opentelemetry.sdk.resources import Resource

    create = vars(Resource)["create"]
    if not threading.main_thread().is_alive():
        Resource.create = staticmethod(lambda *_: Resource({}))  # type: ignore[method-assign, assignment]
    try:
        importlib.import_module("passlight_exporters._sdk")
    finally:
        Resource.create = create  # type: ignore[method-assign]


def _span_processor_holds() -> bool:
    from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

    ended = []

    class Listener(SpanProcessor):
        def on_end(self, span: ReadableSpan) -> None:
            ended.append(span.name)

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Listener())
    if (processor := span_processor(provider)) is not None:
        processor.on_end(ReadableSpan("tried"))
    return ended == ["tried"]


def _disabled_holds() -> bool:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON

    provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
    provider._disabled = True
    was_off = not provider.get_tracer("off").start_span("tried").is_recording()
    enable(provider)
    return was_off and provider.get_tracer("on").start_span("tried").is_recording()


def _context_holds() -> bool:
    from opentelemetry import context

    attached = context.set_value("tried", True)
    token = context.attach(attached)
    try:
        return hasattr(context, "_RUNTIME_CONTEXT") and context_getter()() is attached
    finally:
        context.detach(token)


def _metric_preferences_hold() -> bool:
    from opentelemetry.sdk.metrics import Counter
    from opentelemetry.sdk.metrics.export import AggregationTemporality, ConsoleMetricExporter

    wanted: dict[type, AggregationTemporality] = {Counter: AggregationTemporality.DELTA}
    try:
        return bool(
            metric_preferences(ConsoleMetricExporter(preferred_temporality=wanted))[0] == wanted
        )
    except AttributeError:
        return False


def _grpc_stub_holds() -> bool:
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    # A channel connects at its first call, and none is made.
    exporter = OTLPSpanExporter(endpoint="127.0.0.1:0", insecure=True)
    try:
        return callable(grpc_stub(exporter).Export)
    except AttributeError:
        return False
    finally:
        exporter.shutdown()


PRIVATE_NAMES: tuple[PrivateName, ...] = (
    PrivateName(
        "TracerProvider._active_span_processor",
        "handing spans to the host's provider",
        _span_processor_holds,
    ),
    PrivateName(
        "TracerProvider._disabled",
        "writing the run folder under OTEL_SDK_DISABLED",
        _disabled_holds,
    ),
    PrivateName("context._RUNTIME_CONTEXT", "seeing the host's current span", _context_holds),
    PrivateName(
        "MetricExporter._preferred_temporality",
        "encoding metrics as the exporter wants them",
        _metric_preferences_hold,
    ),
    PrivateName("OTLPSpanExporter._client", "reading a gRPC collector's answer", _grpc_stub_holds),
)
