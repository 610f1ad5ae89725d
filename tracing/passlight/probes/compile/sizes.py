"""Remembers what the user called each dynamic size."""

from passlight.probes.core.tracing import SessionState, Tracing


class KnownSizes(SessionState):
    """torch derives a symbol from the input that it belongs to, so it outlasts every retracing."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.names: dict[str, str] = {}
        """By symbol, as of the latest export."""
