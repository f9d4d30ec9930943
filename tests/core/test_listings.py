"""The fleet's listing as evidence, and a group's health: scenarios 51 to 59, on the core alone."""

import random

import pytest

from pipeline.core.model.status import VmStatus
from pipeline.simulation.entries import repair
from tests.support.instances import instance, managed_group, slurm_node
from tests.support.timeline import (
    DAY,
    HOUR,
    MINUTE,
    Arrival,
    Listed,
    LiveFlow,
    at,
    failed_call,
    live,
    log,
    notice,
    real,
    replay,
    seconds,
    vm,
)

CONFIG = "groups: [{by: ring, critical_at: 2}]"
NAMES = ["db-1", "db-2", "db-3"]
SPOT = {"provisioningModel": "SPOT", "automaticRestart": False, "onHostMaintenance": "TERMINATE"}
DISCARD = "--discard-local-ssd"
LOSES_DATA = ("hostError", "localSsdRecoveryFailedError", "automaticRestart")


def ring(*statuses, **fields):
    shape = {"local_ssds": 2, "labels": {"ring": "orders"}} | fields
    return [
        instance(name, status=status, **shape)
        for name, status in zip(NAMES, statuses or ["RUNNING"] * 3, strict=False)
    ]


def web(status="RUNNING", **fields):
    return [instance("web-1", status=status, **fields)]


def titles(played, **wanted):
    return [row["title"] for row in played.messages(**wanted)]


def test_a_failed_start_after_a_stop_reopens_the_incident_and_the_groups_page_stays():
    entries = [log(n, "hostError", name) for n, name in enumerate(NAMES[:2])]
    entries += [log(600, "stop", name) for name in NAMES[:2]] + [failed_call(3 * HOUR, "start", "db-1")]
    played = replay(entries, ring(), until=DAY, config=CONFIG)
    assert {row["state"] for row in played.messages(kind="group")} == {"firing"}
    assert [(row["status"], row["severity"]) for row in played.incidents] == [
        ("down", "critical"),
        ("closed", "warning"),
    ]
    assert "Failed to start: db-1\nStopped or suspended: db-2" in played.messages(kind="group")[-1]["text"]
    assert "Only db-3 is still running." in played.messages(kind="group")[-1]["text"]


def test_the_count_does_not_depend_on_the_order_of_entries():
    entries = [
        log(0, "preempted", "db-1"),
        log(20, "stop", "db-2"),
        log(40, "start", "db-2"),
        log(60, "stop", "db-2"),
    ]
    entries += [log(50, "guestTerminate", "db-3"), log(70, "start", "db-3")]
    for seed in range(30):
        shuffled = random.Random(seed).sample(entries, len(entries))
        played = live(
            [Arrival(80 + n, each) for n, each in enumerate(shuffled)], ring(), until=600, config=CONFIG
        )
        assert played.tables["group_health"][-1]["unavailable"] == 3, seed  # db-3 has blank disks


def test_peoples_own_stops_page_nobody_and_make_no_rows():
    entries = [log(0, "stop", name) for name in NAMES]
    played = live([*entries, Listed(400, ring(*["TERMINATED"] * 3))], ring(), until=DAY, config=CONFIG)
    assert (played.messages(), played.tables["group_health"]) == ([], [])


@pytest.mark.parametrize(("days", "alerts"), [(6, 1), (8, 0)])
def test_a_member_that_a_listing_shows_stopped_counts_for_a_week(days, alerts):
    fleet = [*ring()[:2], ring(*["TERMINATED"] * 3, lastStopTimestamp=at(-days * DAY).isoformat())[2]]
    played = live([Listed(0, fleet), log(60, "hostError", "db-1")], fleet, until=120, config=CONFIG)
    assert len(played.messages(kind="group")) == alerts


def test_time_alone_ends_no_page_while_the_members_are_seen_off():
    entries = [log(0, "preempted", "db-1"), log(0, "stop", "db-2")]
    played = live(entries, ring(), until=20 * DAY, config=CONFIG, sighting=VmStatus("TERMINATED"))
    assert [row["state"] for row in played.messages(kind="group")] == ["firing"]
    unseen = replay(entries, ring(), until=20 * DAY, config=CONFIG)
    assert titles(unseen, kind="group")[-1].startswith("CLOSED")


