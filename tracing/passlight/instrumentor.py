"""The entry point for `opentelemetry-instrument`."""

from passlight import startup


class PasslightInstrumentor:
    """Traces as `PASSLIGHT_VERBOSE=1` would, unless that variable says otherwise."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        """Names no dependency, so that no version of ExecuTorch makes OpenTelemetry
        skip passlight.
        """
        return ()

    def instrument(self, *, tracer_provider: object = None, **_: object) -> None:
        """Starts tracing: at once if given a provider, and otherwise when torch is imported."""
        if tracer_provider is None:
            startup.arm(default="1")
        else:
            from passlight import api

            api.instrument(tracer_provider=tracer_provider)

    def uninstrument(self, **_: object) -> None:
        """Ends the run, or stops waiting for one to begin."""
        from passlight import api

        startup.disarm()
        api.uninstrument()
