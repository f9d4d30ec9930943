"""The variables that only text/group.j2 has: why each member is unavailable."""

from collections import defaultdict
from collections.abc import Sequence

from pipeline.core.alerts.kinds.group import GroupAlert
from pipeline.core.commands import inspect_commands, start_commands
from pipeline.core.model.alerts import Member
from pipeline.core.model.incidents import Expects
from pipeline.core.model.kinds import Kind
from pipeline.core.rules.restart import who_restarts
from pipeline.notify.wording.phrases import MAX_GROUPS, Facts, Phrases, first_to_start, targets


def group_facts(alert: GroupAlert, vms: Sequence[Member], say: Phrases) -> Facts:
    unavailable = [each for each in vms if each.vm.path in alert.unavailable]
    by_reason: defaultdict[str, list[Member]] = defaultdict(list)
    for member in unavailable:
        by_reason[_reason(member)].append(member)
    stuck = [each for each in unavailable if _is_stuck(each)]
    startable = [
        each for each in stuck if not (each.policy and who_restarts(each.policy) is Expects.MIG_REPAIR)
    ]
    others = [each for each in stuck if each not in startable or not start_commands(targets([each]))]
    back = [each for each in vms if each.vm.path in alert.back]
    return {
        "reasons": [say.listed(members) | {"reason": reason} for reason, members in by_reason.items()],
        "elsewhere": alert.group.vms - len(unavailable),
        "seen_back": say.listed(back),
        "not_seen_back": say.listed(
            [each for each in vms if each.vm.path not in alert.unavailable | alert.back]
        ),
        "start_off": start_commands(first_to_start(startable)),
        "inspect": inspect_commands(targets(others[:MAX_GROUPS])),
    }


def _reason(member: Member) -> str:
    incident = member.incident
    if member.rebuilding:
        return "rebuilding"
    if not (incident and incident.open):
        return member.cause.value
    if incident.start_error:
        return Kind.START_FAILED.value
    return "planned" if incident.planned else member.cause.value


def _is_stuck(member: Member) -> bool:
    if member.incident and member.incident.open:
        return member.incident.needs_person
    return not member.rebuilding and member.cause is not Kind.UNDER_REPAIR
