"""What `hostwatch check` does for receivers. Alertmanager's turn is in test_alertmanager.py."""

import pytest

from pipeline.check import samples
from pipeline.core.errors import InputError
from pipeline.core.model.messages import Result
from pipeline.sources.config import Settings
from tests.support.paging_servers import ChatServer, PagerDutyServer
from tests.support.slack_server import LOSE_REPLY, PASS, Reply
from tests.support.timeline import T, settings_of


@pytest.fixture
def pager(monkeypatch):
    monkeypatch.setattr(samples, "_CLOSING_DELAYS", (0, 0, 0))
    with PagerDutyServer() as server:
        monkeypatch.setenv("KEY", server.routing_key)
        yield server


def page(pager):
    config = f"receivers: {{ops: {{pagerduty: {{routing_key: 'env:KEY', api_url: '{pager.api_url}'}}}}}}"
    return samples.send_test(settings_of(config), "ops", T)


@pytest.mark.parametrize(
    ("faults", "result"),
    [((), Result.SENT), ((PASS, Reply(429), LOSE_REPLY), Result.SENT), ((LOSE_REPLY,), Result.RETRY)],
)
def test_a_test_page_is_closed_again(pager, faults, result):
    pager.fail(*faults)
    assert (page(pager).result, pager.story) == (result, [("info", "resolved")])
    assert "[TEST]" in pager.pages[0].triggers[0]["payload"]["summary"]


def test_a_page_that_cannot_be_closed_is_reported(pager):
    pager.fail(PASS, *[Reply(503)] * 3)
    assert page(pager).reason.endswith(
        "503 Service Unavailable; if the test opened a page, resolve it by hand"
    )


def test_a_chat_gets_one_message(monkeypatch):
    with ChatServer() as chat:
        monkeypatch.setenv("URL", chat.webhook_url)
        samples.send_test(settings_of("receivers: {ops: {google_chat: {webhook_url: 'env:URL'}}}"), "ops", T)
    assert ["[TEST]" in each.text for each in chat.messages] == [True]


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
