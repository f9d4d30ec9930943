"""Announced maintenance: one alert for a group's notices, reminders before the windows, and an end.

- The memory is a region's, so that a group's notices meet across its zones.
- A VM's notice stays in the alert that it first joined.
- A new, moved or cancelled notice is sent soon. Progress, such as one VM of many being done, waits for a week
  or until the last VM is done.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from pipeline.core.alerts.kinds.reminder import (
    A_DAY,
    ReminderAlert,
    closeness,
    covers_until,
    is_rolling,
    next_reminder,
    overlapping,
)
from pipeline.core.alerts.lifecycle import (
    LONGEST_WAIT,
    Possible,
    SharedHandler,
    UpdateTimer,
    publish,
)
from pipeline.core.config.schema import Rules
from pipeline.core.model.alerts import Alert, Member, event_member, raised
from pipeline.core.model.events import CANCELLED, COMPLETED, PENDING, Event, Notice, Origin, Severity, Vm
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.rules.groups import regional_group_id
from pipeline.core.rules.notices import stands_until
from pipeline.core.rules.restart import stops_for_maintenance
from pipeline.core.state.machine import BACKSTOP, INSTANT, ReadUpTo, Steps, ask_again_at
from pipeline.core.state.memory import Memory
from pipeline.core.times import period_of

_DELETED, _PASSED = "DELETED", "PASSED"  # how a notice ends when Google does not end it
_PROGRESS_WAIT = timedelta(days=7)
# For how long an alert that goes on still counts a VM whose notice has ended.
_ENDED_COUNTS_FOR = timedelta(days=60)
_SAME_BATCH = timedelta(minutes=15)  # VMs in no group share an alert if their windows open this close


class NoticeAlert(Alert, frozen=True):
    kind = AlertKind.NOTICE
    template = "notice"

    def is_good_news(self, members: Sequence[Member]) -> bool:
        return all(each.notice and each.notice.status in (COMPLETED, CANCELLED) for each in members)


class VmNotice(Record, frozen=True):
    """A VM's latest notice. An ended one stays a while, so that an older entry cannot revive it."""

    stored_as = "Announced"

    member: Member
    alert_id: str = ""
    remind_at: datetime | None = None
    listed: bool = False  # found on the instance, and not in the log


class StandingVm(Record, frozen=True):
    """Filed under its alert, so that the notices which still stand can be counted without reading them."""

    stored_as = "StandingVm"


class SharedAlert(Record, frozen=True):
    """The alert that further notices of a group, or of a batch of windows, join."""

    stored_as = "Topic"

    alert_id: str
    opens: datetime | None = None  # a batch's first window


def listed_notice(vm: Vm, notice: Notice, now: datetime) -> Event:
    """A notice found on an instance, which may be older than the job."""
    event_id = stable_id(vm.path, vm.id, notice.status, notice.window_start, notice.window_end)
    return Event(
        event_id, now, Kind.UPCOMING_MAINTENANCE, "listing", vm, origin=Origin.LISTING, notice=notice
    )


def notice_severity(event: Event, rules: Rules) -> Severity:
    stops = stops_for_maintenance(event.policy or event.vm.assumed_policy)
    unscheduled = event.notice and event.notice.type == "UNSCHEDULED"
    return rules.severity(
        event, Severity.WARNING if stops or unscheduled else Severity.INFO, AlertKind.NOTICE
    )


