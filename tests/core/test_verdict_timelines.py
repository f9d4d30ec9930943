"""What is said of a VM's data, its group's repair, planned work and an unknown policy, and what to type."""

import pytest

from pipeline.core import commands
from pipeline.core.model.status import VmStatus
from tests.support.instances import gke_node, instance, managed_group, slurm_node, vm_id
from tests.support.timeline import (
    DAY,
    HOUR,
    MINUTE,
    LiveFlow,
    at,
    failed_call,
    fleet_of,
    live,
    log,
    notice,
    replay,
    seconds,
    vm,
)

ERROR, STOP, RESTART, REPAIR = (
    "hostError",
    "terminateOnHostMaintenance",
    "automaticRestart",
    "repair.recreateInstance",
)
GROUP = [managed_group("web", size=2), instance("web-1", group="web")]
BIG_Z3 = {"machine_type": "z3-highmem-176", "disks": [{"type": "SCRATCH", "diskSizeGb": "3000"}] * 12}
PLACE = "--zone us-central1-a --project shop-prod"
TPU = "t1v-n-0a1b2c3d-w-0"


def ssd(**fields):
    return [instance("web-1", **{"local_ssds": 2} | fields), managed_group("web")]


def timeout(hours):
    return {"localSsdRecoveryTimeout": {"seconds": str(hours * HOUR)}}


def last_text(played):
    return played.messages(kind="incident")[-1]["text"]


@pytest.mark.parametrize("verb", [ERROR, STOP])
@pytest.mark.parametrize(
    "scheduling", [{"automaticRestart": False}, {"provisioningModel": "SPOT", "automaticRestart": None}]
)
def test_with_automatic_restart_off_local_ssd_is_lost_at_once(verb, scheduling):
    played = replay([log(0, verb), log(60, "start")], ssd(scheduling=scheduling, **BIG_Z3), until=HOUR)
    assert [(row["local_ssd"], row["severity"]) for row in played.tables["incidents"]] == [
        ("lost", "critical")
    ] * 2


@pytest.mark.parametrize(
    ("fields", "back_after", "deadline", "verdicts"),
    [
        (BIG_Z3, HOUR, 6 * HOUR + 330, ["at_risk", "probably_kept"]),
        (BIG_Z3, 6 * HOUR + 60, 6 * HOUR + 330, ["at_risk", "lost"]),
        (BIG_Z3 | {"scheduling": timeout(0)}, 600, HOUR, ["lost", "lost"]),
        (BIG_Z3 | {"group": "web"}, 600, 6 * HOUR + 330, ["at_risk", "at_risk"]),
        ({"machine_type": "h4d-highmem-192-lssd"}, 600, HOUR + 330, ["at_risk", "probably_kept"]),
        ({"machine_type": "c4-standard-288-lssd-metal"}, 600, HOUR, ["at_risk", "at_risk"]),
        ({"gpus": 1}, 600, HOUR, ["at_risk", "at_risk"]),
        ({"scheduling": {"onHostMaintenance": "TERMINATE"}}, 600, HOUR, ["lost", "lost"]),
    ],
    ids=[
        "in place",
        "too slow",
        "no recovery time",
        "in a MIG",
        "H4D",
        "other metal",
        "GPU",
        "could migrate",
    ],
)
def test_local_ssd_in_a_maintenance_stop(fields, back_after, deadline, verdicts):
    played = replay([log(0, STOP), log(back_after, RESTART)], ssd(**fields), until=DAY)
    assert [row["local_ssd"] for row in played.tables["incidents"]] == verdicts
    assert seconds(played.incident["deadline"]) == deadline


@pytest.mark.parametrize("fields", [{"type": "UNSCHEDULED"}, {"maintenanceReasons": ["FAILURE_DISK"]}])
def test_a_hardware_repair_may_not_keep_the_disks(fields):
    entries = [notice(-DAY, "web-1", start=0, **fields), log(0, STOP), log(600, RESTART)]
    assert replay(entries, ssd(**BIG_Z3), until=HOUR).incident["local_ssd"] == "at_risk"


