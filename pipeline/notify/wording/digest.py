"""The variables of text/digest.j2."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pipeline.core.commands import start_commands
from pipeline.core.model.alerts import Member
from pipeline.core.model.incidents import Expects
from pipeline.core.model.kinds import Kind
from pipeline.core.rules.restart import who_restarts
from pipeline.notify.wording.phrases import MAX_NAMES, Facts, Phrases, by_urgency, targets


def digest_facts(members: Sequence[Member], period: tuple[datetime, datetime], say: Phrases) -> Facts:
    preemptions = sorted((m for m in members if m.cause is Kind.PREEMPTED), key=lambda member: member.at)
    left_off, deleted, unknown = [], [], 0
    for member in {each.vm.path: each for each in preemptions}.values():
        policy = member.policy
        if member.followed_by is Kind.STARTED or (policy and who_restarts(policy) is Expects.MIG_REPAIR):
            continue
        if member.followed_by is Kind.DELETED or (policy and policy.deleted_when_preempted):
            deleted.append(member)
        elif policy:
            left_off.append(member)
        else:
            unknown += 1
    left_off = by_urgency(left_off)
    day = "%d %b" if period[1] - period[0] > timedelta(hours=12) else ""
    return {
        "start": say.clock(period[0], day),
        "end": say.clock(period[1], day) if day else f"{period[1].astimezone(say.zone):%H:%M %Z}",
        "left_off": say.listed(left_off),
        "deleted": say.listed(by_urgency(deleted)),
        "unknown_policy": unknown,
        "start_left_off": start_commands(targets(left_off[:MAX_NAMES])),
    }
