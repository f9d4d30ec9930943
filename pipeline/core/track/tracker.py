"""The machine that tracks VMs: events and listings in; new events and revisions of incidents out."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.config.schema import Rules
from pipeline.core.model.events import Event, Vm
from pipeline.core.model.incidents import UNKNOWN_ENDS, EndReason, Incident, Status
from pipeline.core.model.kinds import EVIDENCE, FAILURES
from pipeline.core.model.record import Record
from pipeline.core.state.machine import INSTANT, Machine, Question, ReadUpTo, Steps, ask_again_at
from pipeline.core.state.memory import Memory
from pipeline.core.track.history import LONG_AGO, History, HistoryPage, Reading, VmHistory, with_quiet_event
from pipeline.core.track.listings import ShardListing, Suspect, compare, shard_of
from pipeline.core.track.repeats import Seen, first_sight
from pipeline.core.track.transitions import Check, next_turn
from pipeline.core.track.verdicts import in_order

_DRAIN_WAIT = timedelta(seconds=90)  # longer than the lead at which a timer means a drain
_POLICY_RETRY_DELAYS = tuple(timedelta(seconds=each) for each in (5, 15, 40, 120, 420, 1200, 5400))
_NO_HISTORY = VmHistory(quiet_after=LONG_AGO)


class LookUp(Question, frozen=True):
    """Answered with a `VmStatus`, or None."""

    vm: Vm


class LookUpPolicy(Question, frozen=True):
    """Answered with the VM's `Policy`, or None if it is still not known."""

    vm: Vm


class GapStart(Question, frozen=True):
    """Answered with the start of a long gap, whose entries are old but not late, or None."""


class Repeat(Record, frozen=True):
    """An entry that was seen before."""


class TooLate(Record, frozen=True):
    """An event from before the oldest state that is kept: a row, and nothing more."""

    event: Event


class Backlog(Record, frozen=True):
    """Old entries are arriving, so a missing restart may only be further down the queue."""

    stored_as = "Backlog"

    until: datetime
    limit: datetime


class PolicyRetry(Record, frozen=True):
    """A failure whose VM's policy was not known. It wakes to ask again."""

    stored_as = "PolicyRetry"

    failure: Event
    asked: int = 0


