import re
from datetime import UTC, datetime

import pytest

from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.core.model.policy import GkeNode, Mig, Policy
from pipeline.core.rules.platform import platform_of
from pipeline.sources.fleet.fields import BadResource
from pipeline.sources.fleet.instances import parse_group, parse_instance
from tests.support.instances import (
    PROJECT,
    ZONE,
    gke_node,
    instance,
    managed_group,
    upcoming_maintenance,
    vm_id,
)

UNSET = {"automaticRestart": None, "onHostMaintenance": None}


def policy(**fields):
    return parse_instance(instance("db", **fields)).policy


def test_a_plain_vm():
    assert parse_instance(instance("db", labels={"team": "db"}, scheduling=UNSET)) == Instance(
        Vm(PROJECT, ZONE, "db", vm_id("db")),
        Policy(machine_type="n2-standard-4", labels={"team": "db"}),
        "RUNNING",
        last_started=datetime(2026, 1, 5, 9, 0, 30, tzinfo=UTC),
        memory_gb=16,
        created=datetime(2026, 1, 5, 9, tzinfo=UTC),
    )


@pytest.mark.parametrize(
    "mark", [{"provisioningModel": "SPOT"}, {"preemptible": True, "provisioningModel": None}]
)
def test_spot_defaults_to_no_restart_and_no_migration(mark):
    spot = policy(scheduling=UNSET | mark)

    assert (spot.spot, spot.automatic_restart, spot.on_host_maintenance) == (True, False, "TERMINATE")


@pytest.mark.parametrize(
    ("wire", "meant"), [(False, False), ("false", False), ("False", False), ("true", True)]
)
def test_a_boolean_may_be_text(wire, meant):
    assert policy(scheduling={"automaticRestart": wire}).automatic_restart is meant


@pytest.mark.parametrize(
    ("wire", "seconds"), [({"seconds": "7200", "nanos": 0}, 7200), ({}, 0), (None, None)]
)
def test_local_ssds_and_their_recovery_timeout(wire, seconds):
    found = policy(local_ssds=4, scheduling={"localSsdRecoveryTimeout": wire})

    assert (found.local_ssds, found.local_ssd_gib, found.ssd_recovery_seconds) == (4, 1500, seconds)


@pytest.mark.parametrize(
    ("machine_type", "attached", "gpus", "memory"),
    [
        ("n1-highmem-32", 2, 2, 208),
        ("a3-highgpu-8g", 0, 8, None),
        ("a3-ultragpu-8g-nolssd", 0, 8, None),
        ("ct5lp-hightpu-4t", 0, 4, None),
        ("g2-standard-8", 0, 1, 32),
        ("g1-small", 0, 0, 1.7),
        ("n2-custom-8-307200-ext", 0, 0, 300),
        ("custom-2-4096", 0, 0, 4),
        ("e2-custom-medium-4096", 0, 0, 4),
        ("c3-highmem-192-metal", 0, 0, 1536),
        ("n2-highcpu-96", 0, 0, 96),
        ("q9-novel-4", 0, 0, None),
    ],
)
def test_what_the_machine_type_says(machine_type, attached, gpus, memory):
    found = parse_instance(instance("db", machine_type=machine_type, gpus=attached))

    assert (found.policy.gpus, found.memory_gb) == (gpus, memory)


@pytest.mark.parametrize(
    ("machine_type", "config", "confidential", "pinned"),
    [
        ("n2d-standard-2", {"enableConfidentialCompute": True}, True, False),
        ("n2d-standard-2", {"confidentialInstanceType": "SEV_SNP"}, True, True),
        ("c2d-standard-2", {"confidentialInstanceType": "SEV"}, True, True),
        ("n2-standard-2", {"enableConfidentialCompute": False}, False, False),
    ],
)
def test_which_confidential_vms_can_migrate(machine_type, config, confidential, pinned):
    found = parse_instance(instance("db", machine_type=machine_type, confidentialInstanceConfig=config))

    assert (found.confidential, found.policy.pinned_to_host) == (confidential, pinned)


def test_rdma_sole_tenancy_and_supplied_keys():
    def with_key(key):
        return parse_instance(instance("db", disks=[{"diskEncryptionKey": key}])).csek

    assert policy(networkInterfaces=[{"nicType": "GVNIC"}, {"nicType": "IRDMA"}]).pinned_to_host
    assert parse_instance(instance("db", scheduling={"nodeAffinities": [{"key": "k"}]})).sole_tenant
    assert (with_key({"sha256": "a"}), with_key({"kmsKeyName": "k", "sha256": "a"})) == (True, False)


