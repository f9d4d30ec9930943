"""How one message orders and names its VMs, and writes its times."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any

from pipeline.core.commands import Target, target_of
from pipeline.core.deliver.routing import RoutedAlert
from pipeline.core.model.alerts import Member
from pipeline.core.model.kinds import Kind
from pipeline.core.rules.platform import Platform
from pipeline.core.times import format_duration

MAX_NAMES = 10
MAX_GROUPS = 3
_MAX_NODES = 64  # more names would not fit in a chat message
_DIGITS = re.compile(r"\d+")
Facts = dict[str, Any]


class Phrases:
    def __init__(
        self, copy: RoutedAlert, vms: Sequence[Member], label_keys: Sequence[str], zone: tzinfo
    ) -> None:
        self.label_keys = label_keys  # those that the config matches on
        self.zone = zone
        self.times: dict[str, datetime] = {}  # by how each was written
        self.now = copy.alert.created_at
        self.since = min(member.at for member in copy.members)
        # A bare time means today. After a dated one it would seem to be of that day, and a message that
        # waits for a silence to end may be read on any day.
        today = self.now.astimezone(zone).date()
        self._today = None if self.since.astimezone(zone).date() != today or copy.silenced_until else today
        self._namesakes = Counter(member.vm.name for member in vms)

    def clock(self, time: datetime | None, day: str = "") -> str | None:
        """`day` is the form of a date that is to be given even today."""
        if time is None:
            return None
        local = time.astimezone(self.zone)
        day = day or ("" if local.date() == self._today else "%d %b")
        said = f"{local.hour:02}:{local.minute:02} {local.tzname()}"
        said = f"{local:{day}} {said}" if day else said
        self.times[said] = time
        return said

    def by(self, deadline: datetime | None) -> str | None:
        """Rounded up, so that it promises no more than the deadline does."""
        return self.clock(deadline and deadline + timedelta(seconds=59, microseconds=999_999))

    def listed(self, members: Sequence[Member]) -> Facts:
        vms = [member.vm for member in members[:MAX_NAMES]]
        names = ", ".join(
            f"{vm.project}/{vm.name}" if self._namesakes[vm.name] > 1 else vm.name for vm in vms
        )
        more = f" +{len(members) - MAX_NAMES:,} more" if len(members) > MAX_NAMES else ""
        return {"count": len(members), "names": names + more}


def by_urgency(members: Sequence[Member]) -> list[Member]:
    """Each VM once, in its latest incident if it has several, those that need a person first."""
    if len(members) < 2:
        return list(members)
    with_incidents = sorted((each for each in members if each.incident), key=lambda each: each.at)
    latest = {each.vm.path: each for each in with_incidents}
    distinct: dict[str, Member] = {}
    for member in sorted(members, key=_urgency):
        path = member.vm.path
        if latest.get(path, member) is member:
            distinct.setdefault(path, member)
    return list(distinct.values())


def targets(members: Sequence[Member]) -> list[Target]:
    return [target_of(each.vm, each.policy, each.mig) for each in members]


def first_to_start(members: Sequence[Member]) -> list[Target]:
    """Slurm's nodes come in dozens, and a job needs them all."""
    first = targets(members[:_MAX_NODES])
    return first if all(each.platform is Platform.SLURM for each in first) else first[:MAX_NAMES]


@lru_cache(maxsize=256)
def span(duration: timedelta) -> str:
    return format_duration(max(duration.total_seconds(), 0))


@lru_cache(maxsize=1 << 16)
def _in_natural_order(name: str) -> str:
    """Sorts api-2 before api-10."""
    return _DIGITS.sub(lambda number: number[0].zfill(6), name)


def _urgency(member: Member) -> tuple[object, ...]:
    stuck = bool(member.incident and member.incident.needs_person)
    return (
        not stuck,
        member.over,
        -member.severities[-1].rank,
        member.cause is Kind.PREEMPTED,
        _in_natural_order(member.vm.name),
        member.vm.project,
        member.at,
    )
