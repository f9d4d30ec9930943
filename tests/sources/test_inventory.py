import gzip
import json
import pickle

import pytest
import yaml

from pipeline.core.errors import InputError
from pipeline.core.model.events import Vm
from pipeline.core.model.policy import Mig
from pipeline.sources.fleet.inventory import read_inventory
from tests.support.instances import (
    PROJECT,
    ZONE,
    aggregated,
    instance,
    managed_group,
    upcoming_maintenance,
    vm_id,
)
from tests.support.needs import sample

VMS = [
    instance("web-1", group="web", labels={"tier": "1", "live": "true", "team": "café"}),
    instance("web-2", group="web", status="REPAIRING"),
    instance("web-3", group="web", status="SUSPENDED"),
    instance("db", project="data", local_ssds=2, notice=upcoming_maintenance()),
    instance("far", zone="europe-west4-a"),
]
GROUP = managed_group("web", size=6, suspended=1)
LOG_ENTRY = {"insertId": "a", "logName": "b", "timestamp": "c"}


def vm(name, project=PROJECT):
    return Vm(project, ZONE, name, vm_id(name))


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def assets(resources, type_key="assetType"):
    return [{type_key: "compute.googleapis.com/Disk", "resource": {"data": {"name": "disk"}}}] + [
        {
            type_key: f"compute.googleapis.com/I{each['kind'].removeprefix('compute#i')}",
            "resource": {"data": {key: value for key, value in each.items() if key != "kind"}},
        }
        for each in resources
    ]