@pytest.mark.parametrize(
    ("value", "group"),
    [
        ("projects/1/regions/us-central1/instanceGroupManagers/web", Mig("web", "us-central1")),
        ("projects/1/zones/us-central1-a/instanceGroupManagers/web/../x", None),
        ("projects/1/zones/us-central1-a/instanceGroupManagers/web\n", None),
        ("terraform", None),
        (None, None),
    ],
)
def test_only_a_well_formed_created_by_names_a_group(value, group):
    assert policy(metadata={"items": [{"key": "created-by", "value": value}]}).mig == group


def test_a_notice():
    wire = upcoming_maintenance(canReschedule="false", maintenanceReasons=["FAILURE_GPU"])
    start, end = datetime(2026, 3, 9, 8, tzinfo=UTC), datetime(2026, 3, 9, 12, tzinfo=UTC)

    assert parse_instance(instance("db", notice=wire)).notice == Notice(
        "PENDING", "SCHEDULED", False, start, end, ("FAILURE_GPU",)
    )
    for none in ({}, {"type": "NONE"}):
        assert parse_instance(instance("db", resourceStatus={"upcomingMaintenance": none})).notice is None


def test_a_keyword_may_be_typed_loosely():
    assert policy(scheduling={"onHostMaintenance": " terminate "}).on_host_maintenance == "TERMINATE"
    assert parse_instance(instance("db", status="Suspended ")).at_rest


def test_a_group():
    wire = managed_group(
        "web",
        location="us-central1",
        size=6,
        stopped=1,
        suspended=2,
        repairs=False,
        standbyPolicy={"mode": "SCALE_OUT_POOL", "initialDelaySec": 90},
        versions=[{}, {}],
    )

    assert parse_group(wire) == ManagedGroup(
        PROJECT, Mig("web", "us-central1", 6, False, "SCALE_OUT_POOL", 1, 2), 90, canary=True
    )


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"id": 1.8e19}, "id"),
        ({"id": "1.8E+19"}, "id"),
        ({"selfLink": "", "zone": ZONE, "machineType": "e2-micro"}, "project and zone"),
        ({"name": "db; reboot"}, "name"),
        ({"scheduling": {"automaticRestart": "maybe"}}, "automaticRestart"),
        ({"scheduling": {"localSsdRecoveryTimeout": {"seconds": "9" * 18}}}, "localSsdRecoveryTimeout"),
        ({"lastStartTimestamp": "0001-01-01T00:00:00+14:00"}, "lastStartTimestamp"),
        ({"lastStartTimestamp": "2026-01-01 09:00"}, "lastStartTimestamp"),
        ({"labels": {"team": "\ud800"}}, "Unicode"),
        ({"metadata": {"items": ["metadata-secret"]}}, "metadata"),
        ({"scheduling": None}, "`scheduling` is missing"),
        ({"scheduling": {"restart": False}}, "`scheduling` is missing"),
        ({"disks": None}, "`disks` is missing"),
        ({"disks": [{"deviceName": "local-ssd-0"}]}, "type` is missing"),
        ({"disks": [{"type": "LOCAL"}]}, "type` is none of"),
        ({"machineType": None}, "`machineType` is missing"),
        ({"status": None}, "`status` is missing"),
        ({"status": "121282975"}, "`status` is none of"),
        ({"scheduling": {"onHostMaintenance": "STOP"}}, "onHostMaintenance"),
        ({"scheduling": {"onHostMaintenance": 527617601}}, "onHostMaintenance"),
        ({"scheduling": {"provisioningModel": "CHEAP"}}, "provisioningModel"),
        ({"scheduling": {"localSsdRecoveryTimeout": {"hours": 2}}}, "localSsdRecoveryTimeout"),
        ({"upcomingMaintenance": {"windowStartTime": "Monday"}}, "windowStartTime"),
    ],
)
def test_a_bad_field_is_named_and_no_value_is_quoted(fields, said):
    with pytest.raises(BadResource, match=said) as raised:
        parse_instance(instance("db") | fields)
    assert "metadata-secret" not in str(raised.value)


@pytest.mark.parametrize("model", ["FLEX_START", "RESERVATION_BOUND"])
def test_a_vm_that_runs_on_booked_capacity_cannot_migrate(model):
    assert not parse_instance(instance("job-1", scheduling={"provisioningModel": model})).policy.can_migrate


def respelled(value, spell):
    if isinstance(value, dict):
        return {
            spell(key): item if key == "labels" else respelled(item, spell) for key, item in value.items()
        }
    return [respelled(item, spell) for item in value] if isinstance(value, list) else value


