import base64
import logging
from datetime import timedelta

import pytest

from pipeline.core.config.receivers import (
    AlertmanagerReceiver,
    ConsoleReceiver,
    EmailReceiver,
    GoogleChatReceiver,
    PagerDutyReceiver,
    PubSubReceiver,
    Receiver,
    SlackReceiver,
    WebhookReceiver,
)
from pipeline.core.model.messages import Result, Send
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.registry import CHANNELS, check_templates, open_channel
from pipeline.notify.secrets import secret_refs
from pipeline.notify.wording.templating import Templates
from tests.support.messages import down, filled_with, group_down, watchdog
from tests.support.paging_servers import ChatServer, PagerDutyServer
from tests.support.secret_server import ENDPOINT_VARIABLE, SecretServer
from tests.support.slack_server import Reply, SlackServer, api_error
from tests.support.smtp_server import SmtpServer

CONSOLE = Receiver(console=ConsoleReceiver())
BUILT_IN = Templates({})


def email(port):
    login = {"username": "watch", "password": "env:PASSWORD"}
    return Receiver(email=EmailReceiver("a@example.com", "watch@example.com", "127.0.0.1", port, **login))


def bot(slack, token="env:TOKEN"):
    return Receiver(slack=SlackReceiver(token=token, channel="#ops", api_url=slack.api_url))


@pytest.mark.parametrize(
    ("receiver", "seconds", "refs"),
    [
        (CONSOLE, 0, []),
        (Receiver(pubsub=PubSubReceiver("projects/p/topics/t")), 0, []),
        (Receiver(webhook=WebhookReceiver("env:A", "file:b")), 0.1, ["env:A", "file:b"]),
        (Receiver(slack=SlackReceiver(webhook_url="env:A")), 1, ["env:A"]),
        (Receiver(slack=SlackReceiver(token="env:A", channel="#ops")), 1.2, ["env:A"]),
        (email(587), 1, ["env:PASSWORD"]),
        (Receiver(webhook=WebhookReceiver("env:A", pace=timedelta(seconds=12))), 12, ["env:A"]),
        (Receiver(slack=SlackReceiver(token="env:A", channel="env:NO_SECRET")), 1.2, ["env:A"]),
        (Receiver(pagerduty=PagerDutyReceiver("env:A")), 1, ["env:A"]),
        (Receiver(alertmanager=AlertmanagerReceiver(("http://127.0.0.1:9", "env:A"))), 0.05, ["env:A"]),
        (Receiver(google_chat=GoogleChatReceiver("env:A")), 1, ["env:A"]),
    ],
)
def test_each_receiver_has_its_pace_and_secrets_and_opens_without_them(receiver, seconds, refs):
    assert (open_channel(receiver, BUILT_IN).pace(), secret_refs(receiver)) == (seconds, refs)


def test_every_key_of_a_receiver_has_a_channel():
    assert set(CHANNELS) == set(Receiver.__struct_fields__) - {"backup"}


def test_the_console_prints_the_text_and_the_links(capsys):
    assert open_channel(CONSOLE, BUILT_IN).send(Send(down())).result is Result.SENT
    printed = capsys.readouterr().out
    assert printed.startswith(down().wording.text + "\nVM: https://")
    assert printed.endswith("\nRunbook: https://wiki.example.com/ledger\n\n")


def test_no_field_can_drive_the_terminal(capsys):
    open_channel(CONSOLE, BUILT_IN).send(Send(filled_with("a\x1b[2J\x9b\u202e\x07\rb[red]")))
    lines = capsys.readouterr().out.split("\n")
    assert lines[0] == "CRITICAL  a[2J b[red]"
    assert all(line.isprintable() for line in lines)


@pytest.fixture
def logs(caplog):
    """Everything in every record at every level, also from loggers that do not propagate."""
    caplog.set_level(1)
    loggers = [logging.getLogger(name) for name in ("google", "httpx", "httpcore", "urllib3")]
    for logger in loggers:
        logger.addHandler(caplog.handler)
    yield lambda: caplog.text + repr([vars(record) for record in caplog.records])
    for logger in loggers:
        logger.removeHandler(caplog.handler)


def test_an_unforeseen_error_is_retried_and_logged_without_its_text(logs):
    secret = "hunter2"

    class Broken(Channel):
        def attempt(self, send, client):
            raise ValueError(secret)

    outcome = Broken(None, BUILT_IN).send(Send(down(), progress=("edited",)))
    assert (outcome.result, outcome.reason) == (Result.RETRY, "unexpected ValueError")
    assert outcome.progress == ("edited",)
    assert "in attempt" in logs()
    assert secret not in logs()


