import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.core.errors import InputError
from pipeline.core.model.events import Vm
from pipeline.core.model.fleet import VmStatus
from pipeline.core.model.policy import Mig
from pipeline.sources.fleet import cache as fleet_cache
from pipeline.sources.fleet import live as compute
from pipeline.sources.fleet.compute_api import ComputeApi
from pipeline.sources.fleet.live import LiveFleet, list_inventory
from tests.support.compute_server import API_OFF, FORBIDDEN, HANG_UP, QUOTA, UNAVAILABLE, ComputeServer
from tests.support.emulator import wait_until
from tests.support.instances import PROJECT, ZONE, instance, managed_group, upcoming_maintenance, vm_id
from tests.support.needs import ROOT

GONE = VmStatus("GONE")


def vm(name, project=PROJECT, zone=ZONE):
    return Vm(project, zone, name, vm_id(name))


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(ComputeApi._get_page.retry, "sleep", lambda _: None)
    # A busy machine must not look like a slow API.
    monkeypatch.setattr(compute, "LISTING_WAIT", 60)
    monkeypatch.setattr(compute, "GET_WAIT", 60)
    monkeypatch.setattr(compute, "_USUAL_GET_SECONDS", 60)
    with ComputeServer() as server:
        monkeypatch.setenv(server.VARIABLE, server.url)
        yield server


@pytest.fixture
def start(api, clock):
    fleets = []

    def start(*projects):
        fleets.append(LiveFleet(projects or [PROJECT], clock=clock))
        return fleets[-1]

    yield start
    api.recover()
    for fleet in fleets:
        fleet.close()
        settle(fleet)


@pytest.fixture
def waits(api, monkeypatch):
    """The waits that ran out."""
    monkeypatch.setattr(compute, "LISTING_WAIT", 0.2)
    monkeypatch.setattr(compute, "GET_WAIT", 0.2)
    ran_out, wait = [], compute._Call.wait

    def counted(call):
        had_time = call.wait_until > time.monotonic()
        if not (done := wait(call)) and had_time:
            ran_out.append(call)
        return done

    monkeypatch.setattr(compute._Call, "wait", counted)
    return ran_out


def settle(fleet):
    pools = (fleet._get_pool, fleet._zone_pool, fleet._project_pool)
    wait_until(lambda: not any(pool._threads for pool in pools))


def fleet_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("compute ")}


def relist(fleet, clock):
    settle(fleet)
    clock.now += compute.RELIST_SECONDS + 1
    fleet.notices()
    settle(fleet)


def test_policy_has_the_group_and_counts_the_zone_across_projects(api, start):
    api.put(instance("web-1", group="web", local_ssds=2), instance("web-2", group="web", status="SUSPENDED"))
    api.put(managed_group("web", size=6, suspended=1, mode="SCALE_OUT_POOL"), instance("db", project="data"))
    fleet = start(PROJECT, "data")
    settle(fleet)

    policy = fleet.policy(vm("web-1"))

    assert (policy.local_ssds, policy.zone_vms) == (2, 2)
    assert policy.mig == Mig("web", ZONE, 6, standby_mode="SCALE_OUT_POOL", standby_suspended=1)


def test_a_storm_of_10000_vms_costs_tens_of_calls(api, start, clock):
    names = [f"vm-{n}" for n in range(10_000)]
    api.put(*(instance(name) for name in names))
    fleet = start()

    with ThreadPoolExecutor(8) as pool:
        assert {policy.zone_vms for policy in pool.map(fleet.policy, map(vm, names))} == {10_000}
        assert len(api.calls) == 21
        api.put(*(instance(name, status="REPAIRING") for name in names[::2]))
        clock.now += 31
        statuses = [sighting.status for sighting in pool.map(fleet.status_of, map(vm, names))]

    assert statuses == ["REPAIRING", "RUNNING"] * 5000
    assert len(api.calls) == 21 + 10 + 20


def test_a_project_is_listed_when_first_seen(api, start):
    api.put(instance("db", project="data"), instance("db-2", project="data"))

    assert start().policy(vm("db", "data")).zone_vms == 2


def test_a_new_vm_is_fetched_with_its_new_group(api, start, clock):
    fleet = start()
    settle(fleet)
    clock.now += 60
    api.put(instance("web-1", group="web"), managed_group("web", size=4, repairs=False))

    group = fleet.policy(vm("web-1")).mig

    assert (group.size, group.repairs) == (4, False)


def test_many_new_vms_are_found_by_listing_their_zone(api, start):
    fleet = start()
    settle(fleet)
    api.put(*(instance(f"vm-{n}") for n in range(600)))

    assert all(fleet.policy(vm(f"vm-{n}")) for n in range(600))
    assert len(api.calls) == 2 + 10 + 2


