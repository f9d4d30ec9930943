"""Many VMs at a time: storms, backlogs, digests, repair loops and windows."""

from itertools import pairwise

import pytest

from pipeline.simulation.entries import repair
from tests.support.instances import instance, managed_group
from tests.support.timeline import (
    DAY,
    HOUR,
    MINUTE,
    Arrival,
    LiveFlow,
    at,
    live,
    log,
    real,
    replay,
    seconds,
    stream,
    vm,
)

on_both_hosts = pytest.mark.parametrize("play", [replay, stream])
live_or_streamed = pytest.mark.parametrize("play", [live, stream])


def pairs(names, start=0, every=1, down=130, verb="hostError"):
    return [
        entry
        for n, name in enumerate(names)
        for entry in (
            log(start + n * every, verb, name),
            log(start + n * every + down, "automaticRestart", name),
        )
    ]


def named(prefix, number):
    return [f"{prefix}-{n}" for n in range(number)]


@on_both_hosts
def test_the_fifth_vm_opens_a_storm_at_once_even_across_a_window_edge(play):
    played = play(pairs(named("web", 7), start=290, every=5, down=100), until=HOUR)

    assert played.story(kind="storm") == [
        (310, "firing", "critical"),
        (370, "firing", "critical"),
        (430, "resolved", "critical"),
    ]
    assert {row["instance_names"][0] for row in played.messages(kind="incident")} == set(named("web", 4))
    assert len(played.messages(kind="incident", state="resolved")) == 4
    assert [row["vm_count"] for row in played.messages(kind="storm")] == [5, 7, 7]


@pytest.mark.parametrize(
    "entries",
    [
        pairs(named("web", 4)),
        pairs(named("web", 5), every=76),
        pairs(["web-1"] * 6, every=20, down=10),
        pairs([vm(f"web-{n}", zone=f"us-central1-{'ab'[n % 2]}") for n in range(8)]),
    ],
    ids=["four VMs", "five in over 5 min", "one VM six times", "two zones"],
)
def test_what_is_no_storm(entries):
    assert replay(entries, until=HOUR).messages(kind="storm") == []


def test_a_storm_of_maintenance_stops_is_only_as_bad_as_its_worst_member():
    played = replay(pairs(named("gpu", 8), verb="terminateOnHostMaintenance"), until=HOUR)
    assert {row["severity"] for row in played.messages(kind="storm")} == {"warning"}


@pytest.mark.parametrize(("later", "kind"), [(14 * MINUTE, "storm"), (16 * MINUTE, "incident")])
def test_a_later_failure_joins_the_storm_until_15_quiet_minutes_have_passed(later, kind):
    played = replay(
        [*pairs(named("web", 5), down=HOUR), log(later, "hostError", "straggler")], until=later + 1
    )
    last = played.messages()[-1]
    assert (last["kind"], last["state"], last["instance_names"][-1]) == (kind, "firing", "straggler")


def test_200_vms_fail_and_each_owner_hears_calmly_of_their_own():
    names = [*named("db", 50), *named("web", 150)]
    fleet = [
        managed_group("web", size=300),
        *(instance(name, labels={"team": "db"}) for name in names[:49]),
        instance("db-49", labels={"team": "db"}, scheduling={"automaticRestart": False}),
        *(instance(name, group="web") for name in named("web", 950)),
    ]
    config = """
    receivers: {db: {console: {}}, ops: {console: {}}}
    routes: [{match: {labels: {team: db}}, receivers: [db]}, {receivers: [ops]}]
    """
    played = replay(pairs(names, every=0.9, down=200), fleet, until=HOUR, config=config)

    assert [row["status"] for row in played.incidents] == ["recovered"] * 200
    for receiver, own in (("db", names[:50]), ("ops", names[50:])):
        messages, storm = played.messages(receiver=receiver), played.messages(receiver=receiver, kind="storm")
        assert len(messages) <= 30
        assert {name for row in messages for name in row["instance_names"]} == set(own)
        assert storm[-1]["state"] == "resolved"
        times = [seconds(row["created_at"]) for row in storm]
        assert min(round(later - earlier, 3) for earlier, later in pairwise(times)) >= 60
    to_db = played.messages(receiver="db", kind="storm")[1]
    assert to_db["instance_names"][0] == "db-49"
    assert "instances start db-49 " in to_db["text"]
    to_ops = max(played.messages(receiver="ops", state="firing"), key=lambda row: row["vm_count"])["text"]
    assert "150 of your VMs hit, 150 still down" in to_ops
    assert "200 VMs hit, 20% of the 1,000" in to_ops
    assert "web (150 of 300)" in to_ops
    assert "+140 more" in to_ops
    assert "Be ready to fail over" in to_ops
    assert "is over for your VMs: 50 of 50" in played.messages(receiver="db", kind="storm")[-1]["title"]


