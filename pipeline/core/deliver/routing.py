"""Splits an alert into a copy for each receiver, covering that receiver's own VMs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.core.config.matching import Match
from pipeline.core.config.receivers import CONSOLE
from pipeline.core.config.schema import Config, Route, Silence
from pipeline.core.model.alerts import Alert, Member
from pipeline.core.model.events import Severity, Vm
from pipeline.core.model.incidents import LocalSsd, Status
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind, Delivery, Message, State
from pipeline.core.model.record import stable_id


class Subject(NamedTuple):
    """What a match can ask about an alert, for one of its VMs."""

    kind: AlertKind
    severity: Severity
    planned: bool
    status: Status | None
    local_ssd: LocalSsd | None


def is_planned(kind: AlertKind, cause: Kind, planned_stop: bool) -> bool:
    """Never a group's alert: two replicas down is danger, whoever planned it."""
    return kind is not AlertKind.GROUP and (planned_stop or cause is Kind.UPCOMING_MAINTENANCE)


def subject_of(member: Member, kind: AlertKind) -> Subject:
    planned, incident = is_planned(kind, member.cause, member.planned), member.incident
    status, local_ssd = (incident.status, incident.local_ssd) if incident else (None, None)
    return Subject(kind, member.severity, planned, status, local_ssd)


@dataclass
class RoutedAlert:
    alert: Alert
    receiver: str | None
    withheld: Delivery | None = None
    silenced_until: datetime | None = None
    members: list[Member] = field(default_factory=list)
    routes: dict[int, Route] = field(default_factory=dict)  # those that led here, by identity
    silenced: int = 0  # this receiver's VMs that are left out, and are not over
    held_open: bool = False  # it fires between the batches of planned maintenance

    @property
    def runbooks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(route.runbook for route in self.routes.values() if route.runbook))

    @property
    def mentions(self) -> tuple[str, ...]:
        """An ending calls nobody to the channel, unless there is data to restore."""
        if self.state is State.RESOLVED and not any(member.lost_data for member in self.members):
            return ()
        return tuple(dict.fromkeys(route.mention for route in self.routes.values() if route.mention))

    @property
    def state(self) -> State:
        over = not self.held_open and all(member.over for member in self.members)
        return State.RESOLVED if over else State.FIRING

    @property
    def good_news(self) -> bool:
        return self.state is State.RESOLVED and not self.silenced and self.alert.is_good_news(self.members)

    @property
    def severity(self) -> Severity:
        return self.alert.severity(self.members, self.state is State.FIRING)

    @property
    def alarms(self) -> int:
        return self.alert.alarms(self.members)

    @property
    def fingerprint(self) -> str:
        return self.alert.fingerprint(self.members, self.state is State.FIRING)


def routing_version(config: Config) -> str:
    """Changes when an alert might go to someone else."""
    return stable_id(config.routes_in_force, config.fallback, *sorted(config.receivers))


def copies(alert: Alert, config: Config) -> list[RoutedAlert]:
    found: dict[tuple[str | None, Delivery | None], RoutedAlert] = {}
    for silence, members in _routed_alike(alert, config):
        routes = _all_routes(members[0], alert, config)
        for receiver in dict.fromkeys(name for route in routes for name in route.receivers) or [None]:
            withheld = _why_withheld(silence, receiver)
            if (receiver, withheld) not in found:
                found[receiver, withheld] = RoutedAlert(alert, receiver, withheld)
            copy = found[receiver, withheld]
            copy.members += members
            copy.held_open |= alert.held_open and _follows_progress(receiver, members[0], alert, config)
            copy.routes.update((id(route), route) for route in routes if receiver in route.receivers)
            if silence and receiver and alert.updatable and not all(m.over for m in members):
                copy.silenced_until = max(silence.until, copy.silenced_until or silence.until)
    for (receiver, withheld), copy in found.items():
        if withheld and (sent_copy := found.get((receiver, None))):
            sent_copy.silenced = sum(not member.over for member in copy.members)
            copy.silenced_until = None  # sent later, it would replace what was said of the other VMs
    if len(alert.members) > 1 and alert.updatable:
        # The fingerprint follows the members' order, which must not depend on the other receivers' VMs.
        place = {id(member): index for index, member in enumerate(alert.members)}
        for copy in found.values():
            copy.members.sort(key=lambda member: place[id(member)])
    return list(found.values())


def receivers_left_out(alert: Alert, routed: Iterable[RoutedAlert], config: Config) -> list[str]:
    """The receivers that get no copy of a resolution. Under an earlier config they may have got the alert."""
    if not alert.updatable or alert.firing:
        return []
    told = {copy.receiver for copy in routed if not copy.withheld}
    return [name for name in dict.fromkeys((*config.receivers, CONSOLE)) if name not in told]


def with_backups(messages: list[Message], config: Config) -> list[Message]:
    """For the messages of one revision of an alert."""
    sent = {each.receiver: each for each in messages if not (each.withheld or each.only_if_heard)}

    def with_backup(message: Message) -> Message:
        receiver = config.receivers.get(message.receiver or "")
        if not (receiver and receiver.backup):
            return message
        own = sent.get(receiver.backup)
        has_it = (
            own is not None
            and own.vm_count >= message.vm_count
            and {*own.instance_names} >= {*message.instance_names}
        )
        return replace(message, backup=receiver.backup, backup_has_it=has_it)

    return list(map(with_backup, messages))


