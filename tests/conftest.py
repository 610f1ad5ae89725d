import contextlib
import os
import re
import sys
import tempfile

import pytest
from hypothesis import settings

# Nothing in the developer's environment may send a test's records anywhere.
for name in list(os.environ):
    if name.startswith(("OTEL_", "PASSLIGHT_", "TRACEPARENT", "NO_COLOR")):
        del os.environ[name]
os.environ["PASSLIGHT_STRICT"] = "1"
_cache = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = _cache.name

settings.register_profile("quick", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("quick")
pytest.register_assert_rewrite("tests.support")

from tests.support import advice  # noqa: E402
from tests.support.runs import tracing  # noqa: E402

_IMPORTS_TORCH = re.compile(r"^(import|from) (torch|executorch|tests.* models|.*\.models)\b", re.M)


def pytest_addoption(parser):
    parser.addoption("--without-torch", action="store_true", help="only the quick tests")
    parser.addoption("--plain-torch", action="store_true", help="leave torch unpatched")


def pytest_ignore_collect(collection_path, config):
    if config.option.without_torch:
        source = collection_path / "conftest.py" if collection_path.is_dir() else collection_path
        if source.suffix == ".py" and source.exists() and _IMPORTS_TORCH.search(source.read_text()):
            return True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items, config):
    for item in items:
        advice.claimed.update(advice.claims_of(item))
        if "visit" in item.fixturenames:
            # It needs a browser.
            item.add_marker(pytest.mark.slow)
    if config.option.without_torch:
        quick = (item for item in items if not item.get_closest_marker("slow"))
        items[:] = [item for item in quick if "small_run" not in item.fixturenames]


def pytest_configure(config):
    if config.option.plain_torch:
        os.environ["TESTS_USE_PLAIN_TORCH"] = "1"


def pytest_collection_finish():
    if "torch" in sys.modules:
        from tests.support import quick_torch

        quick_torch.install()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    advice.given.clear()
    result = yield
    assert advice.claims_of(item) <= advice.given, (
        "the test was not given the advice that it follows"
    )
    return result


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path):
    with contextlib.chdir(tmp_path):
        yield


@pytest.fixture(autouse=True)
def same_weights_in_any_order():
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


@pytest.fixture
def unchecked_reproducers(monkeypatch):
    """Spares a test of cures the new process that checks a reproducer, which takes 20 s.

    The reproducer is still written and run in a fork, and is then not offered.
    """
    check = "passlight.experiments.reproducing.Reproduction._start_check"
    monkeypatch.setattr(check, lambda _: None)


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """`models.Thinner`, lowered to XNNPACK and run five times, with everything recorded."""
    from tests.support import models

    folder = tmp_path_factory.mktemp("small")
    with tracing("all", PASSLIGHT_DIR=folder) as run:
        program = models.compiled(models.Thinner(), models.IMAGE)
        models.execute(program, models.IMAGE, times=5)
    run.pte = folder / "thinner.pte"
    run.pte.write_bytes(program)
    return run
