"""Switching on, crashes, children, and disks that fail."""

import importlib.metadata
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from passlight.compat import executorch, otel, pytorch
from tests.support.collectors import Collector
from tests.support.runs import (
    Saved,
    cli,
    command,
    environment_with,
    only_run,
    script,
    write_script,
)

MODULES = "import sys; print(*sys.modules)"
DEPENDENCIES = {"opentelemetry", "structlog", "wrapt", "orjson", "numpy", "rich", "click", "torch"}


def packages(done):
    return {name.partition(".")[0] for name in done.stdout.split()}


def test_off_imports_nothing():
    loaded = packages(command(sys.executable, "-c", MODULES))
    assert "sys" in loaded and loaded.isdisjoint(
        {"passlight", "passlight_exporters", *DEPENDENCIES}
    )


@pytest.mark.slow
def test_a_process_that_only_inherits_the_variable_stays_light_and_silent():
    done = script(MODULES)
    assert packages(done).isdisjoint(DEPENDENCIES) and done.stderr == ""
    done = script(f"import torch; torch.ones(1); {MODULES}")
    assert (
        packages(done).isdisjoint({"opentelemetry", "structlog"}) and "passlight" not in done.stderr
    )
    assert not Path("passlight-runs").exists()


def test_run_is_the_same_as_the_variable():
    write_script(
        "import sys, passlight\npasslight.event('hi')\nprint(__name__, sys.argv)\nsys.exit(7)"
    )
    done = cli("run", "script.py", "--help", "-m", "x", status=7)
    assert done.stdout == "__main__ ['script.py', '--help', '-m', 'x']\n"
    assert only_run().one("hi")
    assert cli("run", "-m", "script", "-v", status=7).stdout.endswith("'-v']\n")


def test_a_wrong_setting_is_said_once_and_the_script_goes_on():
    source = """
        import subprocess, sys, passlight
        subprocess.run([sys.executable, "-c", "pass"])
        passlight.event("went.on")
    """
    done = script(source, "chek", PASSLIGHT_EXPORT="file")
    assert (
        done.stderr == "passlight: PASSLIGHT_VERBOSE: unknown word 'chek'; did you mean 'check'?\n"
    )
    assert only_run().one("went.on")
    assert cli("why", status=2, PASSLIGHT_VERBOSE="chek").stderr == done.stderr
    assert "filter=REGEX" in script("", "help").stderr


def test_a_config_file_alone_switches_tracing_on():
    Path("passlight.toml").write_text('verbose = ["check"]\ndir = "elsewhere"\n')
    script("import passlight; passlight.event('x')", "", PASSLIGHT_CONFIG="passlight.toml")
    assert only_run("elsewhere").one("x")


@pytest.mark.slow
def test_the_scripts_random_numbers_and_logging_are_untouched():
    source = """
        import logging, random, passlight
        random.seed(1)
        with passlight.span("step"):
            passlight.event("fact")
        print(random.random(), logging.getLogger().handlers)
    """
    with Collector() as collector:
        assert script(source, **collector.environment).stdout == script(source, "0").stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGABRT", "SIGINT"])
def test_a_hang_can_be_located_and_a_signal_loses_nothing(name):
    source = """
        import resource, signal, time, passlight
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with passlight.span("calibrate"), passlight.span("stuck"):
            for number in range(500):
                passlight.event("tick", number=number)
            print("ready", flush=True)
            time.sleep(100)
    """
    arguments, environment = (
        [sys.executable, write_script(source)],
        environment_with({"PASSLIGHT_VERBOSE": 1}),
    )
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        while_running = cli("why").stdout
        process.send_signal(signal.Signals[name])
    assert process.returncode == -signal.Signals[name]
    run = only_run()
    assert len(run.events("tick")) == 500
    with (run.folder / "events.jsonl").open("a") as file:
        file.write('{"v":1,"time":"20')
    assert "calibrate > stuck" in while_running and "calibrate > stuck" in cli("why").stdout


