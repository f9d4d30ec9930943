"""The variables of the alerts about many incidents: text/storm.j2, planned.j2 and group.j2."""

from collections.abc import Sequence
from datetime import timedelta

from pipeline.core.alerts.kinds.planned import PlannedAlert
from pipeline.core.alerts.kinds.storm import StormAlert
from pipeline.core.commands import inspect_commands, resume_commands, start_commands
from pipeline.core.deliver.routing import RoutedAlert
from pipeline.core.model.alerts import Member
from pipeline.core.model.incidents import UNKNOWN_ENDS, EndReason, Expects, LocalSsd, Status
from pipeline.core.rules.hosts import shared_hardware
from pipeline.core.times import format_duration
from pipeline.notify.wording.phrases import (
    MAX_GROUPS,
    Facts,
    Phrases,
    by_urgency,
    first_to_start,
    targets,
)

_MAX_WAVES = 4
_WAVE = timedelta(minutes=10)


def storm_facts(copy: RoutedAlert, vms: Sequence[Member], say: Phrases) -> Facts:
    everyone = {member.vm.path for member in copy.alert.members}
    incidents = [(member, member.incident) for member in vms if member.incident]
    stuck = [member for member, incident in incidents if incident.needs_person]
    not_yet_due = [(member, each) for member, each in incidents if each.open and not each.needs_person]
    # A VM is expected back only if its policy says so, and no start has failed.
    waiting = [member for member, each in not_yet_due if each.policy and not each.start_error]
    in_doubt = [member for member, each in not_yet_due if not each.policy or each.start_error]
    failing = [(member, each.start_error) for member, each in incidents if each.open and each.start_error]
    back = [m for m, each in incidents if each.is_back]
    unconfirmed = [member for member, incident in incidents if incident.end_reason in UNKNOWN_ENDS]
    stopped = [
        m for m, each in incidents if each.end_reason is EndReason.STOPPED and not each.started_again_at
    ]
    to_start = [m for m, each in incidents if each.needs_person and each.expects is not Expects.MIG_REPAIR]
    # One look at a MIG shows all its VMs.
    to_inspect = {
        (m.vm.project, m.mig or m.vm.path): m
        for m in (*stuck, *unconfirmed)
        if m.mig or not start_commands(targets([m]))
    }
    zone_vms = max((m.policy.zone_vms or 0 for m in copy.alert.members if m.policy), default=0)
    downtimes = [m.incident.downtime_seconds or 0 for m in copy.members if m.incident]
    ssd_lost = [m for m in copy.members if m.incident and m.incident.local_ssd is LocalSsd.LOST]
    return {
        "silenced": copy.silenced,
        "catch_up": isinstance(copy.alert, StormAlert) and copy.alert.catch_up,
        "zone_total": len(everyone),
        "zone_vms": zone_vms if zone_vms >= len(everyone) else None,
        "down": len(stuck) + len(not_yet_due),
        "back": len(back),
        "merged": sum(incident.end_reason is EndReason.MERGED for _, incident in incidents),
        "need_person": say.listed(stuck),
        "overdue": sum(incident.status is Status.OVERDUE for _, incident in incidents),
        "waiting": _waves(waiting, say),
        "in_doubt": _waves(in_doubt, say),
        "start_failed": say.listed([member for member, _ in failing]),
        "start_error": failing[0][1] if failing else None,
        "stopped": say.listed(stopped),
        "unconfirmed": say.listed(unconfirmed),
        "ssd_at_risk": say.listed([m for m, each in incidents if each.local_ssd is LocalSsd.AT_RISK]),
        "ssd_lost": say.listed(by_urgency(ssd_lost)),
        "unknown_policy": sum(member.policy is None for member in vms),
        "longest": format_duration(max(downtimes)) if any(downtimes) else None,
        "to_come": copy.alert.to_come if isinstance(copy.alert, PlannedAlert) else 0,
        "hardware": (shared := shared_hardware(vms)) and shared._asdict(),
        "now": say.clock(say.now),
        "start": start_commands(first_to_start(to_start)),
        "start_stopped": start_commands(first_to_start(stopped)),
        "list_groups": inspect_commands(targets(list(to_inspect.values())[:MAX_GROUPS])),
        "resume": resume_commands(targets(back)),
    }


def _waves(waiting: Sequence[Member], say: Phrases) -> list[Facts]:
    """VMs whose deadlines are close share the latest of them. The last wave takes all that are left."""
    left = [(each, each.incident.deadline) for each in waiting if each.incident and each.incident.deadline]
    waves: list[Facts] = []
    while left:
        deadlines = [deadline for _, deadline in left]
        reach = max(deadlines) if len(waves) == _MAX_WAVES - 1 else min(deadlines) + _WAVE
        last = max(deadline for deadline in deadlines if deadline <= reach)
        wave = [member for member, deadline in left if deadline <= last]
        waves.append(say.listed(wave) | {"deadline": say.by(last)})
        left = [(member, deadline) for member, deadline in left if deadline > last]
    return waves
