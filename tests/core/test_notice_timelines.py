"""Advance warning: notices, reminders, and what the agent reports."""

import pytest

from pipeline.embedded.stage import Stage
from tests.support.instances import gke_node, instance, managed_group, slurm_node, upcoming_maintenance
from tests.support.timeline import (
    DAY,
    HOUR,
    Arrival,
    LiveFlow,
    agent,
    at,
    completion,
    live,
    log,
    notice,
    replay,
    stream,
    vm,
)

on_both_hosts = pytest.mark.parametrize("play", [replay, stream])
NAMES = [f"gpu-{n}" for n in range(64)]
GROUP = [managed_group("train", size=64), *(instance(name, gpus=8, group="train") for name in NAMES)]
ONE = [instance("gpu-0", gpus=1)]


def kinds(played):
    return [
        (time, row["kind"], state)
        for (time, state, _), row in zip(played.story(), played.messages(), strict=True)
    ]


def test_a_groups_notices_are_one_alert_with_two_reminders_and_an_end():
    announced = [notice(n / 2, name, start=7 * DAY) for n, name in enumerate(NAMES)]
    played = replay(
        [*announced, *(completion(7 * DAY + HOUR, name) for name in NAMES)], GROUP, until=30 * DAY
    )

    assert kinds(played) == [
        (0, "notice", "firing"),
        (60, "notice", "firing"),
        (6 * DAY, "reminder", "firing"),
        (7 * DAY - HOUR, "reminder", "firing"),
        (7 * DAY + HOUR, "notice", "resolved"),
    ]
    assert len({row["alert_id"] for row in played.messages(kind="notice")}) == 1
    whole = played.messages()[1]
    assert whole["title"] == "WARNING  Maintenance will stop 64 VMs of group train, from Tue 10 Mar 03:00 UTC"
    assert "Window: Tue 10 Mar 03:00 UTC, for 4 h" in whole["text"]
    assert "instances perform-maintenance gpu-0 --zone us-central1-a --project shop-prod" in whole["text"]
    assert len(played.tables["events"]) == 128


@pytest.mark.parametrize(
    ("fleet", "fields", "severity"),
    [
        ([instance("gpu-0")], {}, "info"),
        ([instance("gpu-0")], {"type": "UNSCHEDULED"}, "warning"),
        (ONE, {}, "warning"),
    ],
)
def test_a_notice_is_a_warning_if_the_vm_will_stop_or_it_is_unscheduled(fleet, fields, severity):
    assert replay([notice(0, "gpu-0", DAY, **fields)], fleet, until=1).story() == [(0, "firing", severity)]


@pytest.mark.parametrize("flag", [False, "false"])
def test_no_command_is_offered_for_what_cannot_be_rescheduled(flag):
    played = replay([notice(0, "gpu-0", DAY, canReschedule=flag)], ONE, until=1)
    assert "perform-maintenance" not in played.messages()[0]["text"]


@on_both_hosts
def test_reminders_move_with_the_window_and_a_silent_window_still_ends(play):
    played = play(
        [notice(0, "gpu-0", start=3 * DAY), notice(DAY, "gpu-0", start=5 * DAY)], ONE, until=30 * DAY
    )

    assert kinds(played) == [
        (0, "notice", "firing"),
        (DAY, "notice", "firing"),
        (4 * DAY, "reminder", "firing"),
        (5 * DAY - HOUR, "reminder", "firing"),
        (5 * DAY + 5 * HOUR, "notice", "resolved"),
    ]
    assert len({row["alert_id"] for row in played.messages(kind="notice")}) == 1
    assert "Window (moved): Sun 08 Mar" in played.messages()[1]["text"]


@pytest.mark.parametrize("end", [completion(HOUR, "gpu-0"), log(HOUR, "delete", "gpu-0")])
def test_an_ended_notice_has_no_reminders(end):
    played = replay([notice(0, "gpu-0", start=3 * DAY), end], ONE, until=30 * DAY)
    assert kinds(played) == [(0, "notice", "firing"), (HOUR, "notice", "resolved")]


def test_a_notice_with_no_window_ends_too():
    entry = log(0, "upcomingMaintenance", "gpu-0", metadata={"maintenanceStatus": "PENDING"})
    assert kinds(replay([entry], ONE, until=30 * DAY)) == [
        (0, "notice", "firing"),
        (7 * DAY, "notice", "resolved"),
    ]


