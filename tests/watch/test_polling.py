"""`hostwatch watch --project`, through the installed command."""

import json
import re
import signal
import sqlite3
from contextlib import closing
from datetime import timedelta

import msgspec
import pytest

from pipeline.simulation import entries as simulated
from pipeline.sources.feed import Position
from pipeline.sources.logging_feed import Budget
from tests.support.bigquery_inserts import BigQueryServer
from tests.support.clock import SimulatedClock
from tests.support.command import hostwatch, refusal
from tests.support.instances import PROJECT
from tests.support.logging_server import FORBIDDEN, QUOTA, UNAVAILABLE
from tests.support.needs import ROOT
from tests.support.slack_server import HttpServer, Reply
from tests.support.smtp_server import SmtpServer
from tests.support.timeline import DAY, HOUR, Played, real, vm
from tests.support.watching import ago, logged

QUICK = "timing: {restart: 2s, overdue_after: 1s, blind_after: 3s}\n"


def test_a_first_start_stores_the_week_and_announces_only_what_still_stands(watch):
    watch.logs.page_size, watch.logs.empty_pages = 5, 1
    watch.logs.entries += [
        logged(8 * DAY, "hostError"),
        *(logged(5 * DAY - n, "hostError", f"api-{n}") for n in range(6)),
        *(logged(5 * DAY - 200 - n, "automaticRestart", f"api-{n}") for n in range(6)),
        logged(3 * DAY, "migrateOnHostMaintenance"),
        real(simulated.notice(vm("web-1"), ago(4 * DAY), ago(2 * DAY))),
        real(simulated.notice(vm("gpu-1"), ago(2 * DAY), ago(-3 * DAY))),
        logged(2 * HOUR, "hostError", "db-1"),
    ]
    watch.once()

    played = watch.played
    assert [
        (row["kind"], row["instance_names"], row["delivery"])
        for row in sorted(played.messages(), key=lambda row: row["kind"])
    ] == [
        ("incident", ["db-1"], "sent"),
        ("notice", ["gpu-1"], "sent"),
    ]
    assert any("db-1 is overdue" in each.shown for each in watch.slack.messages)
    assert len(played.tables["events"]) == sum(row["events"] for row in played.windows) == 16
    assert [row["status"] for row in played.incidents] == ["recovered"] * 6 + ["overdue"]
    [covered] = played.tables["coverage"]
    assert (covered["source"], covered["project_ids"]) == ("watch", [PROJECT])

    watch.once()
    assert (len(watch.slack.messages), len(watch.played.tables["events"])) == (2, 17)  # db-1 is seen off
    [longer] = watch.played.tables["coverage"]
    assert (longer["covered_from"], longer["covered_to"] > covered["covered_to"]) == (
        covered["covered_from"],
        True,
    )


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_closes_no_incident_and_the_next_start_resolves_it_in_its_threads(watch, ending):
    with SmtpServer() as smtp:
        mail = {
            "to": "db@example.com",
            "from": "hostwatch@example.com",
            "host": "127.0.0.1",
            "port": smtp.port,
        }
        watch.configure(receivers=f"mail: {{email: {json.dumps(mail)}}}")
        watch.env["SSL_CERT_FILE"] = smtp.ca_file
        with watch.running():
            watch.logs.receive(logged(5, "hostError"))
            watch.wait_for(lambda: watch.slack.messages and smtp.mails)
            watch.process.send_signal(ending)
            assert watch.process.wait(30) == 0
        assert watch.played.incident["status"] == "down"
        assert watch.played.incident["labels"] == [{"key": "team", "value": "shop"}]

        watch.logs.receive(logged(0, "automaticRestart"))
        watch.once()

    parent = watch.slack.messages[0]
    assert "web-1 is back" in parent.shown
    assert len(watch.slack.replies(parent)) == 1
    assert [len(smtp.mails), smtp.mails[1].message["In-Reply-To"]] == [2, smtp.mails[0].message["Message-ID"]]


