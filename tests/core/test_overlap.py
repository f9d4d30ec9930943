from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.core.rules.overlap import most_at_once, overlaps_most


def hour(n):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=n)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12))))
def test_agrees_with_counting_at_every_hour(spans):
    counted = max(sum(start <= n < end for start, end in spans) for n in range(13))
    assert most_at_once((hour(start), hour(end)) for start, end in spans) == counted


@pytest.mark.parametrize(
    ("at_once", "size", "most"), [(1, 1, False), (2, 3, True), (2, 4, False), (3, 4, True), (9, None, False)]
)
def test_most_is_more_than_half_and_more_than_one(at_once, size, most):
    assert overlaps_most(at_once, size) is most