@pytest.mark.parametrize("verb", ["localSsdRecoveryFailedError", "localSsdRecoveryTimeoutError"])
@pytest.mark.parametrize("time", [480, 545], ids=["before the restart", "after it"])
def test_a_failed_recovery_proves_the_data_lost(verb, time):
    entries = [log(0, ERROR), log(10, "localSsdRecoveryAttempting"), log(time, verb), log(540, RESTART)]
    played = replay(entries, ssd(), until=HOUR)
    assert played.messages()[-1]["title"] == "CLOSED  web-1 is back after 9 min, Local SSD data lost"


def test_a_failed_recovery_ends_the_wait_and_needs_no_policy():
    entries = [log(0, ERROR), log(60, "localSsdRecoveryFailedError")]
    assert seconds(replay(entries, ssd(), until=61).incident["deadline"]) == 390
    assert replay(entries, until=61).incident["local_ssd"] == "lost"


def test_a_start_by_hand_does_not_show_that_the_data_was_recovered():
    assert replay([log(0, ERROR), log(60, "start")], ssd(), until=HOUR).incident["local_ssd"] == "at_risk"


def test_a_repair_soon_after_the_restart_takes_back_that_the_data_was_kept():
    played = replay([log(0, ERROR), log(60, RESTART), log(90, REPAIR)], ssd(group="web"), until=HOUR)
    assert [row["local_ssd"] for row in played.tables["incidents"]] == ["at_risk", "probably_kept", "lost"]


@pytest.mark.parametrize(
    ("fleet", "entries", "verdict", "deadline"),
    [
        (ssd(), [log(0, ERROR), log(60, STOP)], "lost", HOUR + 330),
        (ssd(gpus=1), [log(0, ERROR), log(60, STOP)], "at_risk", HOUR + 330),
        (ssd(gpus=1), [log(0, STOP), log(60, ERROR)], "at_risk", HOUR + 390),
        (ssd(gpus=1), [notice(-DAY, "web-1", start=0), log(0, ERROR), log(60, STOP)], "at_risk", 4 * HOUR),
    ],
)
def test_a_second_failure_brings_the_worse_verdict_and_the_later_deadline(fleet, entries, verdict, deadline):
    incident = replay([*entries, log(200, RESTART)], fleet, until=HOUR).incident
    assert (incident["local_ssd"], seconds(incident["deadline"])) == (verdict, deadline)


def test_a_member_with_no_repair_entry_is_overdue():
    played = replay([log(0, ERROR)], GROUP, until=HOUR)
    assert played.story() == [(0, "firing", "warning"), (420, "firing", "critical")]
    assert "No restart has been logged." in last_text(played)


def test_a_member_whose_every_recreation_fails_is_overdue_with_the_reason():
    tries = [each for time in (20, 620, 1220) for each in (log(time, REPAIR), failed_call(time + 30))]
    played = replay([log(0, ERROR), *tries], GROUP, until=HOUR)

    assert "resolved" not in [row["state"] for row in played.messages(kind="incident")]
    assert played.incident["status"] == "overdue"
    assert "A start failed: no capacity in the zone." in last_text(played)


@pytest.mark.parametrize("between", [[], [log(600, REPAIR), log(610, "delete")]])
def test_a_failed_insert_takes_back_that_it_was_probably_repaired(between):
    played = replay(
        [log(0, ERROR), log(20, REPAIR), *between, failed_call(650), log(900, "insert")], GROUP, until=HOUR
    )
    assert played.story(kind="incident")[1:] == [
        (440, "resolved", "warning"),
        (650, "firing", "critical"),
        (900, "resolved", "critical"),
    ]


def test_a_start_that_fails_is_named_when_the_vm_is_overdue():
    played = replay([log(0, ERROR), failed_call(100, "start")], [instance("web-1")], until=HOUR)
    assert last_text(played).startswith("CRITICAL  web-1 is down and has failed to start")
    assert "no capacity in the zone" in last_text(played)


def test_a_stopped_member_may_be_recreated_by_its_group():
    entries = [log(0, ERROR), log(60, "stop"), log(80, REPAIR), log(90, "delete"), log(120, "insert")]
    played = replay(entries, ssd(group="web"), until=HOUR)

    assert "Its group may recreate it." in played.messages()[1]["text"]
    assert played.messages()[-1]["title"].endswith(
        "running again after a stop and a start, Local SSD data lost"
    )


