"""One VM at a time: these entries at these times, then these incidents and messages."""

import pytest

from pipeline.core.model.status import VmStatus
from tests.support.instances import instance, managed_group, vm_id
from tests.support.timeline import (
    DAY,
    HOUR,
    MINUTE,
    Arrival,
    at,
    completion,
    live,
    log,
    notice,
    replay,
    seconds,
    stream,
    vm,
)

on_both_hosts = pytest.mark.parametrize("play", [replay, stream])
WEB = [instance("web-1")]
START = "gcloud compute instances start web-1 --zone us-central1-a --project shop-prod"
GROUP = [managed_group("web", size=6), *(instance(f"web-{n}", group="web") for n in range(1, 7))]


def with_ssd(timeout=None, **fields):
    recovery = {} if timeout is None else {"localSsdRecoveryTimeout": {"seconds": str(timeout)}}
    return [instance("web-1", local_ssds=4, scheduling=recovery | fields.pop("scheduling", {}), **fields)]


@on_both_hosts
def test_a_host_error_warns_at_once_and_its_restart_resolves_the_same_alert(play):
    played = play([log(0, "hostError"), log(130, "automaticRestart")], WEB, until=HOUR)

    assert played.story() == [(0, "firing", "warning"), (130, "resolved", "warning")]
    first, last = played.messages()
    assert first["alert_id"] == last["alert_id"]
    assert first["title"] == "WARNING  web-1 is down: host error"
    assert "Should be back by 03:06 UTC. Nothing to do until then." in first["text"]
    assert last["title"] == "RESOLVED  web-1 is back after 2 min 10 s"
    assert seconds(played.incident["deadline"]) == 330
    assert (played.incident["status"], played.incident["downtime_seconds"]) == ("recovered", 130)


@on_both_hosts
def test_silence_turns_it_overdue_and_a_manual_start_recovers_it(play):
    played = play([log(0, "hostError"), log(1200, "start")], WEB, until=HOUR)

    assert played.story() == [
        (0, "firing", "warning"),
        (420, "firing", "critical"),
        (1200, "resolved", "critical"),
    ]
    assert START in played.messages()[1]["text"]
    assert (played.incident["status"], played.incident["downtime_seconds"]) == ("recovered", 1200)


@pytest.mark.parametrize(("until", "status"), [(419.9, "down"), (420, "overdue")])
def test_overdue_begins_90_seconds_after_the_deadline(until, status):
    assert replay([log(0, "hostError")], WEB, until=until).incident["status"] == status


def test_a_restart_at_the_last_moment_is_in_time():
    played = replay([log(0, "hostError"), log(420, "automaticRestart")], WEB, until=HOUR)
    assert played.story() == [(0, "firing", "warning"), (420, "resolved", "warning")]


@on_both_hosts
def test_an_incident_with_no_recovery_is_closed_a_week_after_its_deadline(play):
    played = play([log(0, "hostError")], WEB, until=8 * DAY)

    assert played.story()[-1] == (7 * DAY + 330, "resolved", "critical")
    assert "no recovery was seen" in played.messages()[-1]["title"]
    assert (played.incident["status"], played.incident["downtime_seconds"]) == ("closed", None)


@pytest.mark.parametrize("verb", ["hostError", "terminateOnHostMaintenance"])
def test_with_automatic_restart_off_it_is_critical_at_once_and_has_no_deadline(verb):
    played = replay([log(0, verb)], [instance("web-1", scheduling={"automaticRestart": False})], until=DAY)

    assert played.story() == [(0, "firing", "critical")]
    assert START in played.messages()[0]["text"]
    assert (played.incident["expects"], played.incident["deadline"]) == ("manual_start", None)


@pytest.mark.parametrize(("model", "expects"), [("STANDARD", "restart"), ("SPOT", "manual_start")])
def test_an_absent_restart_setting_means_on_except_on_spot(model, expects):
    fleet = [instance("web-1", scheduling={"automaticRestart": None, "provisioningModel": model})]
    incident = replay([log(0, "hostError")], fleet, until=1).incident
    assert (incident["expects"], incident["severity"]) == (expects, "warning")