@dataclass(frozen=True)
class Tracker(Machine):
    rules: Rules

    name: ClassVar[str] = "track"
    inputs: ClassVar[Any] = Event | ShardListing
    stores: ClassVar[tuple[type[Record], ...]] = (Seen, Backlog, VmHistory, HistoryPage, PolicyRetry, Suspect)

    def key(self, item: Event | ShardListing) -> str:
        if isinstance(item, Event):
            return f"{item.vm.zone}/{shard_of(item.vm.name)}"
        return f"{item.zone}/{item.shard}"

    def arrival(self, item: Event) -> tuple[datetime, Any]:
        return in_order(item)

    def receive(self, memory: Memory, item: Event | ShardListing, now: datetime) -> Steps:
        if not isinstance(item, Event):
            yield from self._compare(memory, item, now)
            return
        timing, age = self.rules.timing, now - item.time
        if age > timing.late_limit and item.time < ((yield GapStart()) or now) - timing.late_limit:
            yield TooLate(item)
            return
        if not self._is_new(memory, item):
            yield Repeat()
            return
        yield item

        old = age > timing.backlog_age
        if old:
            backlog = _active_backlog(memory, now)
            limit = backlog.limit if backlog else now + timing.backlog_limit
            until = min(now + timing.backlog_quiet, limit)
            memory.put("", Backlog(until, limit), until)
        if item.kind not in EVIDENCE:
            return

        path = item.vm.path
        head = memory.get(VmHistory, path)
        if quiet := with_quiet_event(head or _NO_HISTORY, item):
            # The head keeps its wake-up time, and works out a later one when it wakes.
            wake = memory.wake_of(VmHistory, path) if head else item.time + timing.late_limit + INSTANT
            memory.put(path, quiet, wake)
            return
        if item.kind in FAILURES and item.policy is None:
            memory.put(item.id, PolicyRetry(item), now + _POLICY_RETRY_DELAYS[0])
        history = History(memory, path, head or _NO_HISTORY, self.rules, now)
        history.add(item)
        yield from self._changed(history, now, by_old_entry=old)

    def _compare(self, memory: Memory, listing: ShardListing, now: datetime) -> Steps:
        changed: dict[str, History] = {}
        for event, is_row, is_evidence in compare(memory, listing, self.rules, now):
            if is_row:
                yield event
            if is_evidence:
                path = event.vm.path
                if path not in changed:
                    changed[path] = History(
                        memory, path, memory.get(VmHistory, path) or _NO_HISTORY, self.rules, now
                    )
                changed[path].add(event)
        for history in changed.values():
            yield from self._changed(history, now)

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        if isinstance(record, VmHistory):
            yield from self._wake_history(History(memory, name, record, self.rules, now), now)
        elif isinstance(record, PolicyRetry):
            yield from self._ask_for_policy(memory, record, now)

    def caught_up(self, memory: Memory, now: datetime) -> Steps:
        memory.drop(Backlog)
        for name, head in memory.every(VmHistory):
            if head.release_by:
                yield from self._judge(History(memory, name, head, self.rules, now), now)

    def drain(self, memory: Memory, now: datetime) -> Steps:
        for name, head in memory.every(VmHistory):
            history = History(memory, name, head, self.rules, now)
            yield from _publish(history, history.read(head.judged_at), now, unwatched=True)
        for kind in (VmHistory, HistoryPage, PolicyRetry, Suspect):
            for name, _ in memory.every(kind):
                memory.drop(kind, name)

    def _changed(self, history: History, now: datetime, *, by_old_entry: bool = False) -> Steps:
        head, backlog = history.head, _active_backlog(history.memory, now)
        if not backlog:
            yield from self._judge(history, now)
            return
        # A fresh entry is published at once, unless that would also pass a verdict on an older one.
        if by_old_entry or head.has_unpublished or self._is_due(head, now):
            history.update(has_unpublished=True)
        else:
            yield from _publish(history, history.read(head.judged_at), now)
        _hold(history, backlog)

    def _wake_history(self, history: History, now: datetime) -> Steps:
        head, backlog = history.head, _active_backlog(history.memory, now)
        if backlog and now < (head.release_by or backlog.limit):
            _hold(history, backlog)
        elif (
            not head.release_by
            and self._is_due(head, now - self.rules.timing.backlog_age)
            and (yield ReadUpTo(history.project)) is None
        ):
            # This timer is late, so the job was behind. A drain fires timers while entries are still unread,
            # and the restart may be among them. If it is a drain, the host will have said so after this wait.
            _hold(history, Backlog(now + _DRAIN_WAIT, now + _DRAIN_WAIT))
        else:
            yield from self._judge(history, now)

    def _ask_for_policy(self, memory: Memory, retry: PolicyRetry, now: datetime) -> Steps:
        failure, asked = retry.failure, retry.asked + 1
        head = memory.get(VmHistory, failure.vm.path)
        if head is None:
            return
        if policy := (yield LookUpPolicy(failure.vm)):
            history = History(memory, failure.vm.path, head, self.rules, now)
            history.set_policy(failure, policy)
            yield from self._changed(history, now)
        elif asked < len(_POLICY_RETRY_DELAYS):
            memory.put(failure.id, PolicyRetry(failure, asked), now + _POLICY_RETRY_DELAYS[asked])

    def _judge(self, history: History, now: datetime) -> Steps:
        # Silence counts only up to where the source has been read.
        read_up_to = yield ReadUpTo(history.project)
        as_of = max(min(now, read_up_to or now), history.head.judged_at)
        reading = history.read(as_of)
        while wanted := _to_look_up(reading):
            history.add_check(wanted[1], Check(now, (yield LookUp(wanted[0]))))
            reading = history.read(as_of)
        yield from _publish(history, reading, now)
        history.update(judged_at=as_of, release_by=None, has_unpublished=False)
        if wake := self._next_wake(history, reading, now):
            history.keep(wake)
        else:
            history.memory.drop(VmHistory, history.path)

    def _next_wake(self, history: History, reading: Reading, now: datetime) -> datetime | None:
        state = reading.end.state
        if state and state.incident.open:
            turn = next_turn(state.incident, self.rules)
            return turn if turn > now else ask_again_at(history.head.judged_at, now)
        expiry = history.expiry(reading.end)
        return expiry if expiry > now else None

    def _is_new(self, memory: Memory, event: Event) -> bool:
        return first_sight(memory, event, self.rules.timing.late_limit)

    def _is_due(self, head: VmHistory, time: datetime) -> bool:
        return any(each.open and next_turn(each, self.rules) <= time for each in head.published)


def _publish(
    history: History, reading: Reading, now: datetime, *, unwatched: bool = False
) -> Iterator[Incident]:
    """Gives the incidents that changed, and has the history remember them."""
    published, current = reading.published, reading.incidents
    if unwatched:
        current = [_closed(each, EndReason.UNWATCHED, now) if each.open else each for each in current]
    ids = {incident.id for incident in current}
    merged = [
        _closed(old, EndReason.MERGED, old.started_at) for id, old in published.items() if id not in ids
    ]

    for incident in (*merged, *current):
        old = published.get(incident.id)
        if not old or old != replace(incident, revision=old.revision, updated_at=old.updated_at):
            by_evidence = 100 * incident.stage + 1 + bool(incident.repaired_at)
            revision = max(by_evidence, old.revision + 1 if old else 0)
            published[incident.id] = replace(incident, revision=revision, updated_at=now)
            yield published[incident.id]
    history.store(reading, published)


def _to_look_up(reading: Reading) -> tuple[Vm, datetime] | None:
    """The VM, if silence alone has decided its latest incident, and the moment at which it did."""
    latest = reading.end.state.incident if reading.end.state else None
    if not latest or not (latest.status is Status.OVERDUE or latest.end_reason in UNKNOWN_ENDS):
        return None
    moments = (each for each in (latest.deadline, latest.ended_at) if each and each in reading.unchecked)
    return next(((latest.vm, each) for each in moments), None)


def _active_backlog(memory: Memory, now: datetime) -> Backlog | None:
    backlog = memory.get(Backlog)
    return backlog if backlog and now < backlog.until else None


def _hold(history: History, backlog: Backlog) -> None:
    release_by = history.head.release_by or backlog.limit
    history.update(release_by=release_by)
    history.keep(min(backlog.until, release_by))


def _closed(incident: Incident, reason: EndReason, at: datetime) -> Incident:
    return replace(incident, status=Status.CLOSED, end_reason=reason, ended_at=at, downtime_seconds=None)