@pytest.mark.parametrize(("verb", "reason"), [("deferredStop", "stopped"), ("deferredDelete", "deleted")])
def test_a_run_limit_ends_the_incident_and_the_local_ssd(verb, reason):
    played = replay([log(0, ERROR), log(600, verb)], ssd(), until=DAY)
    assert (played.incident["end_reason"], played.incident["local_ssd"]) == (reason, "lost")
    assert f"Its run limit {reason} it at 03:10 UTC" in last_text(played)


def test_a_restart_at_the_instant_of_the_failure_comes_after_it():
    played = replay([log(0, RESTART), log(0, ERROR)], until=HOUR)
    assert [row["state"] for row in played.tables["alerts"]] == ["firing", "resolved"]
    assert [row["state"] for row in played.messages()] == ["firing", "resolved"]


@pytest.mark.parametrize(
    ("entries", "planned"),
    [
        ([notice(-DAY, "web-1", start=-HOUR), log(0, STOP)], True),
        ([notice(-DAY, "web-1", start=7 * DAY), log(0, STOP)], True),
        ([log(0, STOP), notice(0, "web-1", start=0, maintenanceStatus="ONGOING")], True),
        ([notice(-DAY, "web-1", start=-5 * HOUR), log(0, STOP)], False),
        (
            [
                notice(-DAY, "web-1", start=0),
                notice(-9, "web-1", 0, maintenanceStatus="CANCELLED"),
                log(0, STOP),
            ],
            False,
        ),
        ([notice(-DAY, vm("web-1", id="42"), start=0), log(0, STOP)], False),
        ([notice(-DAY, "web-1", start=0), log(0, ERROR)], False),
        ([notice(-DAY, "web-1", start=0), log(0, STOP), log(1, ERROR)], False),
    ],
    ids=[
        "on time",
        "early",
        "same instant",
        "window over",
        "cancelled",
        "namesake",
        "host error",
        "then one",
    ],
)
def test_a_stop_under_a_standing_notice_is_planned_and_not_critical(entries, planned):
    incident = replay(entries, ssd(gpus=1), until=60).incident
    assert (incident["planned"], incident["severity"]) == (planned, "warning" if planned else "critical")


@pytest.mark.parametrize(
    ("fleet", "until"),
    [
        ([instance("web-1", gpus=1)], DAY),
        ([instance("web-1", scheduling={"automaticRestart": False})], 1),
        (ssd(), 1),
    ],
    ids=["overdue", "needs a person", "data lost"],
)
def test_when_a_planned_stop_is_critical(fleet, until):
    incident = replay([notice(-DAY, "web-1", start=0), log(0, STOP)], fleet, until=until).incident
    assert (incident["planned"], incident["severity"]) == (True, "critical")


@pytest.mark.parametrize(
    ("fleet", "config"),
    [
        (ssd(labels={"team": "ml"}), "scratch_ssd: [{labels: {team: ml}}]"),
        ([gke_node("web-1", local_ssds=2)], ""),
    ],
)
def test_scratch_disks_get_no_word_of_data_but_their_deadline_allows_for_recovery(fleet, config):
    entries = [log(0, ERROR), log(HOUR, "localSsdRecoveryTimeoutError"), log(HOUR + 60, RESTART)]
    played = replay(entries, fleet, until=DAY, config=config)

    assert played.story() == [(0, "firing", "warning"), (HOUR + 60, "resolved", "warning")]
    assert (played.incident["local_ssd"], seconds(played.incident["deadline"])) == (None, HOUR + 330)
    assert [row["text"] for row in played.messages() if "data" in row["text"]] == []


ROUTES = """
receivers: {db: {console: {}}, ops: {console: {}}}
routes: [{match: {labels: {team: db}}, receivers: [db]}]
fallback: [ops]
"""


