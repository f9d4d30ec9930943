"""Against a real Alertmanager."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from pipeline.check import send_test
from pipeline.core.config.receivers import AlertmanagerReceiver, Receiver
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import AlertKind, Result, Send
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.wording.templating import Templates
from tests.support.emulator import wait_until
from tests.support.instances import PROJECT, ZONE, instance
from tests.support.messages import (
    HOSTILE,
    back,
    down,
    filled_with,
    group_down,
    lost,
    overdue,
    storm,
    watchdog,
)
from tests.support.paging_servers import Alertmanager
from tests.support.sending import SendingFlow
from tests.support.slack_server import LOSE_REPLY, HttpServer, Reply
from tests.support.timeline import DAY, HOUR, at, log, settings_of


@pytest.fixture
def team():
    """Where Alertmanager sends the critical alerts of team=db."""
    with HttpServer() as server:
        yield server


@pytest.fixture
def manager(tmp_path, team):
    with Alertmanager(tmp_path, team.url) as running:
        yield running


def config(*urls):
    return f"receivers: {{ops: {{alertmanager: {{urls: {list(urls)}}}}}}}"


def send(message, *urls, **options):
    return open_channel(Receiver(alertmanager=AlertmanagerReceiver(urls)), Templates({})).send(
        Send(message, **options)
    )


def test_an_incident_fires_escalates_survives_a_restart_and_resolves(manager, team):
    host = SendingFlow(config(manager.url), [instance("db-1", labels={"team": "db", "cost-centre": "7"})])
    host.gets(0, log(0, "hostError", "db-1"))
    [alert], [row] = manager.firing, host.played.messages()
    assert alert["labels"] == {
        "alertname": "HostwatchIncident",
        "alert_id": row["alert_id"],
        "kind": "incident",
        "receiver": "ops",
        "severity": "warning",
        "escalation": "0",
        "simulated": "false",
        "project": PROJECT,
        "zone": ZONE,
        "instance": "db-1",
        "cause": "host_error",
        "label_team": "db",
        "label_cost_centre": "7",
    }
    assert alert["annotations"]["summary"] == row["title"]

    host.until(at(900))
    [escalated] = manager.firing
    assert escalated["labels"] == alert["labels"] | {"severity": "critical", "escalation": "1"}
    assert wait_until(lambda: team.requests)[0].json["commonLabels"] == escalated["labels"]

    manager.restart()
    assert manager.firing == []
    host.until(at(960))
    assert [(each["labels"], each["annotations"]) for each in manager.firing] == [
        (escalated["labels"], escalated["annotations"])
    ]

    host.gets(1000, log(1000, "start", "db-1"))
    host.until(at(DAY))
    assert manager.firing == []
    assert host.deliveries() == [("firing", "sent"), ("firing", "sent"), ("resolved", "sent")]
    assert host.played.tables["dead_letters"] == []


def test_a_label_is_added_when_it_is_learnt_and_never_taken_away(manager):
    def teams():
        return [(each["labels"].get("label_team"), each["labels"]["escalation"]) for each in manager.firing]

    [vm] = down().vms
    host = SendingFlow(config(manager.url)).sends(0, down())
    assert teams() == [(None, "0")]
    host.sends(5, down(revision=2, vms=(replace(vm, labels={"team": "db"}),)))
    assert teams() == [("db", "0")]
    host.sends(10, lost(down(revision=3)))
    assert teams() == [("db", "1")]


def test_it_takes_every_kind_of_message(manager):
    messages = [storm(10_000), filled_with(HOSTILE), filled_with(HOSTILE * 5000), watchdog(), group_down()]
    for number, message in enumerate(messages):
        assert send(replace(message, alert_id=str(number)), f"{manager.url}/").result is Result.SENT
    large, hostile, _, blind, group = sorted(manager.firing, key=lambda each: each["labels"]["alert_id"])
    assert "label_key_0" not in large["labels"]  # only the first 500 are known to have it
    assert hostile["annotations"]["summary"] == f"CRITICAL  {HOSTILE}"
    assert blind["labels"]["alertname"] == "HostwatchWatchdog"
    assert (group["labels"]["group"], {"zone", "instance"} & {*group["labels"]}) == ("ring", set())


def test_neither_a_test_nor_a_digest_stays_open(manager, monkeypatch):
    monkeypatch.setattr(send_test, "PAGE_SECONDS", 0)
    assert send_test.send_tests(settings_of(config(manager.url)), print) == {"ops": ""}
    assert manager.firing == []
    outcome = send(down(kind=AlertKind.DIGEST, updatable=False), manager.url)
    [digest] = manager.firing
    assert outcome.repeat_after is None
    assert datetime.fromisoformat(digest["endsAt"]) <= datetime.now(UTC) + timedelta(minutes=10)


def test_a_firing_alert_outlasts_weeks_without_hostwatch(manager):
    send(down(), manager.url)
    [alert] = manager.firing
    assert datetime.fromisoformat(alert["endsAt"]) > datetime.now(UTC) + timedelta(days=29)


def ends(request):
    """By severity, whether a request ends the alert."""
    soon = datetime.now(UTC) + timedelta(minutes=1)
    return {
        each["labels"]["severity"]: datetime.fromisoformat(each["endsAt"]) < soon for each in request.json
    }


def test_what_may_have_arrived_is_resolved_too():
    with HttpServer() as peer:
        peer.fail(LOSE_REPLY, Reply(503))
        host = SendingFlow(config(peer.url))
        host.sends(0, down(severity=Severity.WARNING)).sends(1, overdue()).sends(2, back()).until(at(DAY))
    assert (len(peer.requests), ends(peer.requests[-1])) == (3, {"warning": True, "critical": True})


def test_one_peer_is_enough_and_the_other_hears_the_end_when_it_is_back():
    with HttpServer() as sick, HttpServer() as well:
        host = SendingFlow(config(sick.url, well.url)).sends(0, down())
        sick.outage = Reply(503)
        host.sends(10, back()).until(at(100))
        assert host.deliveries() == [("firing", "sent"), ("resolved", "sent")]
        sick.outage, missed = None, len(sick.requests)
        host.until(at(HOUR))
    assert [ends(each) for each in sick.requests[missed:]] == [{"critical": True}]


def test_an_error_names_a_peer_by_its_number():
    with HttpServer() as one, HttpServer() as other:
        one.outage, other.outage = Reply(404), Reply(503)
        outcome = send(down(), one.url, other.url)
    assert (outcome.result, outcome.reason) == (
        Result.RETRY,
        "Alertmanager 1 of 2 answered 404 Not Found; Alertmanager 2 of 2 answered 503 Service Unavailable",
    )
