"""The live fleet, on simulated time. Only the last tests use threads and sockets."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.core.errors import InputError
from pipeline.core.model.events import Vm
from pipeline.core.model.policy import Mig
from pipeline.core.model.status import VmStatus
from pipeline.sources.fleet import cache as fleet_cache
from pipeline.sources.fleet.compute_api import list_inventory
from pipeline.sources.fleet.live import GET_WAIT, LISTING_WAIT, LiveFleet
from tests.support.clock import SimulatedClock
from tests.support.compute_server import (
    API_OFF,
    FORBIDDEN,
    HANG_UP,
    QUOTA,
    UNAVAILABLE,
    ComputeServer,
    refusal,
)
from tests.support.emulator import wait_until
from tests.support.instances import (
    PROJECT,
    ZONE,
    instance,
    managed_group,
    slurm_node,
    upcoming_maintenance,
    vm_id,
)
from tests.support.memory_compute import MemoryCompute
from tests.support.needs import ROOT

GONE, UNREADABLE = VmStatus("GONE"), VmStatus("UNREADABLE")
START = datetime(2026, 3, 2, tzinfo=UTC)
RELIST = 361


def vm(name, project=PROJECT, zone=ZONE):
    return Vm(project, zone, name, vm_id(name))


@pytest.fixture
def clock():
    return SimulatedClock(START)


@pytest.fixture
def api(clock):
    return MemoryCompute(clock)


@pytest.fixture
def start(api, clock):
    def start(*projects, folder=None):
        fleet = LiveFleet(projects or [PROJECT], clock=clock, api=api.api(), folder=folder)
        clock.sleep(0.001)
        return fleet

    return start


@pytest.fixture
def server(monkeypatch):
    with ComputeServer() as server:
        monkeypatch.setenv(server.VARIABLE, server.url)
        yield server


def listed(fleet):
    [listing] = fleet.listings()
    return {each.vm.name: each for each in listing.vms}


def retired(fleet):
    return {name for name, each in listed(fleet).items() if each.status.retired}


def test_policy_has_the_group_and_counts_the_zone_across_projects(api, start):
    api.put(instance("web-1", group="web", local_ssds=2), instance("web-2", group="web", status="SUSPENDED"))
    api.put(managed_group("web", size=6, suspended=1, mode="SCALE_OUT_POOL"), instance("db", project="data"))
    fleet = start(PROJECT, "data")

    policy = fleet.policy(vm("web-1"))

    assert (policy.local_ssds, policy.zone_vms) == (2, 2)
    assert policy.mig == Mig("web", ZONE, 6, standby_mode="SCALE_OUT_POOL", standby_suspended=1)


def test_a_storm_of_5000_vms_costs_tens_of_calls(api, start, clock):
    names = [f"vm-{n}" for n in range(5000)]
    api.put(*(instance(name) for name in names))
    fleet = start()

    assert {fleet.policy(vm(name)).zone_vms for name in names} == {5000}
    assert len(api.calls) == 11
    api.put(*(instance(name, status="REPAIRING") for name in names[::2]))
    clock.sleep(31)

    assert [fleet.status_of(vm(name)).status for name in names] == ["REPAIRING", "RUNNING"] * 2500
    assert len(api.calls) == 11 + 10 + 11


def test_at_rest_a_project_costs_two_calls_in_six_minutes(api, start, clock):
    api.put(instance("db"))
    fleet = start()
    for _ in range(3600 // 15 - 1):
        clock.sleep(15)
        fleet.listings(), fleet.unreadable()

    assert len(api.calls) == 2 * 10


def test_a_project_is_listed_when_first_seen(api, start):
    api.put(instance("db", project="data"), instance("db-2", project="data"))

    assert start().policy(vm("db", "data")).zone_vms == 2


def test_a_new_vm_is_fetched_with_its_new_group(api, start, clock):
    fleet = start()
    clock.sleep(60)
    api.put(instance("web-1", group="web"), managed_group("web", size=4, repairs=False))

    group = fleet.policy(vm("web-1")).mig

    assert (group.size, group.repairs) == (4, False)


def test_many_new_vms_are_found_by_listing_again(api, start, clock):
    fleet = start()
    clock.sleep(31)
    api.put(*(instance(f"vm-{n}") for n in range(600)))

    assert all(fleet.policy(vm(f"vm-{n}")) for n in range(600))
    assert len(api.calls) == 2 + 10 + 3


def test_many_vms_made_just_after_a_listing_are_found_too(api, start, clock):
    fleet = start()
    clock.sleep(5)
    api.put(*(instance(f"vm-{n}") for n in range(600)))

    assert all(fleet.policy(vm(f"vm-{n}")) for n in range(600))
    assert len(api.calls) == 2 + 10 + 3


def test_vms_that_nobody_knows_cost_few_calls(api, start, clock):
    fleet = start()

    assert [fleet.policy(vm(f"vm-{n % 500}")) for n in range(1000)] == [None] * 1000
    assert len(api.calls) == 2 + 10 + 2


def test_a_deleted_vm_keeps_its_policy_for_a_week(api, start, clock):
    old = [instance("web-1", group="web", local_ssds=1, notice=upcoming_maintenance()), managed_group("web")]
    api.put(*old, instance("other"))
    fleet = start()
    api.delete(*old)
    clock.sleep(RELIST)

    policy = fleet.policy(vm("web-1"))
    assert (policy.local_ssds, policy.mig.size) == (1, 3)
    assert fleet.policy(Vm(PROJECT, ZONE, "web-1")) == policy
    assert fleet.status_of(vm("web-1")) == GONE
    assert fleet.policy(vm("other")).zone_vms == 1
    assert fleet.notices() == []
    clock.sleep(8 * 86_400)
    assert fleet.policy(vm("web-1")) is None


def test_only_so_many_deleted_vms_are_kept(api, start, clock, monkeypatch):
    monkeypatch.setattr(fleet_cache, "_MAX_DELETED", 5)
    fleet = start()
    for n in range(4):
        batch = [instance(f"vm-{n}-{m}", group=f"g-{n}") for m in range(5)] + [managed_group(f"g-{n}")]
        api.put(*batch)
        clock.sleep(RELIST)
        api.delete(*batch)
    clock.sleep(RELIST)
    clock.sleep(RELIST)

    assert fleet.policy(vm("vm-3-0"))
    assert fleet.policy(vm("vm-2-0")) is None
    assert not (fleet._cache._by_id or fleet._cache._migs or fleet._cache._counts.members)


def test_a_reused_name_does_not_lend_its_policy(api, start, clock):
    api.put(instance("db", id="1", local_ssds=4))
    fleet = start()
    api.put(instance("db", id="2"))

    assert fleet.policy(Vm(PROJECT, ZONE, "db", "2")).local_ssds == 0
    assert fleet.policy(Vm(PROJECT, ZONE, "db", "1")).local_ssds == 4
    assert fleet.policy(Vm(PROJECT, ZONE, "db", "3")) is None
    assert fleet.policy(Vm(PROJECT, ZONE, "db")).local_ssds == 0
    assert fleet.status_of(Vm(PROJECT, ZONE, "db", "1")).id == "2"


def test_a_renamed_vm_counts_once(api, start, clock):
    api.put(before := instance("old", id="7"))
    fleet = start()
    api.delete(before)
    api.put(instance("new", id="7"))
    clock.sleep(RELIST)

    assert fleet.policy(Vm(PROJECT, ZONE, "new", "7")).zone_vms == 1


def test_a_status_is_at_most_30_seconds_old(api, start, clock):
    api.put(instance("db", status="REPAIRING"))
    fleet = start()
    assert fleet.status_of(vm("db")).status == "REPAIRING"
    api.put(back := instance("db", lastStartTimestamp="2026-03-01T04:00:00.000-08:00"))
    clock.sleep(31)

    assert fleet.status_of(vm("db")) == VmStatus("RUNNING", vm_id("db"), datetime(2026, 3, 1, 12, tzinfo=UTC))

    api.delete(back)
    clock.sleep(31)
    assert fleet.status_of(vm("db")) == GONE


def test_a_stale_status_is_never_given(api, start, clock):
    api.put(instance("db"))
    fleet = start()
    api.fail(UNAVAILABLE)
    clock.sleep(31)

    assert fleet.status_of(vm("db")) == UNREADABLE
    assert fleet.policy(vm("db"))


def test_vms_of_an_unreachable_zone_are_not_gone(api, start, clock):
    api.put(instance("db"))
    fleet = start()
    api.unreachable = [ZONE]
    clock.sleep(RELIST)

    assert fleet.status_of(vm("db")) == UNREADABLE
    assert fleet.status_of(vm("unlisted")) == UNREADABLE
    assert fleet.policy(vm("db")).zone_vms == 1
    assert [(each.complete, each.vms) for each in fleet.listings()] == [(False, ())]


def test_a_missing_project_says_nothing_about_its_vms(api, start, caplog):
    assert start().status_of(vm("db", "typo")) is None
    assert "project typo: no such project" in caplog.text


def test_a_vm_that_cannot_be_read_is_not_gone_and_spares_the_rest(api, start):
    api.put(instance("odd", lastStartTimestamp="soon"), instance("db"))
    fleet = start()

    assert fleet.status_of(vm("odd")) == UNREADABLE
    assert fleet.policy(vm("db"))
    assert not fleet.listings()[0].complete


def test_a_hung_api_is_waited_for_once(api, start, clock):
    api.put(instance("db", project="p-1"))
    api.hold()
    fleet = start()

    for n in range(300):
        clock.sleep(1)
        assert fleet.policy(vm(f"vm-{n}", f"p-{n % 3}")) is None
        assert fleet.status_of(vm(f"vm-{n}", f"p-{n % 3}")) is None
    assert fleet.notices() == []
    assert clock.elapsed - 300 == pytest.approx(LISTING_WAIT + GET_WAIT, abs=0.01)

    api.recover()
    clock.sleep(60)
    assert fleet.policy(vm("db", "p-1"))


def test_an_outage_is_not_waited_for_in_each_project(api, start, clock):
    api.fail(UNAVAILABLE)
    fleet = start()

    assert not any(fleet.policy(vm("db", f"p-{n}")) for n in range(10))
    assert clock.elapsed <= LISTING_WAIT + GET_WAIT


def test_a_slow_listing_serves_its_first_pages_without_counts(api, start, clock):
    api.page_size = 2
    api.put(*(instance(f"vm-{n}", group="web") for n in range(5)))
    api.hold("pageToken")
    fleet = start()

    early = fleet.policy(vm("vm-0"))
    assert (early.zone_vms, early.mig) == (None, Mig("web", ZONE))
    assert fleet.policy(vm("vm-4"))
    assert fleet.listings() == []

    api.recover()
    clock.sleep(1)
    assert (fleet.policy(vm("vm-0")).zone_vms, fleet.policy(vm("vm-0")).mig.size) == (5, 5)
    assert fleet.listings()[0].asked_at == START


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (QUOTA, "a quota is used up"),
        (FORBIDDEN, "--role=roles/compute.viewer"),
        (refusal("ACCESS_TOKEN_SCOPE_INSUFFICIENT"), "--scopes=cloud-platform"),
        (API_OFF, "gcloud services enable compute.googleapis.com"),
        (UNAVAILABLE, "HTTP 503"),
        (HANG_UP, "no usable answer"),
        ((200, b"<html>proxy</html>"), "not Compute's JSON"),
        ((401, {}), "gcloud auth application-default login"),
    ],
)
def test_a_failing_api_is_logged_once_called_little_and_tried_again(api, start, clock, caplog, failure, said):
    api.put(instance("db"))
    api.fail(failure)
    fleet = start()

    assert not any(fleet.policy(vm(f"vm-{n}")) for n in range(500))
    clock.sleep(20)
    [record] = caplog.records
    assert said in record.getMessage()
    assert said in fleet.unreadable()[PROJECT].reason
    assert len(api.calls) <= 9
    with pytest.raises(InputError, match=f"project {PROJECT}: .*{said}"):
        list_inventory([PROJECT], api.api())

    api.recover()
    clock.sleep(RELIST)
    api.put(instance("new"))
    assert fleet.policy(vm("db"))
    assert fleet.policy(vm("new"))
    assert fleet.unreadable() == {}


def test_a_vm_is_fetched_when_only_listing_is_refused(api, start):
    api.put(instance("web-1", group="web", gpus=1))
    api.fail(QUOTA, where="aggregated")

    policy = start().policy(vm("web-1"))

    assert (policy.gpus, policy.mig, policy.zone_vms) == (1, Mig("web", ZONE), None)


@pytest.mark.parametrize(
    "name", ["../../other", "a/b", "a?x=1", "a#", "a\n", "%2e%2e", "..", "", "é", "a" * 99]
)
def test_odd_names_reach_no_url(api, start, name):
    fleet = start()
    api.calls.clear()

    for odd in (Vm(name, ZONE, "db"), Vm(PROJECT, name, "db"), Vm(PROJECT, ZONE, name)):
        assert fleet.policy(odd) is None
        assert fleet.status_of(odd) is None
    assert api.calls == []


def test_notices_follow_the_listings_with_no_look_up_to_prompt_them(api, start, clock):
    api.put(instance("gpu-1", notice=upcoming_maintenance()))
    fleet = start()
    assert [(found, notice.status) for found, notice in fleet.notices()] == [(vm("gpu-1"), "PENDING")]

    api.put(instance("gpu-1", notice=upcoming_maintenance(maintenanceStatus="ONGOING")))
    clock.sleep(RELIST)

    assert [notice.status for _, notice in fleet.notices()] == ["ONGOING"]


def test_an_inventory_is_listed_page_by_page_through_passing_errors(api):
    api.page_size = 2
    api.put(*(instance(f"vm-{n}", group="web") for n in range(5)), managed_group("web", size=5))
    api.put(instance("db", project="data"))
    api.fail(QUOTA, times=2, where="pageToken")

    inventory = list_inventory([PROJECT, "data", PROJECT], api.api())

    assert (len(inventory.instances), len(inventory.groups)) == (6, 1)
    assert inventory.policy(vm("vm-4")).zone_vms == 6
    assert b"metadata-secret" not in pickle.dumps(inventory.instances)


def test_an_inventory_is_never_partial(api):
    api.unreachable = [ZONE]
    with pytest.raises(InputError, match=f"cannot be reached.*{ZONE}"):
        list_inventory([PROJECT], api.api())


def test_a_page_that_repeats_ends_the_listing(api):
    api.fail((200, {"nextPageToken": "again"}))
    with pytest.raises(InputError, match="same page twice"):
        list_inventory([PROJECT], api.api())


@pytest.mark.parametrize("project", ["My Project", "a/b", "123456"])
def test_what_is_no_project_id_is_refused(api, project):
    for use in (list_inventory, LiveFleet):
        with pytest.raises(InputError, match="not a project ID"):
            use([project])


def test_calls_at_once_are_few_however_many_projects_hang(api, start, clock):
    api.hold()
    fleet = start()
    for n in range(200):
        fleet.status_of(vm("db", f"p-{n}"))
    clock.sleep(1)

    assert 4 < len(api.calls) <= 13


def test_closing_ends_the_calls_and_keeps_the_cache(api, start, clock):
    api.put(instance("db"))
    fleet = start()

    fleet.close()
    clock.sleep(RELIST)

    assert fleet.policy(vm("db"))
    assert fleet.status_of(vm("new", "other")) is None
    assert len(api.calls) == 2


def test_closing_frees_a_look_up_and_drops_what_is_queued(api, start, clock, caplog):
    api.hold()
    fleet = start(*(f"p-{n}" for n in range(20)))
    answered = clock.start("look-up", lambda: fleet.policy(vm("db", "p-0")))
    clock.sleep(1)

    fleet.close()

    assert answered.wait(0.1)
    api.recover()
    clock.sleep(RELIST)
    assert (len(api.calls), caplog.records) == (4, [])


def test_a_vm_that_a_slow_listing_has_not_reached_is_fetched_before_it_is_overdue(api, start, clock):
    names = [f"vm-{n}" for n in range(70)]
    api.put(*map(instance, names))
    fleet = start()
    api.hold(r"instances\?")
    clock.sleep(31)

    assert [fleet.status_of(vm(name)).status for name in names] == ["RUNNING"] * 60 + ["UNREADABLE"] * 10


def test_the_host_is_the_one_from_before_the_failure(api, start, clock):
    api.put(instance("gpu-1", physical_host="/b1/s1/old"))
    fleet = start()
    failed, failed_again = START + timedelta(seconds=1), START + timedelta(seconds=2)
    api.put(instance("gpu-1", physical_host="/b1/s1/new"))
    clock.sleep(RELIST)
    now = clock.now()

    assert fleet.policy(vm("gpu-1")).physical_host is None
    assert fleet.host_left(vm("gpu-1"), START - timedelta(seconds=1)) is None
    assert fleet.host_left(vm("gpu-1"), now + timedelta(minutes=11)) is None
    assert [fleet.host_left(vm("gpu-1"), at) for at in (failed, failed, failed_again, now)] == [
        "/b1/s1/old",
        "/b1/s1/old",
        None,
        "/b1/s1/new",
    ]


def test_a_listing_says_where_each_vm_is_and_when_it_stopped(api, start):
    topology = {"cluster": "c", "block": "b", "subblock": "s", "host": "h"}
    api.put(instance("gpu-1", resourceStatus={"physicalHostTopology": topology}))
    api.put(instance("db", status="TERMINATED", lastStopTimestamp="2026-03-01T04:00:00.000-08:00"))
    vms = listed(start())

    at = vms["gpu-1"].policy
    assert (at.physical_cluster, at.block, at.sub_block, at.physical_host) == ("c", "/b", "/b/s", "/b/s/h")
    assert (vms["db"].policy.physical_host, vms["db"].policy.sub_block) == (None, None)
    assert vms["db"].status.last_stopped == datetime(2026, 3, 1, 12, tzinfo=UTC)


def test_a_vm_that_has_not_changed_is_the_same_object_in_the_next_listing(api, start, clock):
    api.put(instance("web-1", group="web"), managed_group("web"), instance("db"), gone := instance("old"))
    fleet = start()
    before = listed(fleet)
    api.put(instance("db", status="REPAIRING"))
    api.delete(gone)
    clock.sleep(RELIST)
    after = listed(fleet)

    assert after["web-1"] is before["web-1"]
    assert {name: each.status.status for name, each in after.items()} == {
        "web-1": "RUNNING",
        "db": "REPAIRING",
    }
    assert (fleet.listings()[0].asked_at, fleet.listings()[0].complete) == (
        START + timedelta(minutes=6),
        True,
    )


def member(name, status="RUNNING", day=None):
    stopped = {"lastStopTimestamp": f"2026-02-{day:02}T00:00:00Z"} if day else {}
    return instance(name, group="web", status=status, **stopped)


@pytest.mark.parametrize(
    ("group", "others", "expected"),
    [
        ({"size": 1, "stopped": 1}, [member("pool", "TERMINATED", 1)], {"pool"}),
        ({"size": 1, "suspended": 1}, [member("pool", "SUSPENDED")], {"pool"}),
        (
            {"size": 2, "stopped": 1},
            [member("a", "TERMINATED", 9), member("pool", "TERMINATED", 1)],
            {"pool"},
        ),
        ({"size": 1}, [member("scaled-in", "STOPPING")], {"scaled-in"}),
        ({"size": 2}, [member("failed", "TERMINATED", 9)], set()),
        ({"size": 1, "stopped": 1}, [member("failed", "REPAIRING")], set()),
    ],
)
def test_a_mig_retires_only_what_it_does_not_want_running(api, start, group, others, expected):
    api.put(member("web-1"), *others, managed_group("web", **group))
    assert retired(start()) == expected


def test_a_slurm_node_that_is_off_is_idle_unless_it_may_have_been_preempted(api, start):
    off = {"status": "TERMINATED"}
    api.put(slurm_node("idle", **off), slurm_node("busy"), slurm_node("broken", status="REPAIRING"))
    api.put(slurm_node("spot", scheduling={"provisioningModel": "SPOT"}, **off), instance("db", **off))
    api.put(slurm_node("controller", labels={"slurm_instance_role": "controller"}, **off))

    assert retired(start()) == {"idle"}


def test_policies_outlast_a_denial_and_a_restart_but_statuses_do_not(api, start, clock, tmp_path):
    api.put(instance("db", local_ssds=2, labels={"cluster": "pg"}, group="pg", physical_host="/b/s/h"))
    api.put(managed_group("pg", size=3))
    first = start(folder=tmp_path / "fleet")
    policy = first.policy(vm("db"))
    api.fail(FORBIDDEN)
    clock.sleep(3600)

    assert first.policy(vm("db")) == policy
    assert first.unreadable()[PROJECT].since == START + timedelta(minutes=6)
    first.close()
    second = start(folder=tmp_path / "fleet")

    assert second.policy(vm("db")) == policy
    assert second.count(PROJECT, "cluster", "pg") == 1
    assert (second.status_of(vm("db")), second.listings()) == (UNREADABLE, [])
    assert list(second.unreadable()) == [PROJECT]


def test_a_vm_deleted_during_a_restart_keeps_its_policy_and_is_not_listed(api, start, tmp_path):
    api.put(db := instance("db", local_ssds=2))
    start(folder=tmp_path).close()
    api.delete(db)
    fleet = start(folder=tmp_path)

    assert (fleet.policy(vm("db")).local_ssds, fleet.status_of(vm("db")), listed(fleet)) == (2, GONE, {})


def test_policies_are_saved_only_when_they_change_and_a_damaged_file_is_replaced(api, start, clock, tmp_path):
    file = tmp_path / f"{PROJECT}.msgpack"
    file.write_bytes(b"\x00 cut off")
    api.put(instance("db"))
    start(folder=tmp_path)
    saved = file.read_bytes()
    clock.sleep(RELIST)
    assert file.read_bytes() == saved
    assert b"metadata-secret" not in saved

    api.put(instance("db", labels={"team": "payments"}))
    clock.sleep(RELIST)
    assert b"payments" in file.read_bytes()


def test_threads_share_one_listing_over_http(server):
    names = [f"vm-{n}" for n in range(600)]
    server.put(*map(instance, names))
    fleet = LiveFleet([PROJECT])
    wait_until(fleet.has_tried_all)

    with ThreadPoolExecutor(8) as pool:
        assert {policy.zone_vms for policy in pool.map(fleet.policy, map(vm, names))} == {600}
    fleet.close()
    assert len(server.calls) == 3


def test_missing_credentials_are_logged_and_never_raised(monkeypatch, caplog):
    monkeypatch.setenv(ComputeServer.VARIABLE, "https://127.0.0.1:9/compute/v1/")
    fleet = LiveFleet([])

    assert fleet.policy(vm("db")) is None
    assert wait_until(lambda: "gcloud auth application-default login" in caplog.text)
    fleet.close()


def test_a_hung_call_does_not_hold_up_the_exit(server):
    server.hold()
    script = f"from pipeline.sources.fleet.live import LiveFleet; f = LiveFleet([{PROJECT!r}]); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, cwd=ROOT, env=os.environ
    ) as process:
        wait_until(lambda: server.calls)
        process.communicate(b"\n", timeout=30)

    assert process.returncode == 0
