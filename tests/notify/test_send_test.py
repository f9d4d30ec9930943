"""What `hostwatch check` does for receivers. Alertmanager's turn is in test_alertmanager.py."""

import signal
import subprocess

import pytest

from pipeline.check import samples
from pipeline.check.send_test import send_tests
from pipeline.core.errors import InputError
from pipeline.sources.config import Settings
from tests.support.clock import SimulatedClock
from tests.support.command import HOSTWATCH
from tests.support.emulator import wait_until
from tests.support.paging_servers import ChatServer, PagerDutyServer
from tests.support.slack_server import LOSE_REPLY, PASS, Reply
from tests.support.timeline import T, settings_of


@pytest.fixture
def pager(monkeypatch):
    with PagerDutyServer() as server:
        monkeypatch.setenv("KEY", server.routing_key)
        yield server


def paging(pager):
    return f"receivers: {{ops: {{pagerduty: {{routing_key: 'env:KEY', api_url: '{pager.api_url}'}}}}}}"


def error_of(config, clock=None):
    return send_tests(settings_of(config), print, clock or SimulatedClock(T))["ops"]


@pytest.mark.parametrize(
    ("faults", "fails"), [((), False), ((PASS, Reply(429), LOSE_REPLY), False), ((LOSE_REPLY,), True)]
)
def test_a_test_page_is_closed_again(pager, faults, fails):
    pager.fail(*faults)
    assert (bool(error_of(paging(pager))), pager.story) == (fails, [("critical", "resolved")])
    assert "[SIMULATED]" in pager.pages[0].triggers[0]["payload"]["summary"]


def test_a_page_stays_open_for_longer_than_alertmanager_waits(pager):
    clock, seen = SimulatedClock(T), []
    clock.start("on call", lambda: (clock.sleep(40), seen.extend(pager.story)))
    error_of(paging(pager), clock)
    assert [state != "resolved" for _, state in seen] == [True]


def test_ctrl_c_closes_the_page(pager, tmp_path):
    (config := tmp_path / "c.yaml").write_text(paging(pager))
    with subprocess.Popen([HOSTWATCH, "check", "--config", config, "--send-test"]) as process:
        wait_until(lambda: pager.story)
        process.send_signal(signal.SIGINT)
        assert process.wait(30)
    assert pager.story == [("critical", "resolved")]


def test_a_page_that_cannot_be_closed_is_reported(pager):
    pager.fail(PASS, *[Reply(503)] * 3)
    assert error_of(paging(pager)).endswith("Unavailable; if the test opened a page, resolve it by hand")


def test_a_chat_gets_the_start_and_the_end_whatever_the_routes_and_silences(monkeypatch):
    config = """
receivers: {ops: {google_chat: {webhook_url: 'env:URL'}}}
routes: [{match: {name: other}, receivers: ops}]
silences: [{match: {name: '*'}, until: 2199-01-01}]
"""
    with ChatServer() as chat:
        monkeypatch.setenv("URL", chat.webhook_url)
        assert error_of(config) == ""
    start, end = (each.text for each in chat.messages)
    assert "CRITICAL  [SIMULATED] sample-db-1" in start
    assert "gcloud compute instances start sample-db-1" in start
    assert "RESOLVED  [SIMULATED] sample-db-1" in end


def with_body(name, templates):
    config = settings_of(f"receivers: {{hook: {{webhook: {{url: 'env:URL', body: {name}}}}}}}").config
    return Settings(config, templates, "c.yaml")


def test_a_body_template_of_ones_own_is_accepted():
    assert samples.render_samples(
        with_body("webhook/a.json.j2", {"webhook/a.json.j2": '{"text": "{{ title }}"}'})
    )


@pytest.mark.parametrize(
    ("name", "templates", "fault"),
    [
        (
            "webhook/team.json.j2",
            {},
            "receiver hook: there is no template .* did you mean webhook/teams.json.j2",
        ),
        (
            "webhook/a.json.j2",
            {"webhook/a.json.j2": '{"text": {{ title }}}'},
            "a.json.j2: its output is not JSON",
        ),
        ("webhook/teams.json.j2", {"webhook/a.j2": "{}"}, "hostwatch has no webhook/a.j2"),
    ],
)
def test_a_body_template_that_cannot_work_is_refused(name, templates, fault):
    with pytest.raises(InputError, match=fault):
        samples.render_samples(with_body(name, templates))
