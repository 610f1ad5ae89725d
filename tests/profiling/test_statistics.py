import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passlight.profiling.statistics import Statistics


@given(st.lists(st.lists(st.integers(0, 10**10), min_size=1, max_size=40), min_size=1, max_size=4))
def test_statistics_keep_exact_totals_and_close_percentiles(batches):
    statistics = Statistics()
    row = np.array([statistics.row("key", "label")])
    for batch in batches:
        statistics.add(row, np.array(batch)[:, None])
    ((_, _, found, _),), values = (
        statistics.changed(),
        [value for batch in batches for value in batch],
    )
    assert (found.calls, found.total_ns, found.max_ns) == (len(values), sum(values), max(values))
    exact = np.percentile(values, 50, method="inverted_cdf")
    assert found.p50_ns == pytest.approx(exact, rel=0.032 if len(values) > 32 else 0)