def as_to_dict_does(key):
    return "type_" if key == "type" else re.sub("[A-Z]", r"_\g<0>", key).lower()


@pytest.mark.parametrize("spell", [as_to_dict_does, lambda key: key[0].upper() + key[1:]])
def test_a_clients_own_spelling_gives_the_same_vm_and_group(spell):
    scheduling = {"automaticRestart": False, "localSsdRecoveryTimeout": {"seconds": "0"}}
    wire = instance(
        "db",
        local_ssds=2,
        gpus=1,
        group="web",
        labels={"machine_type": "big"},
        scheduling=scheduling,
        notice=upcoming_maintenance(),
    )
    group = managed_group("web", stopped=1, repairs=False)

    assert parse_instance(respelled(wire, spell)) == parse_instance(wire)
    assert parse_group(respelled(group, spell)) == parse_group(group)


def test_a_type_that_cannot_have_local_ssds_needs_no_disks():
    assert policy(machine_type="e2-medium", disks=None).local_ssds == 0


def test_an_unknown_action_on_failure_is_not_taken_for_a_repair():
    with pytest.raises(BadResource, match="defaultActionOnFailure"):
        parse_group(managed_group("web", instanceLifecyclePolicy={"defaultActionOnFailure": "DELETE"}))


def test_older_shapes_of_a_notice_keep_their_window():
    now = upcoming_maintenance()
    window = {"earliest": now["windowStartTime"], "latest": now["windowEndTime"]}
    older = {"type": "SCHEDULED", "canReschedule": True, "startTimeWindow": window}

    start, end = datetime(2026, 3, 9, 8, tzinfo=UTC), datetime(2026, 3, 9, 12, tzinfo=UTC)
    expected = Notice("PENDING", "SCHEDULED", True, start, end)
    for wire in (instance("db", notice=older), instance("db", upcomingMaintenance=now)):
        assert parse_instance(wire).notice == expected


def test_a_cancelled_notice_does_not_stand():
    wire = instance("db", notice=upcoming_maintenance(maintenanceStatus="CANCELLED"))

    assert parse_instance(wire).notice is None


@pytest.mark.parametrize("older", [False, True])
def test_a_gke_node_has_its_cluster_and_pool(older):
    found = parse_instance(gke_node("node-1", cluster="shop", pool="gpus", older=older))

    assert found.policy.gke == GkeNode("shop", "us-central1", "gpus")


def test_a_cluster_name_alone_makes_no_gke_node():
    assert policy(metadata={"items": [{"key": "cluster-name", "value": "spark"}]}).gke is None


def test_the_physical_host_is_kept_apart_from_the_policy():
    topology = {"physicalHostTopology": {"cluster": "c", "block": "b", "subblock": "s", "host": "h"}}
    found = parse_instance(instance("db", resourceStatus=topology))

    assert (found.physical_host, found.policy.physical_host) == ("/b/s/h", None)


@pytest.mark.parametrize(
    "shown",
    [
        {"physicalHost": "b/s/h"},
        {"physicalHost": "/b/s/h", "physicalHostTopology": None},
        {"physicalHostTopology": {"cluster": None, "block": "b", "subBlock": "s", "host": "h"}},
    ],
)
def test_one_host_has_one_name(shown):
    assert parse_instance(instance("db", resourceStatus=shown)).physical_host == "/b/s/h"


@pytest.mark.parametrize("status", ["TERMINATED", "STOPPED", "PROVISIONING"])
def test_a_vm_that_is_off_may_have_no_disks(status):
    assert policy(status=status, disks=None).local_ssds == 0


@pytest.mark.parametrize(
    ("labels", "platform"),
    [
        ({"slurm_cluster_name": "hpc", "slurm_instance_role": "compute"}, "slurm"),
        ({"slurm_nodeset": "a3"}, "slurm"),
        ({"slurm_cluster_name": "hpc", "slurm_instance_role": "controller"}, "compute"),
        ({"slurm_instance_role": "login", "slurm_nodeset": "a3"}, "compute"),
        ({"slurm_cluster_name": "hpc"}, "compute"),
    ],
)
def test_only_a_vm_that_runs_jobs_is_a_slurm_node(labels, platform):
    found = parse_instance(instance("hpc-0", labels=labels))
    assert platform_of(found.vm, found.policy) == platform


@pytest.mark.parametrize(("shape", "even"), [(None, True), ("EVEN", True), ("BALANCED", False)])
def test_a_regional_group_is_even_unless_it_says_otherwise(shape, even):
    wire = managed_group("web", location="us-central1", distributionPolicy={"targetShape": shape})

    assert parse_group(wire).mig.even is even
