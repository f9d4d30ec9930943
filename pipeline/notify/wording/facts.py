"""The variables of the text/ templates. docs/reference.md lists them."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec

from pipeline.core.alerts.kinds.digest import DigestAlert
from pipeline.core.alerts.kinds.event import EventAlert
from pipeline.core.alerts.kinds.group import GroupAlert
from pipeline.core.alerts.kinds.incident import IncidentAlert
from pipeline.core.alerts.kinds.notice import NoticeAlert
from pipeline.core.alerts.kinds.planned import PlannedAlert
from pipeline.core.alerts.kinds.reminder import ReminderAlert
from pipeline.core.alerts.kinds.storm import StormAlert
from pipeline.core.commands import inspect_commands, start_commands
from pipeline.core.config.schema import Config
from pipeline.core.deliver.routing import RoutedAlert
from pipeline.core.model.alerts import Alert, GroupDown, Member
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import State
from pipeline.core.rules.groups import group_id
from pipeline.core.rules.local_ssd import holds_data
from pipeline.core.text import first_few
from pipeline.notify.wording.digest import digest_facts
from pipeline.notify.wording.group import group_facts
from pipeline.notify.wording.notice import notice_facts
from pipeline.notify.wording.phrases import MAX_GROUPS, Facts, Phrases, span, targets
from pipeline.notify.wording.storm import storm_facts
from pipeline.notify.wording.vm import vm_facts

_MAX_OTHERS = 3


def facts_of(copy: RoutedAlert, vms: Sequence[Member], config: Config, say: Phrases) -> Facts:
    """`vms` is `by_urgency(copy.members)`."""
    alert, groups = copy.alert, _groups(vms)
    facts = {
        "zone": alert.zone,
        "zones": first_few(sorted({member.vm.zone for member in vms}), 4),
        "resolved": copy.state is State.RESOLVED,
        "vm": vm_facts(vms[0], say),
        "vms": say.listed(vms),
        "projects": first_few(sorted({member.vm.project for member in vms})),
        "groups": groups,
        "group_name": groups[0]["name"] if groups and groups[0]["vms"] == len(vms) else None,
        "since": say.clock(say.since),
        "causes": {kind.value: count for kind, count in Counter(m.cause for m in copy.members).items()},
        "detail": vms[0].detail,
    }
    match alert:
        case IncidentAlert():
            return facts | {
                "group_down": alert.down_in_mig,
                "repeat_window": span(config.timing.repeat_window),
                "service": _service(vms[0], alert.group),
                "may_discard": alert.may_discard,
                "nothing_to_do": alert.nothing_to_do,
                "fell_with": first_few(alert.fell_with, 3),
                "host_failed_before": (before := alert.host_failed_before)
                and {"name": before.vm_name, "at": say.clock(before.at, "%d %b")},
            }
        case GroupAlert():
            service = {"service": _service(vms[0], alert.group)}
            return facts | storm_facts(copy, vms, say) | service | group_facts(alert, vms, say)
        case StormAlert() | PlannedAlert():
            return facts | storm_facts(copy, vms, say) | {"service": None}
        case DigestAlert():
            return facts | digest_facts(copy.members, alert.period, say)
        case NoticeAlert() | ReminderAlert():
            return facts | notice_facts(alert, vms, say)
        case EventAlert():
            return facts | _one_off_facts(vms[0])
    # A kind that needs no phrases of its own gets its record's fields.
    own = {key: getattr(alert, key) for key in alert.__struct_fields__ if key not in Alert.__struct_fields__}
    return facts | {"inspect": inspect_commands(targets(vms))} | dict(msgspec.to_builtins(own))


def _one_off_facts(member: Member) -> Facts:
    policy = member.policy
    deleted = member.cause is Kind.PREEMPTED and policy and policy.deleted_when_preempted
    return {
        "what": member.cause.label,
        "keeps_data": bool(policy and holds_data(policy)),
        "inspect": inspect_commands(targets([member])),
        "start": [] if deleted else start_commands(targets([member])),
    }


def _service(member: Member, down: GroupDown | None) -> Facts | None:
    """The VM's group, counted in all its zones."""
    group = member.policy.group if member.policy else None
    if not (group and down):
        return None
    named, size = down.other_names[:_MAX_OTHERS], down.size or group.size
    names = ", ".join(named) + (
        f" +{down.others - len(named):,} more" if 0 < len(named) < down.others else ""
    )
    return {
        "name": group.name,
        "by": group.by,
        "size": size if size and size >= down.vms else None,
        "critical_at": down.critical_at or group.critical_at,
        "down": down.vms,
        "zones": down.zones,
        "left": {"count": len(down.left), "names": ", ".join(down.left)},
        "others": {"count": down.others, "names": names},
    }


def _groups(vms: Sequence[Member]) -> list[Facts]:
    """The worst hit first. A MIG that is known only from a repair entry counts as a group too."""
    members: defaultdict[str | None, list[Member]] = defaultdict(list)
    for member in vms:
        members[group_id(member.vm, member.policy, member.mig)].append(member)
    members.pop(None, None)
    found = []
    namesakes = Counter(_group_name(each[0]) for each in members.values())
    for each in sorted(members.values(), key=lambda each: (each[0].vm.project, _group_name(each[0]))):
        name, size = _group_name(each[0]), max(map(_group_size, each))
        label = f"{each[0].vm.project}/{name}" if namesakes[name] > 1 else name
        found.append((label, len(each), size if size >= len(each) else None))
    found.sort(key=lambda each: (-(each[1] / each[2] if each[2] else 0), -each[1]))
    return [{"name": name, "vms": count, "size": size} for name, count, size in found[:MAX_GROUPS]]


def _group_name(member: Member) -> str:
    return member.policy.group.name if member.policy and member.policy.group else member.mig or ""


def _group_size(member: Member) -> int:
    group = member.policy and (member.policy.group or member.policy.mig)
    return (group and group.size) or 0