@pytest.mark.parametrize(
    "kind", ["slack webhook", "slack bot", "webhook", "chat", "pagerduty", "alertmanager"]
)
def test_no_secret_comes_out_when_a_server_echoes_it(monkeypatch, logs, kind):
    with SlackServer() as slack, SecretServer() as manager:
        url, token = f"{slack.webhook_url}/lowercasepart", "lowercasetoken"
        monkeypatch.setenv(ENDPOINT_VARIABLE, manager.endpoint)
        manager.add(url_name := "projects/p/secrets/url", url)
        manager.add(token_name := "projects/p/secrets/token", token)
        receiver, word = {
            "slack webhook": (Receiver(slack=SlackReceiver(f"secret:{url_name}")), "lowercasepart"),
            "slack bot": (bot(slack, f"secret:{token_name}"), token),
            "webhook": (
                Receiver(webhook=WebhookReceiver(f"secret:{url_name}", f"secret:{token_name}")),
                token,
            ),
            "chat": (Receiver(google_chat=GoogleChatReceiver(f"secret:{url_name}")), "lowercasepart"),
            "pagerduty": (Receiver(pagerduty=PagerDutyReceiver(f"secret:{token_name}", url)), token),
            "alertmanager": (
                Receiver(alertmanager=AlertmanagerReceiver((f"secret:{url_name}",))),
                "lowercasepart",
            ),
        }[kind]
        echo = f"Cannot POST {url} with {token}"
        replies = [
            *(Reply(status, body, {"X-Echo": echo}) for status in (200, 404, 500) for body in (echo, word)),
            api_error(echo),
            api_error(word),
            Reply(302, "", {"Location": f"nowhere:{slack.webhook_path}"}),
            f"{echo}\r\n".encode(),
            f"HTTP/1.1 500 {echo}\r\n\r\n".encode(),
            b"HTTP/1.1 500 Oops\r\n\r\n\xff" + echo.encode(),
        ]
        slack.fail(*replies)
        channel = open_channel(receiver, BUILT_IN)
        outcomes = [channel.send(Send(down())) for _ in replies]
        assert len(slack.requests) == len(replies)
    everything = repr(outcomes) + logs()
    encoded = [base64.b64encode(value.encode()).decode() for value in (url, token)]
    for secret in (token, "lowercasepart", *slack.webhook_path.split("/")[2:], *encoded):
        assert secret not in everything


@pytest.mark.parametrize("step", ["AUTH", "MAIL", "a@example.com", "DATA"])
def test_no_password_comes_out_when_a_mail_server_echoes_it(monkeypatch, logs, step):
    password = "pass word-9"
    forms = [password, *(base64.b64encode(v.encode()).decode() for v in (password, f"\0watch\0{password}"))]
    with SmtpServer(login=("watch", password)) as smtp:
        monkeypatch.setenv("SSL_CERT_FILE", smtp.ca_file)
        monkeypatch.setenv("PASSWORD", password)
        smtp.fail(step, *[f"554 You said {', '.join(forms)}."] * 2)
        outcome = open_channel(email(smtp.port), BUILT_IN).send(Send(down()))
    assert "554" in outcome.reason
    for form in forms:
        assert form.rstrip("=") not in repr(outcome) + logs()


@pytest.mark.parametrize(
    "url", ["hooks.test/S3cret", "file:///S3cret", "http://127.0.0.1:S3cret/", "http://127.0.0.1/a S3cret"]
)
def test_a_secret_that_is_no_url_is_named_but_not_shown(monkeypatch, url):
    monkeypatch.setenv("HOOK", url)
    outcome = open_channel(Receiver(slack=SlackReceiver("env:HOOK")), BUILT_IN).send(Send(down()))
    assert outcome.result is Result.GIVE_UP
    assert outcome.reason == "env:HOOK must hold a URL that starts with https:// or http://"


def test_a_token_that_is_unset_or_mangled_is_final(monkeypatch):
    with SlackServer() as slack:
        unset = open_channel(bot(slack, "env:NO_SUCH"), BUILT_IN).send(Send(down()))
        monkeypatch.setenv("TOKEN", "xoxb-1\nX-Injected: 1")
        mangled = open_channel(bot(slack), BUILT_IN).send(Send(down()))
    assert (unset.result, unset.reason) == (Result.GIVE_UP, "env:NO_SUCH is not set")
    assert (mangled.result, slack.requests) == (Result.GIVE_UP, [])


def test_no_alert_is_lost_to_a_token_that_is_late_or_rotated(tmp_path):
    with SlackServer() as slack:
        channel = open_channel(bot(slack, f"file:{tmp_path}/token"), BUILT_IN)
        assert channel.send(Send(down())).result is Result.RETRY
        (tmp_path / "token").write_text(slack.token)
        assert channel.send(Send(down())).result is Result.SENT

        slack.token = "xoxb-new"
        assert channel.send(Send(down())).result is Result.GIVE_UP
        (tmp_path / "token").write_text(slack.token)
        assert [channel.send(Send(down())).result for _ in range(2)] == [Result.RETRY, Result.SENT]


@pytest.mark.parametrize("message", [watchdog(), group_down()])
def test_every_channel_takes_an_alert_with_no_vms_or_with_several_zones(monkeypatch, message):
    """Alertmanager and Pub/Sub take them in their own tests, where their servers run."""
    with SlackServer() as slack, SmtpServer("none") as smtp, PagerDutyServer() as pager, ChatServer() as chat:
        secrets = {
            "TOKEN": slack.token,
            "HOOK": slack.webhook_url,
            "KEY": pager.routing_key,
            "CHAT": chat.webhook_url,
        }
        for name, value in secrets.items():
            monkeypatch.setenv(name, value)
        receivers = [
            CONSOLE,
            bot(slack),
            Receiver(slack=SlackReceiver("env:HOOK")),
            Receiver(email=EmailReceiver("a@example.com", "b@example.com", "127.0.0.1", smtp.port, "none")),
            Receiver(webhook=WebhookReceiver("env:HOOK")),
            Receiver(pagerduty=PagerDutyReceiver("env:KEY", pager.api_url)),
            Receiver(google_chat=GoogleChatReceiver("env:CHAT")),
        ]
        outcomes = [open_channel(each, BUILT_IN).send(Send(message)) for each in receivers]
    assert [(each.result, each.reason) for each in outcomes] == [(Result.SENT, "")] * len(receivers)
    check_templates(BUILT_IN, message)
