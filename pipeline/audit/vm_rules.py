"""The rules for a VM. A setting that is Google's default, or that the VM cannot change, is no finding."""

from datetime import datetime, timedelta

from pipeline.audit.rule import Problem, Rule, mig_command, rule, scheduling_problem
from pipeline.core.commands import gcloud
from pipeline.core.model.events import Severity
from pipeline.core.model.incidents import LocalSsd
from pipeline.core.model.inventory import Instance
from pipeline.core.model.kinds import Kind
from pipeline.core.model.policy import Policy
from pipeline.core.rules.local_ssd import data_after, holds_data, recovery_time
from pipeline.core.rules.restart import restarts_automatically, stays_off, stops_for_maintenance
from pipeline.core.times import format_duration

VM_RULES: list[Rule[[Instance, datetime]]] = []

_LONG_RECOVERY = timedelta(hours=24)
_MIN_RECOVERY_IN_PLACE = timedelta(hours=4)
_LONGEST_SUSPENSION = timedelta(days=60)
_SUSPENSION_NOTICE = timedelta(days=10)


@rule(VM_RULES, "restart-off", Severity.CRITICAL)
def restart_off(instance: Instance, now: datetime) -> Problem | None:
    policy = instance.policy
    if policy.spot or not stays_off(policy):
        return None
    why = (
        "Automatic restart is off and no group repairs this VM, so after a host error it stays down "
        "until someone starts it."
    )
    if _loses_data(policy, Kind.HOST_ERROR):
        why += " Its Local SSD data is lost at once: Google tries to recover it only with automatic restart."
    return scheduling_problem(instance, why, "--restart-on-failure")


@rule(VM_RULES, "local-ssd-restart-off", Severity.WARNING)
def local_ssd_restart_off(instance: Instance, now: datetime) -> Problem | None:
    policy = instance.policy
    if policy.spot or restarts_automatically(policy) or stays_off(policy) or not holds_data(policy):
        return None
    why = (
        "Its group brings this VM back, but its Local SSD data is lost at once: Google tries to recover it "
        "only with automatic restart, which is off."
    )
    return scheduling_problem(instance, why, "--restart-on-failure")


@rule(VM_RULES, "local-ssd-terminate", Severity.CRITICAL)
def local_ssd_terminate(instance: Instance, now: datetime) -> Problem | None:
    if not (_stops_needlessly(instance) and _loses_data(instance.policy, Kind.TERMINATE)):
        return None
    why = "Host maintenance stops this VM and loses its Local SSD data. A live migration would keep both."
    return scheduling_problem(instance, why, "--maintenance-policy=MIGRATE")


@rule(VM_RULES, "terminate-could-migrate", Severity.WARNING)
def terminate_could_migrate(instance: Instance, now: datetime) -> Problem | None:
    if not _stops_needlessly(instance) or _loses_data(instance.policy, Kind.TERMINATE):
        return None
    why = "Host maintenance stops this VM, though it could be moved while it runs."
    return scheduling_problem(instance, why, "--maintenance-policy=MIGRATE")


@rule(VM_RULES, "ssd-recovery-zero", Severity.WARNING)
def ssd_recovery_zero(instance: Instance, now: datetime) -> Problem | None:
    policy = instance.policy
    if _chosen_recovery(policy) != timedelta(0) or not _loses_data(policy, Kind.HOST_ERROR):
        return None
    at_maintenance = stops_for_maintenance(policy) and _loses_data(policy, Kind.TERMINATE)
    why = (
        f"The Local SSD recovery timeout is 0, so a host error{' or maintenance' if at_maintenance else ''} "
        "loses the data with no attempt to save it."
    )
    return scheduling_problem(instance, why, _recommended_recovery_flag(instance.policy))