def test_a_member_that_turns_overdue_is_named_in_the_next_update():
    played = replay([*pairs(named("web", 6)), log(10, "hostError", "stuck")], until=HOUR)
    last = played.messages(kind="storm")[-1]
    assert (seconds(last["created_at"]), last["state"]) == (430, "firing")
    assert "Needs a person (1 overdue): stuck" in last["text"]


@live_or_streamed
def test_an_hour_old_backlog_of_healthy_pairs_wakes_nobody(play):
    entries = pairs(named("web", 200 if play is live else 20), every=1)
    failures_first = sorted(entries, key=lambda each: "Restart" in each["protoPayload"]["methodName"])
    played = play([Arrival(HOUR + n / 20, each) for n, each in enumerate(failures_first)], until=2 * HOUR)

    assert {row["status"] for row in played.tables["incidents"]} == {"recovered"}
    assert len(played.tables["events"]) == 2 * len(played.incidents) == len(entries)
    assert 1 <= len(played.messages()) <= 2
    assert {(row["state"], row["severity"]) for row in played.messages()} == {("resolved", "warning")}
    assert played.messages()[-1]["vm_count"] == len(entries) / 2


def test_a_vm_that_is_still_down_after_the_backlog_then_alerts():
    entries = [*pairs(named("web", 20)), log(5, "hostError", "stuck")]
    played = live([Arrival(HOUR, each) for each in entries], until=2 * HOUR)
    assert played.story(kind="incident") == [(HOUR + 35, "firing", "critical")]
    assert played.messages(kind="incident")[0]["instance_names"] == ["stuck"]


def test_a_backlog_that_never_pauses_holds_a_verdict_for_ten_minutes_at_most():
    trickle = [Arrival(HOUR + 20 * n, log(n, "migrateOnHostMaintenance")) for n in range(60)]
    played = live([Arrival(HOUR, log(0, "hostError")), *trickle], until=2 * HOUR)
    assert played.story(kind="incident") == [(HOUR + 605, "firing", "critical")]


def test_during_a_backlog_a_fresh_failure_alerts_at_once_but_nothing_turns_overdue():
    trickle = [Arrival(20 * n, log(n - HOUR, "migrateOnHostMaintenance")) for n in range(25)]
    played = live([*trickle, log(10, "hostError"), Arrival(485, log(140, "automaticRestart"))], until=HOUR)
    assert played.story(kind="incident") == [(10, "firing", "warning"), (515, "resolved", "warning")]


def test_a_night_of_migrations_and_preemptions_is_one_digest_an_hour():
    migrations = [log(n * 27, "migrateOnHostMaintenance", f"web-{n}") for n in range(800)]
    preemptions = [log(n * 72, "preempted", f"spot-{n}") for n in range(300)]
    played = replay([*migrations, *preemptions, log(5, "guestTerminate", "idle")], until=DAY)

    assert played.story() == [(hour * HOUR + 120, "firing", "info") for hour in range(1, 7)]
    assert sum(row["vm_count"] for row in played.messages(kind="digest")) == 1100
    first = played.messages()[0]["title"]
    assert first == "INFO  134 live migrations and 50 preemptions in us-central1-a, 03:00 to 04:00 UTC"


