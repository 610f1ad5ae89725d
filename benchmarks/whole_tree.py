"""Runs a command, and measures it together with every process that it starts, even detached ones.

    python whole_tree.py cpu|memory COMMAND...

The last line of output has the CPU seconds and, with `memory`, the peak of the processes' summed
proportional set sizes in MiB. Sampling those takes time, so CPU time is measured without it.
"""

import contextlib
import ctypes
import json
import os
import resource
import subprocess
import sys
import time

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def _mebibytes_in_use() -> float:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def main() -> None:
    # Orphans become our children, so that their CPU time is counted.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    command = subprocess.Popen(sys.argv[2:])
    peak = 0.0
    while sys.argv[1] == "memory" and command.poll() is None:
        peak = max(peak, _mebibytes_in_use())
        time.sleep(0.02)
    status = command.wait()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps({"cpu": usage.ru_utime + usage.ru_stime, "peak_mib": peak}))
    sys.exit(status)


if __name__ == "__main__":
    main()