def test_a_listing_ends_the_absence_of_a_member_whose_start_was_not_logged():
    entries = [log(0, "preempted", "db-1"), log(0, "stop", "db-2"), Listed(30, ring()), Listed(400, ring())]
    played = live(entries, ring(local_ssds=0), until=HOUR, config=CONFIG)
    assert played.story(kind="group") == [(0, "firing", "critical"), (400, "resolved", "critical")]


def test_what_a_manager_retired_is_no_member():
    nodes = [slurm_node(f"a3-{n}") for n in range(4)]
    entries = [log(0, "stop", "a3-0"), log(0, "stop", "a3-1"), log(60, "hostError", "a3-2")]
    played = replay(entries, nodes, until=200, config="groups: [{by: 'slurm:nodeset', critical_at: 2}]")
    assert [row["kind"] for row in played.messages()] == ["incident"]


@pytest.mark.parametrize(("rule", "alerts"), [("", 1), (", rebuild: 10m", 0)])
def test_replicas_that_lose_their_data_one_after_another_reach_the_critical_level(rule, alerts):
    entries = []
    for n, name in enumerate(NAMES):
        entries += [log(n * 15 * MINUTE + 60 * step, verb, name) for step, verb in enumerate(LOSES_DATA)]
    played = replay(entries, ring(), until=DAY, config=f"groups: [{{by: ring, critical_at: 2{rule}}}]")
    assert [time for time, *_ in played.story(kind="group")[:1]] == [15 * MINUTE] * alerts
    offered = [row["instance_names"] for row in played.messages() if DISCARD in row["text"]]
    assert offered == [[name] for name in (NAMES[:1] if alerts else NAMES)]


def test_a_repair_that_only_listings_show_does_not_end_a_rebuild():
    entries = [log(60 * step, verb, "db-1") for step, verb in enumerate(LOSES_DATA)]
    entries += [log(300, "hostError", "db-2")]
    entries += [Listed(time, ring("REPAIRING", "REPAIRING", "RUNNING")) for time in (600, 900)]
    entries += [Listed(1200, ring("RUNNING", "REPAIRING", "RUNNING"))]
    played = live(entries, ring(), until=HOUR, config=CONFIG)
    assert [row["end_reason"] for row in played.incidents if row["cause"] == "under_repair"] == [
        "seen_running"
    ]
    assert {row["state"] for row in played.messages(kind="group")} == {"firing"}


def test_lost_data_that_is_learnt_after_a_later_stop_still_counts_at_the_next_start():
    entries = [Arrival(500, log(60 * step, verb, "db-1")) for step, verb in enumerate(LOSES_DATA)]
    entries += [log(400, "stop", "db-1"), log(600, "start", "db-1"), log(900, "hostError", "db-2")]
    played = live(entries, ring(), until=HOUR, config=CONFIG)
    assert [row["state"] for row in played.messages(kind="group")[:1]] == ["firing"]


@pytest.mark.parametrize(
    ("before", "fleet", "offered"),
    [
        ([], ring(), True),
        ([log(-60, "stop", "db-2")], ring(), False),
        ([log(-600, "stop", "db-2"), log(-300, "start", "db-2")], ring(), False),
        ([], ring("RUNNING", "STAGING", "RUNNING"), False),
        ([], ring()[:1], False),
        ([], ring(labels={}), False),
    ],
)
def test_the_command_that_discards_data_needs_every_other_member_running_with_its_own(before, fleet, offered):
    played = replay([*before, log(0, "hostError", "db-1")], fleet, until=60, config=CONFIG)
    assert (DISCARD in played.messages(kind="incident")[-1]["text"]) == offered


def test_the_command_is_taken_back_when_another_member_is_stopped():
    played = replay([log(0, "hostError", "db-1"), log(90, "stop", "db-2")], ring(), until=200, config=CONFIG)
    assert [DISCARD in row["text"] for row in played.messages(kind="incident")] == [True, False]


MANUAL = {"scheduling": {"automaticRestart": False}}


@pytest.mark.parametrize(
    ("listing", "reason"),
    [
        (Listed(900, web(**MANUAL)), "seen_running"),
        (Listed(900, [instance("other")]), "deleted"),
        (Listed(900, web(id="7")), "replaced"),
        (Listed(900, [instance("other")], complete=False), None),
        (Listed(900, web(**MANUAL), asked=-5), None),
        (Listed(20, web(**MANUAL)), None),  # Compute has not noticed yet
        (Listed(900, web("TERMINATED", **MANUAL)), None),
    ],
)
def test_what_a_listing_does_to_an_open_incident(listing, reason):
    assert live([log(0, "hostError"), listing], web(**MANUAL), until=HOUR).incident["end_reason"] == reason


