from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.audit.findings import find
from pipeline.audit.mig_rules import MIG_RULES
from pipeline.audit.vm_rules import VM_RULES
from tests.support.instances import gke_node, instance, managed_group
from tests.support.needs import ROOT
from tests.support.timeline import fleet_of, log, replay

NOW = datetime(2026, 3, 1, tzinfo=UTC)
NO_RESTART = {"automaticRestart": False}
TERMINATE = {"onHostMaintenance": "TERMINATE"}
SPOT = {"provisioningModel": "SPOT"} | NO_RESTART | TERMINATE
SCALE_OUT = {"standbyPolicy": {"mode": "SCALE_OUT_POOL", "initialDelaySec": 60}}
SOLE_TENANT = {"nodeAffinities": [{"key": "workload"}]}
FLEX_START = {"provisioningModel": "FLEX_START"} | TERMINATE
IN_PLACE = "h4d-highmem-192-lssd"
CANARY = {"versions": [{"name": "stable"}, {"name": "canary"}]}


def vm(scheduling=None, **fields):
    return [instance("db-1", scheduling=scheduling, **fields)]


def ssd_vm(hours, scheduling=None, local_ssds=1, **fields):
    timeout = {"localSsdRecoveryTimeout": {"seconds": str(hours * 3600)}}
    return vm(timeout | (scheduling or {}), local_ssds=local_ssds, **fields)


def suspended(day, **fields):
    return vm(**{"status": "SUSPENDED", "lastSuspendedTimestamp": f"2026-01-{day}T00:00:00Z", **fields})


def group(member=None, **fields):
    return [managed_group("web", **fields), instance("web-1", group="web", **member or {})]


def audit(resources):
    fleet = fleet_of(resources)
    return find(fleet.instances, fleet.groups, NOW)


# For each rule: what it flags, and the nearest things that it must not.
CASES = {
    "restart-off": (
        [vm(NO_RESTART), vm(NO_RESTART, gpus=1), group({"scheduling": NO_RESTART}, repairs=False)],
        [
            vm({"automaticRestart": None}),
            vm(SPOT),
            vm(NO_RESTART | {"preemptible": True}),
            vm(NO_RESTART, group="web"),
        ],
    ),
    "local-ssd-restart-off": (
        [vm(NO_RESTART, group="web", local_ssds=1)],
        [vm(NO_RESTART, group="web"), vm(group="web", local_ssds=1), vm(SPOT, group="web", local_ssds=1)],
    ),
    "terminate-could-migrate": (
        [vm(TERMINATE)],
        [
            vm(),
            vm(SPOT),
            vm(gpus=1),
            vm(TERMINATE, machine_type="c3-standard-192-metal"),
            vm(TERMINATE, local_ssds=1),
            vm(TERMINATE | SOLE_TENANT),
        ],
    ),
    "local-ssd-terminate": (
        [vm(TERMINATE, local_ssds=2)],
        [
            vm(local_ssds=2),
            vm(gpus=1, local_ssds=2),
            vm(SPOT, local_ssds=2),
            vm(TERMINATE | SOLE_TENANT, local_ssds=2),
        ],
    ),
    "ssd-recovery-zero": (
        [ssd_vm(0)],
        [ssd_vm(1), vm(local_ssds=1), vm({"localSsdRecoveryTimeout": {"seconds": "0"}})],
    ),
    "ssd-recovery-short": (
        [ssd_vm(3, machine_type=IN_PLACE), ssd_vm(1, machine_type="z3-highmem-88", local_ssds=96)],
        [
            ssd_vm(4, machine_type=IN_PLACE),
            ssd_vm(0, machine_type=IN_PLACE),
            vm(machine_type=IN_PLACE, local_ssds=1),
            ssd_vm(1, machine_type="z3-highmem-88", local_ssds=48),  # 18,000 GiB, which still migrates
            ssd_vm(1, machine_type="c4-standard-288-lssd-metal"),
        ],
    ),
    "ssd-recovery-long": (
        [ssd_vm(24), ssd_vm(168)],
        [ssd_vm(23), ssd_vm(24, NO_RESTART), ssd_vm(168, machine_type="z3-highmem-192-metal")],
    ),
    "suspension-expiring": ([suspended("10")], [suspended("11"), suspended("01", status="RUNNING")]),
    "mig-repairs-off": (
        [group(repairs=False), [managed_group("web", repairs=False)]],
        [
            group(),
            group({"scheduling": FLEX_START}, repairs=False),
            [managed_group("web", repairs=False, size=0)],
        ],
    ),
    "standby-repairs-off": ([group(repairs=False, stopped=1)], [group(repairs=False), group(stopped=1)]),
    "standby-cannot-suspend": (
        [
            group(member, suspended=1)
            for member in (
                {"gpus": 1},
                {"machine_type": "c3-highcpu-96-metal"},
                {"confidentialInstanceConfig": {"enableConfidentialCompute": True}},
                {"disks": [{"diskEncryptionKey": {"sha256": "abc"}}]},
                {"machine_type": "n2-highmem-32"},
            )
        ],
        [
            group({"gpus": 1}, stopped=1),
            group({"machine_type": "n1-highmem-32"}, suspended=1),  # 208 GB exactly
            group({"gpus": 1, "project": "other-project"}, suspended=1),
        ],
    ),
    "standby-canary": (
        [group(stopped=1, **SCALE_OUT, **CANARY)],
        [group(stopped=1, **CANARY), group(**SCALE_OUT)],
    ),
    "standby-no-delay": (
        [group(stopped=1, mode="SCALE_OUT_POOL")],
        [group(stopped=1), group(stopped=1, **SCALE_OUT)],
    ),
    "standby-local-ssd": (
        [group({"local_ssds": 1}, stopped=1)],
        [group({"local_ssds": 1}), group(stopped=1)],
    ),
    "sole-tenant": ([vm(SOLE_TENANT)], [vm({"nodeAffinities": []})]),
}


