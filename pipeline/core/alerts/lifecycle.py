"""The life of every alert: it opens, is updated, and ends. Each revision leaves through `publish`.

A `Handler` raises one kind of alert. A `SharedHandler` raises a kind that many VMs share, which is sent at
once and again when it changes, but not too often.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import Alert, Member, next_revision
from pipeline.core.model.events import Event
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record
from pipeline.core.state.machine import Question, Steps
from pipeline.core.state.memory import Memory

LONGEST_WAIT = timedelta(hours=8)  # for a change that nobody need act on
CHECK_ROUTES_EVERY = timedelta(minutes=2)

Possible = tuple[AlertKind, Member]


class RoutingVersion(Question, frozen=True):
    """Answered with text that changes when the routes or receivers do, or None if they never will."""


class RouteCheck(Record, frozen=True):
    """Wakes while an alert stands, to publish it again if the routes now name someone else."""

    stored_as = "RouteCheck"

    version: str


class UpdateTimer(Record, frozen=True):
    """A shared alert, under its id. While `changed`, it wakes when the next update is due."""

    stored_as = "Rolling"

    kind: AlertKind
    catch_up: bool = False
    revision: int = 0
    sent_at: datetime | None = None
    changed: bool = False
    firing: bool = False
    planned: bool = False
    updates: int = 0  # how many have been sent
    zone: str = ""  # the one that an alert about several zones is filed under


def publish(memory: Memory, alert: Alert, previous_revision: int = 0) -> Steps:
    now = alert.created_at
    if alert.updatable and not memory.get(RouteCheck) and (version := (yield RoutingVersion())):
        memory.put("", RouteCheck(version), now + CHECK_ROUTES_EVERY)
    yield replace(alert, revision=next_revision(previous_revision, now))


def look_again(since: datetime, now: datetime) -> datetime:
    """When to see if a silence has changed for a standing alert. Less often as it ages."""
    return now + max(timedelta(minutes=5), (now - since) / 10)


@dataclass(frozen=True)
class Handler:
    """Its methods are those of a `Machine`, for its own inputs and records."""

    rules: Rules

    stores: ClassVar[tuple[type[Record], ...]] = ()
    event_kinds: ClassVar[tuple[Kind, ...]] = ()  # the events that it receives
    inputs: ClassVar[tuple[type[Record], ...]] = ()  # and its other inputs

    def wants(self, event: Event) -> bool:
        """Asked before the shuffle, of each event of `event_kinds`."""
        return True

    def receive(self, memory: Memory, item: Any, now: datetime) -> Steps:
        yield from ()

    def wake(self, memory: Memory, name: str, record: Any, now: datetime) -> Steps:
        yield from ()

    def caught_up(self, memory: Memory, now: datetime) -> Steps:
        yield from ()

    def waiting(self, memory: Memory) -> Sequence[tuple[str, Record]]:
        """The records that hold output back, and so are woken early when the input ends."""
        return ()

    def drain(self, memory: Memory, now: datetime) -> Steps:
        for name, record in self.waiting(memory):
            yield from self.wake(memory, name, record, now)

    def standing(self, memory: Memory) -> list[str]:
        """Names its alerts that are firing, for `republish`."""
        return []

    def republish(self, memory: Memory, name: str, now: datetime) -> Steps:
        yield from ()

    def possible(self, failure: Event) -> Iterable[Possible]:
        """For `check --explain`: the alerts of its kind that the VM of this made-up failure could cause."""
        return ()


class SharedHandler(Handler):
    timer_kind: ClassVar[AlertKind]  # marks the `UpdateTimer`s that are its own

    def compose(self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime) -> Alert | None:
        """The alert as it stands now."""
        raise NotImplementedError

    def next_look(self, memory: Memory, alert: Alert) -> datetime:
        """When a firing alert is composed again, if nothing changes."""
        return look_again(min(member.at for member in alert.members), alert.created_at)

    def end(self, memory: Memory, alert_id: str, now: datetime) -> None:
        """Forgets an alert that has ended."""
        memory.drop(UpdateTimer, alert_id)

    def timer(self, memory: Memory, alert_id: str) -> UpdateTimer:
        return memory.get(UpdateTimer, alert_id) or UpdateTimer(self.timer_kind)

    def changed(
        self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime, earliest: datetime
    ) -> Steps:
        """Sends the update now if it may go, and otherwise when it may."""
        if self.schedule(memory, alert_id, timer, now, earliest) <= now:
            yield from self.update(memory, alert_id, replace(timer, changed=True), now)

    def schedule(
        self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime, earliest: datetime
    ) -> datetime:
        due = max(timer.sent_at + self.rules.timing.update_every if timer.sent_at else now, earliest)
        # A later change may bring an update forward, but it puts off only the alert's first message.
        if not timer.changed or not timer.sent_at or due < memory.wake_of(UpdateTimer, alert_id):
            memory.put(alert_id, replace(timer, changed=True), due)
        return due

    def next_routine_update(
        self, timer: UpdateTimer, now: datetime, longest: timedelta = LONGEST_WAIT
    ) -> datetime:
        """Each wait is four times the last, so that work which lasts for days makes few messages."""
        if not timer.sent_at:
            return now
        exponent = min(max(timer.updates - 1, 0), 10)  # capped, so that the product cannot overflow
        return timer.sent_at + min(self.rules.timing.update_every * 4**exponent, longest)

    def update(self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime) -> Steps:
        alert = self.compose(memory, alert_id, timer, now)
        sent = replace(timer, revision=next_revision(timer.revision, now), changed=False, firing=False)
        # An alert that has not changed is only routed again, which must not hold up the next real update.
        if timer.changed:
            sent = replace(sent, sent_at=now, updates=timer.updates + 1)
        if alert and alert.firing:
            memory.put(alert_id, replace(sent, firing=True, zone=alert.zone), self.next_look(memory, alert))
        else:
            memory.put(alert_id, sent, now)
            self.end(memory, alert_id, now)
        if alert:
            yield from publish(memory, alert, timer.revision)

    def wake(self, memory: Memory, name: str, record: Any, now: datetime) -> Steps:
        if isinstance(record, UpdateTimer):
            yield from self.update(memory, name, record, now)

    def waiting(self, memory: Memory) -> Sequence[tuple[str, Record]]:
        return [(name, timer) for name, timer in self.timers(memory) if timer.changed]

    def standing(self, memory: Memory) -> list[str]:
        return [name for name, timer in self.timers(memory) if timer.firing]

    def republish(self, memory: Memory, name: str, now: datetime) -> Steps:
        yield from self.update(memory, name, self.timer(memory, name), now)

    def timers(self, memory: Memory) -> list[tuple[str, UpdateTimer]]:
        return [each for each in memory.all(UpdateTimer) if each[1].kind is self.timer_kind]
