"""Polls Cloud Logging for new entries, in batches of projects that each have two threads.

- A poll asks for what Logging has received since the last one. Only `timestamp` is indexed, so a poll finds
  an entry only if it is under an hour late.
- A sweep looks back `late_limit`, every 50 minutes. It also reads a new project's past, and any long gap. It
  can be slow, so it has the second thread.
- A call that fails is split in halves, until the projects in trouble are read alone and hold up no others.
- Logging may skip a denied project with no error, so each project is also checked alone, in turn.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pipeline.clock import Clock, SourceClock
from pipeline.sources import cloud_logging
from pipeline.sources.cloud_logging import KEPT, SEARCH_SECONDS, Call, Reply, log_filter
from pipeline.sources.feed import Position, Reading
from pipeline.sources.google_api import GoogleError

# No minute has more than their sum, which is under the quota of 60. A few projects use about 5.
READS_A_MINUTE, BURST = 40, 15
_BATCH = 25  # a query fails above 200 log buckets, and a project has at least two
_SECONDS_A_BATCH = 5  # polls get at most a third of the reads, which leaves enough for the checks
_POLL_SECONDS = 20
_OVERLAP = timedelta(minutes=1)  # an entry can be searched for a little after it was received
_POLL_LATENESS = timedelta(hours=1)
_SWEEP_EVERY = timedelta(minutes=50)
_CHECK_EVERY = timedelta(minutes=8)
_CHECKS_MAY_WAIT = timedelta(minutes=2)  # for a split, which holds up healthy projects and so goes first
_MAX_RETRY_SECONDS = 120
_MAX_FAILURES_IN_A_ROW = 3  # after which it looks like an outage, and splitting waits for the next poll
_CHECKS_IN_ONE_RUN = 3  # for each batch, with --once
_ERRORS_OF_THE_CALLER = ("sign-in", "scope", "quota project")  # splitting cannot help with these

log = logging.getLogger(__name__)


class Budget:
    """Allows a burst, and then spaces reads evenly, in the order in which they were asked for."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._lock, self._booked_to = clock, threading.Lock(), clock.monotonic()

    def book(self) -> float:
        """Gives the seconds to wait before the read."""
        with self._lock:
            now = self._clock.monotonic()
            self._booked_to = max(self._booked_to, now) + 60 / READS_A_MINUTE
            return self._booked_to - BURST * 60 / READS_A_MINUTE - now


