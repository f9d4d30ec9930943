"""The variables of text/notice.j2 and text/reminder.j2."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from operator import itemgetter

from pipeline.core.alerts.kinds.reminder import ReminderAlert
from pipeline.core.commands import drain_commands, early_maintenance_commands, resume_commands
from pipeline.core.model.alerts import Alert, Member
from pipeline.core.model.events import ONGOING, PENDING
from pipeline.core.model.policy import Policy
from pipeline.core.rules.local_ssd import holds_data, needs_backup
from pipeline.core.rules.overlap import most_at_once, overlaps_most, standing_windows
from pipeline.core.rules.restart import stays_off, stops_for_maintenance
from pipeline.core.text import first_few
from pipeline.notify.wording.phrases import Facts, Phrases, span, targets


def notice_facts(alert: Alert, vms: Sequence[Member], say: Phrases) -> Facts:
    standing = [(member, member.notice) for member in vms if member.notice and not member.over]
    dated = sorted(((n.window_start, n.window_end) for _, n in standing if n.window_start), key=itemgetter(0))
    windows = Counter((_to_the_minute(start), end and _to_the_minute(end)) for start, end in dated)
    stopping = [(_policy(member), notice) for member, notice in standing if _stops(member)]
    movable = [(m, n) for m, n in standing if n.can_reschedule and n.status == PENDING]
    next_up = [min(movable, key=lambda each: each[1].window_start or say.now)[0]] if movable else []
    # Slurm nodes are drained and maintained together. Anything else may be a replica, and goes alone.
    if next_up and drain_commands(targets(next_up)):
        next_up = [member for member, _ in movable if drain_commands(targets([member]))]
    paths = {member.vm.path for member in next_up}
    first = dated[0][0] if dated else None
    return _overlap(alert, vms[0]) | {
        "standing": say.listed([member for member, _ in standing]),
        "endings": dict(
            Counter(member.notice.status.lower() for member in vms if member.notice and member.over)
        ),
        "windows": [_window(*each, say) | {"vms": count} for each, count in windows.items()],
        "starts_in": re.sub("^1 d$", "24 h", span(first - say.now)) if first and first > say.now else None,
        "ongoing": sum(notice.status == ONGOING for _, notice in standing),
        "moved": any(member.moves for member, _ in standing),
        "unscheduled": any(notice.type == "UNSCHEDULED" for _, notice in standing),
        "reasons": first_few(sorted({reason for _, notice in standing for reason in notice.reasons})),
        "stopping": len(stopping),
        "stay_off": sum(stays_off(policy) for policy, _ in stopping),
        "ssd_at_risk": sum(needs_backup(policy, notice) for policy, notice in stopping),
        "ssd_in_place": sum(holds_data(p) and not needs_backup(p, notice) for p, notice in stopping),
        "unknown_policy": sum(member.policy is None for member, _ in standing),
        "back_up_first": any(needs_backup(_policy(m), n) for m, n in movable if m.vm.path in paths),
        "drain": drain_commands(targets(next_up)),
        "perform": early_maintenance_commands(targets(next_up)),
        "resume": resume_commands(targets(next_up)),
    }


def _overlap(alert: Alert, one: Member) -> Facts:
    """Counts all of the group's VMs, whoever hears of them."""
    meanwhile = alert.meanwhile if isinstance(alert, ReminderAlert) else ()
    members = [member for member in (*alert.members, *meanwhile) if not member.over]
    group, at_once = _policy(one).group, most_at_once(standing_windows(members))
    stopped_at_once = most_at_once(standing_windows(filter(_stops, members)))
    critical = bool(group and group.critical_at and stopped_at_once >= group.critical_at)
    worth_saying = group and (critical or overlaps_most(at_once, group.size))
    return {
        "overlap": {
            "vms": at_once,
            "size": group.size,
            "critical_at": group.critical_at if critical else None,
        }
        if group and worth_saying
        else None,
        # Older templates print this beside the size of the VM's MIG, so it is given for a MIG only.
        "at_once": at_once if group and worth_saying and group.by == "mig" else None,
        "other_zones": sum(member.vm.zone != one.vm.zone for member in members),
    }


def _policy(member: Member) -> Policy:
    return member.policy or member.vm.assumed_policy


def _stops(member: Member) -> bool:
    return stops_for_maintenance(_policy(member))


def _to_the_minute(time: datetime) -> datetime:
    return time.replace(second=0, microsecond=0)


def _window(start: datetime, end: datetime | None, say: Phrases) -> Facts:
    """`start` and `end` are in UTC whatever the config's zone, since templates write that after `start`."""
    day = "%a %d %b"
    in_utc = end and (f"{end:%H:%M} UTC" if end.date() == start.date() else f"{end:{day} %H:%M} UTC")
    lasts = span(end - start) if end else None
    return {"start": f"{start:{day} %H:%M}", "end": in_utc, "opens": say.clock(start, day), "lasts": lasts}
