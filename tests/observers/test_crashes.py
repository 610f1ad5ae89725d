"""A dead run is told from a live one, with its signal, and a script's fault handler is its own."""

import pytest

from tests.support.runs import cli, only_run, script, write_script
from tests.support.warm import run_script

pytestmark = pytest.mark.slow

_STEP = """
    import ctypes, faulthandler, os, subprocess, sys, torch
    torch.export.export(torch.nn.ReLU(), (torch.ones(2),))
"""


def test_an_abort_in_an_execution_with_no_span_has_its_check_and_its_line():
    source = """
        import torch
        from executorch.exir import to_edge
        from executorch.runtime import Runtime
        import executorch.kernels.quantized
        class Words(torch.nn.Module):
            def forward(self, ids):
                table, scales = torch.ones(10, 4, dtype=torch.int8), torch.ones(10)
                return torch.ops.quantized_decomposed.embedding_byte(table, scales, None, -128, 127, ids)
        program = to_edge(torch.export.export(Words(), (torch.tensor([1]),))).to_executorch().buffer
        loaded = Runtime.get().load_program(program)
        forward = loaded.load_method("forward")
        for index in [1] * 50 + [99]:
            forward.execute([torch.tensor([index])])
    """
    assert run_script(write_script(source), PASSLIGHT_VERBOSE="1").returncode == -6
    shown = cli("why").stdout
    assert "died of SIGABRT" in shown and "has no span, at script.py:14" in shown
    assert "index 99 in a table of 10 rows" in shown and "script.py:9" in shown


def test_a_live_run_is_still_going_and_a_segfault_is_named():
    source = f"""{_STEP}
    subprocess.run(["passlight", "why"])
    ctypes.string_at(0)
    """
    done = run_script(write_script(source), PASSLIGHT_VERBOSE="1")
    assert done.returncode == -11 and "is still going" in done.stdout
    assert (
        "died of SIGSEGV in the script's own code, after export, at script.py:6"
        in cli("why").stdout
    )


def test_the_script_finds_the_fault_handler_off_and_gets_it_for_itself():
    source = f"""{_STEP}
    print(faulthandler.is_enabled(), flush=True)
    faulthandler.enable()
    os.abort()
    """
    done = run_script(write_script(source), PASSLIGHT_VERBOSE="1")
    assert done.stdout == "False\n" and "Fatal Python error: Aborted" in done.stderr
    assert "signal is not known" in cli("why").stdout and not list(only_run().folder.glob("crash*"))


def test_only_passlight_run_sees_a_kill():
    source = "import os, passlight\nwith passlight.span('load'): os.kill(os.getpid(), 9)"
    assert script(source).returncode == -9 and "The run died in" in cli("why").stdout
    assert "died of SIGKILL" in cli("run", "script.py", status=-9).stderr
    assert "died of SIGKILL in script.py > load" in cli("why").stdout


def test_a_crash_is_recorded_with_few_open_files_allowed():
    source = f"""
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)){_STEP}
    ctypes.string_at(0)
    """
    assert run_script(write_script(source), PASSLIGHT_VERBOSE="1").returncode == -11
    assert "died of SIGSEGV" in cli("why").stdout