def test_every_command_opens_a_run_that_was_cut_inside_a_pass(small_run):
    text = (small_run.folder / "events.jsonl").read_text()
    cut = text.index("\n", text.index('"name":"ToOutVarPass"')) + 30
    shutil.copytree(small_run.folder, "run")
    Path("run/events.jsonl").write_text(text[:cut])
    assert "to_executorch > ToOutVarPass" in cli("why", "run").stdout
    for words in ("ops", "passes", "graph", "memory", "profile", "report", "diff run"):
        assert "skipped 1 line" in cli(*words.split(), "run").stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.slow
def test_children_threads_and_tasks_join_one_trace(method):
    source = f"""
        import asyncio, multiprocessing, subprocess, sys, threading, passlight

        def work(name):
            with passlight.span("work", who=name):
                for _ in range(50):
                    passlight.event("tick", who=name)

        async def task(name):
            with passlight.span("work", who=name):
                for _ in range(50):
                    await asyncio.sleep(0)
                    passlight.event("tick", who=name)

        async def tasks():
            await asyncio.gather(task("task 1"), task("task 2"))

        if __name__ == "__main__":
            with passlight.trace("1"):
                threads = [threading.Thread(target=work, args=(f"thread {{n}}",)) for n in (1, 2)]
                [thread.start() for thread in threads]
                with multiprocessing.get_context("{method}").Pool(2) as pool:
                    pool.map(work, ["worker 1", "worker 2", "worker 3"])
                subprocess.run([sys.executable, "-c", "import script; script.work('child')"])
                asyncio.run(tasks())
                [thread.join() for thread in threads]
    """
    with Collector() as collector:
        done = script(
            source, "", **collector.environment, TRACEPARENT=f"00-{'a' * 32}-{'b' * 16}-01"
        )
    run = only_run()
    assert done.returncode == 0 and done.stderr.count(" done in ") == 1
    owners = {span["span_id"]: span["values"]["who"] for span in run.spans(name="work")}
    ticks = Counter((owners[tick["span_id"]], tick["values"]["who"]) for tick in run.events("tick"))
    assert ticks == {(who, who): 50 for who in owners.values()} and len(ticks) == 8
    assert {record["trace_id"] for record in run.records} == {"a" * 32}
    assert run.one("span.end", kind="run")["parent_span_id"] == "b" * 16
    assert collector.span_ids() == sorted(span["span_id"] for span in run.spans())
    assert len(collector.logs) == 400


def test_forked_workers_executions_are_all_counted(small_run):
    source = f"""
        import multiprocessing, torch
        from executorch.extension.pybindings import portable_lib
        portable_lib._unsafe_reset_threadpool(1)
        module = portable_lib._load_for_executorch({str(small_run.pte)!r})

        def work(_):
            module.forward((torch.ones(1, 3, 16, 16),))

        work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(6))
    """
    assert script(source).returncode == 0
    table = json.loads(cli("profile", "--format", "json").stdout)
    assert [row["calls"] for row in table if row["op"] == "aten.native_layer_norm.out"] == [7]


def test_parallel_jobs_in_one_folder_mix_nothing():
    write_script(
        "import sys, passlight\nfor _ in range(300): passlight.event('tick', job=sys.argv[1])"
    )
    environment = environment_with({"PASSLIGHT_VERBOSE": 1, "PASSLIGHT_EXPORT": "file"})
    jobs = [
        subprocess.Popen([sys.executable, "script.py", name], env=environment) for name in "abcd"
    ]
    assert [job.wait() for job in jobs] == [0] * 4
    runs = map(Saved, Path("passlight-runs").glob("*/"))
    found = ["".join(tick["values"]["job"] for tick in run.events("tick")) for run in runs]
    assert sorted(found) == [name * 300 for name in "abcd"]


