"""Fixtures for the runtime's probes."""

import pytest

from passlight.probes.runtime import pacing
from tests.probes.runtime.serving import GOOD
from tests.support import models
from tests.support.models import Calls


@pytest.fixture
def no_timed_writes(monkeypatch):
    """Statistics are written only when tracing ends, so only the test's calls drain a buffer."""
    monkeypatch.setattr(pacing.Pacer, "set", lambda _: None)


@pytest.fixture(scope="session")
def buffer():
    functions = {"forward": lambda m, x, i: x.gather(0, i), "other": lambda m, x, i: x.erf()}
    programs = {name: models.exported(Calls(each), GOOD) for name, each in functions.items()}
    return models.to_edge_transform_and_lower(programs).to_executorch().buffer
