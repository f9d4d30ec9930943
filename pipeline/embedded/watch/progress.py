"""How far each source has been read. Deadlines, the watchdog and `coverage` follow it."""

import logging
from collections import defaultdict
from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.alerts.watchdog import SourceState, SourceStates
from pipeline.core.model.coverage import Coverage
from pipeline.sources.feed import Feed, Position, Reading

_COVER_EVERY = timedelta(minutes=1)

log = logging.getLogger(__name__)


class Progress:
    def __init__(self, feed: Feed, stored: dict[str, Position], now: datetime) -> None:
        self._is_archive, self._started = feed.is_archive, now
        self.positions = {name: stored.get(name) or Position(now) for name in feed.sources}
        if not feed.is_archive:
            # Nothing shows that a subscription kept all that came while `watch` was off.
            self.positions = {name: replace(each, covered_to=None) for name, each in self.positions.items()}
        self.faults: dict[str, str] = {}
        self._read: set[str] = set()  # since this process started, and since their last fault
        self._refused: set[str] = set()
        self._unsaved = set(self.positions) - set(stored)

    @property
    def all_have_answered(self) -> bool:
        return len(self._read) + len(self.faults) == len(self.positions)

    @property
    def never_read(self) -> bool:
        return not any(each.read_up_to for each in self.positions.values())

    def note(self, reading: Reading) -> None:
        for name in reading.sources if reading.fault or reading.read_up_to else ():
            if reading.fault:
                if self.faults.get(name) != reading.fault:
                    log.warning("Cannot read %s: %s", name, reading.fault)
                self.faults[name] = reading.fault
                self._read.discard(name)
                if reading.needs_person:
                    self._refused.add(name)
                continue
            if self.faults.pop(name, None):
                log.warning("Reading %s again.", name)
            position = self.positions[name].after(reading)
            covered_to = position.covered_to or reading.history_since or reading.read_up_to
            self.positions[name] = replace(position, covered_to=covered_to)
            self._read.add(name)
            # An idle poll need not be stored: after a kill, the next one just reaches a little further back.
            if reading.entries or reading.swept:
                self._unsaved.add(name)

    def read_up_to(self, project: str) -> datetime:
        """A project that is no source of its own comes through the subscription, or is no longer watched."""
        own = [self.positions[project]] if project in self.positions else self.positions.values()
        return max(each.read_up_to or each.watched_since for each in own)

    def states(self) -> SourceStates:
        return SourceStates(tuple(map(self._state, self.positions)))

    def can_see(self, now: datetime, patience: timedelta) -> bool:
        return all(each.has_read and now - each.unread_since < patience for each in self.states().sources)

    def take_coverage(self, *, ending: bool) -> list[Coverage]:
        """About once a minute, the time that has been read since the last rows."""
        spans: defaultdict[tuple[datetime, datetime], list[str]] = defaultdict(list)
        for name, position in self.positions.items():
            start, end = position.covered_to, position.read_up_to
            if start and end and start < end and (ending or end - start >= _COVER_EVERY):
                spans[start, end].append(name)
                self.positions[name] = replace(position, covered_to=end)
                self._unsaved.add(name)
        return [
            Coverage(start, end, "watch", frozenset(names if self._is_archive else ()))
            for (start, end), names in spans.items()
        ]

    def take_unsaved(self) -> dict[str, Position]:
        names, self._unsaved = self._unsaved, set()
        return {name: self.positions[name] for name in names}

    def _state(self, name: str) -> SourceState:
        position, fault = self.positions[name], self.faults.get(name, "")
        since = position.read_up_to or position.watched_since
        # The time for which `watch` was off counts against a source only once it has failed to make it up.
        since = since if fault else max(since, self._started)
        return SourceState(
            name, since, fault, name in self._read, name in self._refused and not position.read_up_to
        )