def test_vms_that_nobody_knows_cost_few_calls(api, start):
    fleet = start()

    assert [fleet.policy(vm(f"vm-{n % 500}")) for n in range(1000)] == [None] * 1000
    assert len(api.calls) == 2 + 10 + 1


def test_a_deleted_vm_keeps_its_policy_for_a_week(api, start, clock):
    old = [instance("web-1", group="web", local_ssds=1, notice=upcoming_maintenance()), managed_group("web")]
    api.put(*old, instance("other"))
    fleet = start()
    settle(fleet)
    api.delete(*old)
    relist(fleet, clock)

    policy = fleet.policy(vm("web-1"))
    assert (policy.local_ssds, policy.mig.size) == (1, 3)
    assert fleet.policy(Vm(PROJECT, ZONE, "web-1")) == policy
    assert fleet.status_of(vm("web-1")) == GONE
    assert fleet.policy(vm("other")).zone_vms == 1
    assert fleet.notices() == []
    clock.now += 8 * 86_400
    assert fleet.policy(vm("web-1")) is None


def test_only_so_many_deleted_vms_are_kept(api, start, clock, monkeypatch):
    monkeypatch.setattr(fleet_cache, "_MAX_DELETED", 5)
    fleet = start()
    for n in range(4):
        batch = [instance(f"vm-{n}-{m}", group=f"g-{n}") for m in range(5)] + [managed_group(f"g-{n}")]
        api.put(*batch)
        relist(fleet, clock)
        api.delete(*batch)
    relist(fleet, clock)
    relist(fleet, clock)

    assert fleet.policy(vm("vm-3-0"))
    assert fleet.policy(vm("vm-2-0")) is None
    assert not (fleet._cache._by_id or fleet._cache._migs or fleet._cache._counts.members)


def test_a_reused_name_does_not_lend_its_policy(api, start, clock):
    api.put(instance("db", id="1", local_ssds=4))
    fleet = start()
    settle(fleet)
    api.put(instance("db", id="2"))

    assert fleet.policy(Vm(PROJECT, ZONE, "db", "2")).local_ssds == 0
    assert fleet.policy(Vm(PROJECT, ZONE, "db", "1")).local_ssds == 4
    assert fleet.policy(Vm(PROJECT, ZONE, "db", "3")) is None
    assert fleet.policy(Vm(PROJECT, ZONE, "db")).local_ssds == 0
    assert fleet.status_of(Vm(PROJECT, ZONE, "db", "1")).id == "2"


def test_a_renamed_vm_counts_once(api, start, clock):
    api.put(before := instance("old", id="7"))
    fleet = start()
    settle(fleet)
    api.delete(before)
    api.put(instance("new", id="7"))
    relist(fleet, clock)

    assert fleet.policy(Vm(PROJECT, ZONE, "new", "7")).zone_vms == 1


def test_a_sighting_is_at_most_30_seconds_old(api, start, clock):
    api.put(instance("db", status="REPAIRING"))
    fleet = start()
    assert fleet.status_of(vm("db")).status == "REPAIRING"
    api.put(back := instance("db", lastStartTimestamp="2026-03-01T04:00:00.000-08:00"))
    clock.now += 31

    assert fleet.status_of(vm("db")) == VmStatus("RUNNING", vm_id("db"), datetime(2026, 3, 1, 12, tzinfo=UTC))

    api.delete(back)
    clock.now += 31
    assert fleet.status_of(vm("db")) == GONE


def test_a_stale_sighting_is_never_given(api, start, clock):
    api.put(instance("db"))
    fleet = start()
    settle(fleet)
    api.fail(UNAVAILABLE)
    clock.now += 31

    assert fleet.status_of(vm("db")) is None
    assert fleet.policy(vm("db"))


def test_vms_of_an_unreachable_zone_are_not_gone(api, start, clock):
    api.put(instance("db"))
    fleet = start()
    settle(fleet)
    api.unreachable = [ZONE]
    relist(fleet, clock)

    assert fleet.status_of(vm("db")) is None
    assert fleet.status_of(vm("unlisted")) is None
    assert fleet.policy(vm("db")).zone_vms == 1


def test_a_missing_project_says_nothing_about_its_vms(api, start, caplog):
    assert start().status_of(vm("db", "typo")) is None
    assert "project typo: no such project" in caplog.text


def test_a_vm_that_cannot_be_read_is_not_gone_and_spares_the_rest(api, start):
    api.put(instance("odd", lastStartTimestamp="soon"), instance("db"))
    fleet = start()

    assert fleet.status_of(vm("odd")) is None
    assert fleet.policy(vm("db"))