def lacks_a_route(alert: Alert, config: Config) -> bool:
    """Whether no route takes one of its VMs. A route with no receivers drops a VM on purpose."""
    return any(not _all_routes(member, alert, config) for member in alert.members)


def routes_for(member: Member, subject: Subject, config: Config) -> Iterator[Route]:
    taken = False
    for route in config.routes_in_force:
        if subject.severity.rank >= route.min_severity.rank and _takes(route.match, member, subject):
            taken = True
            yield route
            if not route.keep_going:
                return
    if config.fallback and not taken:
        yield Route(receivers=config.fallback)


def silence_for(
    member: Member, subject: Subject, config: Config, now: datetime, ended_at: datetime | None = None
) -> Silence | None:
    """The one that lasts longest. What began and ended under a silence stays silent after it."""
    applying = (
        each
        for each in config.silences
        if (_covers(each, now, now) or (ended_at and _covers(each, member.at, ended_at)))
        and _takes(each.match, member, subject)
    )
    return max(applying, key=lambda each: each.until, default=None)


def still_silenced(message: Message, config: Config, now: datetime) -> datetime | None:
    """Until when any VM of a message is silenced. The config may have changed since it was routed."""
    active = [each for each in config.silences if _covers(each, now, now)]
    ends: list[datetime] = []
    for each in message.vms:
        vm = Vm(each.project_id, each.zone or message.zone, each.instance_name)
        planned = is_planned(message.kind, each.cause, each.planned)
        ends += (
            silence.until
            for silence in active
            if silence.match.takes_alert((message.kind, each.cause), message.severity, planned)
            and silence.match.takes_incident(each.status, each.local_ssd)
            and silence.match.takes_labelled(vm, each.labels, each.group, each.mig)
        )
    return max(ends, default=None)


def _routed_alike(alert: Alert, config: Config) -> Iterable[tuple[Silence | None, list[Member]]]:
    """Puts together the members that no route can tell apart, so that thousands are routed as a few."""
    if len(alert.members) == 1:
        return [(_silence(alert.members[0], alert, config), list(alert.members))]
    matches = [route.match for route in config.routes_in_force]
    by_name = any(match.name is not None for match in matches)
    by_vm = any(match != Match() for match in matches)
    labels = list({spelling for match in matches for key in match.labels for spelling in (key, key.lower())})
    found: dict[object, tuple[Silence | None, list[Member]]] = {}
    for member in alert.members:
        silence = _silence(member, alert, config)
        key: tuple[object, ...] = (id(silence), member.severities)
        if by_vm:
            vm, policy = member.vm, member.policy
            key += (vm.project, vm.zone, by_name and vm.name, member.mig, member.cause)
            key += tuple(_subjects(member, alert))
            if policy:
                key += (policy.group and policy.group.name, *map(policy.labels.get, labels))
        if key in found:
            found[key][1].append(member)
        else:
            found[key] = (silence, [member])
    return found.values()


def _silence(member: Member, alert: Alert, config: Config) -> Silence | None:
    if not config.silences:
        return None
    return silence_for(
        member, subject_of(member, alert.kind), config, alert.created_at, alert.ended_at(member)
    )


def _why_withheld(silence: Silence | None, receiver: str | None) -> Delivery | None:
    if silence:
        return Delivery.SILENCED
    return None if receiver else Delivery.UNROUTED


def _all_routes(member: Member, alert: Alert, config: Config) -> list[Route]:
    return [route for subject in _subjects(member, alert) for route in routes_for(member, subject, config)]


def _subjects(member: Member, alert: Alert) -> list[Subject]:
    """All that the alert has been, since whoever was told of a VM must hear how it ends."""
    now, incident = subject_of(member, alert.kind), member.incident
    had = [now._replace(severity=each) for each in member.severities[:-1]]
    if not incident:
        return [*had, now]
    local_ssd = LocalSsd.AT_RISK if incident.local_ssd and incident.ssd_recovery_until else incident.local_ssd
    opened = now._replace(severity=member.severities[0], status=Status.DOWN, local_ssd=local_ssd)
    overdue = [now._replace(status=Status.OVERDUE)] if incident.was_overdue else []
    return list(dict.fromkeys([opened, *had[1:], *overdue, now]))


def _follows_progress(receiver: str | None, member: Member, alert: Alert, config: Config) -> bool:
    """False for a receiver that gets only critical alerts. Its copy resolves once its own VMs are back."""
    routine = (each for each in _subjects(member, alert) if each.severity is not Severity.CRITICAL)
    routes = (route for each in routine for route in routes_for(member, each, config))
    return receiver is None or any(receiver in route.receivers for route in routes)


def _covers(silence: Silence, start: datetime, end: datetime) -> bool:
    return (silence.starts or start) <= start and end < silence.until


def _takes(match: Match, member: Member, subject: Subject) -> bool:
    kind, severity, planned, status, local_ssd = subject
    taken = match.takes(member.vm, member.policy, member.mig, (kind, member.cause), severity, planned)
    return taken and match.takes_incident(status, local_ssd)
