"""One incident is one open page, whatever happens to the requests."""

import itertools

import pytest
from msgspec.structs import replace

from pipeline.core.config.receivers import PagerDutyReceiver, Receiver
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import Result, Send
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.wording.templating import Templates
from tests.support.messages import HOSTILE, back, down, filled_with, lost, overdue, storm
from tests.support.paging_servers import PagerDutyServer
from tests.support.sending import SendingFlow
from tests.support.slack_server import LOSE_REPLY, PASS, Reply
from tests.support.timeline import DAY, HOUR, at, log

WARNING = down(severity=Severity.WARNING)
FAULTS = [Reply(429), Reply(503), LOSE_REPLY]


@pytest.fixture
def pager(monkeypatch):
    with PagerDutyServer() as server:
        monkeypatch.setenv("PD_KEY", server.routing_key)
        yield server


def host_for(pager, *names):
    section = f"{{pagerduty: {{routing_key: 'env:PD_KEY', api_url: '{pager.api_url}'}}}}"
    names = names or ["ops"]
    receivers = "".join(f"  {name}: {section}\n" for name in names)
    host = SendingFlow(f"routes: [{{receivers: [{', '.join(names)}]}}]\nreceivers:\n{receivers}")
    pager.rate.clock = host.clock
    return host


def send(pager, message, **options):
    receiver = Receiver(pagerduty=PagerDutyReceiver("env:PD_KEY", pager.api_url))
    return open_channel(receiver, Templates({})).send(Send(message, **options))


@pytest.mark.parametrize("fault", [PASS, *FAULTS])
def test_an_incident_fires_escalates_and_resolves_though_every_other_request_fails(pager, fault):
    pager.fail(*[fault, PASS] * 20)
    host = host_for(pager)
    host.gets(0, log(0, "hostError"))
    host.until(at(60))
    assert pager.story == [("warning", "open")]
    host.until(at(600))
    assert pager.story == [("warning", "resolved"), ("critical", "open")]
    host.gets(900, log(900, "start"))
    host.until(at(HOUR))
    assert pager.story == [("warning", "resolved"), ("critical", "resolved")]
    assert host.deliveries() == [("firing", "sent"), ("firing", "sent"), ("resolved", "sent")]
    assert pager.routing_key not in f"{host.played.tables}{host.state}"


def test_no_run_of_faults_leaves_a_page_open_or_pages_twice(pager):
    """Each revision comes before the retry of the last, so that it supersedes any that failed."""
    revisions = [WARNING, overdue(), overdue(revision=3), back(revision=4)]
    for faults in itertools.product([PASS, LOSE_REPLY], repeat=6):
        pager.pages.clear()
        pager.forget_faults()
        pager.fail(*faults)
        host = host_for(pager)
        pager.rate.clock = None
        for number, message in enumerate(revisions):
            host.sends(1.5 * number, message)
        host.until(at(HOUR))
        assert pager.story == [("warning", "resolved"), ("critical", "resolved")], faults


def test_only_a_turn_for_the_worse_pages_again(pager):
    host = host_for(pager).sends(0, down()).sends(10, down(revision=2))
    host.sends(20, down(revision=3, severity=Severity.WARNING))
    assert (pager.story, len(pager.pages[0].triggers)) == ([("critical", "open")], 3)
    host.sends(30, lost(down(revision=4)))
    assert pager.story == [("critical", "resolved"), ("critical", "open")]


def test_an_alert_that_fires_again_pages_again(pager):
    host_for(pager).sends(0, down()).sends(10, back()).sends(20, down(revision=4))
    assert pager.story == [("critical", "resolved"), ("critical", "open")]


def test_a_resolution_that_brings_news_of_lost_data_leaves_a_page_for_a_person(pager):
    host_for(pager).sends(0, WARNING).sends(10, lost(back())).until(at(DAY))
    assert pager.story == [("warning", "resolved"), ("critical", "open")]
    assert pager.pages[1].triggers[0]["payload"]["summary"].endswith("data lost")


@pytest.mark.parametrize(
    "faults", [(), (LOSE_REPLY,), (PASS, LOSE_REPLY), (PASS, Reply(429, "", {"Retry-After": "3600"}))]
)
@pytest.mark.parametrize(("severity", "end"), [(Severity.WARNING, "resolved"), (Severity.CRITICAL, "open")])
def test_a_message_that_never_resolves_pages_once_and_stays_open_only_if_critical(
    pager, faults, severity, end
):
    pager.fail(*faults)
    host_for(pager).sends(0, down(updatable=False, severity=severity)).until(at(DAY))
    assert pager.story == [(severity, end)]


def test_a_page_is_closed_even_if_its_attempt_was_never_recorded(pager):
    send(pager, down())
    send(pager, back(), notify=False)
    assert pager.story == [("critical", "resolved")]


def test_a_trigger_that_an_old_worker_sends_after_the_end_leaves_no_page_open(pager):
    host = host_for(pager).sends(0, down()).sends(5, back())
    [trigger] = (each for each in pager.requests if each.json["event_action"] == "trigger")
    pager.answer(trigger)
    assert pager.story == [("critical", "resolved"), ("critical", "open")]
    host.until(at(HOUR))
    assert pager.story == [("critical", "resolved")] * 2


def test_two_receivers_on_one_service_close_only_their_own_pages(pager):
    host = host_for(pager, "db", "web").sends(0, down(receiver="db")).sends(0, down(receiver="web"))
    host.sends(10, back(receiver="db"))
    assert pager.story == [("critical", "resolved"), ("critical", "open")]


def test_a_burst_keeps_to_the_rate_limit(pager):
    host = host_for(pager)
    for number in range(70):
        host.sends(0, down(alert_id=str(number), updatable=False))
    host.until(at(HOUR))
    assert (len(pager.pages), pager.rate.refused) == (70, 0)


def test_a_page_has_the_words_and_what_people_route_on(pager):
    [vm] = down().vms
    send(pager, down(vms=(replace(vm, group="ledger", labels={"team": "db"}),)))
    [event] = pager.pages[0].triggers
    details = event["payload"].pop("custom_details")
    assert event["payload"] == {
        "summary": down().wording.title,
        "source": "ledger-3",
        "severity": "critical",
        "timestamp": "2027-03-09T03:12:07+00:00",
        "class": "incident",
        "component": "shop-prod",
        "group": "ledger",
    }
    assert (details["text"], details["labels"]) == (down().wording.text, {"team": "db"})
    assert [link["text"] for link in event["links"]] == ["VM", "Logs", "Runbook"]


@pytest.mark.parametrize("message", [storm(10_000), filled_with(HOSTILE), filled_with(HOSTILE * 5000)])
def test_any_message_fits_and_brings_no_link_of_its_own(pager, message):
    assert send(pager, message).result is Result.SENT
    assert all(link["href"].startswith("https://") for link in pager.pages[0].triggers[0]["links"])


def test_a_wrong_key_is_final(pager, monkeypatch):
    monkeypatch.setenv("PD_KEY", "wrong")
    outcome = send(pager, down())
    assert (outcome.result, outcome.reason) == (Result.GIVE_UP, "PagerDuty answered 400 Bad Request")
