"""Scenario 71: pages that were opened by a state that has since been lost."""

import json

import pytest
from msgspec.structs import replace

from pipeline.core.deliver.follow_ups import LostPage
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import State
from pipeline.embedded.stage import Round
from tests.support.messages import back, down, lost
from tests.support.paging_servers import Alertmanager, PagerDutyServer
from tests.support.sending import SendingFlow
from tests.support.slack_server import HttpServer, Reply
from tests.support.timeline import HOUR, T, at


def gives(host, time, record):
    host.until(at(time))
    host.now = at(time)
    if not isinstance(record, LostPage):
        record = replace(record, created_at=at(time), fingerprint=str(record.revision))
    host.played.keep(host.flow.send([record], Round(host.now, host.now)))
    return host


def after_losing_the_state(config, receiver):
    """The tables keep too little of a message to work out the labels that it had."""
    ending = down(state=State.RESOLVED, revision=9, receiver=receiver, created_at=T, lost_pages=2)
    return gives(SendingFlow(config), 0, LostPage(replace(ending, vms=(), instance_names=(), vm_count=0)))


def alertmanagers(*urls):
    return f"receivers: {{ops: {{alertmanager: {{urls: {list(urls)}}}}}}}"


@pytest.fixture
def manager(tmp_path):
    with Alertmanager(tmp_path) as running:
        yield running


@pytest.mark.parametrize("receiver", ["ops", 'the "db", team\\{1}'])
def test_alertmanager_is_asked_what_it_holds_and_only_that_alert_ends(manager, receiver):
    section = f"{{alertmanager: {{urls: ['{manager.url}']}}}}"
    config = f"receivers: {{'{receiver}': {section}, other: {section}}}"
    before = SendingFlow(config)
    before.sends(0, down(receiver=receiver, severity=Severity.WARNING)).sends(
        1, down(receiver=receiver, revision=2)
    )
    before.sends(2, down(receiver="other")).sends(3, down(receiver=receiver, alert_id="another"))
    after_losing_the_state(config, receiver).until(at(300))
    held = {(each["labels"]["receiver"], each["labels"]["alert_id"]) for each in manager.firing}
    assert held == {("other", down().alert_id), (receiver, "another")}


@pytest.mark.parametrize("first", [Severity.WARNING, Severity.CRITICAL], ids=["other labels", "the same"])
def test_an_alert_that_is_raised_again_fires_once_in_alertmanager(manager, first):
    config = alertmanagers(manager.url)
    SendingFlow(config).sends(0, down(severity=first)).sends(1, down(revision=2))
    host = gives(after_losing_the_state(config, "ops"), 1, down())
    assert [each["labels"]["escalation"] for each in manager.firing] == ["0"]
    gives(host, 200, back())
    assert manager.firing == []


@pytest.mark.parametrize(("outage", "has_peer"), [(503, True), (503, False), (401, False)])
def test_an_alertmanager_that_was_away_is_asked_when_it_is_back(manager, outage, has_peer):
    SendingFlow(alertmanagers(manager.url)).sends(0, down())
    [held] = manager.firing
    with HttpServer() as away, HttpServer() as well:
        away.outage, well.outage = Reply(outage), Reply(200, "[]")
        host = after_losing_the_state(alertmanagers(away.url, *[well.url] * has_peer), "ops")
        host.until(at(300))
        away.outage = None
        away.fail(Reply(200, json.dumps([held])))
        host.until(at(HOUR))
    assert held["labels"] in [each["labels"] for each in away.requests[-1].json]


def test_asking_again_does_not_end_an_alert_about_lost_data(manager):
    with HttpServer() as away:
        away.outage = Reply(503)
        host = after_losing_the_state(alertmanagers(manager.url, away.url), "ops")
        gives(host, 1, lost(back())).until(at(200))
    assert ["data lost" in each["annotations"]["summary"] for each in manager.firing] == [True]


@pytest.mark.parametrize("reply", [Reply(403), Reply(200, "<html>")], ids=["refused", "not JSON"])
def test_an_alertmanager_that_cannot_be_asked_still_gets_its_alert(reply, caplog):
    with HttpServer() as proxy:
        proxy.fail(reply)
        host = gives(after_losing_the_state(alertmanagers(proxy.url), "ops"), 1, down())
        host.until(at(100))
    assert host.deliveries() == [("firing", "sent")]
    assert [bool(each.body) for each in proxy.requests] == [False, True, True]
    assert "Silence it there" in caplog.text


@pytest.fixture
def backup(monkeypatch):
    """PagerDuty, with a page that it took for a broken webhook, and the config of the two."""
    with PagerDutyServer() as pager, HttpServer() as broken:
        broken.outage = Reply(404)
        monkeypatch.setenv("PD_KEY", pager.routing_key)
        monkeypatch.setenv("HOOK", broken.url)
        config = f"""receivers:
          ops: {{webhook: {{url: "env:HOOK"}}, backup: pager}}
          pager: {{pagerduty: {{routing_key: "env:PD_KEY", api_url: "{pager.api_url}"}}}}"""
        gives(SendingFlow(config), 0, down(backup="pager"))
        assert pager.story == [("critical", "open")]
        yield pager, after_losing_the_state(config, "pager")


def test_a_page_that_a_backup_took_ends(backup):
    pager, host = backup
    host.until(at(300))
    assert pager.story == [("critical", "resolved")]


@pytest.mark.parametrize("routed_too", [False, True])
def test_a_backups_page_stays_open_for_as_long_as_the_alert_that_is_raised_again(backup, routed_too):
    pager, host = backup
    gives(host, 1, down(backup="pager"))
    if routed_too:
        gives(host, 2, down(receiver="pager"))
    host.until(at(900))
    assert pager.story == [("critical", "open")] * (1 + routed_too)
    gives(host, 900, back(backup="pager"))
    gives(host, 901, back(receiver="pager", only_if_heard=True))
    assert pager.open == []


@pytest.mark.parametrize("routed_too", [False, True])
def test_a_backups_page_about_lost_data_is_left_for_a_person(backup, routed_too):
    pager, host = backup
    gives(host, 1, lost(down(backup="pager")))
    if routed_too:
        gives(host, 2, lost(down(receiver="pager")))
    gives(host, 10, lost(back(backup="pager")))
    if routed_too:
        gives(host, 11, lost(back(receiver="pager")))
    host.until(at(HOUR))
    assert len(pager.open) == 1 + routed_too


def test_a_receiver_that_is_also_a_backup_loses_its_old_alert_when_data_was_lost(manager):
    config = alertmanagers(manager.url).replace(
        "receivers: {", "receivers: {chat: {console: {}, backup: ops}, "
    )
    SendingFlow(config).sends(0, down(severity=Severity.WARNING))
    host = after_losing_the_state(config, "ops")
    gives(host, 1, lost(back(receiver="chat", backup="ops", backup_has_it=True)))
    gives(host, 1, lost(back())).until(at(300))
    assert ["data lost" in each["annotations"]["summary"] for each in manager.firing] == [True]
