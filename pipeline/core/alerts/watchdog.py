"""The machine that says when hostwatch itself is in trouble. One alert covers all problems of a kind."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, ClassVar

from msgspec import field
from msgspec.structs import replace

from pipeline.core.config.schema import Timing
from pipeline.core.model.alerts import next_revision
from pipeline.core.model.record import Record, stable_id
from pipeline.core.state.machine import BACKSTOP, Machine, Steps
from pipeline.core.state.memory import Memory

_ONE_OUTAGE = timedelta(minutes=15)  # a problem that joins an alert this young does not notify again


class Trouble(StrEnum):
    SOURCE = "source"  # a project, subscription or log sink is not being read
    FLEET = "fleet"  # a project's VMs cannot be listed
    CLOCK = "clock"  # the machine's clock is wrong
    RECEIVER = "receiver"  # messages do not reach it


class Problem(Record, frozen=True):
    name: str
    since: datetime = field(name="unread_since")
    detail: str = field(default="", name="fault")  # the cause and its fix, if known
    urgent: bool = False  # it is reported at once, and not after `blind_after`


class Checkup(Record, frozen=True):
    """All the problems of one kind, as they are now."""

    kind: Trouble
    problems: tuple[Problem, ...]
    working: tuple[str, ...] = ()  # a name in neither list is no longer watched
    complete: bool = True  # False while a name in neither list may only be waiting for its first try
    routing: str = ""  # changes with the receivers, so that a new one is told too


class WatchdogAlert(Record, frozen=True):
    """A revision of an alert. An ending names what works again, and not what is no longer watched."""

    stored_as = "Blindness"

    id: str
    revision: int
    at: datetime
    since: datetime
    problems: tuple[Problem, ...] = field(name="sources")
    over: bool = False
    alarms: int = 0  # grows when a further problem must get a person's attention
    kind: Trouble = Trouble.SOURCE
    alarmed_at: datetime | None = None
    routing: str = ""


class Onsets(Record, frozen=True):
    """When each listing began to fail. The fleet forgets that at a restart, so with every run from cron."""

    stored_as = "Onsets"

    since: dict[str, datetime]


@dataclass(frozen=True)
class Watchdog(Machine):
    timing: Timing

    name: ClassVar[str] = "watchdog"
    inputs: ClassVar[Any] = Checkup
    stores: ClassVar[tuple[type[Record], ...]] = (WatchdogAlert, Onsets)

    def key(self, item: Checkup) -> str:
        return "" if item.kind is Trouble.SOURCE else item.kind.value

    def arrival(self, item: Checkup) -> tuple[datetime, Any]:
        raise NotImplementedError("a replay has nothing to check")

    def receive(self, memory: Memory, item: Checkup, now: datetime) -> Steps:
        old = memory.get(WatchdogAlert)
        before = {each.name: each for each in old.problems} if old else {}
        problems = _with_onsets(memory, item, now) if item.kind is Trouble.FLEET else item.problems
        # What was reported stays so for as long as it is listed, so a restart resolves nothing by itself.
        reported = {
            each.name: each
            for each in problems
            if each.urgent or each.name in before or now - each.since >= self.timing.blind_after
        }
        if not item.complete:
            reported = {name: each for name, each in before.items() if name not in item.working} | reported
        if reported.keys() == before.keys() and (not old or old.routing == item.routing):
            return
        if old is None:
            since = min(each.since for each in reported.values())
            old = WatchdogAlert(stable_id("watchdog", item.kind, now), 0, now, since, (), kind=item.kind)
        elif reported and old.at <= now < old.at + self.timing.update_every:
            return  # a later checkup gives all the changes in one update
        new = replace(
            old, revision=next_revision(old.revision, now), at=now, problems=tuple(reported.values())
        )
        new = replace(new, routing=item.routing)
        if reported.keys() - before.keys() and not (old.alarmed_at and now - old.alarmed_at < _ONE_OUTAGE):
            new = replace(new, alarms=old.alarms + 1, alarmed_at=now)
        if reported:
            memory.put("", new, now + BACKSTOP)
            yield new
        else:
            memory.drop(WatchdogAlert)
            yield replace(new, over=True, problems=tuple(e for e in old.problems if e.name in item.working))


def _with_onsets(memory: Memory, item: Checkup, now: datetime) -> tuple[Problem, ...]:
    known = (memory.get(Onsets) or Onsets({})).since
    since = {each.name: min(each.since, known.get(each.name, each.since)) for each in item.problems}
    if not item.complete:
        since = {name: time for name, time in known.items() if name not in item.working} | since
    if not since:
        memory.drop(Onsets)
    elif since != known:
        memory.put("", Onsets(since), now + BACKSTOP)
    return tuple(replace(each, since=since[each.name]) for each in item.problems)
