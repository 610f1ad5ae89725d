"""Work in a fork: what comes back from it, and what stays behind."""

import os
import time

import pytest
import torch

from passlight.experiments.worker import Crashed, Raised, TimedOut, in_fork


def test_results_come_back_in_order_and_changes_do_not(capfd):
    weight = torch.zeros(2)

    def work():
        print("from the fork")
        yield weight.add_(1).tolist()
        yield os.getpid()

    changed, pid = in_fork(work, 30)
    assert changed == [1, 1] and weight.tolist() == [0, 0] and pid != os.getpid()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("ending", "error", "words"),
    [
        (os.abort, Crashed, "SIGABRT"),
        (lambda: {}["key"], Raised, "KeyError: 'key'"),
        (lambda: time.sleep(30), TimedOut, None),
    ],
)
def test_what_was_found_before_a_bad_ending_is_kept(ending, error, words):
    def work():
        yield "found"
        ending()

    results = in_fork(work, 1 if error is TimedOut else 30)
    assert next(results) == "found"
    with pytest.raises(error, match=words):
        next(results)