@pytest.mark.parametrize("rule", [each.id for each in (*VM_RULES, *MIG_RULES)])
def test_rule_flags_its_cases_and_no_near_miss(rule):
    flagged, spared = (
        [rule in [each.rule for each in audit(case)] for case in cases] for cases in CASES[rule]
    )
    assert set(flagged) == {True}
    assert set(spared) == {False}


ZONE = "--zone us-central1-a --project shop-prod"
REGION = "--region us-central1 --project shop-prod"
REGIONAL = {"group": "db", "group_location": "us-central1"}


@pytest.mark.parametrize(
    ("resources", "fix"),
    [
        (vm(NO_RESTART), f"instances set-scheduling db-1 {ZONE} --restart-on-failure"),
        (
            ssd_vm(0, machine_type="z3-highmem-14"),
            f"instances set-scheduling db-1 {ZONE} --local-ssd-recovery-timeout=6",
        ),
        (
            ssd_vm(0, machine_type=IN_PLACE),
            f"instances set-scheduling db-1 {ZONE} --local-ssd-recovery-timeout=4",
        ),
        (
            vm(TERMINATE, **REGIONAL),
            f"instance-groups managed rolling-action start-update db {REGION}"
            " --version=template=NEW_TEMPLATE",
        ),
        (suspended("02"), f"instances resume db-1 {ZONE}"),
        (suspended("02", group="db"), f"instance-groups managed resume-instances db --instances db-1 {ZONE}"),
        (
            suspended("02", **REGIONAL),
            f"instance-groups managed update db {REGION}"
            " --target-distribution-shape=balanced --instance-redistribution-type=none",
        ),
        (
            [
                *suspended("02", **REGIONAL),
                managed_group("db", location="us-central1", distributionPolicy={"targetShape": "BALANCED"}),
            ],
            f"instance-groups managed resume-instances db --instances db-1 {REGION}",
        ),
        (
            group(
                {"gpus": 1, "group_location": "us-central1"}, location="us-central1", stopped=1, suspended=2
            ),
            f"instance-groups managed update web {REGION} --suspended-size=0 --stopped-size=3",
        ),
    ],
)
def test_the_fix_fits_the_vm(resources, fix):
    assert [each.fix for each in audit(resources)] == [f"gcloud compute {fix}"]


def test_a_member_of_a_group_gets_a_new_template_and_hears_what_the_rollout_costs():
    [finding] = audit(vm(TERMINATE, group="db", local_ssds=1))
    assert "Do not stop it" in finding.why
    assert "new instance template with --maintenance-policy=MIGRATE" in finding.why
    assert "the rollout replaces loses its Local SSD data" in finding.why


def test_what_gke_manages_is_not_flagged():
    [alone] = suspended("02", scheduling=NO_RESTART | TERMINATE, local_ssds=1, group="pool")
    node = gke_node("db-1", group="pool") | {key: alone[key] for key in alone if key != "metadata"}
    pool = managed_group("pool", repairs=False)
    assert len(audit([alone, pool])) == 4
    assert audit([node, pool]) == []


def test_restart_off_says_that_local_ssd_data_is_lost():
    [with_ssd], [without] = audit(vm(NO_RESTART, local_ssds=1)), audit(vm(NO_RESTART))
    assert "Local SSD data is lost at once" in with_ssd.why
    assert "Local SSD" not in without.why


def test_every_fix_with_a_size_of_zero_names_the_gcloud_that_it_needs():
    findings = audit(group({"gpus": 1, "local_ssds": 1}, suspended=1))
    assert [("-size=0" in each.fix, "gcloud 556" in each.why) for each in findings] == [(True, True)] * 2


@pytest.mark.parametrize("rule", [each.id for each in (*VM_RULES, *MIG_RULES)])
def test_the_manual_gives_each_rule_its_severity(rule):
    [severity] = {each.severity for each in audit(CASES[rule][0][0]) if each.rule == rule}
    assert f"| `{rule}` | {severity} |" in (ROOT / "docs/investigate.md").read_text()


@settings(max_examples=150)
@given(
    machine_type=st.sampled_from(
        ["n2-standard-8", IN_PLACE, "z3-highmem-176", "a3-highgpu-8g", "c3-standard-192-metal"]
    ),
    restart=st.booleans(),
    maintenance=st.sampled_from(["MIGRATE", "TERMINATE"]),
    hours=st.sampled_from([0, 1, 6, 48]),
    mig=st.sampled_from([None, "web"]),
    tenancy=st.sampled_from([{}, SOLE_TENANT]),
)
def test_the_audit_and_an_incident_agree_on_whether_data_is_lost(
    machine_type, restart, maintenance, hours, mig, tenancy
):
    scheduling = {"automaticRestart": restart, "onHostMaintenance": maintenance} | tenancy
    fleet = ssd_vm(hours, scheduling, machine_type=machine_type, group=mig, local_ssds=2)
    stops = fleet_of(fleet).instances[0].policy.on_host_maintenance == "TERMINATE"
    causes = ["hostError", *(["terminateOnHostMaintenance"] if stops else [])]
    incidents = [replay([log(0, cause, "db-1")], fleet, until=1).tables["incidents"][0] for cause in causes]
    said = " ".join(each.why.partition(" Do not stop")[0] for each in audit(fleet))
    audit_says_lost = any(
        words in said for words in ("data is lost", "loses its Local SSD data", "loses the data")
    )
    assert audit_says_lost == any(row["local_ssd"] == "lost" for row in incidents)
