"""The machine for one group. It keeps the group's health, and raises the alerts that are about the group.

Every incident passes through it on the way to its zone, and learns how its group stands. VMs in no group
share a key for each project and zone, so that their planned stops can share an alert too.
"""

from collections.abc import Generator
from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.alerts import health
from pipeline.core.alerts.health import DownVm
from pipeline.core.alerts.inputs import GroupedIncident, GroupListing, OldNews, VmDeleted
from pipeline.core.alerts.kinds.group import Emergencies, Emergency, EndedInEmergency
from pipeline.core.alerts.kinds.planned import PlannedWork
from pipeline.core.alerts.lifecycle import UpdateTimer
from pipeline.core.alerts.machines import AlertMachine, stores_of
from pipeline.core.alerts.registry import PER_GROUP
from pipeline.core.model.alerts import Member, incident_member
from pipeline.core.model.events import Event
from pipeline.core.model.incidents import EndReason, Incident, Status
from pipeline.core.model.kinds import Kind
from pipeline.core.model.record import Record
from pipeline.core.model.status import GONE, RUNNING
from pipeline.core.rules import availability
from pipeline.core.rules.availability import MEMBER_EVENTS, MemberState
from pipeline.core.rules.groups import group_id
from pipeline.core.state.machine import ReadUpTo, Steps
from pipeline.core.state.memory import Memory
from pipeline.core.track.tracker import LookUp, LookUpPolicy
from pipeline.core.track.transitions import next_turn

Input = Event | Incident | GroupListing | OldNews

_NO_WAIT = timedelta()
_MERGE_WAIT = timedelta(
    seconds=5
)  # after a merge the VM is still down, and the surviving incident comes next
_LOOK_AGAIN = timedelta(days=1)


class LatestRevision(Record, frozen=True):
    """The newest revision seen of one incident, since a shuffle can deliver an older one later."""

    stored_as = "LatestRevision"

    revision: int


