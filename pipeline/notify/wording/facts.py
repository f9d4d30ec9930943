"""The variables of the text/ templates. docs/configuration.md lists them."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pipeline.core.commands import inspect_commands, start_commands
from pipeline.core.config.schema import Config
from pipeline.core.deliver.routing import RoutedAlert
from pipeline.core.model.alerts import GroupDown, Member
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind, State
from pipeline.core.text import first_few
from pipeline.notify.wording.digest import digest_facts
from pipeline.notify.wording.notice import notice_facts
from pipeline.notify.wording.phrases import MAX_GROUPS, Facts, Phrases, span, targets
from pipeline.notify.wording.storm import storm_facts
from pipeline.notify.wording.vm import vm_facts


def facts_of(copy: RoutedAlert, vms: Sequence[Member], config: Config) -> Facts:
    """`vms` is `by_urgency(copy.members)`."""
    alert, say = copy.alert, Phrases(copy, vms, config.label_keys)
    groups = _groups(vms)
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
    if alert.kind is AlertKind.INCIDENT:
        facts |= {
            "group_down": alert.group_down,
            "repeat_window": span(config.timing.repeat_window),
            "service": _service(vms[0], alert.group),
            "may_discard": not (alert.group and alert.group.others),
        }
    elif alert.kind in (AlertKind.STORM, AlertKind.GROUP):
        facts |= storm_facts(copy, vms, say) | {"service": _service(vms[0], alert.group)}
    elif alert.period:
        facts |= digest_facts(copy.members, alert.period, say)
    elif vms[0].notice:
        facts |= notice_facts(alert, vms, say)
    elif alert.kind is AlertKind.NOTICE:
        facts |= _one_off_facts(vms[0])
    else:
        facts |= {"inspect": inspect_commands(targets(vms))}
    return facts


def _one_off_facts(member: Member) -> Facts:
    policy = member.policy
    deleted = member.cause is Kind.PREEMPTED and policy and policy.deleted_when_preempted
    return {
        "what": member.cause.label,
        "keeps_data": bool(policy and policy.local_ssds and not policy.scratch_ssd),
        "inspect": inspect_commands(targets([member])),
        "start": [] if deleted else start_commands(targets([member])),
    }


def _service(member: Member, down: GroupDown | None) -> Facts | None:
    """The VM's group, counted in all its zones."""
    group = member.policy.group if member.policy else None
    if not (group and down):
        return None
    unnamed = down.others - len(down.other_names)
    names = ", ".join(down.other_names) + (f" +{unnamed:,} more" if unnamed and down.other_names else "")
    return {
        "name": group.name,
        "by": group.by,
        "size": group.size if group.size and group.size >= down.vms else None,
        "critical_at": down.critical_at or group.critical_at,
        "down": down.vms,
        "zones": down.zones,
        "others": {"count": down.others, "names": names},
    }


def _groups(vms: Sequence[Member]) -> list[Facts]:
    """The worst hit first. A MIG that is known only from a repair entry counts as a group too."""
    sizes: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for member in vms:
        policy = member.policy
        if policy and policy.group:
            sizes[member.vm.project, policy.group.name].append(policy.group.size or 0)
        elif member.mig:
            sizes[member.vm.project, member.mig].append((policy and policy.mig and policy.mig.size) or 0)
    found = []
    namesakes = Counter(name for _, name in sizes)
    for (project, name), each in sorted(sizes.items()):
        label = f"{project}/{name}" if namesakes[name] > 1 else name
        found.append((label, len(each), max(each) if max(each) >= len(each) else None))
    found.sort(key=lambda each: (-(each[1] / each[2] if each[2] else 0), -each[1]))
    return [{"name": name, "vms": count, "size": size} for name, count, size in found[:MAX_GROUPS]]
