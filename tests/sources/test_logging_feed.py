"""Scenario 68 at its full size, on simulated time."""

from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest

from pipeline.clock import SourceClock
from pipeline.sources.cloud_logging import Reply
from pipeline.sources.feed import Position
from pipeline.sources.logging_feed import LoggingFeed
from tests.support.clock import SimulatedClock
from tests.support.logging_server import FORBIDDEN, QUOTA, UNAVAILABLE
from tests.support.timeline import HOUR, T

PROJECTS = [f"shop-{n:03}" for n in range(200)]
TEN_DENIED = dict.fromkeys(PROJECTS[::20], FORBIDDEN)


class Polled:
    def __init__(self, projects, every=15):
        self.clock, self.calls, self.read_up_to = SimulatedClock(T), [], {}
        self.errors, self.sweeps_time_out, self.skips_denied = {}, False, False
        period = timedelta(seconds=every)
        feed = LoggingFeed(projects, period, timedelta(days=7), SourceClock(self.clock), self._call)
        feed.start({name: Position(T) for name in projects}, self._take)

    def _call(self, request, timeout):
        self.calls.append(self.clock.elapsed)
        if self.sweeps_time_out and request["orderBy"].endswith("asc"):
            self.clock.sleep(timeout)
            raise TimeoutError
        self.clock.sleep(0.3)
        named = {each.removeprefix("projects/") for each in request["resourceNames"]}
        if self.skips_denied and named - self.errors.keys():
            return Reply(200, {})
        return Reply(*next((self.errors[name] for name in named if name in self.errors), (200, {})))

    def _take(self, reading):
        if reading.read_up_to:
            self.read_up_to |= dict.fromkeys(reading.sources, reading.read_up_to)

    def worst_lag(self, projects, seconds):
        lags = []
        for _ in range(seconds):
            self.clock.sleep(1)
            lags.append((self.clock.now() - min(self.read_up_to[name] for name in projects)).total_seconds())
        return max(lags)


@pytest.mark.parametrize(
    ("errors", "skips_denied", "seconds_to_find_them"),
    [
        pytest.param(TEN_DENIED, True, 0, id="ten denied, and skipped"),
        # Nothing says which they are, and Logging's quota allows no faster search.
        pytest.param(TEN_DENIED, False, 300, id="ten denied, and the whole call refused"),
        pytest.param({PROJECTS[7]: QUOTA}, False, 0, id="429"),
        pytest.param({PROJECTS[7]: UNAVAILABLE}, False, 0, id="503"),
        pytest.param({}, False, 0, id="the wide search times out"),
    ],
)
def test_healthy_projects_are_read_every_minute_and_fixed_ones_return_within_five(
    errors, skips_denied, seconds_to_find_them
):
    polled = Polled(PROJECTS)
    polled.clock.sleep(600)
    polled.errors, polled.skips_denied, polled.sweeps_time_out = errors, skips_denied, not errors
    healthy = [name for name in PROJECTS if name not in errors]
    polled.clock.sleep(seconds_to_find_them)
    assert polled.worst_lag(healthy, HOUR) <= 60

    polled.errors = {}
    polled.clock.sleep(300)
    assert polled.worst_lag(PROJECTS, 60) <= 60
    assert max(Counter(time // 60 for time in polled.calls).values()) < 60  # Logging's quota


def test_polls_are_evenly_spaced_when_they_are_asked_for_too_often():
    polled = Polled(PROJECTS[:1], every=1)
    polled.clock.sleep(600)
    assert max(later - earlier for earlier, later in pairwise(polled.calls)) < 2