def test_an_alert_that_is_read_after_its_deadline_does_not_say_to_wait_for_it():
    [message] = live([Arrival(335, log(0, "hostError"))], [instance("web-1")], until=400).messages()
    assert "It was due back by 03:06 UTC, and has not been seen." in message["text"]
    assert "Nothing to do" not in message["text"]


def test_an_unknown_policy_holds_nothing_back_and_is_said():
    played = replay([log(0, "hostError")], until=1)
    assert played.story() == [(0, "firing", "warning")]
    assert "policy unknown" in played.messages()[0]["text"]
    assert "Nothing to do" not in played.messages()[0]["text"]


def test_a_reused_name_does_not_lend_its_policy():
    fleet = [instance("web-1", scheduling={"automaticRestart": False})]
    incident = replay([log(0, "hostError", vm("web-1", id="77"))], fleet, until=1).incident
    assert (incident["policy_known"], incident["expects"]) == (False, "restart")


@pytest.mark.parametrize(
    ("fleet", "recovery"),
    [
        (with_ssd(), HOUR),
        (with_ssd(machine_type="z3-highmem-88"), 6 * HOUR),
        (with_ssd(machine_type="z3-highmem-192-highlssd-metal"), 168 * HOUR),
        (with_ssd(3 * HOUR), 3 * HOUR),
    ],
)
def test_local_ssd_is_at_risk_until_its_recovery_time_is_up(fleet, recovery):
    played = replay([log(0, "hostError")], fleet, until=recovery + 419)

    assert played.story() == [(0, "firing", "critical")]
    assert (played.incident["local_ssd"], seconds(played.incident["deadline"])) == ("at_risk", recovery + 330)
    assert "Do not stop it" in played.messages()[0]["text"]


@pytest.mark.parametrize(
    ("fleet", "then", "verdict"),
    [
        (with_ssd(), [log(59 * MINUTE, "automaticRestart")], "probably_kept"),
        (with_ssd(), [log(61 * MINUTE, "automaticRestart")], "lost"),
        (with_ssd(0), [], "lost"),
        (with_ssd(), [log(30, "repair.recreateInstance")], "lost"),
        (with_ssd(), [log(30, "insert")], "lost"),
    ],
)
def test_what_became_of_the_local_ssd(fleet, then, verdict):
    played = replay([log(0, "hostError"), *then], fleet, until=2 * HOUR)
    assert played.incident["local_ssd"] == verdict
    assert ("data lost" in played.messages()[-1]["title"]) == (verdict == "lost")


@on_both_hosts
def test_a_maintenance_stop_of_26_minutes_is_never_overdue(play):
    played = play(
        [log(0, "terminateOnHostMaintenance"), log(26 * MINUTE, "automaticRestart")], WEB, until=DAY
    )

    assert played.story() == [(0, "firing", "warning"), (26 * MINUTE, "resolved", "warning")]
    assert seconds(played.incident["deadline"]) == HOUR


@pytest.mark.parametrize(
    ("before", "deadline"),
    [
        ([notice(-30 * DAY, "web-1", start=-HOUR)], 3 * HOUR),
        ([notice(-DAY, "web-1", start=-3.5 * HOUR)], HOUR),
        ([notice(-DAY, "web-1", start=7 * DAY)], HOUR),
        ([notice(-DAY, "web-1", start=-HOUR), completion(-MINUTE, "web-1")], HOUR),
    ],
    ids=["inside the window", "window nearly over", "next week's window", "completed window"],
)
def test_an_announced_window_extends_the_deadline_of_its_own_stop(before, deadline):
    played = replay([*before, log(0, "terminateOnHostMaintenance")], WEB, until=1)
    assert seconds(played.incident["deadline"]) == deadline


@pytest.mark.parametrize(
    "back", [log(100, "automaticRestart"), log(100, "start"), log(100, "insert", vm("web-1", id="42"))]
)
def test_a_group_repairs_its_vm_under_the_same_id_or_a_new_one(back):
    repair = [log(20, "repair.recreateInstance", vm("web-1", id=None)), log(50, "delete")]
    played = replay([log(0, "hostError"), *repair, back], GROUP, until=HOUR)

    assert played.story() == [(0, "firing", "warning"), (100, "resolved", "warning")]
    assert "Group web: 1 of 6 down." in played.messages()[0]["text"]
    assert (played.incident["expects"], played.incident["downtime_seconds"]) == ("mig_repair", 100)


