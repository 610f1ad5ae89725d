"""The private names of the OTel SDK still do what we read them for."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import NoOpTracerProvider

from passlight.compat import otel

pytestmark = pytest.mark.compat


@pytest.mark.parametrize("private", otel.PRIVATE_NAMES, ids=lambda private: private.name)
def test_a_private_name_holds(private):
    assert private.holds()


def test_a_disabled_provider_is_told_from_a_foreign_one(monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert otel.is_disabled(TracerProvider(shutdown_on_exit=False)) is True
    assert otel.is_disabled(NoOpTracerProvider()) is None
    assert otel.span_processor(NoOpTracerProvider()) is None
