"""Finding a program's source map, and switching its ETDump on unseen."""

import importlib.metadata
from pathlib import Path

import pytest
from executorch.extension.pybindings import portable_lib

from tests.support import models
from tests.support.models import IMAGE
from tests.support.runs import Saved, rows, script, tracing


def test_a_later_process_finds_the_map_and_links_to_the_compile(small_run):
    source = f"""
        import torch
        from executorch.runtime import Runtime
        program = Runtime.get().load_program({str(small_run.pte)!r}, enable_etdump=True)
        for _ in range(4):
            program.load_method("forward").execute((torch.ones(1, 3, 16, 16),))
    """
    Path("passlight-runs").mkdir()
    Path("passlight-runs", small_run.folder.name).symlink_to(small_run.folder)
    assert script(source).returncode == 0
    (later,) = (Saved(path) for path in Path("passlight-runs").glob("*/") if not path.is_symlink())

    serialize, load = (
        small_run.one("span.end", name="serialize"),
        later.spans(name="load_program")[0],
    )
    assert (load["compile_trace_id"], load["compile_span_id"]) == (
        serialize["trace_id"],
        serialize["span_id"],
    )
    (norm,) = later.timings(op="aten.native_layer_norm.out")
    assert (norm["calls"], norm["module"]) == (4, "norm")
    assert all(row["total_ns"] for row in rows("why", later.folder))


def test_without_a_map_ops_have_names_and_one_can_be_given_later(small_run):
    with tracing() as run:
        models.execute(small_run.pte, IMAGE)
    assert run.timings(op="aten.native_layer_norm.out")
    assert not any("model_line" in timing for timing in run.timings())
    named = rows("profile", run.folder, "--by", "module", "--map", small_run.folder)
    assert {"stem", "norm", "head"} <= {row["module"] for row in named}


def test_a_script_that_asked_for_no_etdump_sees_none(small_run):
    def observed():
        module = portable_lib._load_for_executorch(str(small_run.pte))
        output = module.forward(IMAGE)[0]
        with pytest.raises(RuntimeError) as refusal:
            module.write_etdump_result_to_file("unwanted")
        return module.has_etdump(), str(refusal.value), output.tolist()

    plain = observed()
    with tracing():
        assert observed() == plain


@pytest.mark.compat
def test_ops_are_timed_except_on_the_wheel_with_no_tracer_which_is_said_once(small_run):
    assert len(small_run.spans(kind="execute")) == 5
    said = small_run.events("warning", code="no_event_tracer")
    if importlib.metadata.version("executorch").startswith("1.4."):
        assert len(said) == 1 and not small_run.timings()
    else:
        assert not said
        assert {timing["calls"] for timing in small_run.timings()} == {5}
        assert small_run.timings(op="aten.native_layer_norm.out")[0]["total_ns"] > 0
        assert small_run.timings(kind="kernel", op="aten.convolution.default")


def test_a_method_that_the_program_lacks_is_a_failure_that_lists_the_others(small_run):
    with tracing() as run, pytest.raises(KeyError):
        models.execute(str(small_run.pte), models.IMAGE, method="encode")
    failure = run.one("failure", code="no_method")
    assert failure["reason"] == "the program has no method 'encode'; it has forward"
