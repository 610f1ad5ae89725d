"""The grammar of `--fail-on`, and where each threshold lies."""

import pytest

from passlight.errors import InputError
from passlight.views.gates import parse_gates


@pytest.mark.parametrize(
    ("spec", "old", "allowed", "too_much"),
    [
        ("fallback", 3, 3, 4),
        ("partitions=2", 3, 5, 6),
        ("size", 1000, 1010, 1011),
        ("size=5%", 1000, 1050, 1051),
        (" Memory : 64 KiB ,", 0, 65536, 65537),
        ("size=1.5mb", 10, 1_500_010, 1_500_011),
        ("latency", 100, 125, 126),
        ("latency=2ms", 0, 2_000_000, 2_000_001),
    ],
)
def test_growth_up_to_the_threshold_is_allowed(spec, old, allowed, too_much):
    (threshold,) = parse_gates(spec).values()
    assert not threshold.is_exceeded(old, allowed)
    assert threshold.is_exceeded(old, too_much)


@pytest.mark.parametrize(
    ("spec", "words"),
    [("sise", "did you mean 'size'"), ("latency=2", "us, ms, s"), ("size=-1", "'-1'")],
)
def test_a_wrong_gate_is_refused_with_what_is_allowed(spec, words):
    with pytest.raises(InputError, match=words):
        parse_gates(spec)