@on_both_hosts
def test_a_raised_kind_alerts_at_once_and_stays_out_of_the_digest(play):
    config = "severities: [{match: {kind: migrate, name: 'db-*'}, severity: warning}]"
    entries = [log(10, "migrateOnHostMaintenance", "db-1"), log(20, "migrateOnHostMaintenance", "web-1")]
    played = play(entries, until=2 * HOUR, config=config)

    assert played.story() == [(10, "firing", "warning"), (HOUR + 120, "firing", "info")]
    assert [row["instance_names"] for row in played.messages()] == [["db-1"], ["web-1"]]


def test_a_flood_of_raised_events_shares_a_message_a_minute():
    config = "severities: [{match: {kind: preempted}, severity: warning}]"
    played = replay([log(n / 10, "preempted", f"spot-{n}") for n in range(500)], until=HOUR, config=config)
    assert [row["vm_count"] for row in played.messages()] == [1, 1, 1, 1, 496]


@on_both_hosts
def test_three_repairs_in_an_hour_are_one_loop_that_ends_after_an_hour_with_none(play):
    played = play([log(n * 20 * MINUTE, "repair.recreateInstance") for n in range(5)], until=DAY)

    assert played.story(kind="repair_loop") == [
        (40 * MINUTE, "firing", "warning"),
        (140 * MINUTE, "resolved", "warning"),
    ]
    assert "after 5 repairs" in played.messages()[-1]["title"]
    assert played.incidents == []


def test_three_repairs_in_over_an_hour_are_no_loop():
    assert (
        replay([log(n * 31 * MINUTE, "repair.recreateInstance") for n in range(3)], until=DAY).messages()
        == []
    )


@pytest.mark.parametrize("play", [replay, stream])
def test_each_zone_has_a_row_for_each_five_minutes_with_events(play):
    elsewhere = vm("far-1", zone="europe-west4-a")
    entries = [*pairs(["web-1", "web-2"], start=200), log(299.999, "preempted", elsewhere), log(300, "stop")]
    played = play(entries * 2, until=HOUR)

    keys = ("zone", "events", "vms", "host_error", "automatic_restart")
    assert [(seconds(row["window_start"]), *map(row.get, keys)) for row in played.windows] == [
        (0, "europe-west4-a", 1, 1, 0, 0),
        (0, "us-central1-a", 2, 2, 2, 0),
        (300, "us-central1-a", 3, 2, 0, 2),
    ]


def test_an_entry_up_to_a_week_late_revises_its_window_and_an_older_one_is_a_row_only():
    late = Arrival(7 * DAY, log(10, "preempted", "web-2"))
    too_late = Arrival(7 * DAY + 60, log(20, "hostError", "web-3"))
    played = stream([log(0, "preempted"), late, too_late], until=8 * DAY)

    assert [(row["events"], row["vms"]) for row in played.windows] == [(2, 2)]
    assert (len(played.tables["events"]), played.incidents) == (3, [])
    assert live([late, too_late], until=8 * DAY).counters["TooLate"] == 1


def test_a_drain_sends_what_was_waiting():
    entries = [
        log(0, "migrateOnHostMaintenance", "api"),
        *(log(n, "hostError", f"web-{n}") for n in range(8)),
    ]
    played = stream(entries, until=20, drained=True)

    assert len(played.messages(kind="digest")) == 1
    last = played.messages(kind="storm")[-1]
    assert (last["state"], last["vm_count"]) == ("resolved", 8)
    assert "overdue" not in {row["status"] for row in played.tables["incidents"]}


