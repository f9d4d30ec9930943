import re

import pytest

from pipeline.core.config.receivers import GoogleChatReceiver, Receiver
from pipeline.core.model.messages import Result, Send
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.wording.templating import Templates
from tests.support.messages import HOSTILE, START, STOP, down, filled_with, storm
from tests.support.paging_servers import ChatServer
from tests.support.sending import SendingFlow
from tests.support.slack_server import LOSE_REPLY, PASS, Reply
from tests.support.timeline import HOUR, at, log

CONFIG = """
receivers: {ops: {google_chat: {webhook_url: "env:CHAT_URL"}}}
routes: [{receivers: [ops], mention: "@here"}]
"""


@pytest.fixture
def chat(monkeypatch):
    with ChatServer() as server:
        monkeypatch.setenv("CHAT_URL", server.webhook_url)
        yield server


def send(message):
    return open_channel(Receiver(google_chat=GoogleChatReceiver("env:CHAT_URL")), Templates({})).send(
        Send(message)
    )


@pytest.mark.parametrize("fault", [PASS, Reply(429), Reply(500), LOSE_REPLY])
def test_an_incident_is_one_thread_though_every_other_request_fails(chat, fault):
    chat.fail(*[fault, PASS] * 3)
    host = SendingFlow(CONFIG)
    host.gets(0, log(0, "hostError"))
    host.gets(900, log(900, "start"))
    host.until(at(HOUR))

    assert [(each.text.split()[0], "<users/all>" in each.live) for each in chat.messages] == [
        ("*WARNING", True),
        ("*CRITICAL", True),
        ("*RESOLVED", False),
    ]
    assert len({each.thread for each in chat.messages}) == 1
    assert "Ch4tSecret" not in f"{host.played.tables}{host.state}"


def test_a_burst_keeps_to_the_rate_limit_and_each_alert_has_its_thread(chat):
    host = SendingFlow(CONFIG)
    chat.rate.clock = host.clock
    for name in "abc":
        host.sends(0, down(alert_id=name))
    host.until(at(60))
    assert ([each.thread for each in chat.messages], chat.rate.refused) == (["a", "b", "c"], 0)


def test_commands_can_be_copied_and_links_followed(chat, monkeypatch):
    monkeypatch.setenv("CHAT_URL", f"{chat.webhook_url}&messageReplyOption=REPLY_MESSAGE_OR_FAIL")
    send(down())
    [message] = chat.messages
    assert message.commands == [f"{STOP}\n{START}"]
    assert message.live == {f"<{link.url}|{link.label}>" for link in down().wording.links}


def test_markup_stays_text(chat):
    send(filled_with(f"<users/all> _i_ ~s~ host_error {HOSTILE}"))
    [message] = chat.messages
    assert [each.partition("|")[0] for each in message.live] == ["<https://example.com/?a=1&b=2"]
    prose = re.sub("```\n.*\n```", "", message.text)
    assert (prose.count("*"), re.findall(r"`|~|\b_", prose)) == (2, [])  # the title is bold
    assert "host_error" in prose


@pytest.mark.parametrize(
    "message", [storm(10_000), *(filled_with(text * 2000) for text in ("<", HOSTILE, "😀"))]
)
def test_any_message_fits(chat, message):
    assert send(message).result is Result.SENT
