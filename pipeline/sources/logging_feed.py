"""Polls Cloud Logging for new entries.

A poll asks for what Logging has received since the last one. Only `timestamp` is indexed, so the search is
also bounded by that: to an hour in a poll, and to `late_limit` in a sweep every 50 minutes.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from pipeline.sources.cloud_logging import LoggingApi, LoggingError, log_filter
from pipeline.sources.feed import Position, Reading

READS_A_MINUTE = 15  # a quarter of the quota, which people at the console need too
_OVERLAP = timedelta(minutes=1)  # an entry can be searched for a little after it was received
_POLL_LATENESS = timedelta(hours=1)
_SWEEP_EVERY = timedelta(minutes=50)
_MAX_PROJECTS_IN_A_CALL = 100


class Budget:
    """Keeps to `READS_A_MINUTE` in any minute."""

    def __init__(self, sleep: Callable[[float], object], clock: Callable[[], float] = time.monotonic) -> None:
        self._sleep, self._clock, self._reads = sleep, clock, deque[float](maxlen=READS_A_MINUTE)

    def spend(self) -> None:
        if len(self._reads) == READS_A_MINUTE:
            self._sleep(max(0, self._reads[0] + 60 - self._clock()))
        self._reads.append(self._clock())


class LoggingFeed:
    """Reads all its projects in one call. A call that is refused is split, to find whose fault it is."""

    is_archive = True

    def __init__(self, projects: Sequence[str], every: timedelta | None, late_limit: timedelta) -> None:
        """With no `every`, it polls once."""
        self.sources, self._every, self._late_limit = projects, every, late_limit
        self._api, self._closed = LoggingApi(projects[0]), threading.Event()
        self._budget = Budget(self._closed.wait)
        self._refused: deque[str] = deque()

    def start(self, positions: dict[str, Position], hand_over: Callable[[Reading], None]) -> None:
        self._positions, self._hand_over = dict(positions), hand_over
        threading.Thread(target=self._keep_polling, name="hostwatch-logging", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _keep_polling(self) -> None:
        while True:
            began = time.monotonic()
            self._poll()
            if not self._every or self._closed.wait(began + self._every.total_seconds() - time.monotonic()):
                return

    def _poll(self) -> None:
        # The projects that were refused take turns, so that they cannot use up the budget of the others.
        retry = [self._refused.popleft()] if self._refused else []
        sound = [each for each in self.sources if each not in self._refused and each not in retry]
        for is_new in (False, True):
            alike = [each for each in sound if (self._positions[each].read_up_to is None) == is_new]
            for start in range(0, len(alike), _MAX_PROJECTS_IN_A_CALL):
                self._read(alike[start : start + _MAX_PROJECTS_IN_A_CALL])
        if retry:
            self._read(retry)

    def _read(self, projects: list[str]) -> None:
        try:
            self._hand_over(self._search(projects))
        except LoggingError as error:
            if error.about_project and len(projects) > 1:
                self._read(projects[: len(projects) // 2])
                self._read(projects[len(projects) // 2 :])
                return
            if error.about_project:
                self._refused += projects
            self._hand_over(Reading(projects, fault=str(error), needs_person=not error.transient))
        except Exception as error:
            # This thread must outlive any reply, or nothing would be read again.
            self._hand_over(Reading(projects, fault=f"a fault in hostwatch ({type(error).__name__})"))

    def _search(self, projects: list[str]) -> Reading:
        now, positions = datetime.now(UTC), [self._positions[each] for each in projects]
        reading = Reading(projects, read_up_to=now)
        polled = min((each.read_up_to for each in positions if each.read_up_to), default=None)
        swept = min((each.swept_at for each in positions if each.swept_at), default=None)
        if polled is None or swept is None:
            reading.swept, reading.history_since = True, now - self._late_limit
            query = log_filter(since=reading.history_since)
        elif now - swept >= _SWEEP_EVERY:
            reading.swept = True
            query = log_filter(since=swept - self._late_limit, received_since=swept - _POLL_LATENESS)
        else:
            query = log_filter(since=polled - _OVERLAP - _POLL_LATENESS, received_since=polled - _OVERLAP)
        pages = self._api.pages(projects, query, before_call=self._budget.spend, patient=False)
        reading.entries = [entry for page in pages for entry in page]
        for project in projects:
            self._positions[project] = self._positions[project].after(reading)
        return reading
