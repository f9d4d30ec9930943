"""Scenarios 61 to 74 through the installed command."""

import json
import time
from datetime import timedelta

import pytest
import requests
from msgspec.structs import replace

from pipeline.simulation import entries as simulated
from pipeline.tables.pulse import read_pulse, write_pulse
from tests.support.bigquery_inserts import BigQueryServer
from tests.support.command import hostwatch
from tests.support.emulator import free_port
from tests.support.instances import PROJECT, instance
from tests.support.logging_server import QUOTA, UNAVAILABLE
from tests.support.paging_servers import Alertmanager
from tests.support.questions import ask
from tests.support.slack_server import HttpServer, Reply
from tests.support.timeline import HOUR, real, vm
from tests.support.watching import Watching, ago, logged

SOLO = instance("solo", status="TERMINATED", scheduling={"automaticRestart": False})
PAGE = "CRITICAL  solo is down and needs a manual start: host error"
ONLY_PAGER = "routes: [{receivers: [%s]}]\n"


@pytest.fixture
def watch(tmp_path):
    with Watching(tmp_path, [SOLO, instance("db-1", local_ssds=1)]) as watch:
        watch.add_pager()
        yield watch


def test_61_and_62_a_refused_page_goes_to_the_backup_is_reported_and_gets_through_after_a_restart(watch):
    watch.add_pager(ONLY_PAGER % "pager" + "timing: {update_every: 1s}", fields="backup: bot")
    watch.pager.outage = Reply(404)
    watch.logs.receive(logged(5, "hostError", "solo"))
    watch.once(status=1)
    assert watch.titles(receiver="pager", delivery="failed") == [PAGE]
    assert set(watch.titles(receiver="bot")) == {PAGE, "CRITICAL  hostwatch cannot send to pager"}
    assert "solo" not in watch.played.messages(kind="watchdog")[0]["text"]

    watch.pager.outage = None
    with watch.running():
        watch.wait_for(lambda: watch.pager.open == [PAGE])
        watch.logs.receive(logged(0, "start", "solo"))
        watch.wait_for(
            lambda: len(watch.titles(receiver="bot", state="resolved")) == 2 and not watch.pager.open
        )
    assert watch.pager.story == [("critical", "resolved")]


def test_63_the_heartbeat_stops_while_a_critical_message_has_reached_nobody(watch):
    address = f"127.0.0.1:{free_port()}"
    with HttpServer() as monitor:
        watch.env["BEAT"] = monitor.url
        watch.add_pager(ONLY_PAGER % "pager" + "timing: {blind_after: 2s}\nheartbeat: {url: 'env:BEAT'}")
        watch.pager.outage, monitor.outage = Reply(503), Reply(200, "OK (not found)")
        with watch.running("--listen", address):
            watch.wait_for(lambda: "answered OK (not found)" in watch.log)
            watch.logs.receive(logged(0, "hostError", "solo"))
            watch.wait_for(lambda: "has not reached pager" in requests.get(f"http://{address}/healthz").text)
            assert requests.get(f"http://{address}/healthz").status_code == 503
        with watch.running():  # a new process that was healthy would beat at once
            watch.wait_for(lambda: "Cannot send to pager" in watch.log)
        assert len(monitor.requests) == 1


def test_64_a_reload_refuses_what_a_start_refuses_and_status_says_so(watch):
    with watch.running():
        watch.configure(receivers="hook: {webhook: {url: 'env:UNSET'}}")
        watch.wait_for(lambda: "env:UNSET is not set" in watch.log)
        watch.logs.receive(logged(0, "hostError", "solo"))
        watch.wait_for(lambda: watch.pager.open)
        assert any("not the one in use" in line for line in watch.status["caveats"])


def test_65_a_renamed_receiver_gets_the_standing_alert_and_the_old_page_ends_with_it(watch):
    watch.logs.receive(logged(5, "hostError", "solo"))
    watch.once()
    watch.add_pager(name="renamed")
    watch.once()
    assert watch.pager.open == [PAGE, PAGE]
    watch.logs.receive(logged(0, "start", "solo"))
    watch.once()
    assert watch.pager.story == [("critical", "resolved")] * 2


def test_65_an_old_page_that_cannot_be_reached_is_named(watch):
    watch.logs.receive(logged(5, "hostError", "solo"))
    watch.once()
    watch.configure()
    del watch.env["PD_KEY"]
    watch.logs.receive(logged(0, "start", "solo"))
    watch.once(status=1)
    assert "CRITICAL  hostwatch cannot send to pager" in watch.titles(receiver="bot")
    assert any("pager has been failing" in line for line in watch.status["caveats"])


