"""Hearing a call's log without taking it from the user."""

import contextlib
import io
import sys
import threading

from passlight.probes.runtime.native_log import NativeLog


def test_overlapping_threads_hear_only_their_own_and_the_last_restores_stderr():
    entered, may_write = threading.Event(), threading.Event()
    theirs, ours = NativeLog(), NativeLog()

    def call():
        with theirs:
            entered.set()
            may_write.wait()
            sys.stderr.write("theirs")

    thread = threading.Thread(target=call)
    with contextlib.redirect_stderr(io.StringIO()) as stream:
        with ours:
            thread.start()
            entered.wait()
            sys.stderr.write("ours ")
        may_write.set()
        thread.join()
        assert sys.stderr is stream
    assert (ours.text, theirs.text, stream.getvalue()) == ("ours ", "theirs", "ours theirs")


def test_a_missing_stderr_stays_missing():
    with contextlib.redirect_stderr(None), NativeLog():
        assert sys.stderr is None
