from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from pipeline.core.config.receivers import Receiver, WebhookReceiver
from pipeline.core.model.messages import Result, Send
from pipeline.notify.channels import errors
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.wording.templating import Templates
from pipeline.tables.schema import columns
from tests.support.messages import HOSTILE, START, STOP, down, filled_with, storm
from tests.support.slack_server import HANG, HANG_UP, HttpServer, Reply, nodes
from tests.support.smtp_server import certificate

TEAMS = "webhook/teams.json.j2"


@pytest.fixture
def hook(monkeypatch):
    with HttpServer() as server:
        monkeypatch.setenv("HOOK", f"{server.url}/in?key=k")
        yield server


def send(message, token=None):
    return open_channel(Receiver(webhook=WebhookReceiver("env:HOOK", token)), Templates({})).send(
        Send(message)
    )


def test_the_released_payload(hook):
    assert send(down()).result is Result.SENT
    [request] = hook.requests
    assert (request.path, request.headers["Content-Type"]) == ("/in?key=k", "application/json")
    unknown = ("mig", "incident_id", "status", "expects", "local_ssd", "deadline", "ended_at")
    assert request.json == {
        "version": 1,
        "alert_id": "5f0c1d9be27a44c0d1aa",
        "revision": 1,
        "kind": "incident",
        "state": "firing",
        "severity": "critical",
        "receiver": "ops",
        "created_at": "2027-03-09T03:12:07Z",
        "zone": "europe-west4-b",
        "title": down().wording.title,
        "text": down().wording.text,
        "project_ids": ["shop-prod"],
        "vm_count": 1,
        "instance_names": ["ledger-3"],
        "simulated": False,
        "notify": True,
        "steps": [{"purpose": "To give up the data and restart sooner:", "commands": [STOP, START]}],
        "links": [{"label": link.label, "url": link.url} for link in down().wording.links],
        "vms": [
            {
                "project_id": "shop-prod",
                "instance_name": "ledger-3",
                "instance_id": "9007199254740993",
                "cause": "host_error",
                "labels": {},
                "started_at": "2027-03-09T03:12:07Z",
                **dict.fromkeys((*unknown, "window_start", "window_end", "group", "zone", "physical_host")),
                "planned": False,
            }
        ],
    }
    own = set(request.json) - {column["name"] for column in columns("alerts")}
    assert own == {"version", "notify", "steps", "links", "vms"}


def test_values_arrive_exactly_and_only_huge_ones_are_cut(hook):
    for message in (filled_with(HOSTILE + "\n"), storm(10_000), filled_with("x" * 1_000_000)):
        send(message)
    hostile, large, huge = hook.requests
    assert hostile.json["vms"][0]["labels"] == {HOSTILE + "\n": HOSTILE + "\n"}
    assert large.json["instance_names"] == list(storm(10_000).instance_names)
    assert len(huge.body) < 50_000


def test_a_token_or_a_login_in_the_url_becomes_a_header(hook, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken")
    send(down(), "env:TOKEN")
    monkeypatch.setenv("HOOK", hook.url.replace("://", "://me:p%40ss@"))
    send(down())
    assert [r.headers["Authorization"] for r in hook.requests] == ["Bearer t0ken", "Basic bWU6cEBzcw=="]


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        *((Reply(status, ""), Result.SENT) for status in (202, 204)),
        *((Reply(status), Result.RETRY) for status in (408, 429, 500, 503)),
        *((fault, Result.RETRY) for fault in (HANG, HANG_UP, b"not http\r\n")),
        *((Reply(status), Result.GIVE_UP) for status in (400, 401, 404, 410)),
        *((Reply(status, "", {"Location": "/elsewhere"}), Result.GIVE_UP) for status in (301, 302, 307)),
    ],
)
def test_each_reply_ends_the_one_attempt(hook, monkeypatch, reply, result):
    monkeypatch.setattr(errors, "TIMEOUT", 0.3 if reply == HANG else 60)
    hook.fail(reply)
    assert send(down()).result is result
    assert len(hook.requests) <= 1


def test_retry_after_is_seconds_or_a_date(hook):
    def wait(value):
        hook.fail(Reply(503, "", {"Retry-After": value}))
        return send(down()).retry_after

    assert wait("120") == 120
    assert 3000 < wait(format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)) <= 3600
    assert wait("Tue, 01 Jan 2002 00:00:00 GMT") == 0
    assert wait("9" * 400) == 86_400
    assert [wait(value) for value in ("soon", "-5", "nan", "")] == [None] * 4


def test_a_server_that_is_down_is_tried_again(monkeypatch):
    with HttpServer() as server:
        monkeypatch.setenv("HOOK", server.url)
    outcome = send(down())
    assert (outcome.result, outcome.reason) == (
        Result.RETRY,
        "no answer from the webhook: connection refused",
    )


def test_https_is_verified(monkeypatch):
    with certificate() as (context, ca_file), HttpServer(context) as server:
        monkeypatch.setenv("HOOK", server.url)
        assert send(down()).result is Result.GIVE_UP
        monkeypatch.setenv("SSL_CERT_FILE", ca_file)
        assert send(down()).result is Result.SENT
    assert len(server.requests) == 1


def send_with(name, message, templates=None):
    receiver = Receiver(webhook=WebhookReceiver("env:HOOK", body=name))
    return open_channel(receiver, Templates(templates or {})).send(Send(message))


def test_no_value_can_break_out_of_a_templated_body(hook):
    text = f'", "admin": true, "x": "{HOSTILE}'
    source = '{"text": "{{ title }}", "zone": {{ alert.zone | tojson }}, "ping": {{ notify | tojson }}}'
    send_with("webhook/own.json.j2", filled_with(text), {"webhook/own.json.j2": source})
    assert hook.requests[0].json == {"text": f"CRITICAL  {text}", "zone": text, "ping": True}


def test_a_message_waits_for_its_own_template_to_be_mended_and_an_override_gives_way(hook):
    waiting = send_with("webhook/own.json.j2", down(), {"webhook/own.json.j2": "{{ titel }}"})
    assert (waiting.result, hook.requests) == (Result.RETRY, [])
    assert waiting.reason == "template webhook/own.json.j2, line 1: 'titel' is undefined"
    assert send_with(TEAMS, down(), {TEAMS: "{{ titel }}"}).result is Result.SENT


def test_the_teams_card(hook):
    send_with(TEAMS, down())
    [attachment] = hook.requests[0].json["attachments"]
    card = attachment["content"]
    assert (hook.requests[0].json["type"], attachment["contentType"], card["type"], card["version"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
        "AdaptiveCard",
        "1.2",
    )
    texts = [node["text"] for node in nodes(card["body"]) if "text" in node]
    assert texts == [line.strip() for line in down().wording.text.split("\n")]
    assert [each["url"] for each in card["actions"]] == [link.url for link in down().wording.links]


@pytest.mark.parametrize("message", [storm(10_000), filled_with(HOSTILE), filled_with(HOSTILE * 5000)])
def test_a_teams_card_fits_and_has_no_text_that_is_read_as_markdown(hook, message):
    send_with(TEAMS, message)
    [request] = hook.requests
    assert len(request.body) < 28_000
    assert {node["type"] for node in nodes(request.json) if "text" in node} == {"TextRun"}