@rule(VM_RULES, "ssd-recovery-short", Severity.WARNING)
def ssd_recovery_short(instance: Instance, now: datetime) -> Problem | None:
    timeout = _chosen_recovery(instance.policy) and recovery_time(instance.policy, Kind.TERMINATE)
    if not (timeout and timeout < _MIN_RECOVERY_IN_PLACE):
        return None
    why = (
        "This VM waits on its host while maintenance runs, but only for its Local SSD recovery timeout of "
        f"{format_duration(timeout.total_seconds())}. If the work takes longer, it returns with blank disks."
    )
    return scheduling_problem(instance, why, _recommended_recovery_flag(instance.policy))


@rule(VM_RULES, "ssd-recovery-long", Severity.WARNING)
def ssd_recovery_long(instance: Instance, now: datetime) -> Problem | None:
    policy = instance.policy
    timeout = recovery_time(policy, Kind.HOST_ERROR)
    if not (timeout >= _LONG_RECOVERY and timeout > policy.default_ssd_recovery):
        return None
    why = (
        f"After a host error this VM may be away for {format_duration(timeout.total_seconds())} "
        "while Google tries to recover its Local SSDs."
    )
    return scheduling_problem(instance, why, _recommended_recovery_flag(policy))


@rule(VM_RULES, "suspension-expiring", Severity.WARNING)
def suspension_expiring(instance: Instance, now: datetime) -> Problem | None:
    vm, mig = instance.vm, instance.policy.mig
    if instance.status != "SUSPENDED" or not instance.last_suspended or instance.policy.gke:
        return None
    limit = instance.last_suspended + _LONGEST_SUSPENSION
    if limit - now > _SUSPENSION_NOTICE:
        return None
    why = (
        f"A suspension lasts 60 days at most, and this one reaches that on {limit:%Y-%m-%d}. "
        "Google then stops the VM, and its saved memory is lost."
    )
    if not mig:
        return Problem(why, gcloud("instances resume", [vm.name], zone=vm.zone, project=vm.project))
    if mig.regional and mig.even:
        why += (
            " A regional group cannot resume a named VM while its distribution is even, as it is by default."
            " If the VM's memory matters more than even zones, change that and run the audit again."
        )
        flags = ("--target-distribution-shape=balanced", "--instance-redistribution-type=none")
        return Problem(why, mig_command("update", vm.project, mig, *flags))
    # Resumed directly, the VM would be suspended again or recreated by its group.
    return Problem(why, mig_command("resume-instances", vm.project, mig, instances=vm.name))


@rule(VM_RULES, "sole-tenant", Severity.INFO)
def sole_tenant(instance: Instance, now: datetime) -> Problem | None:
    if not instance.sole_tenant:
        return None
    why = (
        "A sole-tenant VM gets no warning of maintenance from its metadata server, so hostwatch-agent "
        "cannot act ahead of it. No setting changes that: plan around the node group's maintenance window."
    )
    if stops_for_maintenance(instance.policy) and _loses_data(instance.policy, Kind.TERMINATE):
        why += " Maintenance stops this VM and loses its Local SSD data."
    columns = "--format=table(name,zone,maintenancePolicy,maintenanceWindow)"
    return Problem(why, gcloud("sole-tenancy node-groups list", flags=[columns], project=instance.vm.project))


def _stops_needlessly(instance: Instance) -> bool:
    """A sole-tenant VM is left out, since its node group may require TERMINATE."""
    policy = instance.policy
    return stops_for_maintenance(policy) and policy.can_migrate and not instance.sole_tenant


def _loses_data(policy: Policy, cause: Kind) -> bool:
    return data_after(policy, cause) is LocalSsd.LOST


def _chosen_recovery(policy: Policy) -> timedelta | None:
    """The Local SSD recovery timeout, if someone set it and it applies to the VM."""
    if policy.ssd_recovery_seconds is None or not policy.local_ssds or policy.spot:
        return None
    return policy.ssd_recovery


def _recommended_recovery_flag(policy: Policy) -> str:
    least = _MIN_RECOVERY_IN_PLACE if policy.restarts_in_place else timedelta(0)
    return f"--local-ssd-recovery-timeout={max(policy.default_ssd_recovery, least) // timedelta(hours=1)}"