def test_a_full_disk_gives_one_warning_and_a_count():
    source = """
        import resource, passlight
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        for _ in range(500):
            with passlight.span("item"):
                pass
        print("finished")
    """
    done = script(source)
    assert (done.returncode, done.stdout) == (0, "finished\n")
    assert done.stderr.count("warning") == 1 and "could not be written" in done.stderr


def test_a_folder_that_cannot_be_made_gives_one_warning(tmp_path):
    Path("blocked").touch()
    source = "import passlight; passlight.event('x'); print('finished')"
    done = script(source, PASSLIGHT_DIR="blocked/runs", TMPDIR=tmp_path)
    assert done.stdout == "finished\n" and done.stderr.count("warning") == 1
    assert Saved(next(tmp_path.glob("passlight-*"))).one("x")


def test_the_console_alone_leaves_no_folder(tmp_path):
    done = script(
        "import passlight; passlight.event('x')", PASSLIGHT_EXPORT="console", TMPDIR=tmp_path
    )
    assert " done in " in done.stderr and os.listdir() == ["script.py"]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_on_a_terminal_unless_no_color(no_color):
    write_script("import passlight; passlight.event('x\\x1b]0;title\\x07')")
    spawn = f"import pty; pty.spawn([{sys.executable!r}, 'script.py'])"
    shown = command(
        sys.executable, "-c", spawn, PASSLIGHT_VERBOSE=1, NO_COLOR=no_color, TERM="xterm"
    ).stdout
    assert ("\x1b[" in shown) != bool(no_color)
    assert "\x1b]" not in shown and "done" in shown


@pytest.mark.slow
def test_the_demo():
    shown = cli("demo").stderr
    for words in (
        "XnnpackBackend partitions",
        "stride is 2, must be 1",
        "slowest",
        "right alone, and wrong after relu",
        "cured Keep that hardtanh out of the delegate",
        "passlight why",
    ):
        assert words in shown
    assert len(shown[shown.index(" done in ") :].splitlines()) <= 24
    assert only_run().timings()


@pytest.mark.compat
@pytest.mark.slow
def test_the_doctor():
    with Collector() as collector:
        table = json.loads(cli("doctor", "--format", "json", **collector.environment).stdout)
    statuses = {row["check"]: row["status"] for row in table}
    has_tracer = not importlib.metadata.version("executorch").startswith("1.4.")
    assert statuses.pop("op timings") == ("ok" if has_tracer else "unavailable")
    assert statuses.pop("probe openvino") == "skipped"
    # ExecuTorch does not install coremltools on Python 3.14.
    if importlib.util.find_spec("coremltools") is None:
        assert statuses.pop("probe coreml.reasons") == "unavailable"
    names = (*executorch.PRIVATE_NAMES, *pytorch.PRIVATE_NAMES, *otel.PRIVATE_NAMES)
    assert {private.name for private in names} <= set(statuses)
    assert set(statuses.values()) == {"ok"} and {"collector", "probe passes"} <= set(statuses)
    assert collector.requests["traces"] == 1 and not Path("passlight-runs").exists()


@pytest.mark.slow
def test_unjoined_children_and_exit_handlers_are_delivered():
    source = """
        import atexit, multiprocessing, time, passlight

        def work(name):
            time.sleep(0.5)
            with passlight.span(name):
                pass

        atexit.register(work, "handler")
        multiprocessing.Process(target=int).start()
        passlight.event("first")
        multiprocessing.get_context("fork").Process(target=work, args=["child"]).start()
    """
    with Collector() as collector:
        script(source, **collector.environment)
    assert sorted(span.name for span in collector.spans) == ["child", "handler", "script.py"]


def test_a_daemon_that_closes_its_descriptors_keeps_its_own_files_clean():
    source = """
        import os, passlight
        passlight.event("before")
        os.closerange(3, 64)
        with open("mine.txt", "w"):
            passlight.event("after")
    """
    script(source)
    assert Path("mine.txt").read_text() == "" and only_run().one("after")
