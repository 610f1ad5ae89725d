"""When a running program's statistics are written."""

import pytest

from passlight.probes.runtime.pacing import Pacer


@pytest.mark.parametrize(
    ("longest", "rows", "busy", "due"),
    [
        (300, 10**4, True, False),
        (300, 10**4, False, True),
        (300, 0, True, True),
        (1, 10**4, True, True),
    ],
)
def test_only_a_busy_program_with_many_rows_waits_to_write(longest, rows, busy, due):
    seconds = iter([0, 2])
    pacer = Pacer(longest, lambda: None, lambda: next(seconds))
    pacer.set()
    assert pacer.is_due(int(busy), rows) is due
    assert pacer.is_set is not due
    pacer.cancel()