@on_both_hosts
def test_a_repair_with_no_visible_end_is_unconfirmed_until_a_start_revises_it(play):
    played = play(
        [log(0, "hostError"), log(20, "repair.recreateInstance"), log(900, "start")], GROUP, until=HOUR
    )

    assert played.story() == [
        (0, "firing", "warning"),
        (440, "resolved", "warning"),
        (900, "resolved", "warning"),
    ]
    unconfirmed = played.messages()[1]["text"]
    assert "recovery is not confirmed" in unconfirmed
    assert "managed list-instances web --zone us-central1-a --project shop-prod" in unconfirmed
    assert (played.incident["status"], played.incident["downtime_seconds"]) == ("recovered", 900)


def test_a_repair_entry_proves_membership_and_names_the_group():
    status = {"message": "Instance Group Manager 'fronts' initiated recreateInstance on instance 'x'."}
    played = replay([log(0, "hostError"), log(20, "repair.recreateInstance", status=status)], until=HOUR)
    assert [played.incident[key] for key in ("expects", "mig", "status")] == [
        "mig_repair",
        "fronts",
        "closed",
    ]


def test_a_group_whose_repairs_are_off_expects_none():
    fleet = [managed_group("web", repairs=False), instance("web-1", group="web")]
    played = replay([log(0, "hostError")], fleet, until=HOUR)
    assert (played.incident["expects"], played.incident["status"]) == ("restart", "overdue")


def test_a_standby_pool_is_not_counted():
    pool = [
        instance("web-7", group="web", status="TERMINATED"),
        instance("web-8", group="web", status="SUSPENDED"),
    ]
    group = managed_group("web", size=6, stopped=1, suspended=1, mode="SCALE_OUT_POOL")
    entries = [
        log(0, "stop", "web-7"),
        log(1, "suspend", "web-8"),
        log(10, "hostError"),
        log(20, "hostError", "web-2"),
    ]
    played = replay(entries, [group, *GROUP[1:], *pool], until=30)

    assert [row["instance_name"] for row in played.incidents] == ["web-1", "web-2"]
    text = played.messages()[-1]["text"]
    assert "2 of 6 down" in text


@pytest.mark.parametrize(("verb", "words"), [("stop", "is still off"), ("delete", "was deleted")])
def test_a_stop_or_delete_closes_the_incident(verb, words):
    played = replay([log(0, "hostError"), log(60, verb), log(2 * HOUR, "start")], WEB, until=DAY)

    assert played.story() == [(0, "firing", "warning"), (60, "resolved", "warning")]
    assert words in played.messages()[-1]["title"]
    assert (START in played.messages()[-1]["text"]) == (verb == "stop")
    assert (played.incident["status"], played.incident["downtime_seconds"]) == ("closed", None)


def test_following_the_advice_to_stop_and_start_ends_with_the_vm_running():
    played = replay([log(0, "hostError"), log(300, "stop"), log(340, "start")], with_ssd(), until=HOUR)

    assert [time for time, *_ in played.story()] == [0, 300, 340]
    assert "web-1 is running again" in played.messages()[-1]["title"]
    assert START not in played.messages()[-1]["text"]
    assert (played.incident["status"], played.incident["downtime_seconds"]) == ("closed", None)


def test_another_vm_of_the_same_name_is_no_recovery():
    incident = replay(
        [log(0, "hostError"), log(60, "insert", vm("web-1", id="42"))], WEB, until=HOUR
    ).incident
    assert (incident["status"], incident["end_reason"]) == ("closed", "replaced")


def test_a_start_that_fails_or_is_only_requested_changes_nothing():
    requested = log(200, "start") | {"operation": {"id": "operation-1", "first": True}}
    played = replay([log(0, "hostError"), log(100, "start", status={"code": 8}), requested], WEB, until=HOUR)
    assert played.incident["status"] == "overdue"