class GroupAlerts(AlertMachine):
    name: ClassVar[str] = "group"
    inputs: ClassVar[Any] = Input
    kinds = PER_GROUP
    stores = (*stores_of(PER_GROUP), *health.STORES, LatestRevision)

    def wants(self, item: Record) -> bool:
        if isinstance(item, OldNews):
            return isinstance(item.record, Incident) or _is_about_a_member(item.record)
        return (isinstance(item, Event) and _is_about_a_member(item)) or super().wants(item)

    def key(self, item: Input) -> str:
        if isinstance(item, GroupListing):
            return item.group_id
        about = item.record if isinstance(item, OldNews) else item
        return group_id(about.vm, about.policy) or f"{about.vm.project}/{about.vm.zone}"

    def arrival(self, item: Event | Incident) -> tuple[datetime, Any]:
        if isinstance(item, Event):
            return item.time, (False, item.vm.path, item.time, item.id, 0)
        return item.updated_at, (True, item.vm.path, item.started_at, item.id, item.revision)

    def receive(self, memory: Memory, item: Record, now: datetime) -> Steps:
        match item:
            case Event():
                if _is_about_a_member(item):
                    yield from self._event(memory, item, now)
                yield from super().receive(memory, item, now)
                if item.kind is Kind.DELETED:
                    yield VmDeleted(item.vm, item.time)
            case Incident(policy=None):
                # Its later revisions may have another key, so nothing is kept of it here.
                yield GroupedIncident(item, now)
            case Incident():
                yield from self._incident(memory, item, now)
            case GroupListing():
                yield from self._listing(memory, item, now)
            case OldNews(Event() as event):
                yield from self._event(memory, event, now)
            case OldNews(Incident() as incident) if incident.policy and incident.policy.group:
                yield from self._count_incident(memory, incident, now, self.rules.timing.backlog_quiet)

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        # Waking has removed the record. It is put back, so that the tally sees the change.
        if isinstance(record, DownVm):
            # Its closing revision is long overdue and must have been lost, so close it here.
            memory.put(name, record, now, record.incident.vm.path)
            ended = replace(record.incident, status=Status.CLOSED, end_reason=EndReason.NO_RECOVERY_SEEN)
            if (seen := (yield LookUp(ended.vm))) and seen.status not in (RUNNING, GONE):
                memory.put(name, record, now + _LOOK_AGAIN, ended.vm.path)
            else:
                yield from self._incident(
                    memory, replace(ended, ended_at=now, revision=ended.revision + 1), now
                )
        elif isinstance(record, MemberState):
            if record.absence or record.unsure_until:
                memory.put(name, record, now)
                yield from self._expire(memory, name, record, now)
        else:
            yield from super().wake(memory, name, record, now)
            if isinstance(record, UpdateTimer) and memory.get(Emergency):
                yield from self._forget_those_who_left(memory, now)

    def drain(self, memory: Memory, now: datetime) -> Steps:
        """No later job could end an alert that these keep open."""
        for path in health.absent_paths(memory):
            yield from self._revise(memory, path, MemberState(now, gone=True), now)
        yield from super().drain(memory, now)

    def _event(self, memory: Memory, event: Event, now: datetime) -> Steps:
        timing, old = self.rules.timing, memory.get(MemberState, event.vm.path)
        if (new := availability.after_event(old, event, timing)) and new != old:
            # In a backlog, the start that follows this stop may be further down the queue.
            wait = timing.backlog_quiet if now - event.time > timing.backlog_age else _NO_WAIT
            if event.policy and event.policy.group:
                health.note_group(memory, event.policy.group, now)
            yield from self._revise(memory, event.vm.path, new, now, wait)

    def _listing(self, memory: Memory, listing: GroupListing, now: datetime) -> Steps:
        """All that it shows is taken in before anything is concluded from it."""
        before, changed = health.tally(memory), None
        health.note_group(memory, listing.group, now)
        listed = {each.vm.path: each for each in listing.not_running}
        for path in sorted({*listed, *health.absent_paths(memory)}):
            status, old = listing.statuses.get(path), memory.get(MemberState, path)
            # While a VM has an incident, the tracker judges what listings show of it.
            if (status or listing.complete) and not memory.count(DownVm, path):
                new = availability.after_listing(old, status, listed.get(path), listing.asked_at)
                if new and new != old:
                    changed = self._store(memory, path, new, now) or changed
        if changed or health.tally(memory) != before:
            yield from self._conclude(memory, changed, before, now, _NO_WAIT)

    def _expire(self, memory: Memory, path: str, state: MemberState, now: datetime) -> Steps:
        """Time alone ends no page: while there is one, a member that is still off goes on counting."""
        off = state.off if state.unavailable else None
        if off and off.until <= now and memory.get(Emergency):
            seen = yield LookUp(off.member.vm)
            if seen and seen.status not in (RUNNING, GONE):
                state = replace(state, absence=replace(off, until=now + _LOOK_AGAIN))
        yield from self._revise(memory, path, state, now)

    def _forget_those_who_left(self, memory: Memory, now: datetime) -> Steps:
        """After a change of a label or the config, news of a VM goes to another group."""
        for member in health.unavailable(memory)[: health.MAX_TO_NAME]:
            policy = None if memory.count(DownVm, member.vm.path) else (yield LookUpPolicy(member.vm))
            if policy and group_id(member.vm, policy) != group_id(member.vm, member.policy):
                yield from self._revise(memory, member.vm.path, MemberState(now, gone=True), now)

    def _revise(
        self, memory: Memory, path: str, state: MemberState, now: datetime, wait: timedelta = _NO_WAIT
    ) -> Steps:
        before = health.tally(memory)
        if changed := self._store(memory, path, state, now):
            yield from self._conclude(memory, changed, before, now, wait)

    def _store(self, memory: Memory, path: str, state: MemberState, now: datetime) -> Member | None:
        """Gives the member if its availability, or the reason, has changed."""
        before = health.member_at(memory, path)
        with health.counting(memory, path, now):
            health.store_state(memory, path, state, now)
        after = health.member_at(memory, path)
        if before and not after:
            back = not (state.off or state.gone)
            Emergencies(self.rules).note_end(memory, before[0], now, back=back)
        return None if before == after else next(each[0] for each in (after, before) if each)

    def _incident(self, memory: Memory, incident: Incident, now: datetime) -> Steps:
        latest = memory.get(LatestRevision, incident.id)
        if latest and latest.revision >= incident.revision:
            return
        keep = self._expiry(incident, now) + self.rules.timing.update_every
        memory.put(incident.id, LatestRevision(incident.revision), keep)
        shared = yield from PlannedWork(self.rules).note_stop(memory, incident, now, new=not latest)
        if incident.policy and incident.policy.group:
            wait = _MERGE_WAIT if incident.end_reason is EndReason.MERGED else _NO_WAIT
            yield from self._count_incident(memory, incident, now, wait, new=not latest)
        yield (yield from self._grouped(memory, incident, now, shared))

    def _count_incident(
        self, memory: Memory, incident: Incident, now: datetime, wait: timedelta, *, new: bool = False
    ) -> Steps:
        path, before = incident.vm.path, health.tally(memory)
        was_unavailable = health.member_at(memory, path) is not None
        with health.counting(memory, path, now):
            state = memory.get(MemberState, path)
            if incident.open:
                memory.put(incident.id, DownVm(incident), self._expiry(incident, now), path)
            else:
                memory.drop(DownVm, incident.id)
                if state := availability.after_incident(state, incident):
                    health.store_state(memory, path, state, now)
        if new and incident.open and incident.policy and incident.policy.group:
            health.note_group(memory, incident.policy.group, now)
        member, is_unavailable = incident_member(incident, ()), health.member_at(memory, path) is not None
        if not is_unavailable and (was_unavailable or memory.get(EndedInEmergency, path)):
            Emergencies(self.rules).note_end(memory, member, now, back=incident.is_back)
        if was_unavailable or is_unavailable:
            yield from self._conclude(memory, member, before, now, wait)

    def _conclude(
        self, memory: Memory, changed: Member | None, before: health.Tally, now: datetime, wait: timedelta
    ) -> Steps:
        emergencies = Emergencies(self.rules)
        if before.unavailable == 1 and health.tally(memory).unavailable > 1:
            # Until now one VM was down alone, so its alert may be offering to discard its data.
            for _, each in memory.every(DownVm):
                if not (changed and changed.vm.path == each.incident.vm.path):
                    shared = PlannedWork(self.rules).reports(memory, each.incident)
                    yield (yield from self._grouped(memory, each.incident, now, shared))
        yield from emergencies.review(memory, now, wait)
        yield from health.report(memory, changed, now, critical=emergencies.is_critical(memory))

    def _grouped(
        self, memory: Memory, incident: Incident, now: datetime, shared: bool
    ) -> Generator[Record, Any, GroupedIncident]:
        down = None
        if incident.policy and incident.policy.group:
            down = yield from health.group_down(memory, incident.vm, incident.policy, incident.policy.group)
            # While the log is behind, another member may have failed unseen.
            read_up_to = (yield ReadUpTo(incident.vm.project)) if down.others_well else None
            if read_up_to and now - read_up_to > self.rules.timing.blind_after:
                down = replace(down, others_well=False)
        return GroupedIncident(incident, now, down, shared)

    def _expiry(self, incident: Incident, now: datetime) -> datetime:
        timing = self.rules.timing
        if not incident.open:
            return now + timing.late_limit
        return max(next_turn(incident, self.rules), now) + timing.give_up_after + timing.late_limit


def _is_about_a_member(event: Event) -> bool:
    return event.kind in MEMBER_EVENTS and event.policy is not None and event.policy.group is not None