def test_the_stages_of_a_notice_share_an_operation_id_and_are_no_repeats():
    stages = [
        notice(0, "gpu-0", DAY),
        notice(DAY, "gpu-0", DAY, maintenanceStatus="ONGOING"),
        completion(DAY + 600, "gpu-0"),
    ]
    played = replay([each | {"operation": {"id": "systemevent-1"}} for each in stages], ONE, until=2 * DAY)

    assert [row["notice_status"] for row in played.tables["events"]] == ["PENDING", "ONGOING", "COMPLETED"]
    assert "under way" in played.messages(kind="notice")[1]["title"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_backlog_of_a_notice_that_has_completed_sends_nothing(order):
    entries = [notice(0, "gpu-0", start=3 * DAY), completion(HOUR, "gpu-0")][::order]
    assert (
        live([Arrival(2 * HOUR + n, each) for n, each in enumerate(entries)], ONE, until=30 * DAY).messages()
        == []
    )


@pytest.mark.parametrize(("apart", "overlap"), [(60, True), (4 * HOUR, False)])
def test_overlap_within_a_group_is_said(apart, overlap):
    played = replay(
        [notice(0, name, start=DAY * 2 + n * apart) for n, name in enumerate(NAMES[:40])], GROUP, until=HOUR
    )
    assert ("up to 40 of the group's 64 VMs" in played.messages()[-1]["text"]) == overlap
    assert ("overlap" in played.messages()[-1]["text"]) == overlap


@on_both_hosts
def test_a_window_that_passes_ends_for_all_its_vms_in_one_message(play):
    played = play([notice(0, name, start=HOUR) for name in NAMES[:3]], GROUP, until=DAY)
    assert [each for each in played.story(kind="notice") if each[0] > HOUR] == [
        (6 * HOUR, "resolved", "warning")
    ]


@pytest.mark.parametrize(
    ("play", "regional", "apart", "overlap"),
    [
        (replay, True, 0, True),
        (stream, True, 0, True),
        (replay, True, 4 * HOUR, False),
        (replay, False, 0, False),
    ],
)
def test_overlap_is_counted_across_the_zones_of_a_regional_group(play, regional, apart, overlap):
    vms = [vm(f"gpu-{zone}", zone=f"us-central1-{zone}") for zone in "abc"]
    homes = {each: "us-central1" if regional else each.zone for each in vms}
    fleet = [
        *(managed_group("train", location=home, size=4) for home in set(homes.values())),
        *(instance(each.name, zone=each.zone, group="train", group_location=homes[each]) for each in vms),
    ]
    entries = [notice(n, each, start=2 * DAY + n * apart) for n, each in enumerate(vms)]
    played = play(entries, fleet, until=1.5 * DAY)

    said = "up to 3 of the group's 4 VMs may be in maintenance at once, counting all its zones."
    notices, reminders = played.messages(kind="notice"), played.messages(kind="reminder")
    assert len({row["alert_id"] for row in notices}) == (1 if regional else 3)
    assert [said in row["text"] for row in (notices[-1], reminders[-1])] == [overlap] * 2


def test_windows_that_differ_by_seconds_are_one_line():
    played = replay(
        [notice(0, name, start=2 * DAY + n) for n, name in enumerate(NAMES[:9])], GROUP, until=HOUR
    )
    assert played.messages()[-1]["text"].count("Window") == 1


def test_windows_that_open_minutes_apart_share_their_reminders():
    played = replay(
        [notice(0, name, start=2 * DAY + n * 10) for n, name in enumerate(NAMES)], GROUP, until=3 * DAY
    )
    assert [row["vm_count"] for row in played.messages(kind="reminder")] == [64, 64]


@pytest.mark.parametrize("play", [replay, stream])
def test_a_fresh_job_finds_the_notices_that_stand_on_instances(play):
    standing = upcoming_maintenance(at(2 * DAY).isoformat(), at(2 * DAY + HOUR).isoformat())
    beats = [Arrival(time, {"hostwatch": "heartbeat"}) for time in (0, HOUR)]
    played = play(
        beats if play is stream else [log(0, "stop")], [instance("gpu-0", notice=standing)], until=DAY + 1
    )

    assert kinds(played) == [(0, "notice", "firing"), (DAY, "reminder", "firing")]
    assert [row["method"] for row in played.tables["events"] if row["window_start"]] == ["listing"]


@on_both_hosts
def test_an_agents_warning_gives_the_time_left_and_opens_no_incident(play):
    played = play([agent(0, "gpu-0", "terminate", 3600)], ONE, until=DAY)

    assert [row["title"] for row in played.messages()] == [
        "WARNING  gpu-0 will be stopped for maintenance within 1 h"
    ]
    assert played.incidents == []


def test_an_agents_word_of_a_migration_is_a_row_only():
    played = replay([agent(0, "gpu-0", "migrate", 60)], until=DAY)
    assert ([row["warning_action"] for row in played.tables["events"]], played.messages()) == (
        ["migrate"],
        [],
    )


@pytest.mark.parametrize("log_name", ["hostwatch-agent", "syslog"])
def test_a_vm_cannot_close_an_incident_from_a_log_of_its_own(log_name):
    forged = log(60, "automaticRestart", "gpu-0") | {"logName": f"projects/shop-prod/logs/{log_name}"}
    assert replay([log(0, "hostError", "gpu-0"), forged], ONE, until=HOUR).incident["status"] == "overdue"


@pytest.mark.parametrize("then", [notice(40, "gpu-0", start=9 * DAY), log(40, "delete", "gpu-0")])
def test_a_notice_resolves_even_if_more_news_of_its_vm_comes_within_the_minute(then):
    played = replay([notice(0, "gpu-0", start=3 * DAY), completion(20, "gpu-0"), then], ONE, until=HOUR)
    first = played.messages()[0]["alert_id"]
    assert [row["state"] for row in played.messages(alert_id=first)] == ["firing", "resolved"]


def test_a_vm_whose_deletion_arrived_first_gets_no_notice():
    entries = [log(30, "delete", "gpu-0"), Arrival(40, notice(0, "gpu-0", start=3 * DAY))]
    assert live(entries, ONE, until=30 * DAY).messages() == []


def test_the_next_job_carries_a_notice_on_under_the_same_id():
    one, other = (
        replay([notice(time, "gpu-0", start=3 * DAY)], ONE, until=DAY).messages() for time in (0, HOUR)
    )
    assert one[0]["alert_id"] == other[0]["alert_id"]


@pytest.mark.parametrize(
    ("end", "title"),
    [
        (notice(HOUR, "gpu-0", 3 * DAY, maintenanceStatus="CANCELLED"), "RESOLVED  Maintenance is cancelled"),
        (
            notice(HOUR, "gpu-0", 3 * DAY, maintenanceStatus="WITHDRAWN"),
            "CLOSED  Maintenance notice has ended",
        ),
        (log(HOUR, "deferredDelete", "gpu-0"), "CLOSED  Maintenance notice has ended"),
    ],
)
def test_a_notice_that_ends_under_any_word_resolves_and_is_not_called_complete(end, title):
    played = replay([notice(0, "gpu-0", start=3 * DAY), end], ONE, until=30 * DAY)
    assert kinds(played) == [(0, "notice", "firing"), (HOUR, "notice", "resolved")]
    assert played.messages()[-1]["title"] == f"{title} for gpu-0"


def test_a_notice_of_infrastructure_maintenance_is_an_ordinary_one():
    entry = notice(0, "gpu-0", start=3 * DAY)
    infra = log(0, "upcomingInfraMaintenance", "gpu-0", metadata=entry["protoPayload"]["metadata"])
    ordinary, other = (replay([each], ONE, until=1).messages()[0]["text"] for each in (entry, infra))
    assert other == ordinary


def test_64_vms_in_no_group_and_8_batches_make_at_most_40_messages():
    opens = {name: 3 * DAY + n // 8 * 3 * HOUR + n % 8 * 100 for n, name in enumerate(NAMES)}
    entries = [notice(n / 2, name, start=opens[name]) for n, name in enumerate(NAMES)]
    entries += [notice(opens[name], name, opens[name], maintenanceStatus="ONGOING") for name in NAMES]
    entries += [completion(opens[name] + HOUR, name) for name in NAMES]
    played = replay(entries, [instance(name, gpus=1) for name in NAMES], until=30 * DAY)

    assert len(played.messages()) <= 40
    assert [row["vm_count"] for row in played.messages(state="resolved")] == [8] * 8
    assert [row["vm_count"] for row in played.messages(kind="reminder")] == [8] * 16


@pytest.mark.parametrize("announced_over", [HOUR, 7 * DAY])
def test_1000_windows_of_a_group_over_a_week_make_at_most_100_messages(announced_over):
    opens = {f"gpu-{n}": 7 * DAY + n * 7 * DAY // 1000 for n in range(1000)}
    entries = [notice(n * announced_over / 1000, name, opens[name]) for n, name in enumerate(opens)]
    entries += [completion(time + HOUR, name) for name, time in opens.items()]
    played = replay(entries, [instance(name, gpus=1, group="train") for name in opens], until=30 * DAY)

    assert len(played.messages()) <= 100
    assert [row["state"] for row in played.messages(kind="notice")].count("resolved") == 1
    reminded = [name for row in played.messages(kind="reminder") for name in row["instance_names"]]
    assert set(reminded) == set(opens)


def test_the_end_of_weeks_of_maintenance_counts_the_first_vms_too():
    entries = [
        notice(0, NAMES[0], start=DAY),
        notice(0, NAMES[1], start=20 * DAY),
        completion(20 * DAY, NAMES[1]),
    ]
    last = replay(entries, GROUP, until=30 * DAY).messages()[-1]
    assert last["title"] == "CLOSED  Maintenance notice has ended for 2 VMs of group train"
    assert "Completed on 1 VM. The window passed with no word from Google on 1 VM." in last["text"]


def test_an_unscheduled_repair_does_not_wait_behind_routine_updates():
    routine = [notice(n * 600, name, start=20 * DAY) for n, name in enumerate(NAMES[:30])]
    urgent = notice(5 * HOUR, NAMES[40], start=20 * DAY, type="UNSCHEDULED")
    last = replay([*routine, urgent], GROUP, until=5 * HOUR).messages()[-1]
    assert "Unscheduled maintenance will stop 31 VMs" in last["title"]


def test_an_overlap_that_reaches_critical_at_is_said():
    fleet = [instance(name, gpus=1, labels={"ring": "a"}) for name in NAMES]
    entries = [notice(0, name, start=DAY) for name in NAMES[:2]]
    last = replay(entries, fleet, until=99, config="groups: [{by: ring, critical_at: 2}]").messages()[-1]
    assert "up to 2 of the group's 64 VMs may be in maintenance at once. 2 down is critical." in last["text"]


@pytest.mark.parametrize(
    ("machine_type", "more", "fields", "back_up"),
    [
        ("h4d-highmem-192-lssd", {}, {}, False),
        ("h4d-highmem-192-lssd", {}, {"type": "UNSCHEDULED"}, True),
        ("h4d-highmem-192-lssd", {}, {"type": "MULTIPLE"}, True),
        ("h4d-highmem-192-lssd", {}, {"maintenanceReasons": ["FAILURE_DISK"]}, True),
        ("h4d-highmem-192-lssd", {"group": "hpc"}, {}, True),
        ("c4-standard-288-lssd-metal", {}, {}, True),
    ],
)
def test_a_notice_says_to_back_up_unless_the_vm_restarts_in_place(machine_type, more, fields, back_up):
    stops = {"onHostMaintenance": "TERMINATE"}
    fleet = [instance("big", machine_type=machine_type, local_ssds=10, scheduling=stops, **more)]
    [message] = replay([notice(0, "big", DAY, **fields)], fleet, until=1).messages()
    assert ("back it up first" in message["text"]) == back_up


@pytest.mark.parametrize(
    ("name", "fleet", "commands"),
    [
        ("n", [gke_node("n", gpus=1)], ["kubectl label nodes n "]),
        (
            "n",
            [slurm_node("n", gpus=1)],
            [
                "scontrol update NodeName=n State=DRAIN",
                "gcloud compute instances perform-maintenance n",
                "scontrol update NodeName=n State=RESUME",
            ],
        ),
        (
            "n",
            [
                instance(
                    "n", machine_type="x4-megamem-960-metal", scheduling={"onHostMaintenance": "TERMINATE"}
                )
            ],
            ["gcloud compute instances stop n", "gcloud compute instances start n"],
        ),
        ("t1v-n-0a1b2c3d-w-0", [], []),
    ],
    ids=["GKE", "Slurm", "X4", "TPU"],
)
def test_a_notices_commands_fit_the_vm(name, fleet, commands):
    [message] = replay([notice(0, name, DAY)], fleet, until=1).messages()
    given = [line.strip() for line in message["text"].splitlines() if line.startswith("  ")]
    assert message["title"].startswith(f"WARNING  Maintenance will stop {name}")
    assert [line[: len(start)] for line, start in zip(given, commands, strict=True)] == commands


@pytest.mark.parametrize(
    ("kind", "entries"),
    [
        ("notice", [(0, notice(0, "gpu-0", start=60, hours=1))]),
        ("repair_loop", [(time, log(time, "repair.recreateInstance")) for time in (0, 1, 2)]),
    ],
)
def test_silence_ends_nothing_until_the_log_has_been_read_that_far(kind, entries):
    host, read_up_to = LiveFlow(ONE), [at(100)]
    host.flow.zones = Stage(host.flow.zones.machine, lambda question: read_up_to[0])
    host.flow.stages = (*host.flow.stages, host.flow.zones)
    for time, entry in entries:
        host.gets(time, entry)
    assert host.until(at(4 * HOUR)).messages(state="resolved") == []

    read_up_to[0] = at(4 * HOUR)
    assert [row["kind"] for row in host.until(at(4 * HOUR + 60)).checked().messages(state="resolved")] == [
        kind
    ]
