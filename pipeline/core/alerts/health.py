"""A group's health: the one count of its unavailable members, which every alert, row and metric uses.

A member is unavailable if it has an open incident, or `rules.availability` says so.
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from pipeline.core.model.alerts import GroupDown, Member, incident_member, next_revision
from pipeline.core.model.events import Severity, Vm
from pipeline.core.model.incidents import Incident
from pipeline.core.model.policy import Group, Policy
from pipeline.core.model.record import Record
from pipeline.core.rules.availability import MemberState, as_of
from pipeline.core.rules.groups import STAYS_A_MEMBER, group_id, label_of_group
from pipeline.core.state.machine import BACKSTOP, Question, Steps
from pipeline.core.state.memory import Memory

MAX_TO_NAME = 30  # with more unavailable they are only counted, so that a large storm stays fast
_A_MOMENT = timedelta(seconds=1)
_MAX_NAMES, _MAX_LEFT = 10, 3
_ABSENT, _UNSURE = "absent", "unsure"  # the parents of a `MemberState`


class RunningMembers(Question, frozen=True):
    """Answered as `Fleet.running` does."""

    project: str
    label: str
    value: str


class DownVm(Record, frozen=True):
    """Stored under its incident's id, and filed under its VM's path."""

    stored_as = "DownVm"

    incident: Incident


class Tally(Record, frozen=True):
    """Stored while any member is unavailable."""

    stored_as = "DownPerZone"

    counts: dict[str, int]  # by zone
    by_people: int = 0
    excused: int = 0  # planned stops that the group's rule leaves out
    group: Group | None = None
    off: int = 0  # those with no open incident

    @property
    def unavailable(self) -> int:
        return sum(self.counts.values())

    @property
    def down(self) -> int:
        return self.unavailable - self.off

    @property
    def by_google(self) -> int:
        return self.unavailable - self.by_people - self.excused

    @property
    def size(self) -> int | None:
        return max(self.group.size, self.unavailable) if self.group and self.group.size is not None else None

    def reaches(self, critical_at: int | None) -> bool:
        return critical_at is not None and self.unavailable - self.excused >= critical_at


class GroupHealth(Record, frozen=True):
    """A row of `group_health`. The last is stored for as long as it says that the group is at risk."""

    stored_as = "GroupHealth"

    group_id: str
    project: str
    name: str
    size: int | None
    critical_at: int | None
    unavailable: int
    down: int  # those of them with an open incident
    zones: tuple[str, ...]
    at_risk: bool  # Google has taken a member down, or the group's alert is still open
    critical: bool
    updated_at: datetime
    simulated: bool
    revision: int


class _Blame(Enum):
    GOOGLE = auto()
    PEOPLE = auto()
    EXCUSED = auto()


STORES: tuple[type[Record], ...] = (DownVm, MemberState, Tally, GroupHealth)
_NONE_DOWN = Tally({})


def tally(memory: Memory) -> Tally:
    return memory.get(Tally) or _NONE_DOWN


def note_group(memory: Memory, group: Group, now: datetime) -> None:
    """Its size changes, and with it a `critical_at` that is a share."""
    if (old := memory.get(Tally)) and old.group != group:
        memory.put("", replace(old, group=group), now + BACKSTOP)


@contextmanager
def counting(memory: Memory, path: str, now: datetime) -> Iterator[None]:
    """Every change to a member's records is made inside this, which keeps the tally right."""
    before = member_at(memory, path)
    yield
    after = member_at(memory, path)
    if (before and (before[1], _is_off(before[0]))) == (after and (after[1], _is_off(after[0]))):
        return
    old = tally(memory)
    counts, blames = dict(old.counts), {_Blame.PEOPLE: old.by_people, _Blame.EXCUSED: old.excused}
    group, off = old.group, old.off
    for found, change in ((before, -1), (after, 1)):
        if found:
            member, blame = found
            counts[member.vm.zone] = counts.get(member.vm.zone, 0) + change
            blames[blame] = blames.get(blame, 0) + change
            off += change * _is_off(member)
            group = group or (member.policy.group if member.policy else None)
    if counts := {zone: count for zone, count in counts.items() if count > 0}:
        memory.put(
            "", Tally(counts, blames[_Blame.PEOPLE], blames[_Blame.EXCUSED], group, off), now + BACKSTOP
        )
    else:
        memory.drop(Tally)


def _is_off(member: Member) -> bool:
    return not (member.incident and member.incident.open)