def test_a_hung_api_is_waited_for_once(api, start, clock, waits):
    api.put(instance("db", project="p-1"))
    api.hold()
    fleet = start()

    for n in range(300):
        clock.now += 1
        assert fleet.policy(vm(f"vm-{n}", f"p-{n % 3}")) is None
        assert fleet.status_of(vm(f"vm-{n}", f"p-{n % 3}")) is None
    assert fleet.notices() == []
    assert 1 <= len(waits) <= 2

    api.recover()
    assert wait_until(lambda: fleet.policy(vm("db", "p-1")))


def test_an_outage_is_not_waited_for_in_each_project(api, start, waits, monkeypatch):
    monkeypatch.setattr(ComputeApi._get_page.retry, "sleep", lambda _: api._released.wait(60))
    api.fail(UNAVAILABLE)
    fleet = start()

    assert not any(fleet.policy(vm("db", f"p-{n}")) for n in range(10))
    assert 1 <= len(waits) <= 2


def test_a_slow_listing_serves_its_first_pages_without_counts(api, start, waits):
    api.page_size = 2
    api.put(*(instance(f"vm-{n}", group="web") for n in range(5)))
    api.hold("pageToken")
    fleet = start()

    early = wait_until(lambda: fleet.policy(vm("vm-0")))
    assert (early.zone_vms, early.mig) == (None, Mig("web", ZONE))
    assert wait_until(lambda: fleet.policy(vm("vm-4")))

    api.recover()
    settle(fleet)
    assert (fleet.policy(vm("vm-0")).zone_vms, fleet.policy(vm("vm-0")).mig.size) == (5, 5)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (QUOTA, "read quota used up"),
        (FORBIDDEN, "permission denied"),
        (API_OFF, "gcloud services enable compute.googleapis.com"),
        (UNAVAILABLE, "HTTP 503"),
        (HANG_UP, "no answer"),
        ((200, b"<html>proxy</html>"), "not Compute's JSON"),
        ((401, {}), "gcloud auth application-default login"),
    ],
)
def test_a_failing_api_is_logged_once_called_little_and_tried_again(api, start, clock, caplog, fault, said):
    api.put(instance("db"))
    api.fail(fault)
    fleet = start()

    assert not any(fleet.policy(vm(f"vm-{n}")) for n in range(500))
    settle(fleet)
    [record] = caplog.records
    assert said in record.getMessage()
    assert len(api.calls) <= 13
    with pytest.raises(InputError, match=f"project {PROJECT}: .*{said}"):
        list_inventory([PROJECT])

    api.recover()
    relist(fleet, clock)
    api.put(instance("new"))
    assert fleet.policy(vm("db"))
    assert fleet.policy(vm("new"))


def test_a_vm_is_fetched_when_only_listing_is_refused(api, start):
    api.put(instance("web-1", group="web", gpus=1))
    api.fail(QUOTA, where="aggregated")

    policy = start().policy(vm("web-1"))

    assert (policy.gpus, policy.mig, policy.zone_vms) == (1, Mig("web", ZONE), None)


def test_missing_credentials_are_logged_and_never_raised(monkeypatch, caplog):
    monkeypatch.setenv(ComputeServer.VARIABLE, "https://127.0.0.1:9/compute/v1/")

    assert LiveFleet([]).policy(vm("db")) is None
    assert wait_until(lambda: "gcloud auth application-default login" in caplog.text)


@pytest.mark.parametrize(
    "name", ["../../other", "a/b", "a?x=1", "a#", "a\n", "%2e%2e", "..", "", "é", "a" * 99]
)
def test_odd_names_reach_no_url(api, start, name):
    fleet = start()
    settle(fleet)
    api.calls.clear()

    for odd in (Vm(name, ZONE, "db"), Vm(PROJECT, name, "db"), Vm(PROJECT, ZONE, name)):
        assert fleet.policy(odd) is None
        assert fleet.status_of(odd) is None
    assert api.calls == []


def test_notices_follow_the_listings_with_no_look_up_to_prompt_them(api, start, clock, monkeypatch):
    monkeypatch.setattr(compute, "_REFRESH_CHECK_SECONDS", 0.01)
    api.put(instance("gpu-1", notice=upcoming_maintenance()))
    fleet = start()
    assert [(found, notice.status) for found, notice in fleet.notices()] == [(vm("gpu-1"), "PENDING")]

    api.put(instance("gpu-1", notice=upcoming_maintenance(maintenanceStatus="ONGOING")))
    clock.now += compute.RELIST_SECONDS + 1
    wait_until(lambda: len(api.calls) == 4)
    settle(fleet)

    assert [notice.status for _, notice in fleet.notices()] == ["ONGOING"]