def test_a_late_entry_is_found_by_the_next_poll_or_by_the_hourly_sweep(watch):
    watch.once()
    broken = logged(60, "hostError") | {"protoPayload": {"methodName": "compute.instances.hostError"}}
    watch.logs.receive(logged(59 * 60, "preempted", "late"), logged(6 * DAY, "preempted", "later"), broken)
    watch.once()
    assert [row["instance_name"] for row in watch.played.tables["events"]] == ["late"]

    with closing(sqlite3.connect(watch.out / "state.sqlite")) as state, state:
        position = msgspec.msgpack.decode(
            state.execute("SELECT position FROM positions").fetchone()[0], type=Position
        )
        an_hour_on = msgspec.structs.replace(position, swept_at=position.swept_at - timedelta(minutes=55))
        state.execute("UPDATE positions SET position = ?", [msgspec.msgpack.encode(an_hour_on)])
    watch.once()
    assert [row["instance_name"] for row in watch.played.tables["events"]] == ["late", "later"]
    assert [row["step"] for row in watch.played.tables["dead_letters"]] == ["parse"]


def test_no_minute_has_more_reads_than_the_quota():
    clock, reads = SimulatedClock(ago(0)), []
    budget = Budget(clock)
    for _ in range(200):
        clock.sleep(budget.book())
        reads.append(clock.elapsed)
    assert 40 < max(sum(start <= read < start + 60 for read in reads) for start in reads) < 60


def test_while_it_is_blind_it_says_so_holds_deadlines_and_stops_its_heartbeat(watch):
    with HttpServer() as monitor:
        watch.env["HEARTBEAT_URL"] = f"{monitor.url}/heartbeat-secret"
        routes = "routes: [{receivers: [bot]}]\nsilences: [{match: {kind: watchdog}, until: 2199-01-01}]\n"
        watch.configure(
            QUICK + routes + 'heartbeat: {url: "env:HEARTBEAT_URL"}', receivers="other: {console: {}}"
        )
        with watch.running():
            watch.wait_for(lambda: monitor.requests)
            watch.logs.receive(logged(0, "hostError", "unlisted"))
            watch.wait_for(lambda: watch.played.incidents)
            watch.logs.fail(UNAVAILABLE)
            watch.logs.receive(logged(0, "automaticRestart", "unlisted"))
            watch.wait_for(lambda: len(watch.played.messages(kind="watchdog")) == 2)
        assert {(row["receiver"], row["severity"]) for row in watch.played.messages(kind="watchdog")} == {
            ("bot", "critical"),
            ("other", "critical"),
        }
        assert "HTTP 503" in watch.played.messages(kind="watchdog")[0]["text"]

        # A new process would beat at once if it could see, and must not alert a second time.
        watch.logs.recover()
        watch.logs.fail(QUOTA)
        assert "quota" in watch.once(status=1)
        assert (len(monitor.requests), len(watch.played.messages(kind="watchdog"))) == (1, 2)

        watch.logs.recover()
        watch.once()
        assert len(monitor.requests) == 2

    statuses = [row["status"] for row in watch.played.tables["incidents"]]
    assert ("overdue" in statuses, statuses[-1]) == (False, "recovered")
    assert watch.titles(kind="watchdog", receiver="bot") == [
        f"CRITICAL  hostwatch is blind: it cannot read {PROJECT}",
        f"RESOLVED  hostwatch can read {PROJECT} again",
    ]


def test_one_project_that_cannot_be_read_is_named_and_the_others_go_on(watch):
    watch.source[1:2] = [PROJECT, "shop-batch"]
    watch.logs.projects.add("shop-batch")
    watch.configure(QUICK)
    with watch.running():
        assert len(watch.logs.queries[0]["resourceNames"]) == 2
        watch.logs.receive(logged(0, "hostError", vm("batch-1", project="shop-batch")))
        watch.wait_for(lambda: watch.played.incidents)
        watch.logs.forbidden.add("shop-batch")
        watch.logs.receive(logged(4, "hostError", vm("gone", id="7")))
        watch.wait_for(
            lambda: watch.played.messages(kind="watchdog") and watch.played.incidents[0]["ended_at"]
        )

    [alert] = watch.played.messages(kind="watchdog")
    assert (alert["title"], alert["project_ids"]) == (
        "CRITICAL  hostwatch is blind: it cannot read shop-batch",
        ["shop-batch"],
    )
    assert "gcloud projects add-iam-policy-binding shop-batch" in alert["text"]
    assert {row["instance_name"]: row["status"] for row in watch.played.incidents} == {
        "gone": "closed",
        "batch-1": "down",
    }