def test_two_listings_under_repair_are_an_incident_of_unknown_cause():
    listings = [Listed(0, web("REPAIRING")), Listed(100, web("REPAIRING"), asked=0)]
    assert live(listings, web(), until=300).incidents == []
    played = live([*listings, Listed(330, web("REPAIRING")), Listed(700, web())], web(), until=HOUR)
    assert (played.incident["cause"], played.incident["end_reason"]) == ("under_repair", "seen_running")
    assert seconds(played.incident["started_at"]) == 0
    assert not any("host error" in row["text"].lower() for row in played.messages())


def test_an_entry_that_comes_between_two_listings_explains_the_repair():
    entries = [Listed(10, web("REPAIRING")), Arrival(30, log(0, "hostError")), Listed(340, web("REPAIRING"))]
    played = live(entries, web(), until=400)
    assert (played.incident["cause"], len(played.messages())) == ("host_error", 1)


def test_a_repair_of_ten_days_stays_open_and_has_its_whole_downtime():
    fleet = web(machine_type="a4x-highgpu-4g")
    entries = [log(0, "hostError"), log(10 * DAY, "automaticRestart")]
    played = live(entries, fleet, until=11 * DAY, sighting=VmStatus("REPAIRING"))
    first, overdue, back = played.messages()
    assert "can take days" in first["text"]
    assert "back by" not in first["text"] + overdue["text"]
    assert "Under repair since 03:00 UTC" in overdue["text"]
    assert back["title"] == "RESOLVED  web-1 is back after 10 d"


def test_a_compute_api_that_cannot_be_read_ends_no_incident():
    played = live([log(0, "hostError")], web(), until=30 * DAY, sighting=VmStatus("UNREADABLE"))
    assert (played.incident["status"], "cannot be read" in played.messages()[-1]["text"]) == ("overdue", True)


@pytest.mark.parametrize(("scheduling", "causes"), [({}, ["mig_repair"]), (SPOT, [])])
def test_a_repair_whose_inserts_keep_failing_is_an_incident_unless_the_vm_is_spot(scheduling, causes):
    fleet = [managed_group("web", size=1), *web(group="web", scheduling=scheduling)]
    entries = [
        real(repair(vm("web-1"), at(0), "web")),
        log(20, "delete"),
        *(failed_call(60 + n * 300) for n in range(5)),
    ]
    played = replay(entries, fleet, until=HOUR)
    assert [row["cause"] for row in played.incidents] == causes
    if causes:
        assert (played.incident["status"], "no capacity" in played.messages()[-1]["text"]) == (
            "overdue",
            True,
        )


def test_a_listing_that_shows_nothing_new_changes_no_record():
    fleet = ring("REPAIRING", "TERMINATED", "RUNNING")
    flow = LiveFlow(fleet, CONFIG)
    for time in (0, 300, 600):
        flow.gets(time, Listed(time, fleet))
    before = {key: dict(memory.cells) for key, memory in flow.until(at(900)).memories.items()}
    flow.gets(900, Listed(900, fleet))
    assert {key: memory.cells for key, memory in flow.until(at(900)).memories.items()} == before


@pytest.mark.parametrize(("rule", "alerts"), [("", 2), (", count_planned: false", 0)])
def test_planned_stops_count_unless_the_rule_leaves_them_out(rule, alerts):
    entries = [notice(-DAY, name, start=0) for name in NAMES[:2]]
    entries += [
        log(time, verb, name)
        for name in NAMES[:2]
        for time, verb in ((0, "terminateOnHostMaintenance"), (900, "automaticRestart"))
    ]
    config = f"""
    groups: [{{by: ring, critical_at: 2{rule}}}]
    receivers: {{chat: {{console: {{}}}}, pager: {{console: {{}}}}}}
    routes: [{{match: {{planned: true}}, receivers: [chat]}}, {{receivers: [pager]}}]
    """
    played = replay(entries, ring(local_ssds=0, gpus=1), until=HOUR, config=config)
    assert [row["kind"] for row in played.messages(receiver="pager")] == ["group"] * alerts
    assert {"notice", "reminder", "incident"} == {row["kind"] for row in played.messages(receiver="chat")}
    assert all(
        "Stopped for planned maintenance" in row["text"]
        for row in played.messages(kind="group", state="firing")
    )