def learning(fleet, entries, known_from):
    """The fleet can be looked up only from `known_from` on."""
    host, asked = LiveFlow(config=ROUTES), []
    for entry in entries:
        host.gets(seconds(entry["timestamp"]), entry)
    host.until(at(known_from))
    host.fleet.policy = lambda vm: asked.append(vm) or fleet_of(fleet).policy(vm)
    return host.until(at(DAY)).checked(), asked


def test_a_policy_that_is_learnt_late_revises_the_verdict_and_the_routing():
    fleet = [instance("web-1", labels={"team": "db"}, scheduling={"automaticRestart": False})]
    played, asked = learning(fleet, [log(0, ERROR)], known_from=10)

    assert played.messages(receiver="ops")[0]["title"] == "WARNING  web-1 is down: host error, policy unknown"
    assert played.story(receiver="db") == [(20, "firing", "critical")]
    assert (played.incident["expects"], played.incident["policy_known"], len(asked)) == (
        "manual_start",
        True,
        1,
    )


def test_a_policy_that_is_learnt_after_the_restart_still_tells_of_lost_data():
    fleet = ssd(labels={"team": "db"}, scheduling=timeout(0))
    played, _ = learning(fleet, [log(0, ERROR), log(50, RESTART)], known_from=55)

    assert "If it has Local SSDs, check their data." in played.messages(receiver="ops")[1]["text"]
    assert played.messages(receiver="db")[-1]["title"].endswith("is back after 50 s, Local SSD data lost")


def test_a_policy_that_stays_unknown_is_asked_for_only_a_few_times():
    assert len(learning([], [log(0, ERROR)], known_from=0)[1]) == 7


def test_a_look_up_cannot_tell_a_members_restart_from_its_repair():
    running = VmStatus("RUNNING", vm_id("web-1"), at(30 * MINUTE))
    verdicts = [
        live([log(0, ERROR)], fleet, until=2 * HOUR, sighting=running).incident["local_ssd"]
        for fleet in (ssd(), ssd(group="web"))
    ]
    assert verdicts == ["probably_kept", "at_risk"]


def test_the_subtitle_puts_the_labels_that_the_config_matches_on_first():
    labels = {"app": "x", "ghpc_role": "compute", "goog-ops-agent": "v2", "team": "db"}
    played = replay([log(0, ERROR)], [instance("web-1", labels=labels)], until=1, config=ROUTES)
    assert last_text(played).split("\n")[1].endswith(" / team=db app=x")


@pytest.mark.parametrize(
    ("fleet", "name", "typed"),
    [
        ([gke_node("node-1", local_ssds=1)], "node-1", ["kubectl get nodes node-1"]),
        ([], "gke-shop-pool-0a1b2c3d-x7k2", ["kubectl get nodes gke-shop-pool-0a1b2c3d-x7k2"]),
        ([], TPU, [f"gcloud compute tpus tpu-vm list {PLACE}"]),
        (
            [slurm_node("a3-0", scheduling={"automaticRestart": False})],
            "a3-0",
            [f"gcloud compute instances start a3-0 {PLACE}", "scontrol update NodeName=a3-0 State=RESUME"],
        ),
    ],
)
def test_an_incidents_commands_fit_the_vm(fleet, name, typed):
    texts = [row["text"] for row in replay([log(0, ERROR, name)], fleet, until=DAY).messages()]
    assert [line.strip() for text in texts for line in text.split("\n") if line.startswith("  ")] == typed


def test_the_commands_that_start_maintenance_early_fit_each_vm():
    fleet = fleet_of(
        [gke_node("node-1"), slurm_node("a3-0"), instance("hana", machine_type="x4-megamem-960-metal")]
    )
    targets = [
        commands.target_of(vm(name), fleet.policy(vm(name)), None) for name in ("node-1", "a3-0", "hana", TPU)
    ]
    assert commands.early_maintenance_commands(targets) == [
        "kubectl label nodes node-1 cloud.google.com/perform-maintenance=true",
        f"gcloud compute instances stop hana {PLACE}",
        f"gcloud compute instances start hana {PLACE}",
        f"gcloud compute instances perform-maintenance a3-0 {PLACE}",
    ]
    assert commands.drain_commands(targets) == [
        "scontrol update NodeName=a3-0 State=DRAIN Reason=host-maintenance"
    ]