def test_what_google_did_not_break_is_a_row_only():
    played = replay([log(0, "automaticRestart"), log(10, "guestTerminate"), log(20, "stop")], WEB, until=DAY)
    assert sorted(row["kind"] for row in played.tables["events"]) == [
        "automatic_restart",
        "guest_terminate",
        "stopped",
    ]
    assert played.incidents == played.messages() == []


def test_a_further_failure_before_recovery_joins_the_incident():
    played = replay(
        [log(0, "hostError"), log(60, "hostError"), log(200, "automaticRestart")], WEB, until=HOUR
    )
    assert (played.incident["downtime_seconds"], seconds(played.incident["deadline"])) == (200, 390)


@on_both_hosts
@pytest.mark.parametrize(("days", "said"), [(29, True), (31, False)])
def test_a_second_host_error_within_30_days_is_called_the_second(play, days, said):
    entries = [log(0, "hostError"), log(130, "automaticRestart"), log(days * DAY, "hostError")]
    played = play(entries, WEB, until=days * DAY + 1)

    assert len(played.incidents) == 2
    assert ("Second host error in 30 days." in played.messages()[-1]["text"]) == said


@pytest.mark.parametrize("play", [live, stream])
def test_a_restart_that_arrives_first_gives_the_same_incident(play):
    failure, restart = log(0, "hostError"), log(50, "automaticRestart")
    played = play([Arrival(51, restart), Arrival(55, failure), Arrival(56, failure)], WEB, until=HOUR)

    assert played.story() == [(55, "resolved", "warning")]
    assert (
        played.incident["incident_id"] == replay([failure, restart], WEB, until=HOUR).incident["incident_id"]
    )
    assert len(played.tables["events"]) == 2


def test_an_earlier_failure_that_arrives_late_takes_over_and_no_alert_is_left_firing():
    played = live(
        [log(60, "hostError"), Arrival(70, log(0, "hostError")), log(130, "start")], WEB, until=HOUR
    )

    assert (seconds(played.incident["started_at"]), played.incident["downtime_seconds"]) == (0, 130)
    assert list({row["alert_id"]: row["state"] for row in played.messages()}.values()) == [
        "resolved",
        "resolved",
    ]


@pytest.mark.parametrize(
    ("fleet", "sighting", "status", "downtime"),
    [
        (WEB, VmStatus("RUNNING", vm_id("web-1"), at(150)), "recovered", 150),
        (WEB, VmStatus("RUNNING", vm_id("web-1"), at(-DAY)), "recovered", None),
        (WEB, VmStatus("REPAIRING", vm_id("web-1")), "overdue", None),
        (WEB, VmStatus("GONE"), "closed", None),
        (WEB, VmStatus("RUNNING", "42", at(150)), "closed", None),
        (GROUP, VmStatus("RUNNING", "42", at(150)), "recovered", 150),
        (GROUP, VmStatus("STAGING", vm_id("web-1")), "overdue", None),
    ],
)
def test_a_vm_is_looked_up_before_it_is_called_overdue(fleet, sighting, status, downtime):
    played = live([log(0, "hostError")], fleet, until=HOUR, sighting=sighting)

    assert (played.incident["status"], played.incident["downtime_seconds"]) == (status, downtime)
    assert played.story()[1][2] == ("critical" if status == "overdue" else "warning")


def test_a_late_restart_entry_corrects_a_look_up():
    entries = [log(0, "hostError"), Arrival(500, log(130, "automaticRestart"))]
    played = live(entries, WEB, until=HOUR, sighting=VmStatus("RUNNING"))
    assert (played.incident["end_reason"], played.incident["downtime_seconds"]) == ("restarted", 130)


@pytest.mark.parametrize("drain_at", [100, 415], ids=["far from the deadline", "just before it"])
def test_a_drain_closes_open_incidents_and_calls_none_overdue(drain_at):
    played = stream([log(0, "hostError")], WEB, until=drain_at, drained=True)

    assert [row["status"] for row in played.tables["incidents"]] == ["down", "closed"]
    assert [each[1:] for each in played.story()] == [("firing", "warning"), ("resolved", "warning")]
    assert "no longer watched" in played.messages()[-1]["title"]