def test_66_lost_data_and_a_test_reach_a_person_through_alertmanager_with_its_default_timing(watch):
    with HttpServer() as person, Alertmanager(watch.folder, person.url, default_timing=True) as manager:
        config = watch.folder / "am.yaml"
        config.write_text(f"receivers: {{am: {{alertmanager: {{urls: ['{manager.url}']}}}}}}")
        watch.configure(receivers=f"am: {{alertmanager: {{urls: ['{manager.url}']}}}}")
        watch.once()
        verbs = ("hostError", "localSsdRecoveryFailedError", "automaticRestart")
        watch.logs.receive(*(logged(9 - step, verb, "db-1") for step, verb in enumerate(verbs)))
        watch.once()
        assert hostwatch("check", "--config", config, "--send-test").returncode == 0
        told = [each["annotations"]["summary"] for call in person.requests for each in call.json["alerts"]]
    assert any("db-1 is back" in title and "data lost" in title for title in told)
    assert any("[SIMULATED]" in title for title in told)


@pytest.mark.parametrize("skew", [-100, 2 * HOUR, -2 * HOUR])
def test_67_alerts_come_on_time_whatever_the_machines_clock_says(watch, skew):
    watch.logs.skew = watch.compute.skew = skew
    with watch.running(until="For more:"):
        watch.logs.receive(logged(-skew, "hostError", "solo"))
        watch.wait_for(lambda: watch.pager.open == [PAGE] and watch.titles(kind="watchdog"))
    assert watch.titles(kind="watchdog") == ["WARNING  The clock of hostwatch's machine is wrong"]
    assert all(row["covered_to"] <= ago(-skew - 2).isoformat() for row in watch.played.tables["coverage"])


@pytest.mark.parametrize("skips", [False, True], ids=["refused", "skipped with no error"])
def test_68_a_denied_project_holds_up_no_other_and_one_alert_covers_all_that_are(watch, skips):
    projects = [f"shop-{n:02}" for n in range(6)]
    watch.logs.projects |= set(projects)
    watch.compute.projects |= set(projects)
    watch.logs.forbidden, watch.logs.skips_forbidden = set(projects[:2]), skips
    watch.source = ["--project", PROJECT, *projects, "--every", "1s"]
    watch.add_pager("timing: {update_every: 1s}")
    with watch.running():
        watch.logs.receive(logged(0, "hostError", "solo"))
        watch.wait_for(lambda: PAGE in watch.pager.open)
        watch.wait_for(lambda: any("shop-00, shop-01" in title for title in watch.titles(kind="watchdog")))
    assert len({row["alert_id"] for row in watch.played.messages(kind="watchdog")}) == 1
    assert {name for row in watch.played.tables["coverage"] for name in row["project_ids"]}.isdisjoint(
        projects[:2]
    )


def test_69_no_proxy_takes_a_range_and_a_proxy_that_refuses_is_named(watch):
    with HttpServer() as proxy:
        proxy.outage = Reply(407)
        watch.env |= {"http_proxy": proxy.url, "no_proxy": "127.0.0.0/8"}
        watch.logs.receive(logged(5, "hostError", "solo"))
        watch.once()
        assert (watch.pager.open, proxy.requests) == ([PAGE], [])
        config, env = watch.folder / "config.yaml", watch.env | {"no_proxy": "10.0.0.0/8"}
        done = hostwatch("check", "--config", config, "--send-test", env=env)
    assert done.returncode == 2
    assert f"the proxy {proxy.url.removeprefix('http://')}" in done.stdout + done.stderr


def test_70_a_quiet_subscription_proves_nothing_until_heartbeats_come_through_the_sink(
    watch, pubsub_emulator
):
    topic = watch.subscribe()
    beat = {"logName": f"projects/{PROJECT}/logs/hostwatch-heartbeat"}

    def unproved():
        return any(
            "not proved" in line
            for line in json.loads((watch.out / "watch.json").read_text()).get("caveats", ())
        )

    with watch.running():
        watch.wait_for(lambda: (watch.out / "watch.json").exists() and unproved())
        assert "not proved" in ask("history", "--from", watch.out, "--since", "1h").stdout
        topic.publish([beat])
        time.sleep(0.1)
        topic.publish([beat])
        watch.wait_for(lambda: not unproved() and watch.played.tables["coverage"])


