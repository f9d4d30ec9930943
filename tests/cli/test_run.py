"""`hostwatch run` on Google's Pub/Sub emulator, with loopback servers for everything that it reaches."""

import json
import os
import re
import subprocess
import sys

import pytest
from google.cloud import pubsub_v1

from tests.support.bigquery_inserts import BigQueryServer
from tests.support.command import LiveJob, fresh, hostwatch, refusal, write_json
from tests.support.compute_server import ComputeServer
from tests.support.instances import instance
from tests.support.metadata_server import MAINTENANCE, MetadataServer
from tests.support.needs import ROOT
from tests.support.slack_server import HANG, HttpServer, Reply, SlackServer, api_error, throttled
from tests.support.smtp_server import SmtpServer
from tests.support.timeline import Played

SLACK = 'receivers: {ops: {slack: {webhook_url: "env:SLACK_URL"}}}'


@pytest.fixture
def job(pubsub_emulator, tmp_path):
    return LiveJob(tmp_path)


@pytest.fixture
def slack(monkeypatch):
    with SlackServer() as server:
        monkeypatch.setenv("SLACK_URL", server.webhook_url)
        monkeypatch.setenv("SLACK_TOKEN", server.token)
        yield server


@pytest.fixture
def smtp(monkeypatch):
    with SmtpServer() as server:
        monkeypatch.setenv("SSL_CERT_FILE", server.ca_file)
        yield server


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "next.yaml").write_text(text)
        return (tmp_path / "next.yaml").replace(tmp_path / "config.yaml")

    return write


def email(smtp, *to):
    return json.dumps(
        {"email": {"to": to, "from": "hostwatch@example.com", "host": "127.0.0.1", "port": smtp.port}}
    )


def test_a_host_error_reaches_slack_mail_and_rows_and_its_restart_resolves_it(
    job, slack, smtp, config, tmp_path
):
    inventory = write_json(tmp_path / "vms.json", [instance("db-1", local_ssds=2, labels={"team": "db"})])
    settings = config(f"""
        receivers:
          ops: {{slack: {{webhook_url: "env:SLACK_URL"}}}}
          mail: {email(smtp, "db@example.com")}
    """)
    with job.running("--config", settings, "--inventory", inventory):
        pubsub_v1.PublisherClient().publish(job.topic_path, b"\xff not an entry").result()
        job.publish(fresh("hostError", "db-1", ago=20))
        job.wait_for(lambda: slack.messages and smtp.mails and len(job.played.messages()) == 2)
        assert "db-1 is down: host error, Local SSD data at risk" in slack.messages[0].shown
        assert "Do not stop it" in smtp.mails[0].text
        assert job.played.incident["status"] == "down"

        job.publish(fresh("automaticRestart", "db-1"))
        job.wait_for(lambda: len(job.played.messages(state="resolved", delivery="sent")) == 2)
        assert job.interrupt() == 0

    assert "db-1 is back" in slack.messages[1].shown
    assert smtp.mails[1].message["In-Reply-To"] == smtp.mails[0].message["Message-ID"]
    played = job.played
    assert (played.incident["status"], sum(row["events"] for row in played.windows)) == ("recovered", 2)
    assert [row["payload"] for row in played.tables["dead_letters"]] == [r"\xff not an entry"]
    assert played.tables["coverage"]
    assert "Traceback" not in job.log


def test_the_manuals_steps_set_the_emulator_up_and_show_a_marked_incident(job):
    manual = (ROOT / "docs/reference.md").read_text()
    job.topic_path, job.subscription = (
        re.search(rf"--{flag} (projects/\S+)", manual)[1] for flag in ("topic", "subscription")
    )
    assert "hostwatch simulate" in refusal("run", "--subscription", job.subscription, "--out", job.out)

    assert hostwatch("simulate", "--topic", job.topic_path).returncode == 0
    with job.running():
        job.wait_for(lambda: job.played.messages(state="resolved"))
    assert "RESOLVED  [SIMULATED] web-" in job.log
    assert job.played.incident["simulated"]


def test_an_hour_old_backlog_of_200_healthy_pairs_wakes_nobody(job):
    names = [f"web-{n}" for n in range(200)]
    job.publish(*(fresh("hostError", name, ago=3800 - n) for n, name in enumerate(names)))
    job.publish(*(fresh("automaticRestart", name, ago=3670 - n) for n, name in enumerate(names)))
    with job.running():
        job.wait_for(lambda: any(row["vm_count"] == 200 for row in job.played.messages()), seconds=180)

    played = job.played
    assert [row["status"] for row in played.tables["incidents"]] == ["recovered"] * 200
    assert len(played.messages()) <= 2
    assert {row["severity"] for row in played.messages()} == {"warning"}
    assert sum(row["events"] for row in played.windows) == len(played.tables["events"]) == 400


