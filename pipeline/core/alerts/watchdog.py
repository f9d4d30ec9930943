"""The machine that says when hostwatch itself is blind: one alert, while any source cannot be read."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from pipeline.core.config.schema import Timing
from pipeline.core.model.alerts import next_revision
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Machine, Steps
from pipeline.core.state.memory import Memory


class SourceState(Record, frozen=True):
    name: str
    unread_since: datetime
    fault: str = ""  # the cause and its remedy, if the last attempt failed
    has_read: bool = False  # since this process started, and since its last fault
    never_let_in: bool = False  # it has never been read, and its fault will not pass by itself


class SourceStates(Record, frozen=True):
    sources: tuple[SourceState, ...]


class WatchdogAlert(Record, frozen=True):
    """A revision of the watchdog's alert."""

    stored_as = "Blindness"

    id: str
    revision: int
    at: datetime
    since: datetime
    sources: tuple[SourceState, ...]
    over: bool = False
    alarms: int = 0  # grows when a further source goes blind


@dataclass(frozen=True)
class Watchdog(Machine):
    timing: Timing

    name: ClassVar[str] = "watchdog"
    inputs: ClassVar[Any] = SourceStates
    stores: ClassVar[tuple[type[Record], ...]] = (WatchdogAlert,)

    def key(self, item: SourceStates) -> str:
        return ""

    def arrival(self, item: SourceStates) -> tuple[datetime, Any]:
        raise NotImplementedError("a replay has no source to watch")

    def receive(self, memory: Memory, item: SourceStates, now: datetime) -> Steps:
        old = memory.get(WatchdogAlert)
        were_blind = {each.name for each in old.sources} if old else set()
        # If no source lets it in, a first start ends with an error, and must leave no alert open.
        reads_some = any(each.has_read for each in item.sources)
        # A source stays blind until it has been read, so a restart resolves nothing by itself.
        blind = tuple(
            each
            for each in item.sources
            if now - each.unread_since >= self.timing.blind_after
            or (each.never_let_in and reads_some)
            or (each.name in were_blind and not each.has_read)
        )
        are_blind = {each.name for each in blind}
        if are_blind == were_blind:
            return
        if old is None:
            since = min(each.unread_since for each in blind)
            old = WatchdogAlert(stable_id("watchdog", now, *sorted(are_blind)), 0, now, since, ())
        revision, alarms = next_revision(old.revision, now), old.alarms + bool(are_blind - were_blind)
        # An ending names the sources that can be read again, and not those that are no longer watched.
        named = blind or tuple(each for each in item.sources if each.name in were_blind)
        new = WatchdogAlert(old.id, revision, now, old.since, named, not blind, alarms)
        if blind:
            memory.put("", new, now + BACKSTOP)
        else:
            memory.drop(WatchdogAlert)
        yield new
