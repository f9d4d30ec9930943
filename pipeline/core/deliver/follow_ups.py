"""The machine that every message passes on its way to an outbox. It adds what one alert cannot know.

- Google's own incident in the same place is named, whenever its report comes.
- A receiver that the config no longer has is sent the end of each alert that it was told of.
- A page that hostwatch's lost state held is ended, unless its alert is raised again.

It has one key, since a report names a region and a message a zone. Messages are few.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from pipeline.core.model.incidents import Status
from pipeline.core.model.messages import AlertKind, Message, State
from pipeline.core.model.provider import ProviderEvent
from pipeline.core.model.record import Record
from pipeline.core.rules import provider
from pipeline.core.state.machine import BACKSTOP, Machine, ReadUpTo, Steps, ask_again_at
from pipeline.core.state.memory import Memory

_MAX_REPORTS = 2  # in one message
_REPORT_KEPT = timedelta(days=30)
_RAISED_AGAIN_WITHIN = timedelta(minutes=2)


class LostPage(Record, frozen=True, tag="lost_page"):
    """An alert that the tables show as open, and the state does not."""

    stored_as = "LostPage"

    ending: Message
    raised_again: bool = False


class NewReport(Record, frozen=True):
    """Stored under its project and id, and given out as a row."""

    stored_as = "NewReport"

    report: ProviderEvent


class Told(Record, frozen=True):
    """Who has been sent a firing alert."""

    stored_as = "ToldReceivers"

    receivers: frozenset[str]


class Outage(Record, frozen=True):
    """The last firing message that a report could be added to, as it came."""

    stored_as = "Outage"

    message: Message
    named: tuple[str, ...]  # the titles that it went out with


@dataclass(frozen=True)
class FollowUps(Machine):
    add_reports: Callable[[Message, Sequence[ProviderEvent]], Message]  # puts them into words

    name: ClassVar[str] = "follow"
    inputs: ClassVar[Any] = Message | ProviderEvent | LostPage
    stores: ClassVar[tuple[type[Record], ...]] = (LostPage, NewReport, Told, Outage)

    def key(self, item: Record) -> str:
        return ""

    def arrival(self, item: Message | ProviderEvent) -> tuple[datetime, Any]:
        if isinstance(item, Message):
            return item.created_at, (True, item.alert_id, item.revision)
        return item.time, (False, item.id, 0)

    def receive(self, memory: Memory, item: Message | ProviderEvent | LostPage, now: datetime) -> Steps:
        if isinstance(item, Message):
            yield from self._pass_on(memory, item, now)
        elif isinstance(item, LostPage):
            memory.put(_name(item.ending), item, now + _RAISED_AGAIN_WITHIN)
        else:
            yield from self._report(memory, item, now)

    def wake(self, memory: Memory, name: str, record: Record, now: datetime) -> Steps:
        if isinstance(record, LostPage) and not record.raised_again:
            ending = record.ending
            read_up_to = yield ReadUpTo(ending.project_ids[0] if ending.project_ids else "")
            if read_up_to and read_up_to < ending.created_at + _RAISED_AGAIN_WITHIN:
                memory.put(name, record, ask_again_at(read_up_to, now))
            else:
                yield replace(ending, created_at=now)

    def _pass_on(self, memory: Memory, message: Message, now: datetime) -> Steps:
        name, firing = _name(message), message.state is State.FIRING
        if (lost := memory.get(LostPage, name)) and not message.withheld:
            message = replace(message, lost_pages=lost.ending.lost_pages, only_if_heard=False)
            memory.put(name, replace(lost, raised_again=True), now + _RAISED_AGAIN_WITHIN)
        of_backup = f"{message.alert_id}/{message.backup}"
        if message.backup and (held := memory.get(LostPage, of_backup)) and not held.raised_again:
            # The backup may be given the same page again, so it must not be closed before the alert ends.
            # A page about lost data is not closed at all.
            held = replace(held, raised_again=message.leaves_page_open)
            memory.put(of_backup, held, now + (BACKSTOP if firing else _RAISED_AGAIN_WITHIN))
        told = (memory.get(Told, message.alert_id) or Told(frozenset())).receivers
        if firing and message.updatable and message.receiver and message.receiver not in told:
            memory.put(message.alert_id, Told(told | {message.receiver}), now + BACKSTOP)

        reports = _reports_for(memory, message, now) if _is_outage(message) else None
        if not message.withheld:
            old = memory.get(Outage, name)
            if firing and reports is not None and not (old and old.message.revision > message.revision):
                memory.put(name, Outage(message, _titles(reports)), now + BACKSTOP)
            elif old and old.message.revision <= message.revision:
                memory.drop(Outage, name)
        yield self._with(message, reports or ())

        if message.all_receivers:
            memory.drop(Told, message.alert_id)
            for receiver in sorted(told.difference(message.all_receivers)):
                memory.drop(Outage, f"{message.alert_id}/{receiver}")
                yield replace(
                    message, receiver=receiver, withheld=None, only_if_heard=True, mentions=(), backup=None
                )

    def _report(self, memory: Memory, report: ProviderEvent, now: datetime) -> Steps:
        name = f"{report.project}/{report.id}"
        if (old := memory.get(NewReport, name)) and (old.report.time > report.time or old.report == report):
            return
        memory.put(name, NewReport(report), now + _REPORT_KEPT)
        yield NewReport(report)
        for name, outage in memory.all(Outage):
            reports = _reports_for(memory, outage.message, now)
            if _titles(reports) != outage.named:
                # Its revision rises by only one, so that a later revision that is on its way still wins.
                message = replace(outage.message, revision=outage.message.revision + 1, created_at=now)
                memory.put(name, Outage(message, _titles(reports)), now + BACKSTOP)
                yield self._with(message, reports)

    def _with(self, message: Message, reports: Sequence[ProviderEvent]) -> Message:
        if not reports:
            return message
        return self.add_reports(
            replace(message, fingerprint=f"{message.fingerprint}{_titles(reports)}"), reports
        )


def _name(message: Message) -> str:
    return f"{message.alert_id}/{message.receiver}"


def _is_outage(message: Message) -> bool:
    """Whether its reader would ask if it is just them."""
    if message.kind is AlertKind.INCIDENT:
        return any(vm.status == Status.OVERDUE for vm in message.vms)
    return message.kind is AlertKind.GROUP or (message.kind is AlertKind.STORM and not message.planned)


def _reports_for(memory: Memory, message: Message, now: datetime) -> list[ProviderEvent]:
    if not memory.count(NewReport):
        return []
    zones = {message.zone, *(vm.zone for vm in message.vms if vm.zone)}
    since = min((vm.started_at for vm in message.vms if vm.started_at), default=message.created_at)
    reports = provider.latest_of_each((each.report for _, each in memory.all(NewReport)), message.project_ids)
    near = (each for each in reports if provider.counts(each) and provider.is_in(each, zones))
    return [each for each in near if provider.overlaps(each, since, now)][-_MAX_REPORTS:]


def _titles(reports: Sequence[ProviderEvent]) -> tuple[str, ...]:
    return tuple(each.title for each in reports)