def test_each_receiver_fails_alone_and_nothing_is_lost(job, slack, smtp, config, monkeypatch):
    slack.fail(throttled(2), Reply(500), api_error("internal_error"))
    smtp.fail("gone@example.com", "550 5.1.1 No such user")
    smtp.fail("busy@example.com", "451 4.3.0 Try later")
    with HttpServer() as hung, HttpServer() as refusing:
        hung.outage, refusing.outage = HANG, Reply(404)
        monkeypatch.setenv("HUNG", f"{hung.url}/hung-secret")
        monkeypatch.setenv("REFUSING", f"{refusing.url}/refusing-secret")
        settings = config(f"""
            receivers:
              hung: {{webhook: {{url: "env:HUNG"}}}}
              refusing: {{webhook: {{url: "env:REFUSING"}}}}
              bot: {{slack: {{token: "env:SLACK_TOKEN", channel: "#ops", api_url: "{slack.api_url}"}}}}
              mail: {email(smtp, "ok@example.com", "gone@example.com", "busy@example.com")}
        """)
        with job.running("--config", settings):
            job.publish(fresh("hostError", "db-1"))
            job.wait_for(lambda: hung.requests and job.played.messages(receiver="mail", delivery="sent"))
            hung.outage = None
            job.wait_for(lambda: len(job.played.messages(delivery="sent")) == 3)

    endings = {(row["receiver"], row["delivery"]): row["attempts"] for row in job.played.messages()}
    assert endings.pop(("hung", "sent")) > 1
    assert endings == {
        ("bot", "sent"): 4,
        ("mail", "failed"): 1,
        ("mail", "sent"): 2,
        ("refusing", "failed"): 1,
    }
    assert [mail.recipients for mail in smtp.mails] == [["ok@example.com"], ["busy@example.com"]]
    assert sorted(row["source"] for row in job.played.tables["dead_letters"]) == ["mail", "refusing"]
    everything = job.log + json.dumps(job.played.tables)
    assert not any(secret in everything for secret in (slack.token, "hung-secret", "refusing-secret"))


def test_a_bot_edits_its_message_and_notifies_of_an_escalation(job, slack, config):
    settings = config(f"""
        receivers:
          bot: {{slack: {{token: "env:SLACK_TOKEN", channel: "#ops", api_url: "{slack.api_url}"}}}}
        routes: [{{receivers: [bot], mention: "@here", runbook: "https://wiki.example.com/vm"}}]
        timing: {{restart: 9s, overdue_after: 1s}}
    """)
    hostile = "<!channel> <b>$(reboot)\nBcc: x@example.com"
    with job.running("--config", settings):
        job.publish(fresh("hostError", hostile))
        job.wait_for(lambda: len(job.played.messages()) == 2)
        job.publish(fresh("start", hostile))
        job.wait_for(lambda: len(job.played.messages()) == 3)

    parent = slack.messages[0]
    assert "is back" in parent.shown
    assert parent.links["Runbook"] == "https://wiki.example.com/vm"
    assert [(reply.broadcast, reply.live) for reply in slack.replies(parent)] == [
        (True, {"<!here>"}),
        (False, set()),
    ]


def test_silences_reload_and_a_broken_config_leaves_the_last_good_one(job, slack, config):
    with job.running("--config", config(SLACK)):
        job.publish(fresh("hostError", "load-test-1"))
        job.wait_for(lambda: slack.messages)
        config(SLACK + '\nsilences: [{match: {name: "load-test-*"}, until: 2199-01-01}]')
        job.wait_for(lambda: "Reloaded" in job.log)
        config("routs: []")
        job.wait_for(lambda: "did you mean 'routes'" in job.log)
        job.publish(fresh("hostError", "load-test-2"), fresh("hostError", "web-1"))
        job.wait_for(lambda: len(job.played.messages()) == 3)

    deliveries = {row["instance_names"][0]: row["delivery"] for row in job.played.messages()}
    assert deliveries == {"load-test-1": "sent", "load-test-2": "silenced", "web-1": "sent"}
    assert [row["step"] for row in job.played.tables["dead_letters"]] == ["config"]


def test_live_policy_and_bigquery_with_a_fault_and_a_rejected_row(job, config):
    def rejects(table, row):
        return table == "events" and row["instance_name"] == "odd-1"

    fleet = [instance("web-1", labels={"team": "shop"})]
    with ComputeServer(fleet) as compute, BigQueryServer(rejects) as bigquery:
        bigquery.fail((503, {"error": {"errors": [{"reason": "backendError"}]}}), times=1, where="incidents")
        flags = (
            "--dataset",
            "shop-ops.hostwatch",
            "--config",
            config("timing: {restart: 9s, overdue_after: 1s}"),
        )
        with job.running(*flags, env=compute.env | bigquery.env):
            job.publish(fresh("hostError", "web-1"), fresh("stop", "odd-1"))
            stored = Played(bigquery.tables)
            job.wait_for(
                lambda: stored.messages(state="resolved") and stored.windows and stored.tables["dead_letters"]
            )
            job.wait_for(lambda: len(stored.tables["incidents"]) == 2)

    assert (stored.incident["status"], stored.incident["end_reason"]) == ("recovered", "seen_running")
    assert stored.incident["labels"] == [{"key": "team", "value": "shop"}]
    [letter] = stored.tables["dead_letters"]
    assert (letter["step"], json.loads(letter["payload"])["instance_name"]) == ("write", "odd-1")
    assert "metadata-secret" not in job.log + json.dumps(bigquery.tables)


def test_what_the_agent_reports_reaches_slack(job, slack, config):
    with (
        MetadataServer(name="gpu-1", machine_type="a3-ultragpu-8g") as metadata,
        job.running("--config", config(SLACK)),
    ):
        command = [sys.executable, "-m", "pipeline.agent.main", "--report"]
        with subprocess.Popen(
            command, env=os.environ | metadata.environment, stdout=subprocess.DEVNULL
        ) as agent:
            try:
                metadata.set(MAINTENANCE, "TERMINATE_ON_HOST_MAINTENANCE")
                job.publish(*metadata.wait_for_entries(1))
            finally:
                agent.kill()
        job.wait_for(lambda: slack.messages)

    assert "gpu-1 will be stopped for maintenance within" in slack.messages[0].shown
    assert job.played.incidents == []


def test_an_unset_secret_is_refused_before_the_job_starts(job, config):
    assert "SLACK_URL" in refusal(
        "run", "--subscription", job.subscription, "--out", job.out, "--config", config(SLACK)
    )
