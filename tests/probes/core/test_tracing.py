"""Steps, observers and the guard, on a small package of our own in ExecuTorch's place."""

import contextlib
import sys
import types
from dataclasses import dataclass

import pytest

from passlight import session
from passlight.events import Context, RunWarning
from passlight.probes import patch_table
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer
from passlight.probes.core.watchers import Patch
from tests.support.runs import tracing

SOURCE = """
def outer(fails):
    return inner(fails) + 1

def inner(fails):
    if fails:
        raise KeyError("inner")
    return 1
"""


@dataclass(eq=False, kw_only=True)
class OuterStep(Step):
    label: str


def watch_outer(traced, call):
    step = OuterStep("outer", "stage", call, context=Context(stage="outer"), label="mine")
    with traced.running(step):
        yield


def watch_inner(traced, call):
    with traced.running(Step(f"inner of {traced.enclosing(OuterStep).label}", "pass", call)):
        yield


class Notes(Observer):
    NAME = "notes"

    def note(self, when, step):
        self.recorder.emit(RunWarning(code=when, reason=step.name))

    def before(self, step):
        self.note("before", step)

    def after(self, step):
        self.note("after", step)

    def failed(self, step, error):
        self.note(f"failed with {error!r}", step)


class Faulty(Observer):
    NAME = "faulty"

    def before(self, step):
        raise ZeroDivisionError


@pytest.fixture
def traced_with(monkeypatch):
    toy = types.ModuleType("toy")
    exec(SOURCE, vars(toy))
    monkeypatch.setitem(sys.modules, "toy", toy)

    @contextlib.contextmanager
    def start(*observers, inner=watch_inner, **variables):
        patches = [
            Patch("outer", "toy", "outer", watch_outer),
            Patch("inner", "toy", "inner", inner),
        ]
        monkeypatch.setattr(patch_table, "patches", lambda: patches)
        monkeypatch.setattr(session, "OBSERVERS", observers)
        with tracing(**variables) as run:
            yield toy, run

    return start


def notes(run):
    return [f"{each['code']} {each['reason']}" for each in run.events("warning")]


def test_an_observer_is_told_inside_the_steps_span_and_context(traced_with):
    with traced_with(Notes) as (toy, run):
        assert toy.outer(False) == 2
    assert notes(run) == [
        "before outer",
        "before inner of mine",
        "after inner of mine",
        "after outer",
    ]
    names = {span["span_id"]: span["name"] for span in run.spans()}
    for note in run.events("warning"):
        assert (names[note["span_id"]], note["stage"]) == (note["reason"], "outer")


def test_a_step_that_raises_is_failed_and_not_after(traced_with):
    with traced_with(Notes) as (toy, run), pytest.raises(KeyError):
        toy.outer(True)
    assert notes(run)[2:] == [
        "failed with KeyError('inner') inner of mine",
        "failed with KeyError('inner') outer",
    ]


def test_a_faulty_observer_is_turned_off_alone(traced_with):
    with traced_with(Faulty, Notes, PASSLIGHT_STRICT=0) as (toy, run):
        assert [toy.outer(False), toy.outer(False)] == [2, 2]
    assert "ZeroDivisionError" in run.one("probe.unavailable", probe="faulty")["reason"]
    assert len(notes(run)) == 8 and len(run.spans(name="outer")) == 2


def test_a_faulty_watcher_is_turned_off_alone_and_its_changes_are_undone(traced_with):
    def meddles(traced, call):
        call.args = (True,)
        yield 1 / 0

    with traced_with(Notes, inner=meddles, PASSLIGHT_STRICT=0) as (toy, run):
        assert [toy.outer(False), toy.outer(False)] == [2, 2]
    assert run.one("probe.unavailable")["probe"] == "inner"
    assert notes(run) == ["before outer", "after outer"] * 2


def test_under_strict_a_fault_is_raised(traced_with):
    with traced_with(Faulty) as (toy, _), pytest.raises(ZeroDivisionError):
        toy.outer(False)
