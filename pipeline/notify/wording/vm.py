"""The `vm` variable of the text/ templates: one VM, and its incident if it has one."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from pipeline.core import commands
from pipeline.core.model.alerts import Member
from pipeline.core.model.policy import Mig
from pipeline.core.rules.hosts import can_report_host
from pipeline.core.rules.platform import Platform
from pipeline.core.rules.restart import stops_for_maintenance
from pipeline.core.text import first_few
from pipeline.core.times import format_duration
from pipeline.notify.wording.phrases import Facts, Phrases, span

_MAX_LABELS = 3
_TOOL_LABELS = ("goog-", "ghpc_")  # Google's products and its Cluster Toolkit add these


def vm_facts(member: Member, say: Phrases) -> Facts:
    now = say.now
    vm, policy, incident = member.vm, member.policy or member.vm.assumed_policy, member.incident
    facts = {
        "name": vm.name,
        "project": vm.project,
        "machine_type": policy.machine_type,
        "labels": policy.labels,
        "label_text": _label_text(policy.labels, say.label_keys),
        "policy_known": member.policy is not None,
        "migrates": not stops_for_maintenance(policy),
        "automatic_restart": policy.automatic_restart,
        "spot": policy.spot,
        "local_ssds": policy.local_ssds,
        "ssd_recovery": span(policy.ssd_recovery),
        "hung_for": span(policy.host_error_timeout),
        "physical_host": policy.physical_host,
        "can_report_host": can_report_host(policy),
        "long_repairs": policy.long_repairs,
        "mig": member.mig,
        "group": _group(policy.mig) if policy.mig else None,
        "cause": member.cause.value,
        "at": say.clock(member.at),
        "ago": span(now - member.at),
        "repairs": member.repairs,
        "unwatched": member.unwatched,
        "action": member.action,
        "stops_by": say.clock(member.stops_by),
        "time_left": span(member.stops_by - now) if member.stops_by and member.stops_by > now else None,
        **_commands(commands.target_of(vm, member.policy, member.mig)),
    }
    if incident:
        facts |= {
            "status": incident.status.value,
            "expects": incident.expects.value,
            "local_ssd": incident.local_ssd and incident.local_ssd.value,
            "deadline": say.by(incident.deadline),
            "deadline_passed": bool(incident.deadline and incident.deadline < now),
            "ssd_until": say.clock(incident.ssd_recovery_until or incident.started_at + policy.ssd_recovery),
            "recovers_ssd": incident.ssd_recovery_until is not None,
            "planned": incident.planned,
            "was_overdue": incident.was_overdue,
            "start_error": incident.start_error,
            "by_run_limit": incident.by_run_limit,
            "repaired_at": say.clock(incident.repaired_at),
            "ended_at": say.clock(incident.ended_at),
            "started_again_at": say.clock(incident.started_again_at),
            "end_reason": incident.end_reason and incident.end_reason.value,
            "downtime": None
            if incident.downtime_seconds is None
            else format_duration(incident.downtime_seconds),
            "seen_as": incident.seen_as,
            "same_host": bool(incident.same_host),
            "host_errors": incident.recent_host_errors,
        }
    return facts


def _label_text(labels: Mapping[str, str], config_keys: Sequence[str]) -> str:
    """Those that the config matches on come first. Those that tools add say nothing about the owner."""
    matched = sorted(key for key in labels if key in config_keys)
    others = sorted(key for key in labels if key not in config_keys and not key.startswith(_TOOL_LABELS))
    return first_few([f"{key}={labels[key]}" for key in (*matched, *others)], _MAX_LABELS, " ")


@lru_cache(maxsize=1024)  # an alert is worded again for each revision and receiver
def _commands(target: commands.Target) -> Facts:
    platform, describe = target.platform, commands.describe_command(target)
    start = commands.start_commands([target])
    gke = platform is Platform.GKE
    return {
        "platform": platform.value,
        "start_commands": start,
        "resume_commands": commands.resume_commands([target]),
        # Templates print `start` without a test, so a VM that gcloud must not start gets a harmless command.
        "start": start[0] if start else describe,
        "describe": describe,
        "list_group": describe if gke else commands.list_group_command(target),
        "discard": commands.discard_command(target),
    }


def _group(group: Mig) -> Facts:
    return {
        "size": group.size,
        "regional": group.regional,
        "repairs": group.repairs,
        "standby_mode": (group.standby_mode or "MANUAL").lower().replace("_", "-"),
        "stopped": group.standby_stopped,
        "suspended": group.standby_suspended,
    }