@pytest.fixture
def read(tmp_path):
    def read(*contents):
        paths = [tmp_path / f"inventory-{n}" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            text = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_inventory([str(path) for path in paths])

    return read


@pytest.mark.parametrize(
    "files",
    [
        [json.dumps(VMS, indent=2) + json.dumps([GROUP], indent=2)],
        [GROUP, *VMS],
        [lines([*VMS, GROUP])],
        [yaml.safe_dump_all(VMS, explicit_start=True), yaml.safe_dump(GROUP)],
        [yaml.safe_dump([*VMS, GROUP]).replace("'", "")],
        [gzip.compress(json.dumps([*VMS, GROUP], indent=4).replace("\n", "\r\n").encode("utf-16"))],
        [{"kind": "compute#instanceList", "items": VMS}, aggregated([GROUP], "instanceGroupManagers")],
        [aggregated(VMS), [GROUP], VMS, [], {"kind": "compute#instanceList"}],
        [lines(assets([*VMS, GROUP], "asset_type"))],
        [yaml.safe_dump_all(assets([*VMS, GROUP]), explicit_start=True)],
        [{"readTime": "2026-03-01T00:00:00Z", "assets": assets([*VMS, GROUP])}],
    ],
)
def test_every_form_gives_the_same_fleet(read, files):
    expected, found = read(VMS, [GROUP]), read(*files)

    assert len(found.instances) == 5
    assert sorted(found.instances, key=str) == sorted(expected.instances, key=str)
    assert (found.groups, found.remarks) == (expected.groups, [])


def test_a_policy_has_its_group_and_the_vms_meant_to_run_in_its_zone(read):
    policy = read(VMS, [GROUP]).policy(vm("web-1"))

    assert policy.mig == Mig("web", ZONE, 6, standby_mode="MANUAL", standby_suspended=1)
    assert policy.zone_vms == 3


def test_without_its_record_a_group_is_as_large_as_its_members_that_should_run(read):
    namesake = managed_group("web", project="data", size=50)

    assert read(VMS, [namesake]).policy(vm("web-1")).mig == Mig("web", ZONE, 2)


def test_a_reused_name_is_joined_by_id(read):
    old = instance("db", id="1", local_ssds=4)
    new = instance("db", id="2", creationTimestamp="2026-02-01T00:00:00Z")
    inventory = read([new], [old])

    assert inventory.policy(Vm(PROJECT, ZONE, "db", "1")).local_ssds == 4
    assert inventory.policy(Vm(PROJECT, ZONE, "db")).local_ssds == 0
    assert inventory.policy(Vm(PROJECT, ZONE, "db", "3")) is None
    assert [(each.vm.id, each.policy.zone_vms) for each in inventory.instances] == [("2", 1)]


def test_the_later_file_wins(read):
    assert read([instance("db")], [instance("db", gpus=1)]).policy(vm("db")).gpus == 1


def test_notices_are_listed_and_nothing_is_sighted(read):
    inventory = read(VMS)

    assert [(found, notice.type) for found, notice in inventory.notices()] == [
        (vm("db", "data"), "SCHEDULED")
    ]
    assert inventory.status_of(vm("web-1")) is None


def test_an_inventory_of_groups_alone_is_remarked(read):
    [remark] = read([GROUP], assets([])).remarks

    assert "holds no VMs" in remark


def test_it_survives_pickling(read):
    inventory = read(aggregated(VMS, nextPageToken="a"), [GROUP])

    copy = pickle.loads(pickle.dumps(inventory))

    assert (copy.instances, copy.groups) == (inventory.instances, inventory.groups)
    assert copy.policy(vm("db", "data")).local_ssds == 2
    assert "inventory-0: its last page has a nextPageToken" in copy.remarks[0]
    assert "metadata-secret" not in str(vars(copy))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("NAME  ZONE  STATUS\ndb  us-central1-a  RUNNING\n", "not JSON"),
        (json.dumps(VMS)[:-1], "cut off"),
        (lines(VMS)[:-9], "line 5 is cut off"),
        (yaml.safe_dump_all(VMS).rpartition("selfLink")[0], "cut off"),
        (yaml.safe_dump(GROUP).partition("standbyPolicy")[0], "cut off"),
        (json.dumps(VMS, ensure_ascii=False).encode("cp1252"), "item 1: a label is not UTF-8"),
        ([LOG_ENTRY], "a log export"),
        (lines([LOG_ENTRY] * 2), "a log export"),
        ([{"name": "db", "zone": ZONE}], "item 1 is not a whole VM"),
        ([VMS[0], VMS[1] | {"disks": 3}], r"item 2: .*disks"),
        ([{"assetType": "compute.googleapis.com/Instance"}], "--content-type=resource"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_whole_inventory_is_refused(read, content, said):
    with pytest.raises(InputError, match=f"inventory-0: .*{said}.*gcloud compute instances list"):
        read(content)


def test_real_inventories():
    small = read_inventory(
        [str(sample(f"inventory/{name}-aggregated.json")) for name in ("instances", "migs")]
    )
    policies = [each.policy for each in small.instances]
    nodes = [
        each.policy for each in read_inventory([str(sample("inventory/instances-gke-gpu.json"))]).instances
    ]

    assert (len(policies), sum(policy.spot for policy in policies)) == (5, 1)
    assert [(p.mig.size, p.mig.standby_mode) for p in policies if p.mig] == [(2, "MANUAL")] * 2
    assert len(nodes) == 9
    assert [(node.gpus, node.on_host_maintenance) for node in nodes if node.gpus] == [(1, "TERMINATE")]


def test_real_gke_nodes():
    names = ("instances-gke-gpu", "instance-gke-node")
    nodes = read_inventory([str(sample(f"inventory/{name}.json")) for name in names]).instances

    assert len(nodes) == 10
    assert all(each.policy.gke.pool in each.policy.mig.name for each in nodes)


def test_a_group_is_known_as_flex_start_by_its_members(read):
    member = instance("job-1", group="jobs", scheduling={"provisioningModel": "FLEX_START"})
    groups = read([*VMS, member], [GROUP, managed_group("jobs")]).groups

    assert {each.mig.name: each.flex_start for each in groups} == {"web": False, "jobs": True}