def store_state(memory: Memory, path: str, state: MemberState, now: datetime) -> None:
    """A state with nothing to say is kept too, so that an older entry that comes late cannot undo it."""
    state = as_of(state, now)
    ends = [each for each in (state.absence and state.absence.until, state.unsure_until) if each]
    parent = _ABSENT if state.unavailable else _UNSURE if state.unsure_until else ""
    memory.put(path, state, min(ends, default=state.at + STAYS_A_MEMBER), parent)


def absent_paths(memory: Memory) -> list[str]:
    return [path for path, _ in memory.all(MemberState, _ABSENT)]


def member_at(memory: Memory, path: str) -> tuple[Member, _Blame] | None:
    """None if it is available. A VM has two open incidents while an ending is still on its way."""
    if memory.count(DownVm, path):
        incident = max(
            (each.incident for _, each in memory.all(DownVm, path)), key=lambda each: each.started_at
        )
        member, by_google = incident_member(incident, (Severity.CRITICAL,)), True
    elif (state := memory.get(MemberState, path)) and (absence := state.unavailable):
        member, by_google = absence.member, absence.by_google
    else:
        return None
    group = member.policy and member.policy.group
    on_plan = member.planned and member.incident and not member.incident.needs_person
    if on_plan and group and not group.count_planned:
        return member, _Blame.EXCUSED
    return member, _Blame.GOOGLE if by_google else _Blame.PEOPLE


def unavailable(memory: Memory, *, excused: bool = True) -> list[Member]:
    """Those that have been so for longest come first."""
    paths = {each.incident.vm.path for _, each in memory.every(DownVm)}.union(absent_paths(memory))
    found = filter(None, (member_at(memory, path) for path in paths))
    members = (member for member, blame in found if excused or blame is not _Blame.EXCUSED)
    return sorted(members, key=lambda each: (each.at, each.vm.path))


def group_down(memory: Memory, vm: Vm, policy: Policy, group: Group) -> Generator[Record, Any, GroupDown]:
    """How the group stands, for an alert about `vm`."""
    counted = tally(memory)
    count, size = counted.unavailable, counted.size or group.size
    if count > MAX_TO_NAME:
        return GroupDown(count, len(counted.counts), others=count - 1, size=size)
    paths = [each.vm.path for each in unavailable(memory)] if count else []
    others = [path.rpartition("/")[2] for path in paths if path != vm.path]
    down = GroupDown(len(paths), len(counted.counts), len(others), tuple(others[:_MAX_NAMES]), size=size)
    if not (
        paths and size and (running := (yield RunningMembers(vm.project, *label_of_group(policy, group))))
    ):
        return down
    left = running.difference(paths)
    if not left or len(left) + len(paths) < size:
        return down
    unsure = any(path != vm.path for path, _ in memory.all(MemberState, _UNSURE))
    names = tuple(sorted(path.rpartition("/")[2] for path in left)) if len(left) <= _MAX_LEFT else ()
    return replace(down, size=len(left) + len(paths), others_well=not (others or unsure), left=names)


def report(memory: Memory, member: Member | None, now: datetime, *, critical: bool) -> Steps:
    """Gives a row if the health has changed. People's own stops alone give none."""
    last, counted = memory.get(GroupHealth), tally(memory)
    at_risk = critical or counted.unavailable > counted.by_people
    if not (at_risk or (last and last.at_risk)):
        return
    group = member.policy.group if member and member.policy else None
    if last:
        key, project, name = last.group_id, last.project, last.name
    elif member and group:
        key, project, name = group_id(member.vm, member.policy) or "", member.vm.project, group.name
    else:
        return
    group = counted.group or group
    row = GroupHealth(
        key,
        project,
        name,
        size=counted.size or (group.size if group else None),
        critical_at=group.critical_at if group else None,
        unavailable=counted.unavailable,
        down=counted.down,
        zones=tuple(sorted(counted.counts)),
        at_risk=at_risk,
        critical=critical,
        updated_at=last.updated_at if last else now,
        simulated=last.simulated if last else bool(member and member.simulated),
        revision=last.revision if last else 0,
    )
    if last and last.simulated and member and not member.simulated:
        yield replace(last, at_risk=False, critical=False, updated_at=now, revision=last.revision + 1)
        row = replace(row, simulated=False)  # a real failure has joined a drill
    if row != last:
        row = replace(row, updated_at=now, revision=next_revision(row.revision, now))
        # The last row is kept for a moment, so that one of the same instant gets a higher revision.
        memory.put("", row, now + (BACKSTOP if at_risk else _A_MOMENT))
        yield row