class LoggingFeed:
    is_archive = True

    def __init__(
        self,
        projects: Sequence[str],
        every: timedelta | None,
        late_limit: timedelta,
        clock: SourceClock,
        call: Call | None = None,
    ) -> None:
        """With no `every`, it reads once."""
        self.sources, self.late_limit, self.clock = projects, late_limit, clock
        count = -(-len(projects) // _BATCH)
        self.every = every and max(every, timedelta(seconds=_SECONDS_A_BATCH * (count - 1)))
        self.closed, self._call, self._budget = clock.flag(), call or cloud_logging.HttpCall(), Budget(clock)
        self.batches: list[_Batch] = []

    def start(self, positions: dict[str, Position], hand_over: Callable[[Reading], None]) -> None:
        for first in range(0, len(self.sources), _BATCH):
            names = self.sources[first : first + _BATCH]
            projects = [_Project(name, positions[name], positions[name].read_up_to) for name in names]
            self.batches.append(_Batch(self, projects, hand_over))
            self.batches[-1].start(first / len(self.sources))

    def close(self) -> None:
        self.closed.set()

    def search(self, request: dict[str, Any], timeout: float) -> tuple[list[bytes], datetime]:
        """Every page's entries, and when the search began by Logging's clock. Raises only GoogleError."""
        try:
            self._take_turn()
            asked = self.clock.monotonic()
            entries, token = cloud_logging.read_page(self._timed_call, request, timeout)
            began = self.clock.now() - timedelta(seconds=self.clock.monotonic() - asked)
            while token:
                more, token = self._later_page(request | {"pageToken": token})
                entries += more
            return entries, began
        except GoogleError:
            raise
        except Exception as error:
            # The threads must outlive any reply, or nothing would be read again.
            raise GoogleError("a bug in hostwatch", type(error).__name__, kind="no answer") from error

    def _later_page(self, request: dict[str, Any], tries: int = 5) -> tuple[list[bytes], str | None]:
        """It is tried again, or a long search might never reach its end."""
        self._take_turn()
        try:
            return cloud_logging.read_page(self._timed_call, request, SEARCH_SECONDS)
        except GoogleError as error:
            if tries == 1 or not error.transient or self.closed.wait(32 / tries**2):
                raise
        return self._later_page(request, tries - 1)

    def _take_turn(self) -> None:
        if (seconds := self._budget.book()) > 0:
            self.closed.wait(seconds)
        if self.closed.is_set():
            raise GoogleError("hostwatch is stopping", kind="no answer")

    def _timed_call(self, request: dict[str, Any], timeout: float) -> Reply:
        asked = self.clock.monotonic()
        reply = self._call(request, timeout)
        if reply.date:
            self.clock.note_reply(reply.date, self.clock.monotonic() - asked)
        return reply


@dataclass(eq=False)
class _Project:
    name: str
    position: Position
    polled_to: datetime | None  # ahead of the position while there is a gap
    has_gap: bool = False  # polls have skipped some time, which a sweep must read
    well: bool = False  # its last poll succeeded
    denied: bool = False
    sweep_with: int = _BATCH  # how many projects its next sweep may take; halved when one fails
    sweep_after: float = 0


class _Batch:
    def __init__(
        self, feed: LoggingFeed, projects: list[_Project], hand_over: Callable[[Reading], None]
    ) -> None:
        self._feed, self._clock, self._projects, self._hand_over = feed, feed.clock, projects, hand_over
        self._every = feed.every or timedelta()
        self._retry_seconds = min(4 * self._every.total_seconds(), _MAX_RETRY_SECONDS)
        self._halves: deque[list[_Project]] = deque()  # of calls that failed
        self._alone: dict[_Project, float] = {}  # those that failed alone, and when to try them again
        self._lock, self._sweeping = threading.Lock(), False

    def start(self, phase: float) -> None:
        """`phase` is this batch's place in the interval, so that the batches' polls are evenly spaced."""
        self._clock.start(
            "hostwatch-poll", lambda: self._keep_polling(phase) if self._every else self._once()
        )

    def _once(self) -> None:
        self._poll_together()
        while self._halves:
            self._poll(self._halves.popleft())
        due = self._due_checks()
        for project in due[: max(_CHECKS_IN_ONE_RUN, sum(not each.position.checked_at for each in due))]:
            self._poll([project], check=True)
        self._sweep()
        self._hand_over(Reading([each.name for each in self._projects], finished=True))

    def _keep_polling(self, phase: float) -> None:
        seconds = self._every.total_seconds()
        due = self._clock.monotonic() - phase * seconds
        while True:
            self._poll_together()
            due = max(due + seconds, self._clock.monotonic())
            self._start_sweep()
            if len(self._projects) > 1:
                self._use_spare_time(due)
            if self._feed.closed.wait(due - self._clock.monotonic()):
                return

    def _poll_together(self) -> None:
        if well := [each for each in self._projects if each.well]:
            self._poll(well)
        elif len(self._projects) == 1 or not (self._halves or self._alone):
            self._poll(self._projects, SEARCH_SECONDS)
        elif failing := [each for each in self._projects if not each.denied]:
            # After an outage, one call brings them all back.
            self._poll(failing, SEARCH_SECONDS, split=False)

    def _use_spare_time(self, until: float) -> None:
        """Reads at least once, if anything is due, so that frequent polls cannot starve the rest."""
        failures = 0
        while failures < _MAX_FAILURES_IN_A_ROW:
            retries = (each for each, due in self._alone.items() if due <= self._clock.monotonic())
            if self._halves:
                error = self._poll(self._halves.popleft())
            elif project := next(retries, None):
                error = self._poll([project])
            elif checks := self._due_checks():
                error = self._poll(checks[:1], check=True)
            else:
                return
            failures = failures + 1 if error and error.transient else 0
            self._start_sweep()
            if self._clock.monotonic() >= until:
                return

    def _due_checks(self) -> list[_Project]:
        """The longest unchecked first."""
        since = self._clock.now() - _CHECK_EVERY + self._every
        if self._every and any(batch._halves for batch in self._feed.batches):
            since -= _CHECKS_MAY_WAIT
        times = {each: each.position.checked_at or since - KEPT for each in self._projects if each.well}
        return sorted((each for each in times if times[each] <= since), key=times.__getitem__)

    def _poll(
        self,
        group: list[_Project],
        timeout: float = _POLL_SECONDS,
        *,
        check: bool = False,
        split: bool = True,
    ) -> GoogleError | None:
        oldest = self._clock.now() - _POLL_LATENESS
        since = min(max(each.polled_to or oldest, oldest) for each in group)
        if check:  # it reads again what Logging may have skipped
            since = max(min(since, group[0].position.checked_at or since), oldest)
        query = log_filter(since - _OVERLAP - _POLL_LATENESS, received_since=since - _OVERLAP)
        try:
            # Logging finds recent entries faster when it is asked for the newest first.
            request = cloud_logging.request_for([each.name for each in group], query, "desc")
            entries, began = self._feed.search(request, timeout)
        except GoogleError as error:
            self._poll_failed(group, error, split=split)
            return error
        with self._lock:
            for each in group:
                # A position in the future was stored by a release that went by the machine's clock.
                each.has_gap |= not (each.polled_to and since <= each.polled_to <= began + _OVERLAP)
                each.polled_to, each.well, each.denied = began, True, False
                self._alone.pop(each, None)
            if not split:
                self._halves.clear()
            checked_at = began if len(group) == 1 else None
            if complete := [each for each in group if not each.has_gap]:
                self._tell(complete, entries=entries[::-1], read_up_to=began, checked_at=checked_at)
            else:
                self._tell(group, entries=entries[::-1], checked_at=checked_at)
        return None

    def _poll_failed(self, group: list[_Project], error: GoogleError, *, split: bool) -> None:
        settled = len(group) == 1 or error.kind in _ERRORS_OF_THE_CALLER
        with self._lock:
            for each in group:
                each.well = False
            if len(group) == 1:
                group[0].denied = not error.transient
                self._alone.pop(group[0], None)  # so that it goes to the back of the queue
                self._alone[group[0]] = self._clock.monotonic() + self._retry_seconds
            elif split and not settled:
                self._halves += (group[: len(group) // 2], group[len(group) // 2 :])
            # A refusal of several projects is not reported until it is known whose it is.
            if settled or error.transient:
                self._tell(group, error=str(error), needs_person=not error.transient)
            if settled and not error.transient:
                for each in group:
                    each.polled_to = each.position.read_up_to

    def _start_sweep(self) -> None:
        if not self._sweeping and self._due_sweeps():
            self._sweeping = True
            self._clock.start("hostwatch-sweep", self._sweep)

    def _due_sweeps(self) -> list[_Project]:
        """Those with a gap, if there are any."""
        ready = [each for each in self._projects if each.well and each.sweep_after <= self._clock.monotonic()]
        since = self._clock.now() - _SWEEP_EVERY
        return [each for each in ready if each.has_gap] or [
            each for each in ready if (each.position.swept_at or since) <= since
        ]

    def _sweep(self) -> None:
        while due := self._due_sweeps():
            # A new project's past is read apart, or the others' would be read again with it.
            alike = [each for each in due if bool(each.position.swept_at) == bool(due[0].position.swept_at)]
            self._sweep_group(alike[: due[0].sweep_with])
        self._sweeping = False

    def _sweep_group(self, group: list[_Project]) -> None:
        now, late_limit = self._clock.now(), self._feed.late_limit
        before = [each.position.swept_at for each in group]
        swept = min(filter(None, before), default=None)
        if swept and swept <= now:
            start = max(swept - _POLL_LATENESS, now - KEPT)
            query = log_filter(start - late_limit, received_since=start)
        else:
            start = now - late_limit
            query = log_filter(start)
        gaps = [each for each in group if each.has_gap]
        try:
            request = cloud_logging.request_for([each.name for each in group], query)
            entries, began = self._feed.search(request, SEARCH_SECONDS)
        except GoogleError as error:
            self._sweep_failed(group, gaps, error)
            return
        with self._lock:
            # A project that was found to be denied in the meantime may have been skipped.
            read = [
                each
                for each, was in zip(group, before, strict=True)
                if each.well and each.position.swept_at == was
            ]
            for each in read:
                each.sweep_with = min(2 * each.sweep_with, _BATCH)
            if filled := [each for each in gaps if each in read]:
                for each in filled:
                    each.has_gap = False
                self._tell(filled, entries=entries, read_up_to=began, swept_at=began, history_since=start)
            self._tell(
                [each for each in read if each not in gaps], entries=() if filled else entries, swept_at=began
            )

    def _sweep_failed(self, group: list[_Project], gaps: list[_Project], error: GoogleError) -> None:
        for each in group:
            each.sweep_with = max(len(group) // 2, 1)
            each.sweep_after = self._clock.monotonic() + (self._retry_seconds / 4 or SEARCH_SECONDS * _BATCH)
        if gaps:
            with self._lock:
                self._tell(gaps, error=f"new entries are read, but older ones are not: {error}")
        elif len(group) == 1 and not self._feed.closed.is_set():
            group[0].sweep_after += _SWEEP_EVERY.total_seconds() / 5
            log.warning(
                "Cannot search %s for very late entries, and will try again: %s", group[0].name, error
            )

    def _tell(self, group: list[_Project], **news: Any) -> None:
        reading = Reading([each.name for each in group], **news)
        for each in group:
            each.position = each.position.after(reading)
        if not self._feed.closed.is_set():
            self._hand_over(reading)
