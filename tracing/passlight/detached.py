"""Starts a Python process of our own that the traced script neither sees nor has to wait for."""

import subprocess
import sys

from passlight.settings import untraced_environment

_IN_THE_BACKGROUND = '"$@" >/dev/null & echo $!'


def start(source: str, argument: str, show_errors: bool = False) -> int:
    """Runs `source`, untraced, and gives its process's id.

    It goes through a shell that ends at once, so that it is no child of the script. A server's
    master waits for all of its children, and would wait for this one too.
    """
    python = [sys.executable, "-P", "-c", source, argument]
    shell = subprocess.run(
        ["/bin/sh", "-c", _IN_THE_BACKGROUND, "passlight", *python],
        env=untraced_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if show_errors else subprocess.DEVNULL,
        # Ctrl-C is for the script. A courier then delivers what led up to it.
        start_new_session=True,
    )
    return int(shell.stdout)