def test_a_fresh_failure_does_not_turn_an_old_one_overdue_during_a_backlog():
    old = [Arrival(HOUR, log(0, "hostError")), Arrival(HOUR + 5, log(130, "automaticRestart"))]
    played = live([*old, log(HOUR + 1, "hostError")], until=HOUR + 100)
    assert [row["status"] for row in played.tables["incidents"]] == ["recovered", "down"]


def test_a_deadline_that_wakes_long_after_its_time_waits_to_see_if_this_is_a_drain():
    live_host = LiveFlow()
    live_host.gets(0, log(0, "hostError"))
    [driver] = live_host.flow.tracker.drivers.values()

    assert list(driver.wake(at(420), now=at(HOUR))) == []
    assert [incident.status for incident in driver.wake(at(HOUR + 90))] == ["overdue"]


def test_a_drain_ends_a_repair_loop():
    played = stream([log(n, "repair.recreateInstance") for n in range(3)], until=20, drained=True)
    assert [row["state"] for row in played.messages()] == ["firing", "resolved"]
    assert "no longer watched" in played.messages()[-1]["title"]


@pytest.mark.parametrize("earlier", [[], pairs(["db-1"], start=6, down=2)], ids=["once", "twice"])
def test_a_storm_names_a_member_that_was_stopped_until_it_is_started(earlier):
    stuck = [log(10, "hostError", "db-1"), log(200, "stop", "db-1"), log(900, "start", "db-1")]
    played = replay([*pairs(named("web", 5)), *earlier, *stuck], until=HOUR)
    *_, off, on = played.messages(kind="storm")

    assert off["title"] == "CLOSED  Storm in us-central1-a is over: 5 of 6 VMs back, 1 still off"
    assert "and still off: db-1" in off["text"]
    assert "instances start db-1 " in off["text"]
    assert on["title"] == "RESOLVED  Storm in us-central1-a is over: 6 of 6 VMs back"
    assert "instances start" not in on["text"]
    assert "deleted" not in off["text"] + on["text"]


def test_a_storm_gives_each_vm_a_deadline_close_to_its_own():
    hours = {f"db-{n}": {"localSsdRecoveryTimeout": {"seconds": str(n * HOUR)}} for n in range(1, 5)}
    fleet = [instance(name, local_ssds=1, scheduling=timeout) for name, timeout in hours.items()]
    fleet += map(instance, ["web-0", "web-1"])
    entries = [log(n, "hostError", name) for n, name in enumerate(["web-0", "web-1", *hours, "unknown"])]
    text = replay(entries, fleet, until=2 * MINUTE).messages(kind="storm")[-1]["text"]
    assert [line for line in text.splitlines() if "back by" in line] == [
        "Should be back by 03:06 UTC: web-0, web-1",
        "Should be back by 04:06 UTC: db-1",
        "Should be back by 05:06 UTC: db-2",
        "Should be back by 07:06 UTC: db-3, db-4",
        "Overdue if not back by 03:06 UTC: unknown",
    ]


def test_vms_and_groups_that_share_a_name_are_told_apart_by_project():
    twins = {"shop-prod": "1", "shop-test": "2"}
    fleet = [instance("db", project=project, id=id, group="orders") for project, id in twins.items()]
    vms = [*(vm("db", project=project, id=id) for project, id in twins.items()), *named("web", 3)]
    [storm] = replay([log(0, "hostError", each) for each in vms], fleet, until=1).messages(kind="storm")
    assert ": shop-prod/db, shop-test/db\n" in storm["text"]
    assert "groups: shop-prod/orders (1 of 1), shop-test/orders (1 of 1)" in storm["text"]