def test_a_backfill_outranks_what_a_drained_job_left_behind():
    drained = stream([log(0, "hostError")], WEB, until=100, drained=True).incident
    backfilled = replay([log(0, "hostError"), log(130, "automaticRestart")], WEB, until=HOUR).incident
    assert drained["incident_id"] == backfilled["incident_id"]
    assert drained["revision"] < backfilled["revision"]


def test_durations_and_severities_come_from_the_config():
    config = """
    timing: {restart: 10m, overdue_after: 30s}
    severities:
      - {match: {name: "web-*", kind: host_error}, severity: info, overdue: warning}
    """
    played = replay([log(0, "hostError")], WEB, until=HOUR, config=config)
    assert played.story() == [(0, "firing", "info"), (630, "firing", "warning")]


def test_a_repair_days_later_is_not_the_recovery_of_an_unconfirmed_incident():
    first = [log(0, "hostError"), log(20, "repair.recreateInstance")]
    later = [log(5 * DAY, "repair.recreateInstance"), log(5 * DAY + 60, "insert")]
    incident = replay([*first, *later], GROUP, until=6 * DAY).incident
    assert (incident["end_reason"], incident["downtime_seconds"]) == ("unconfirmed", None)


def test_a_maintenance_stop_that_joins_a_host_error_brings_its_longer_deadline():
    played = replay([log(0, "hostError"), log(400, "terminateOnHostMaintenance")], WEB, until=HOUR)
    assert (played.incident["status"], seconds(played.incident["deadline"])) == ("down", HOUR + 400)
    assert played.story() == [(0, "firing", "warning"), (400, "firing", "warning")]


def test_a_logged_end_outranks_a_known_policy_which_outranks_silence():
    failure, start = log(0, "hostError"), log(900, "start")
    from_least_known = [
        replay([failure], until=1),
        replay([failure], until=30 * DAY),
        replay([failure], WEB, until=1),
        replay([failure], WEB, until=30 * DAY),
        replay([failure, start], until=HOUR),
        replay([failure, start], WEB, until=HOUR),
    ]
    revisions = [each.incident["revision"] for each in from_least_known]
    assert revisions == sorted(set(revisions))


def test_a_regional_group_is_counted_across_its_zones():
    fleet = [
        managed_group("web", location="us-central1", size=3),
        instance("web-1", group="web", group_location="us-central1"),
        instance("web-2", group="web", group_location="us-central1", zone="us-central1-b"),
    ]
    entries = [log(0, "hostError"), log(60, "hostError", vm("web-2", zone="us-central1-b"))]
    [message] = replay(entries, fleet, until=61).messages(instance_names=["web-2"])
    assert "Group web: 2 of 3 down (also web-1)." in message["text"]
    assert "Nothing to do" not in message["text"]


def test_a_time_that_follows_one_of_another_day_has_its_date():
    last = replay([log(0, "hostError"), log(DAY + HOUR, "start")], WEB, until=2 * DAY).messages()[-1]
    assert "Host error at 03 Mar 03:00 UTC. It was started at 04 Mar 04:00 UTC." in last["text"]


@pytest.mark.parametrize("repairs", [[20, 300], [20, 300, 500]])
def test_a_second_repair_moves_the_deadline_and_a_loop_does_not(repairs):
    entries = [log(0, "hostError"), *(log(time, "repair.recreateInstance") for time in repairs)]
    played = replay(entries, GROUP, until=600)
    assert (played.incident["status"], seconds(played.incident["deadline"])) == ("down", 630)


def test_the_deletion_within_a_second_repair_does_not_end_the_incident():
    repairs = [log(time, "repair.recreateInstance") for time in (20, 340)]
    played = replay(
        [log(0, "hostError"), *repairs, log(370, "delete"), log(400, "insert")], GROUP, until=HOUR
    )
    assert (played.incident["end_reason"], played.incident["downtime_seconds"]) == ("recreated", 400)