def test_a_project_that_was_never_readable_gets_no_all_clear_until_it_is_dropped(watch):
    def asked(command):
        return hostwatch(command, "--from", watch.out).stdout

    watch.source[1:2] = [PROJECT, "shop-btach"]
    watch.once(status=1)
    assert "cannot read shop-btach" in watch.slack.messages[0].shown
    assert asked("status").startswith("STALE")
    assert all("cannot read shop-btach" in asked(command) for command in ("history", "calendar"))

    watch.source.remove("shop-btach")
    watch.once()
    assert asked("status").startswith("No VM is down")


def test_at_a_first_start_a_missing_role_or_credential_is_one_line_with_its_remedy(watch):
    watch.logs.fail(FORBIDDEN)
    assert "--role=roles/logging.viewer" in refusal(*watch.arguments(), env=watch.env)
    env = {"SLACK_TOKEN": "x"} | watch.compute.env
    assert "gcloud auth application-default login" in refusal(*watch.arguments(), env=env)


def test_a_webhook_that_is_no_url_is_refused_before_the_first_alert(watch):
    watch.configure(receivers='hook: {slack: {webhook_url: "env:HOOK"}}')
    said = refusal(*watch.arguments(), env=watch.env | {"HOOK": "hooks.example/abc"})
    assert "env:HOOK must hold a URL" in said
    assert "abc" not in said


def test_once_passes_the_deadlines_that_are_due_and_leaves_what_it_cannot_send_to_the_next_run(watch):
    watch.once()
    watch.slack.outage = Reply(429, headers={"Retry-After": "4"})
    watch.logs.receive(logged(300, "terminateOnHostMaintenance", "gpu-1"), logged(3000, "hostError", "db-1"))
    watch.configure("timing: {maintenance_restart: 60s, overdue_after: 1s}")
    assert "Cannot send to bot, so its messages wait" in watch.once()
    assert {row["instance_name"]: row["status"] for row in watch.played.incidents} == {
        "db-1": "down",
        "gpu-1": "recovered",
    }
    assert watch.played.messages() == []

    watch.slack.outage = None
    with watch.running():
        watch.wait_for(lambda: len(watch.played.messages(delivery="sent")) == 2)


def test_rows_wait_while_bigquery_is_away_and_alerts_go_on(watch):
    with BigQueryServer(lambda table, row: row.get("instance_name") == "odd-1") as bigquery:
        watch.env |= bigquery.env
        bigquery.fail(FORBIDDEN)
        watch.logs.receive(logged(5, "hostError"), logged(4, "stop", "odd-1"))
        assert "The rows wait" in watch.once("--dataset", "shop-ops.hostwatch")
        assert (len(watch.slack.messages), bigquery.tables) == (1, {})

        bigquery.recover()
        watch.once("--dataset", "shop-ops.hostwatch")

    stored = Played(bigquery.tables)
    assert (stored.incidents, stored.messages()) == (watch.played.incidents, watch.played.messages())
    assert [row["instance_name"] for row in stored.tables["events"]] == ["web-1"]
    assert [row["step"] for row in stored.tables["dead_letters"]] == ["write"]


def test_the_readme_gives_a_first_alert_from_a_config_and_one_command(watch):
    readme = (ROOT / "README.md").read_text()
    (watch.folder / "hostwatch.yaml").write_text(re.search(r"```yaml\n(.*?)```", readme, re.DOTALL)[1])
    command = re.search(r"^hostwatch (watch [^#\n]*)", readme, re.MULTILINE)[1].replace("my-project", PROJECT)
    watch.logs.receive(logged(5, "hostError"))
    env = watch.env | {"SLACK_WEBHOOK_URL": watch.slack.webhook_url}
    done = hostwatch(*command.split(), "--once", env=env, cwd=watch.folder)
    assert done.returncode == 0
    assert done.stderr.splitlines()[:4] == [
        "Found 3 VMs and 0 groups.",
        "In the past 7 days: host error (1).",
        "Down now: 1 VM that the log shows.",
        "No maintenance notice was found.",
    ]
    assert "web-1 is down: host error" in watch.slack.messages[0].shown


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "either --project"),
        (
            ["--project", "a-project", "--subscription", "projects/a-project/subscriptions/s"],
            "either --project",
        ),
        (["--project", "a-project", "--every", "10m"], "blind_after"),
        (["--project", "a-project", "b-project", "--dataset", "d"], "needs its project"),
    ],
)
def test_bad_flags_are_one_line(tmp_path, flags, cause):
    assert cause in refusal("watch", "--out", tmp_path, *flags)
