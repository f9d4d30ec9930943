"""Scenarios 51 to 60 through the installed command, against loopback Logging, Compute and PagerDuty.

Each `watch --once` makes one listing, so two runs are two listings.
"""

import sqlite3
from contextlib import closing
from datetime import timedelta

import msgspec
import pytest

from pipeline.simulation import entries as simulated
from tests.support.command import LiveJob, hostwatch
from tests.support.compute_server import FORBIDDEN
from tests.support.instances import PROJECT, instance, managed_group
from tests.support.timeline import DAY, MINUTE, real, vm
from tests.support.watching import Watching, ago, logged

GROUPS = "groups: [{by: ring, critical_at: 2}]\n"
QUICK = "timing: {update_every: 1s, backlog_quiet: 1s, blind_after: %s}\n"


def replica(name, status="RUNNING"):
    return instance(name, status=status, local_ssds=2, labels={"ring": "orders"})


def failed(seconds_ago, verb, name):
    status = {"code": 8, "message": "ZONE_RESOURCE_POOL_EXHAUSTED"}
    return real(simulated.entry(verb, vm(name), ago(seconds_ago), status=status))


@pytest.fixture
def watch(tmp_path):
    with Watching(tmp_path, [replica(f"db-{n}") for n in (1, 2, 3)]) as watch:
        watch.add_pager(GROUPS + QUICK % "5m")
        yield watch


def group_pages(watch):
    return [title for title in watch.pager.open if "Group" in title]


def test_51_two_replicas_that_will_not_start_keep_the_page_open_and_the_third_makes_three_of_three(watch):
    with watch.running():
        watch.logs.receive(logged(9, "hostError", "db-1"), logged(8, "hostError", "db-2"))
        watch.wait_for(lambda: group_pages(watch))
        watch.compute.put(replica("db-1", "TERMINATED"), replica("db-2", "TERMINATED"))
        watch.logs.receive(logged(0, "stop", "db-1"), logged(0, "stop", "db-2"))
        watch.wait_for(lambda: [row["status"] for row in watch.played.incidents] == ["closed"] * 2)
        assert (watch.status["all_clear"], watch.status["groups"][0]["unavailable"]) == (False, 2)
        watch.logs.receive(failed(0, "start", "db-1"), failed(0, "start", "db-2"))
        watch.wait_for(lambda: sum("failed to start" in title for title in watch.pager.open) == 2)
        before = len(watch.played.messages())
        watch.logs.receive(logged(0, "hostError", "db-3"))
        watch.wait_for(
            lambda: group_pages(watch) == ["CRITICAL  Group orders has 3 of 3 down, Local SSD data at risk"]
        )
        watch.wait_for(lambda: watch.played.messages(kind="incident", instance_names=["db-3"]))
    assert watch.played.messages(kind="group", state="resolved") == []
    assert not any("--discard-local-ssd" in row["text"] for row in watch.played.messages()[before:])
    assert not any(
        "--discard-local-ssd" in post.shown for post in watch.slack.messages if "db-3 is" in post.shown
    )


def test_52_a_preempted_a_stopped_and_a_failed_replica_are_three_of_three(watch):
    watch.compute.put(
        replica("db-1", "TERMINATED"), replica("db-2", "TERMINATED"), replica("db-3", "REPAIRING")
    )
    watch.logs.receive(
        logged(DAY, "preempted", "db-1"), logged(600, "stop", "db-2"), logged(5, "hostError", "db-3")
    )
    watch.once()
    watch.once()
    text = watch.played.messages(kind="group", receiver="pager")[-1]["text"]
    assert "3 of 3 down" in text
    assert {"Preempted: db-1", "Stopped or suspended: db-2", "Host error: db-3"} <= set(text.splitlines())


def test_53_replicas_that_came_back_blank_page_and_no_command_discards_the_last_copy(watch):
    for start, name in ((30 * MINUTE, "db-1"), (15 * MINUTE, "db-2")):
        verbs = ("hostError", "localSsdRecoveryFailedError", "automaticRestart")
        watch.logs.receive(*(logged(start - 60 * step, verb, name) for step, verb in enumerate(verbs)))
    watch.logs.receive(logged(5, "hostError", "db-3"))
    watch.once()
    assert "3 of 3 down" in group_pages(watch)[0]
    assert not any("--discard-local-ssd" in row["text"] for row in watch.played.messages())


def test_53_no_command_discards_data_while_the_group_cannot_be_seen(watch):
    watch.once()
    watch.compute.fail(FORBIDDEN)
    watch.logs.receive(logged(5, "hostError", "db-3"))
    watch.once()
    [message] = watch.played.messages(kind="incident")
    assert ("1 of 3 down" in message["text"], "--discard-local-ssd" in message["text"]) == (True, False)


def test_54_a_listing_ends_an_incident_whose_end_was_not_logged(watch):
    vms = [instance(name, status="TERMINATED", scheduling={"automaticRestart": False}) for name in ("a", "b")]
    watch.compute.put(*vms)
    watch.logs.receive(logged(900, "hostError", "a"), logged(900, "hostError", "b"))
    watch.once()
    assert len(watch.pager.open) == 2
    watch.compute.put(vms[0] | {"status": "RUNNING"})
    watch.compute.delete(vms[1])
    watch.once()
    assert {row["end_reason"] for row in watch.played.incidents} == {"seen_running", "deleted"}
    assert (watch.pager.open, watch.status["all_clear"]) == ([], True)
    assert any("Compute Engine shows it running" in post.shown for post in watch.slack.messages)


