"""An alert before routing: every VM that it is about, whoever owns them."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from pipeline.core.model.events import Event, Notice, Severity, Vm
from pipeline.core.model.incidents import EndReason, Incident
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record
from pipeline.core.rules.overlap import Window


class Member(Record, frozen=True):
    """One VM's part in an alert."""

    vm: Vm
    policy: Policy | None
    mig: str | None
    cause: Kind
    at: datetime
    # All that it has had in this alert, the worst last. Whoever was told of one must hear how it ends.
    severities: tuple[Severity, ...]
    over: bool = False
    simulated: bool = False
    incident: Incident | None = None
    notice: Notice | None = None
    moves: int = 0  # how often the notice's window has moved
    stops_by: datetime | None = None  # from an agent's warning
    action: str | None = None  # from an agent's warning
    repairs: int = 0
    unwatched: bool = False  # a repair loop that a drain cut short
    detail: str | None = None  # Google's own words
    followed_by: Kind | None = None  # a preempted VM's start or deletion, before its digest went out

    @property
    def severity(self) -> Severity:
        return self.severities[-1]

    @property
    def planned(self) -> bool:
        return bool(self.incident and self.incident.planned)


class GroupDown(Record, frozen=True):
    """How much of a VM's group is down, in all its zones."""

    vms: int  # the VM itself is among them while it is down
    zones: int
    others: int = 0
    other_names: tuple[str, ...] = ()  # the first few, the longest down first
    critical_at: int | None = None  # set in the group's own alert


class Alert(Record, frozen=True, tag="alert"):
    id: str
    revision: int
    kind: AlertKind
    zone: str
    created_at: datetime
    members: tuple[Member, ...]
    updatable: bool = True
    group_down: int = 0  # an incident's: how many VMs of its MIG are down in this zone
    group: GroupDown | None = None  # a group's, or that of an incident in a group
    catch_up: bool = False  # a storm's: it was over before the job heard of it
    period: tuple[datetime, datetime] | None = None  # a digest's
    planned: bool = False  # a storm's: it is of planned stops
    to_come: int = 0  # how many more VMs have a notice of a planned stop
    held_open: bool = False  # it fires even if all its members are over, since more are expected
    meanwhile: tuple[Member, ...] = ()  # a reminder's: the notice's other VMs whose windows overlap these


def event_member(event: Event, severity: Severity) -> Member:
    return Member(
        event.vm,
        event.policy,
        event.mig,
        event.kind,
        event.time,
        (severity,),
        simulated=event.simulated,
        detail=event.detail,
    )


def incident_member(incident: Incident, had: tuple[Severity, ...]) -> Member:
    return Member(
        vm=incident.vm,
        policy=incident.policy,
        mig=incident.mig,
        cause=incident.cause,
        at=incident.started_at,
        severities=raised(had, incident.severity),
        over=not incident.open,
        simulated=incident.simulated,
        incident=incident,
    )


def without_merged(members: Sequence[Member]) -> list[Member]:
    """Leaves out the incidents that proved to be part of others, unless the alert would then have no end."""
    kept = [each for each in members if not (each.incident and each.incident.end_reason is EndReason.MERGED)]
    return kept or list(members)


def standing_windows(members: Iterable[Member]) -> list[Window]:
    notices = (member.notice for member in members if member.notice and not member.over)
    return [(each.window_start, each.window_end) for each in notices if each.window_start and each.window_end]


def raised(had: tuple[Severity, ...], severity: Severity) -> tuple[Severity, ...]:
    """Adds a severity if it is worse than all so far."""
    return had if had and had[-1].rank >= severity.rank else (*had, severity)


def look_again(since: datetime, now: datetime) -> datetime:
    """When to see if a silence or route has changed for a standing alert. Less often as it ages."""
    return now + max(timedelta(minutes=5), (now - since) / 10)


def next_revision(previous: int, now: datetime) -> int:
    """Milliseconds since 1970, so that a later job's revision is the higher one."""
    return max(previous + 1, int(now.timestamp() * 1000))