def test_an_inventory_is_listed_page_by_page_through_passing_faults(api):
    api.page_size = 2
    api.put(*(instance(f"vm-{n}", group="web") for n in range(5)), managed_group("web", size=5))
    api.put(instance("db", project="data"))
    api.fail(QUOTA, times=2, where="pageToken")

    inventory = list_inventory([PROJECT, "data", PROJECT])

    assert (len(inventory.instances), len(inventory.groups)) == (6, 1)
    assert inventory.policy(vm("vm-4")).zone_vms == 6
    assert b"metadata-secret" not in pickle.dumps(inventory.instances)


def test_an_inventory_is_never_partial(api):
    api.unreachable = [ZONE]
    with pytest.raises(InputError, match=f"cannot be reached.*{ZONE}"):
        list_inventory([PROJECT])


def test_a_page_that_repeats_ends_the_listing(api):
    api.fail((200, {"nextPageToken": "again"}))
    with pytest.raises(InputError, match="same page twice"):
        list_inventory([PROJECT])


@pytest.mark.parametrize("project", ["My Project", "a/b", "123456"])
def test_what_is_no_project_id_is_refused(api, project):
    for use in (list_inventory, LiveFleet):
        with pytest.raises(InputError, match="not a project ID"):
            use([project])


def test_threads_are_few_however_many_projects_hang(api, start, waits):
    before = fleet_threads()
    api.hold()
    fleet = start()
    for n in range(200):
        fleet.status_of(vm("db", f"p-{n}"))

    assert 4 < len(fleet_threads() - before) <= 17


def test_closing_ends_the_threads_and_the_calls_and_keeps_the_cache(api, start, clock):
    before = fleet_threads()
    api.put(instance("db"))
    fleet = start()
    settle(fleet)

    fleet.close()
    clock.now += compute.RELIST_SECONDS + 1

    assert fleet_threads() <= before
    assert fleet.policy(vm("db"))
    assert fleet.status_of(vm("new", "other")) is None
    assert len(api.calls) == 2


def test_closing_frees_a_look_up_and_drops_what_is_queued(api, start, caplog, monkeypatch):
    monkeypatch.setattr(compute, "_CLOSE_WAIT", 0)
    api.hold()
    fleet = start(*(f"p-{n}" for n in range(20)))
    wait_until(lambda: len(api.calls) == 4)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(fleet.policy, vm("db", "p-0"))
        fleet.close()
        assert waiting.result(30) is None
    api.recover()
    settle(fleet)

    assert (len(api.calls), caplog.records) == (4, [])


def test_a_hung_call_does_not_hold_up_the_exit(api):
    api.hold()
    script = f"from pipeline.sources.fleet.live import LiveFleet; f = LiveFleet([{PROJECT!r}]); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, cwd=ROOT, env=os.environ
    ) as process:
        wait_until(lambda: api.calls)
        process.communicate(b"\n", timeout=30)

    assert process.returncode == 0


def test_a_vm_that_a_slow_listing_has_not_reached_is_fetched_before_it_is_overdue(
    api, start, clock, monkeypatch
):
    names = [f"vm-{n}" for n in range(70)]
    api.put(*map(instance, names))
    fleet = start()
    settle(fleet)
    monkeypatch.setattr(compute, "LISTING_WAIT", 0.05)
    api.hold(r"instances\?")
    clock.now += 31

    sightings = [fleet.status_of(vm(name)) for name in names]

    assert [each and each.status for each in sightings] == ["RUNNING"] * 60 + [None] * 10


def test_the_host_is_the_one_from_before_the_failure(api, start, clock):
    api.put(instance("gpu-1", physical_host="/b1/s1/old"))
    before_any_look = datetime.now(UTC)
    fleet = start()
    settle(fleet)
    failed, failed_again = datetime.now(UTC), datetime.now(UTC) + timedelta(microseconds=1)
    api.put(instance("gpu-1", physical_host="/b1/s1/new"))
    relist(fleet, clock)
    now = datetime.now(UTC)

    assert fleet.policy(vm("gpu-1")).physical_host is None
    assert fleet.host_left(vm("gpu-1"), before_any_look) is None
    assert fleet.host_left(vm("gpu-1"), now + timedelta(minutes=11)) is None
    assert [fleet.host_left(vm("gpu-1"), at) for at in (failed, failed, failed_again, now)] == [
        "/b1/s1/old",
        "/b1/s1/old",
        None,
        "/b1/s1/new",
    ]
