"""Which executions get spans."""

import pytest

from passlight.profiling.sampling import Sampler


@pytest.mark.parametrize(("limit", "spans", "op_spans"), [(None, 20, 3), (0, 20, 0), (25, 25, 25)])
def test_the_first_executions_get_spans(limit, spans, op_spans):
    sampler = Sampler(limit)
    picked = [sampler.next() for _ in range(30)]
    assert picked == [(number < spans, number < op_spans) for number in range(30)]


def outliers_among(durations, limit=None):
    return list(filter(Sampler(limit).is_outlier, durations))


def test_an_outlier_is_thrice_the_median_and_twice_the_last():
    assert outliers_among([100] * 15 + [300, 301, 602, 603]) == [301, 603]


def test_there_is_no_outlier_before_a_median_or_under_a_limit():
    assert not outliers_among([100] * 14 + [10**6])
    assert not outliers_among([100] * 15 + [10**6], limit=3)


def test_outliers_are_few():
    durations = [each for power in range(3, 15) for each in [100] * 15 + [10**power]]
    assert len(outliers_among(durations)) == 8
