"""Where a zone's incidents are reported. Whoever was told of one is told how it ends."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.config.schema import Timing
from pipeline.core.model.alerts import GroupDown, Member, incident_member, raised
from pipeline.core.model.events import Severity
from pipeline.core.model.incidents import Incident
from pipeline.core.model.record import Record
from pipeline.core.state.machine import BACKSTOP
from pipeline.core.state.memory import Memory

# The tracker's shards release a backlog one by one. Late incidents wait this long for those of the others.
WAIT_FOR_SHARDS = timedelta(seconds=5)


class Reported(Record, frozen=True):
    """An incident has an alert of its own, a place in one storm, or both. Once it has either, it keeps it."""

    stored_as = "Told"

    incident: Incident
    own: tuple[Severity, ...] = ()  # the severities that its own alert has had
    own_revision: int = 0
    storm: str | None = None
    in_storm: tuple[Severity, ...] = ()  # the severities that it has had in the storm
    group: GroupDown | None = None


def store(memory: Memory, reported: Reported, now: datetime, timing: Timing) -> None:
    keep = BACKSTOP if reported.incident.open or reported.storm else timing.late_limit + WAIT_FOR_SHARDS
    memory.put(reported.incident.id, reported, now + keep, parent=reported.storm or "")


def member_of(incident: Incident, had: tuple[Severity, ...], *, late: bool) -> Member:
    member = incident_member(incident, had)
    # An incident that had ended before we read it should page nobody, unless data was lost.
    if late and member.over and not member.lost_data and member.severity is Severity.CRITICAL:
        return replace(member, severities=raised(had, Severity.WARNING))
    return member
