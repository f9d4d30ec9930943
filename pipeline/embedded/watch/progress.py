"""How far each source has been read. Deadlines, the watchdog and `coverage` follow it."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.alerts.first_start import LONG_GAP
from pipeline.core.alerts.watchdog import Checkup, Problem, Trouble
from pipeline.core.model.coverage import Coverage
from pipeline.core.text import first_few
from pipeline.core.track.sink_heartbeats import MAX_GAP, SinkHeartbeats
from pipeline.sources.feed import Feed, Position, Reading

_COVER_EVERY = timedelta(minutes=1)
_NO_HEARTBEAT = (
    "no heartbeat has come through the log sink. Check that the sink, its topic and the Cloud Scheduler job"
    " hostwatch-sink-heartbeat exist: `terraform plan` shows what is missing"
)

log = logging.getLogger(__name__)


class Progress:
    def __init__(
        self, feed: Feed, stored: dict[str, Position], now: datetime, blind_after: timedelta
    ) -> None:
        self._is_archive, self._blind_after, self._names = feed.is_archive, blind_after, tuple(feed.sources)
        self.positions = {name: stored.get(name) or Position(now) for name in feed.sources}
        if not feed.is_archive:
            # Only heartbeats can show that a subscription kept all that came while `watch` was off.
            self.positions = {name: replace(each, covered_to=None) for name, each in self.positions.items()}
        self.sinks = SinkHeartbeats(self.positions[self._names[0]].sinks)
        self.errors: dict[str, str] = {}
        self.gap_start: datetime | None = None  # of the earliest long gap that this process has met
        self.has_reached_a_source = False
        self._read: set[str] = set()  # since this process started
        self._finished: set[str] = set()
        self._denied: set[str] = set()
        self._new = set(self.positions) - set(stored)
        self._unsaved = set(self._new)
        self.resume(now)

    @property
    def all_have_answered(self) -> bool:
        return len(self._read.union(self.errors)) == len(self.positions)

    @property
    def finished(self) -> bool:
        """Whether `--once` has nothing more to wait for."""
        return len(self._finished) == len(self.positions) if self._is_archive else self.all_have_answered

    @property
    def all_refuse_a_first_start(self) -> bool:
        refuse = len(self._denied) == len(self.positions)
        return refuse and not any(each.read_up_to for each in self.positions.values())

    @property
    def path_is_unproved(self) -> bool:
        return not (self._is_archive or self.sinks.last)

    def resume(self, now: datetime) -> None:
        """At a start, and when the clock has jumped. Time spent off or asleep is not blindness."""
        self._resumed = now
        for name, position in self.positions.items():
            if (name in self._new and not position.read_up_to) or position.watched_since > now:
                self.positions[name] = replace(position, watched_since=now)
            self._note_long_gap(name, now)

    def note(self, reading: Reading, now: datetime) -> None:
        self.has_reached_a_source |= not (reading.error or reading.finished)
        if reading.published:
            return
        if reading.error:
            self._note_error(reading)
        elif reading.finished:
            self._finished.update(reading.sources)
        elif reading.read_up_to:
            self._note_success(reading)
        for name in reading.sources:
            if reading.history_since or (reading.entries and name in self.errors):
                self._note_long_gap(name, now)
            old = self.positions[name]
            self.positions[name] = new = old.after(reading)
            # An idle poll need not be stored: after a kill, the next one just reaches a little further back.
            if reading.entries or new.swept_at != old.swept_at or (new.checked_at and not old.checked_at):
                self._unsaved.add(name)

    def read_up_to(self, project: str) -> datetime:
        """A project that is no source of its own comes through another, or is no longer watched."""
        own = [self.positions[project]] if project in self.positions else self.positions.values()
        read = max(each.read_up_to or each.watched_since for each in own)
        return min(read, beat + MAX_GAP) if (beat := self.sinks.last_for(project)) else read

    def watched_since(self, project: str) -> datetime:
        own = [self.positions[project]] if project in self.positions else self.positions.values()
        return max(each.watched_since for each in own)

    def checkup(self, now: datetime) -> Checkup:
        problems = (*self._unread(now), *self._silent_sinks(now))
        return Checkup(Trouble.SOURCE, problems, (*self._names, *map(_sink_name, self.sinks.last)))

    def take_coverage(self, *, ending: bool) -> list[Coverage]:
        """About once a minute, the time that has been read since the last call."""
        if self.sinks.last:
            return self.sinks.take_coverage()
        spans: defaultdict[tuple[datetime, datetime], list[str]] = defaultdict(list)
        for name, position in self.positions.items():
            start, end = position.covered_to, position.read_up_to
            proved = position.checked_at or not self._is_archive
            if proved and start and end and start < end and (ending or end - start >= _COVER_EVERY):
                spans[start, end].append(name)
                self.positions[name] = replace(position, covered_to=end)
        return [
            Coverage(start, end, "watch", frozenset(names if self._is_archive else ()))
            for (start, end), names in spans.items()
        ]

    def take_unsaved(self, *, everything: bool) -> dict[str, Position]:
        names, self._unsaved = self._unsaved, set()
        return dict(self.positions) if everything else {name: self.positions[name] for name in names}

    def _note_error(self, reading: Reading) -> None:
        changed = [name for name in reading.sources if self.errors.get(name) != reading.error]
        self.errors |= dict.fromkeys(reading.sources, reading.error)
        if reading.needs_person:
            self._denied.update(reading.sources)
        # A first start that all refuse ends with this error anyway.
        if changed and not self.all_refuse_a_first_start:
            log.warning("Cannot read %s: %s", first_few(changed, 3), reading.error)

    def _note_success(self, reading: Reading) -> None:
        self._read.update(reading.sources)
        if self.errors and (fixed := [name for name in reading.sources if self.errors.pop(name, None)]):
            log.warning("Reading %s again.", first_few(fixed, 3))
            self._denied.difference_update(fixed)
        if not self._is_archive:
            [name] = reading.sources
            self.sinks.caught_up()
            if self.sinks.last != self.positions[name].sinks:
                self.positions[name] = replace(self.positions[name], sinks=dict(self.sinks.last))
                self._unsaved.add(name)

    def _note_long_gap(self, name: str, now: datetime) -> None:
        """What follows a long gap is announced as at a first start."""
        position = self.positions[name]
        if position.read_up_to and now - position.read_up_to > LONG_GAP:
            self.gap_start = min(position.read_up_to, self.gap_start or now)
            if now - position.watched_since > self._blind_after:
                self.positions[name] = replace(position, watched_since=now)

    def _unread(self, now: datetime) -> Iterator[Problem]:
        for name, position in self.positions.items():
            since, error = position.read_up_to or position.watched_since, self.errors.get(name, "")
            # The time for which `watch` was off counts against a source only if it then fails at once.
            if name in self._read or not error:
                since = max(since, self._resumed)
            if error or name not in self._read or now - since >= self._blind_after:
                # If no source lets it in, a first start ends with an error, and must leave no alert open.
                never_let_in = name in self._denied and not position.checked_at and self._is_archive
                yield Problem(name, since, error, urgent=never_let_in and bool(self._read - self._denied))

    def _silent_sinks(self, now: datetime) -> Iterator[Problem]:
        """A heartbeat can be missed only up to where the subscription has been read."""
        read_up_to = self.positions[self._names[0]].read_up_to or now
        for sink, beat in self.sinks.last.items():
            if read_up_to - beat > MAX_GAP:
                yield Problem(_sink_name(sink), beat if self._read else self._resumed, _NO_HEARTBEAT)


def _sink_name(scope: str) -> str:
    return f"the log sink of {scope}"
