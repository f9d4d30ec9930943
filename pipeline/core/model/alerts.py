"""An alert before routing: every VM that it is about, whoever owns them."""

from collections.abc import Sequence
from datetime import datetime
from typing import ClassVar

from pipeline.core.model.events import Event, Notice, Severity, Vm, worst
from pipeline.core.model.incidents import EndReason, Incident, LocalSsd
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record, stable_id

# Data that is still at risk when its VM is back is in doubt, since nothing showed that it was kept.
_DATA_IS_SAFE = (None, LocalSsd.PROBABLY_KEPT)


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
    rebuilding: bool = False  # in a group's alert: it runs, but came back with blank Local SSDs

    @property
    def severity(self) -> Severity:
        return self.severities[-1]

    @property
    def planned(self) -> bool:
        return bool(self.incident and self.incident.planned)

    @property
    def lost_data(self) -> bool:
        return bool(self.incident and self.incident.local_ssd is LocalSsd.LOST)

    @property
    def alarms(self) -> int:
        """How many turns for the worse it has taken."""
        if not self.incident:
            return self.moves
        return self.incident.was_overdue + (self.incident.deadline is None) + self.lost_data


class GroupDown(Record, frozen=True):
    """How much of a VM's group is unavailable, in all its zones."""

    vms: int  # the VM itself is among them while it is down
    zones: int
    others: int = 0
    other_names: tuple[str, ...] = ()  # the first few, the longest down first
    critical_at: int | None = None  # set in the group's own alert
    size: int | None = None
    others_well: bool = False  # there are other members, and each is known to be running with its data
    left: tuple[str, ...] = ()  # the members that are not unavailable, if they are few and all seen running


class Alert(Record, frozen=True):
    """One revision of an alert. Each kind adds its own fields, and overrides what differs for it.

    The methods take `members` because a receiver is sent only the VMs that are routed to it.
    """

    kind: ClassVar[AlertKind]  # as it is published
    template: ClassVar[str]  # its file in templates/text
    updatable: ClassVar[bool] = True  # False: it is sent once, and never resolved
    planned: ClassVar[bool] = False

    id: str
    zone: str
    members: tuple[Member, ...]
    created_at: datetime
    revision: int = 0  # set as it is published

    @property
    def held_open(self) -> bool:
        """Whether it fires although all its members are over, since more are expected."""
        return False

    @property
    def firing(self) -> bool:
        return self.held_open or not all(member.over for member in self.members)

    def severity(self, members: Sequence[Member], firing: bool) -> Severity:
        return worst(*{member.severity for member in members})

    def alarms(self, members: Sequence[Member]) -> int:
        """Grows each time things get worse, so that the receiver is notified and not just sent an edit."""
        return sum(member.alarms for member in members) if self.updatable else 0

    def fingerprint(self, members: Sequence[Member], firing: bool) -> str:
        """Equal for two revisions when nothing has changed for the receiver of these members."""
        each = (
            (m.vm.path, m.over, m.severity, m.incident and m.incident.revision, m.notice) for m in members
        )
        return stable_id(*each, *self.other_news(firing))

    def other_news(self, firing: bool) -> tuple[object, ...]:
        """What is worth a message when it changes, even if no member has."""
        return ()

    def is_good_news(self, members: Sequence[Member]) -> bool:
        """Whether an ending may be called RESOLVED, and shown in green."""
        incidents = (each.incident for each in members)
        return all(each and each.is_back and each.local_ssd in _DATA_IS_SAFE for each in incidents)

    def ended_at(self, member: Member) -> datetime | None:
        return member.incident.ended_at if member.incident else None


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


def raised(had: tuple[Severity, ...], severity: Severity) -> tuple[Severity, ...]:
    """Adds a severity if it is worse than all so far."""
    return had if had and had[-1].rank >= severity.rank else (*had, severity)


def next_revision(previous: int, now: datetime) -> int:
    """Milliseconds since 1970, so that a later job's revision is the higher one."""
    return max(previous + 1, int(now.timestamp() * 1000))
