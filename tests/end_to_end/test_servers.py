"""Daemons, pools, pre-fork servers and long runs, with real processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.collectors import Collector, wait_for
from tests.support.runs import (
    DATA,
    cli,
    command,
    environment_with,
    only_run,
    refusal,
    rows,
    script,
    write_script,
)
from tests.support.warm import run_script

CASES = DATA / "guarantees"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["closes_descriptors", "joblib_sweep", "only_workers"])
def test_a_script_is_the_same_traced_and_its_run_is_whole(name):
    plain = run_script(CASES / f"{name}.py")
    with Collector() as collector:
        traced = run_script(CASES / f"{name}.py", PASSLIGHT_VERBOSE=1, **collector.environment)
    assert (traced.returncode, traced.stdout) == (0, plain.stdout), traced.stderr
    run = only_run()
    assert not run.events("probe.unavailable") and traced.stderr.count(" done in ") == 1
    assert {r["span_id"] for r in run.events("span.start")} <= {r["span_id"] for r in run.spans()}
    assert len(run.spans(name="to_executorch")) == (1 if name == "closes_descriptors" else 2)
    assert collector.span_ids() == sorted(span["span_id"] for span in run.spans())


@pytest.mark.slow
def test_what_pickles_untraced_loads_in_a_process_without_passlight():
    write_script("""
        import pickle, cloudpickle, torch
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge
        from executorch.exir.pass_base import ExportPass
        from executorch.extension.pybindings.portable_lib import _load_for_executorch
        class Own(ExportPass):
            def call(self, module):
                return "called"
        class Picky(XnnpackPartitioner):
            def partition(self, program):
                return "partitioned"
        pickle.dumps(torch.export.export)
        open("things", "wb").write(cloudpickle.dumps([to_edge, _load_for_executorch, Own, Picky]))
    """)
    assert run_script("script.py").returncode == 0
    assert run_script("script.py", PASSLIGHT_VERBOSE=1).returncode == 0
    write_script("""
        import pickle, sys
        for name in [name for name in sys.modules if name.startswith("passlight")]:
            sys.modules[name] = None
        to_edge, load, own, picky = pickle.load(open("things", "rb"))
        print(callable(to_edge), own().call(None), picky().partition(None))
    """)
    assert run_script("script.py").stdout == "True called partitioned\n"


@pytest.mark.slow
def test_a_pre_fork_servers_workers_are_delivered_while_it_idles_and_after_sigterm():
    source = """
        import os, time, passlight
        from passlight.recorder import active
        active.current()
        master = os.getpid()
        if os.fork() == 0:
            with passlight.span("request"):
                pass
            while os.getppid() == master:
                time.sleep(0.1)
            with passlight.span("last request"):
                pass
            os._exit(0)
        time.sleep(100)
    """
    with Collector() as collector:
        environment = environment_with({"PASSLIGHT_VERBOSE": 1, **collector.environment})
        with subprocess.Popen([sys.executable, write_script(source)], env=environment) as master:
            wait_for(lambda: collector.spans)
            assert [row["state"] for row in rows("runs")] == ["running"]
            assert "it is running" in cli("runs", "--prune").stderr
            master.send_signal(signal.SIGTERM)
        wait_for(lambda: len(collector.spans) == 3)
    assert [span.name for span in collector.spans] == ["request", "last request", "script.py"]
    assert [row["state"] for row in rows("runs")] == ["died"]


@pytest.mark.slow
def test_a_pool_that_is_terminated_loses_no_statistics(small_run):
    write_script(f"""
        import multiprocessing, torch
        from executorch.extension.pybindings import portable_lib
        portable_lib._unsafe_reset_threadpool(1)
        module = portable_lib._load_for_executorch({str(small_run.pte)!r})
        def work(_):
            module.forward((torch.ones(1, 3, 16, 16),))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(3000))
    """)
    assert run_script("script.py", PASSLIGHT_VERBOSE=1).returncode == 0
    assert [r["calls"] for r in rows("profile") if r["op"] == "aten.native_layer_norm.out"] == [
        3000
    ]
    assert len(only_run().events("op.timing")) < 200


@pytest.mark.slow
def test_past_the_size_limit_statistics_and_failures_go_on(small_run):
    write_script(f"""
        import contextlib, torch
        from executorch.runtime import Runtime
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        trace.set_tracer_provider(TracerProvider())
        forward = Runtime.get().load_program({str(small_run.pte)!r}).load_method("forward")
        tracer = trace.get_tracer("app")
        for size in [16] * 2000 + [9]:
            with contextlib.suppress(RuntimeError), tracer.start_as_current_span("request"):
                forward.execute((torch.ones(1, 3, size, size),))
    """)
    done = run_script("script.py", PASSLIGHT_VERBOSE=1, PASSLIGHT_MAX_SIZE="100kB")
    run = only_run()
    assert done.stderr.count("PASSLIGHT_MAX_SIZE") == 1
    assert (run.folder / "events.jsonl").stat().st_size < 200_000
    assert run.events("method.timing")[-1]["calls"] == 2000 and run.one("failure")
    left_out = int(run.one("warning", code="spans_left_out")["reason"].split()[0].replace(",", ""))
    assert left_out + len(run.spans(kind="execute")) == 2001


@pytest.mark.slow
@pytest.mark.parametrize(
    "harm", ["os.truncate(folder / 'events.jsonl', 0)", "shutil.rmtree(folder)"]
)
def test_a_run_carries_on_after_its_file_is_emptied_or_removed(harm):
    source = f"""
        import os, shutil, passlight
        folder = passlight.instrument().folder
        passlight.event("early")
        {harm}
        for _ in range(20):
            passlight.event("late")
    """
    with Collector() as collector:
        done = script(source, **collector.environment)
    assert done.stderr.count("was emptied or removed") == 1 and "not delivered" not in done.stderr
    assert (
        len(only_run().events("late"))
        == 20
        == sum(log.event_name == "late" for log in collector.logs)
    )
    assert only_run().one("span.start", kind="run")


@pytest.mark.slow
def test_runs_lists_and_prunes_only_what_is_safe_to_lose():
    script("import passlight; passlight.event('x')")
    script("import passlight; passlight.event('x'); 1 / 0")
    script(
        "import passlight; passlight.event('x')",
        OTEL_EXPORTER_OTLP_PROTOCOL="none",
        PASSLIGHT_EXPORT="otlp",
    )
    Path("passlight-runs/notes").mkdir()
    listed = rows("runs")
    assert [(row["state"], row["delivered"]) for row in listed] == [
        ("done", False),
        ("failed", None),
        ("done", None),
    ]
    assert Path("passlight-runs/.gitignore").read_text() == "*\n"
    assert "Removed 0 runs" in cli("runs", "--prune", "--older-than", 1).stdout
    assert "Removed 1 run " in cli("runs", "--prune", "--keep", 2).stdout
    assert "has not been delivered" in cli("runs", "--prune").stderr
    with Collector() as collector:
        cli("send", **collector.environment)
    assert "Removed 1 run " in cli("runs", "--prune").stdout
    assert sorted(os.listdir("passlight-runs")) == [".gitignore", "notes"]


def test_a_folder_of_the_users_gets_no_gitignore_and_a_temporary_run_is_private(tmp_path):
    Path("mine").mkdir()
    script("import passlight; passlight.event('x')", PASSLIGHT_DIR="mine")
    assert not Path("mine/.gitignore").exists()
    source = "import passlight; print(oct(passlight.instrument().folder.stat().st_mode))"
    assert script(source, PASSLIGHT_EXPORT="console", TMPDIR=tmp_path).stdout == "0o40700\n"


def test_secrets_in_collections_and_late_headers_are_hidden():
    source = """
        import os, passlight
        passlight.event("early", api_keys=["first-secret"], passwords=("second-secret",))
        os.environ["OTEL_EXPORTER_OTLP_HEADERS"] = "x-key=third-secret"
        passlight.event("late", note="it was third-secret")
    """
    done = script(source)
    assert "-secret" not in done.stderr + json.dumps(only_run().records)
    assert only_run().one("late")["values"] == {"note": "it was [hidden]"}


def test_a_report_that_a_spreadsheet_saved_equals_the_clean_one():
    clean = DATA / "vulkan" / "two_delegates.querypool.tsv"
    assert rows("profile", CASES / "two_delegates.resaved.tsv") == rows("profile", clean)


def test_a_report_that_is_cut_in_its_last_number_gets_a_warning():
    report = (DATA / "vulkan" / "two_delegates.querypool.txt").read_text()
    Path("cut.txt").write_text(report.rstrip()[:-1])
    assert "may be cut short" in cli("profile", "cut.txt").stderr


def test_a_fifo_is_refused():
    os.mkfifo("pipe.pte")
    report = DATA / "vulkan" / "two_delegates.querypool.txt"
    assert "not a regular file" in refusal("ops", "pipe.pte")
    assert "not a regular file" in refusal("profile", report, "--map", "pipe.pte")
    assert "not a regular file" in refusal("why", PASSLIGHT_CONFIG="pipe.pte")


def test_an_etdump_that_memory_cannot_hold_gets_one_message():
    with open("big.etdump", "wb") as file:
        file.write(b"\0" * 8 + b"ED00")
        file.truncate(2 << 30)
    done = command(
        "bash", "-c", "ulimit -v 1500000; passlight profile big.etdump", OPENBLAS_NUM_THREADS=1
    )
    assert done.returncode == 2 and done.stderr.endswith("needs more memory than there is\n")


@pytest.mark.slow
def test_a_child_with_its_own_folder_has_its_own_run_and_a_late_child_says_so():
    source = """
        import os, subprocess, sys, passlight
        code = "import sys, passlight; sys.stdin.read(); passlight.event('child')"
        child = [sys.executable, "-c", code]
        with passlight.trace():
            subprocess.run(child, input=b"", env=os.environ | {"PASSLIGHT_DIR": "other"})
            late = subprocess.Popen(child, stdin=subprocess.PIPE)
        late.communicate()
    """
    with Collector() as collector:
        done = script(source, "", **collector.environment)
    assert only_run("other").one("child") and only_run().one("child")
    assert "outlived its run" in done.stderr and rows("runs")[0]["delivered"] is False