class Notices(SharedHandler):
    timer_kind = AlertKind.NOTICE
    stores = (VmNotice, StandingVm, SharedAlert)
    event_kinds = (Kind.UPCOMING_MAINTENANCE, Kind.DELETED)

    def receive(self, memory: Memory, event: Event, now: datetime) -> Steps:
        """Takes a notice, or the deletion of a VM, which ends its notice."""
        old = memory.get(VmNotice, event.vm.path)
        if not _supersedes(event, old):
            return
        notice = event.notice or Notice(_DELETED)
        member = replace(event_member(event, notice_severity(event, self.rules)), notice=notice)
        if not notice.ended and self._expiry(member) > now:
            yield from self._announce(memory, event, member, notice, old, now)
        elif old and not old.member.over:
            how = notice.status if notice.ended else _PASSED
            self._end(memory, replace(old, listed=False), how, event.time, now)
            earliest = self._when_to_send(memory, old.alert_id, now, notice if how == CANCELLED else None)
            yield from self.changed(memory, old.alert_id, self.timer(memory, old.alert_id), now, earliest)
        elif old:
            self._store(memory, replace(old, member=replace(old.member, at=event.time), listed=False), now)
        else:
            # Most deleted VMs never had a notice, so they are remembered only for as long as a backlog.
            keep = self.rules.timing.late_limit if event.notice else self.rules.timing.backlog_limit
            memory.put(event.vm.path, VmNotice(replace(member, over=True, policy=None)), now + keep)

    def wake(self, memory: Memory, name: str, record: Any, now: datetime) -> Steps:
        if isinstance(record, VmNotice):
            yield from self._wake_notice(memory, record, now)
        elif isinstance(record, UpdateTimer) and record.changed:
            yield from self.update(memory, name, record, now)

    def caught_up(self, memory: Memory, now: datetime) -> Steps:
        for name, timer in self.timers(memory):
            if timer.changed and not timer.sent_at:
                yield from self.update(memory, name, timer, now)

    def compose(self, memory: Memory, alert_id: str, timer: UpdateTimer, now: datetime) -> Alert | None:
        members = tuple(each.member for _, each in memory.all(VmNotice, alert_id))
        if not members:
            return None
        alert = NoticeAlert(alert_id, timer.zone or members[0].vm.zone, members, now)
        return (
            alert if timer.sent_at or alert.firing else None
        )  # nobody need hear the end of what they never heard

    def next_look(self, memory: Memory, alert: Alert) -> datetime:
        return alert.created_at + BACKSTOP  # its reminders are routed afresh

    def end(self, memory: Memory, alert_id: str, now: datetime) -> None:
        super().end(memory, alert_id, now)
        for name, _ in memory.all(SharedAlert, alert_id):
            memory.drop(SharedAlert, name)

    def possible(self, failure: Event) -> Iterable[Possible]:
        notice = replace(failure, kind=Kind.UPCOMING_MAINTENANCE)
        yield AlertKind.NOTICE, event_member(notice, notice_severity(notice, self.rules))

    def _wake_notice(self, memory: Memory, vm_notice: VmNotice, now: datetime) -> Steps:
        member = vm_notice.member
        if member.over:
            if (
                memory.count(StandingVm, vm_notice.alert_id)
                and now < self._expiry(member) + _ENDED_COUNTS_FOR
            ):
                self._store(memory, vm_notice, now)
            return
        if now < self._expiry(member):
            self._store(memory, vm_notice, now)
            yield from publish(memory, self._reminder(memory, vm_notice, now))
            return
        read_up_to = yield ReadUpTo(member.vm.project)
        if read_up_to and read_up_to < self._expiry(member):
            # The entry that completes it, or moves its window, may be among those not yet read.
            waiting = replace(vm_notice, remind_at=None)
            memory.put(member.vm.path, waiting, ask_again_at(read_up_to, now), vm_notice.alert_id)
            return
        self._end(memory, vm_notice, _PASSED, member.at, now)
        # The update is left to its timer, which wakes after the other VMs that share this window.
        alert_id = vm_notice.alert_id
        self.schedule(
            memory, alert_id, self.timer(memory, alert_id), now, self._when_to_send(memory, alert_id, now)
        )

    def _announce(
        self,
        memory: Memory,
        event: Event,
        member: Member,
        notice: Notice,
        old: VmNotice | None,
        now: datetime,
    ) -> Steps:
        before = old.member.notice if old and not old.member.over else None
        remind_at = next_reminder(notice, now, self.rules.timing)
        if old and before:
            moves = old.member.moves + (before.window_start != notice.window_start)
            member = replace(member, severities=raised(old.member.severities, member.severity), moves=moves)
            alert_id = old.alert_id
            if before == notice:
                remind_at = old.remind_at
        else:
            alert_id = self._alert_for(memory, member, notice, now)
            # The VM is leaving its last alert, which must not wait any longer to say how that ended.
            last = memory.get(UpdateTimer, old.alert_id) if old and old.alert_id != alert_id else None
            if old and last and last.changed:
                yield from self.update(memory, old.alert_id, last, now)
        self._store(memory, VmNotice(member, alert_id, remind_at, event.origin is Origin.LISTING), now)
        if before == notice:
            return
        only_begun = before and notice.status != PENDING and before.window_start == notice.window_start
        earliest = self._when_to_send(memory, alert_id, now, None if only_begun else notice)
        if now - event.time > self.rules.timing.backlog_age:
            # In a backlog, the entry that completes it may be just behind.
            earliest = max(earliest, now + self.rules.timing.backlog_quiet)
        yield from self.changed(memory, alert_id, self.timer(memory, alert_id), now, earliest)

    def _when_to_send(
        self, memory: Memory, alert_id: str, now: datetime, news: Notice | None = None
    ) -> datetime:
        """`news` is a notice that is new, moved or cancelled. Any other change is progress."""
        timer = memory.get(UpdateTimer, alert_id)
        if not (timer and timer.sent_at and memory.count(StandingVm, alert_id)):
            return now  # the first message, or the last
        if memory.count(VmNotice, alert_id) == 1 or (news and news.type == "UNSCHEDULED"):
            return now
        if not news:
            return now + _PROGRESS_WAIT
        # Notices may trickle in for days, so they are batched. None waits over a quarter of its lead time.
        in_time = now + (news.window_start - now) / 4 if news.window_start else now + LONGEST_WAIT
        return min(self.next_routine_update(timer, now), in_time)

    def _reminder(self, memory: Memory, first: VmNotice, now: datetime) -> Alert:
        notices = [each for _, each in memory.all(VmNotice, first.alert_id)]
        coming = [(each.remind_at, each) for each in notices if each.remind_at]
        timing, members = self.rules.timing, []
        until = covers_until([time for time, _ in coming], now, timing)
        covered = now + closeness(timing)
        if is_rolling([each.member for each in notices], self.rules.storm.vms):
            until = covered = now + A_DAY - INSTANT
        for time, each in coming:
            if time <= until:
                remind_at = next_reminder(each.member.notice, max(time, covered), timing)
                self._store(memory, replace(each, remind_at=remind_at), now)
                members.append(replace(each.member, severities=each.member.severities[-1:]))
        alert_id = stable_id("reminder", first.alert_id, first.remind_at)
        meanwhile = overlapping(members, [each.member for each in notices])
        return ReminderAlert(alert_id, first.member.vm.zone, tuple(members), now, meanwhile=meanwhile)

    def _end(self, memory: Memory, vm_notice: VmNotice, how: str, at: datetime, now: datetime) -> None:
        notice = replace(vm_notice.member.notice or Notice(how), status=how)
        member = replace(vm_notice.member, over=True, notice=notice, at=at)
        self._store(memory, replace(vm_notice, member=member, remind_at=None), now)

    def _alert_for(self, memory: Memory, member: Member, notice: Notice, now: datetime) -> str:
        """The id of the alert that the VM joins. It is a hash of the facts, so a later job finds the same."""
        vm, opens, group = member.vm, notice.window_start, regional_group_id(member.vm, member.policy)
        name = group or f"{vm.project}/{vm.zone}/{opens}"
        if shared := memory.get(SharedAlert, name):
            return shared.alert_id
        alert_id = stable_id("notice", name, opens or member.at)
        if opens and not group:
            # A batch is stored under the period in which it opens, so a close one may be in a neighbour.
            slot = period_of(opens, _SAME_BATCH)[0]
            names = [f"{vm.project}/{vm.zone}/from {slot + n * _SAME_BATCH}" for n in (0, -1, 1)]
            for near in (memory.get(SharedAlert, each) for each in names):
                if near and near.opens and abs(near.opens - opens) <= _SAME_BATCH:
                    return near.alert_id
            name = names[0]
        memory.put(name, SharedAlert(alert_id, opens), now + BACKSTOP, parent=alert_id)
        return alert_id

    def _store(self, memory: Memory, vm_notice: VmNotice, now: datetime) -> None:
        member, path = vm_notice.member, vm_notice.member.vm.path
        if member.over:
            memory.drop(StandingVm, path)
            wake = now + self.rules.timing.late_limit
        else:
            wake = vm_notice.remind_at or self._expiry(member)
            memory.put(path, StandingVm(), wake + BACKSTOP, parent=vm_notice.alert_id)
        memory.put(path, vm_notice, wake, parent=vm_notice.alert_id)

    def _expiry(self, member: Member) -> datetime:
        return stands_until(member.notice or Notice(PENDING), member.at, self.rules.timing)


def _supersedes(event: Event, old: VmNotice | None) -> bool:
    """Whether the event replaces the VM's stored notice. A listing may be stale, so the log is preferred."""
    if not old:
        return True
    if event.origin is Origin.LISTING and not old.listed:
        # A listing replaces a logged notice only if that has ended, and this is a different, later window.
        start = event.notice.window_start if event.notice else None
        old_start = old.member.notice.window_start if old.member.notice else None
        return old.member.over and start is not None and start > old.member.at and start != old_start
    if old.listed and event.notice and not event.notice.ended:
        return True  # a listed notice has the time of the listing, so the times cannot be compared
    return event.time >= old.member.at