def test_55_a_vm_under_repair_with_no_entry(watch):
    watch.compute.put(instance("web-1", status="REPAIRING"))
    watch.once()
    assert (watch.played.incidents, watch.status["all_clear"]) == ([], False)
    watch.once()
    assert watch.titles() == ["WARNING  web-1 is down: repair of unknown cause"]
    watch.compute.put(instance("web-1"))
    watch.once()
    assert (watch.played.incident["status"], watch.status["all_clear"]) == ("recovered", True)


def turn_back(watch, days):
    """As if the last run had been that long ago."""
    with closing(sqlite3.connect(watch.out / "state.sqlite")) as state, state:
        for source, packed in state.execute("SELECT * FROM positions").fetchall():
            old = {key: time - timedelta(days=days) for key, time in msgspec.msgpack.decode(packed).items()}
            state.execute("REPLACE INTO positions VALUES (?, ?)", (source, msgspec.msgpack.encode(old)))


@pytest.mark.parametrize("days", [11, 40])
def test_56_and_57_after_a_long_stop_it_reads_the_gap_and_announces_what_still_stands(watch, days):
    watch.once()
    turn_back(watch, days)
    watch.compute.put(instance("gpu", machine_type="a4x-highgpu-4g", status="REPAIRING"), instance("web-1"))
    watch.logs.entries += [
        logged((days - 1) * DAY, "hostError", "gpu"),
        logged(9 * DAY, "migrateOnHostMaintenance"),
    ]
    watch.logs.entries += [logged(8 * DAY, "hostError"), logged(8 * DAY - 60, "automaticRestart")]
    watch.once()
    [message] = watch.played.messages(receiver="bot")
    assert (message["title"], "Under repair since" in message["text"]) == (
        "CRITICAL  gpu is overdue: host error",
        True,
    )
    assert [row["status"] for row in watch.played.incidents] == ["overdue", "recovered"]
    watch.logs.receive(logged(0, "automaticRestart", "gpu"))
    watch.once()
    assert round(watch.played.incidents[0]["downtime_seconds"] / DAY) == days - 1


def test_58_the_last_known_policies_outlast_a_restart_and_a_denied_listing_is_reported(watch):
    watch.add_pager(GROUPS + QUICK % "2s")
    watch.compute.put(instance("solo", scheduling={"automaticRestart": False}))
    watch.once()
    watch.compute.fail(FORBIDDEN)
    watch.logs.receive(logged(0, "hostError", "solo"))
    with watch.running():
        watch.wait_for(lambda: len(watch.pager.open) == 2)
    assert sorted(watch.pager.open) == [
        "CRITICAL  hostwatch cannot list the VMs of shop-prod",
        "CRITICAL  solo is down and needs a manual start: host error",
    ]


def test_59_a_repair_whose_inserts_keep_failing(watch):
    watch.compute.put(managed_group("web", size=2), instance("web-2", group="web"))
    watch.logs.receive(real(simulated.repair(vm("web-1"), ago(37 * MINUTE), "web")))
    watch.logs.receive(*(failed(minutes * MINUTE, "insert", "web-1") for minutes in (36, 20, 5)))
    watch.once()
    assert watch.pager.open == ["CRITICAL  web-1 is down and has failed to start"]
    assert "no capacity in the zone" in watch.slack.messages[0].shown


def test_60_the_inputs_that_were_misread(watch):
    node = instance(
        "hpc-0", labels={"slurm_instance_role": "compute"}, scheduling={"automaticRestart": False}
    )
    off = {"status": "TERMINATED"}
    watch.compute.put(
        node | off,
        instance("bare", disks=[]) | off,
        replica("db-1", "REPAIRING"),
        replica("db-2", "REPAIRING"),
    )
    halves = [
        logged(seconds, "hostError", "db-1") | {"operation": {"id": "systemevent-1", half: True}}
        for seconds, half in ((600, "first"), (60, "last"))
    ]
    reported = [logged(90, "reportHostAsFaulty", "db-2"), logged(50, "terminateOnHostMaintenance", "db-2")]
    deleted = logged(30, "delete", "spot-1")
    deleted["protoPayload"]["authenticationInfo"] = {"principalEmail": "system@google.com"}
    watch.logs.receive(*halves, *reported, deleted, logged(20, "hostError", "hpc-0"))
    assert "Found 5 VMs" in watch.once()
    found = {
        row["instance_name"]: (row["recent_host_errors"], row["local_ssd"]) for row in watch.played.incidents
    }
    assert (found["db-1"], found["db-2"][1]) == ((1, "at_risk"), "lost")
    assert "scontrol" in watch.played.messages(instance_names=["hpc-0"])[0]["text"]
    assert "Google acted" in hostwatch("history", "spot-1", "--from", watch.out).stdout


def test_the_job_and_watch_both_count_a_member_that_only_the_listing_shows_stopped(watch, pubsub_emulator):
    watch.compute.put(replica("db-1", "TERMINATED") | {"lastStopTimestamp": ago(DAY).isoformat()})
    failure, played = logged(0, "hostError", "db-3"), []
    for command, flags in (("run", ["--watch", PROJECT]), ("watch", [])):
        (watch.folder / command).mkdir()
        job = LiveJob(watch.folder / command)
        with job.running("--config", watch.folder / "config.yaml", *flags, env=watch.env, command=command):
            job.publish(failure)
            # As Cloud Scheduler does. The job takes up a listing at a heartbeat.
            job.wait_for(
                lambda job=job: (
                    job.publish(simulated.HEARTBEAT) or job.played.messages(kind="group", receiver="pager")
                )
            )
        page = job.played.messages(kind="group", receiver="pager")[0]
        played.append((job.played.incident["incident_id"], page["alert_id"], page["text"]))
    assert played[0] == played[1]
    assert "Stopped or suspended: db-1" in played[0][2]
