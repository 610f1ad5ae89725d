"""What is known of a program, and how long it lives."""

import weakref

from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

from tests.support.models import IMAGE
from tests.support.runs import tracing


def test_a_program_loaded_before_tracing_keeps_its_execute_spans(small_run):
    program = Runtime.get().load_program(small_run.pte)
    method = program.load_method("forward")
    with tracing() as run:
        method.execute(IMAGE)
    assert run.one("span.end", kind="execute")["method"] == "forward"
    assert run.one("warning", code="loaded_before_tracing")


def test_a_method_loaded_after_tracing_outlives_its_program(small_run):
    with tracing():
        program = portable_lib._load_program(str(small_run.pte))
    method, alive = program.load_method("forward"), weakref.ref(program)
    del program
    assert alive() is not None
    assert method(IMAGE)[0].shape == (1, 8, 14, 4)