def test_a_storm_that_has_resolved_takes_no_more_vms_until_its_threshold_is_met_again():
    flaps = pairs(["web-0"] * 3, start=300, every=100, down=50)
    played = replay([*pairs(named("web", 5)), *flaps, *pairs(named("api", 5), start=900)], until=HOUR)

    first, second = dict.fromkeys(row["alert_id"] for row in played.messages(kind="storm"))
    assert [state for _, state, _ in played.story(alert_id=first)][-2:] == ["firing", "resolved"]
    assert played.story(alert_id=first)[-1][0] < 300
    assert played.story(alert_id=second)[0][:2] == (904, "firing")
    own = played.story(kind="incident", instance_names=["web-0"], state="firing")
    assert [time for time, *_ in own] == [0, 300, 400, 500]


def test_one_vm_that_keeps_failing_does_not_keep_a_storm_open():
    flaps = pairs(["web-0"] * 12, start=300, every=300, down=50)
    played = replay([*pairs(named("web", 5)), log(9, "hostError", "stuck"), *flaps], until=2 * HOUR)
    own = played.story(kind="incident", instance_names=["web-0"], state="firing")
    assert [time for time, *_ in own] == [0, *range(1200, 3601, 300)]


def test_a_storm_whose_members_all_prove_to_be_part_of_earlier_incidents_resolves():
    failures = [log(DAY + n, "hostError", name) for n, name in enumerate(named("web", 5))]
    earlier = [
        Arrival(DAY + 1000, log(n * HOUR, "hostError", name)) for n, name in enumerate(named("web", 5))
    ]
    played = live([*failures, *earlier], until=DAY + HOUR)
    last = played.messages(alert_id=played.messages(kind="storm")[0]["alert_id"])[-1]
    assert last["title"].startswith("CLOSED  Storm in us-central1-a is withdrawn")


@pytest.mark.parametrize("repair_after", [20, -20])
def test_repairs_that_follow_preemptions_are_no_loop(repair_after):
    times = [60, 20 * MINUTE, 45 * MINUTE]
    entries = [log(time, "preempted") for time in times]
    entries += [log(time + repair_after, "repair.recreateInstance") for time in times]
    assert {row["kind"] for row in replay(entries, until=DAY).messages()} == {"digest"}


@pytest.mark.parametrize(("reason", "blames_health"), [("instance unhealthy", True), ("disk is full", False)])
def test_a_repair_loop_quotes_googles_reason(reason, blames_health):
    entries = [real(repair(vm("web-1"), at(n * 60), "web", reason)) for n in range(3)]
    [message] = replay(entries, until=200).messages()
    assert f"Google's reason: {reason}." in message["text"]
    assert ("health check" in message["text"]) == blames_health


def test_a_digest_names_the_spot_vms_that_no_group_will_start():
    spot = {"provisioningModel": "SPOT", "automaticRestart": False, "onHostMaintenance": "TERMINATE"}
    fleet = [instance(name, scheduling=spot) for name in ("off", "gone", "started")]
    fleet += [instance("managed", scheduling=spot, group="web")]
    fleet += [instance("one-shot", scheduling=spot | {"instanceTerminationAction": "DELETE"})]
    entries = [log(0, "preempted", name) for name in (*(each["name"] for each in fleet), "unknown")]
    entries += [log(30, "delete", "gone"), log(600, "start", "started")]
    [digest] = replay(entries, fleet, until=DAY).messages()

    assert digest["text"].splitlines()[4:] == [
        "Preempted, and no group will start it: off",
        "Preempted and deleted: gone, one-shot",
        "The policy of 1 preempted VM is unknown. A Spot VM stays off until its group or a person starts it.",
        "To start it:",
        "  gcloud compute instances start off --zone us-central1-a --project shop-prod",
    ]


def test_an_interruption_is_one_warning_that_quotes_google_and_predicts_nothing():
    entry = log(0, "kmsKeyError", "db-1", status={"message": "The key is disabled."})
    played = replay([entry], until=30 * DAY)
    [message] = played.messages()
    assert message["title"] == "WARNING  db-1: interrupted by Google"
    assert "The key is disabled." in message["text"]
    assert "Expected" not in message["text"]
    assert played.incidents == []