def test_71_a_page_that_the_lost_state_held_still_ends(watch):
    manager = watch.enter_context(Alertmanager(watch.folder))
    am = f"{{alertmanager: {{urls: ['{manager.url}']}}}}"
    config = watch.folder / "config.yaml"
    config.write_text(config.read_text().replace("receivers: {", f"receivers: {{am: {am}, "))
    watch.logs.receive(logged(3 * HOUR, "hostError", "solo"))
    watch.once()
    assert len(manager.firing) == 1
    for file in watch.out.glob("state.sqlite*"):
        file.write_bytes(b"")
    watch.logs.receive(logged(HOUR, "start", "solo"))
    watch.compute.put(SOLO | {"status": "RUNNING"})
    watch.once()
    assert (watch.pager.story, manager.firing) == ([("critical", "resolved")], [])
    assert not watch.status["all_clear"]
    assert any("state.sqlite was emptied" in line for line in watch.status["caveats"])


def test_71_an_emptied_table_is_no_all_clear(watch):
    watch.logs.receive(logged(5, "hostError", "solo"))
    watch.once()
    (watch.out / "incidents.jsonl").write_text("")
    assert any("incidents.jsonl has lost rows" in line for line in watch.status["caveats"])
    watch.once()
    assert any("incidents.jsonl was emptied" in line for line in watch.status["caveats"])


@pytest.mark.parametrize("error", [UNAVAILABLE, QUOTA])
def test_72_status_is_stale_as_soon_as_a_read_fails(watch, error):
    watch.once()
    assert watch.status["all_clear"]
    watch.logs.fail(error)
    watch.once(status=1)
    assert watch.status["stale"]


@pytest.mark.parametrize(
    ("config", "withheld"),
    [("silences: [{match: {name: solo}, until: 2199-01-01}]", "silenced"), ("routes: []", "unrouted")],
)
def test_72_status_marks_a_vm_whose_alert_reached_nobody(watch, config, withheld):
    watch.configure(config)
    watch.logs.receive(logged(5, "hostError", "solo"))
    watch.once()
    assert [row["withheld"] for row in watch.status["down"]] == [withheld]
    watch.logs.receive(logged(0, "start", "solo"))
    watch.once()
    assert watch.status["all_clear"] == (withheld == "silenced")


@pytest.mark.parametrize(("last_run", "stale"), [(-600, False), (-1200, True)])
def test_72_status_is_stale_only_when_a_cron_has_missed_a_run(watch, last_run, stale):
    for skew in (last_run - 1200, last_run - 600, last_run):
        watch.logs.skew = watch.compute.skew = skew
        watch.once()
        # Runs are timed by the machine's clock, which the test cannot move, so it ages them instead.
        pulse = read_pulse(watch.out)
        write_pulse(watch.out, replace(pulse, runs=[run - timedelta(seconds=600) for run in pulse.runs]))
    assert watch.status["stale"] is stale


def test_73_coverage_is_a_row_for_each_project_however_often_it_is_read(watch):
    watch.logs.projects.add("shop-batch")
    watch.compute.projects.add("shop-batch")
    watch.source = ["--project", PROJECT, "shop-batch"]
    ends = set()
    for _ in range(3):
        watch.once()
        rows = watch.played.tables["coverage"]
        assert sorted(row["project_ids"] for row in rows) == [["shop-batch"], [PROJECT]]
        ends.add(rows[0]["covered_to"])
    assert len(ends) == 3


def test_74_a_row_that_bigquery_is_too_busy_for_is_stored_once(watch):
    refusals = ["backendError", "timeout"]
    with BigQueryServer() as bigquery:
        bigquery.busy = lambda table, row: table == "events" and refusals and refusals.pop()
        watch.env |= bigquery.env
        watch.logs.receive(logged(5, "stop", "db-1"))
        watch.once("--dataset", "shop-ops.hostwatch")
    assert (refusals, len(bigquery.tables["events"]), watch.played.tables["dead_letters"]) == ([], 1, [])


def test_74_an_entry_that_another_project_routes_here_is_old_news_too(watch):
    theirs = vm("far", project="shop-other")
    for time_ago, verb in ((5 * HOUR, "hostError"), (5 * HOUR - 60, "automaticRestart")):
        entry = real(simulated.entry(verb, theirs, ago(time_ago)))
        watch.logs.entries.append(entry)
    watch.logs.routed = {"shop-other": PROJECT}
    watch.once()
    assert (watch.played.incident["status"], watch.played.messages()) == ("recovered", [])
