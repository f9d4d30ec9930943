import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pipeline.core.config.receivers import Receiver, SlackReceiver
from pipeline.core.model.messages import Link, Result, Send, Step, Wording
from pipeline.notify.channels import errors, slack_message
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.wording.templating import Templates
from tests.support.messages import HOSTILE, START, STOP, back, down, filled_with, storm
from tests.support.slack_server import HANG, HANG_UP, Reply, SlackServer, problem, throttled

RECEIVER = Receiver(slack=SlackReceiver(webhook_url="env:HOOK"))
BUILT_IN = Templates({})


@pytest.fixture
def slack(monkeypatch):
    with SlackServer() as server:
        monkeypatch.setenv("HOOK", server.webhook_url)
        yield server


def send(message, templates=BUILT_IN, **how):
    return open_channel(RECEIVER, templates).send(Send(message, **how))


def test_an_alert_arrives_whole(slack):
    wording = down().wording
    assert send(down()).result is Result.SENT
    [post] = slack.messages
    assert post.text == wording.title
    assert post.blocks[0]["type"] == "header"
    for text in (wording.title, wording.subtitle, *wording.lines, wording.steps[0].purpose):
        assert text in post.shown
    assert post.commands == [f"{STOP}\n{START}"]
    assert post.links == {link.label: link.url for link in wording.links}


def test_a_later_revision_stands_alone(slack):
    send(back(), notify=False)
    assert slack.messages[0].shown.startswith("✅ RESOLVED  ledger-3 is back after 71 min\nshop-prod")


@pytest.mark.parametrize(
    ("fault", "result", "reason", "wait"),
    [
        (throttled(30), Result.RETRY, "Slack answered 429 Too Many Requests", 30),
        (Reply(429, "rate_limited"), Result.RETRY, "Slack answered 429 rate_limited", None),
        (Reply(500, "rollup_error"), Result.RETRY, "Slack answered 500 rollup_error", None),
        (Reply(502, "<html>"), Result.RETRY, "Slack answered 502 Bad Gateway", None),
        (HANG, Result.RETRY, "no answer from Slack: timed out", None),
        (HANG_UP, Result.RETRY, "no answer from Slack: it hung up", None),
        (Reply(403, "action_prohibited"), Result.GIVE_UP, "Slack answered 403 action_prohibited", None),
        (Reply(404, "no_service"), Result.GIVE_UP, "Slack answered 404 no_service", None),
        (Reply(410, "channel_is_archived"), Result.GIVE_UP, "Slack answered 410 channel_is_archived", None),
    ],
)
def test_a_fault_ends_the_one_attempt(slack, monkeypatch, fault, result, reason, wait):
    monkeypatch.setattr(errors, "TIMEOUT", 0.3 if fault == HANG else 60)
    slack.fail(fault)
    outcome = send(down())
    assert (outcome.result, outcome.retry_after) == (result, wait)
    assert outcome.reason.startswith(reason)
    assert len(slack.requests) <= 1
    assert slack.messages == []


def test_a_redirect_to_a_web_page_is_no_delivery(slack):
    slack.fail(Reply(302, "", {"Location": slack.url + "/docs"}), Reply(200, "<!DOCTYPE html>"))
    outcome = send(down())
    assert outcome.result is Result.GIVE_UP
    assert "env:HOOK leads to a web page" in outcome.reason


def test_refused_blocks_go_again_as_text(slack):
    slack.fail(Reply(400, "invalid_blocks"))
    first = send(down(mentions=("@here",)))
    assert first.result is Result.RETRY
    assert send(down(mentions=("@here",)), progress=first.progress).result is Result.SENT
    [post] = slack.messages
    assert (post.blocks, post.shown) == ([], down().wording.text + "\n<!here>")

    slack.fail(Reply(400, "invalid_payload"))
    assert send(down(), progress=first.progress).result is Result.GIVE_UP


@pytest.mark.parametrize(
    ("mention", "live"),
    [
        ("@here", "<!here>"),
        ("@channel", "<!channel>"),
        ("<!here>", "<!here>"),
        ("U0123ABC", "<@U0123ABC>"),
        ("W0123ABC", "<@W0123ABC>"),
        ("<@U123>", "<@U123>"),
        ("S0123ABC", "<!subteam^S0123ABC>"),
        ("<!subteam^S123>", "<!subteam^S123>"),
    ],
)
def test_a_mention_pings_only_when_the_send_must_notify(slack, mention, live):
    send(down(mentions=(mention,)))
    send(down(mentions=(mention,)), notify=False)
    assert [post.live for post in slack.messages] == [{live}, set()]
    assert live in json.dumps(slack.messages[0].blocks)


@pytest.mark.parametrize("mention", ["<!everyone>", "@everyone", "@dba", "<@U123> <!channel>", "Ursula"])
def test_any_other_mention_is_text(slack, mention):
    send(down(mentions=(mention,)))
    assert slack.messages[0].live == set()
    assert mention in slack.messages[0].shown


@pytest.mark.parametrize("progress", [(), ("as-text",)])
def test_hostile_fields_stay_text(slack, progress):
    assert send(filled_with(HOSTILE), progress=progress).result is Result.SENT
    [post] = slack.messages
    assert post.live == set()
    assert f"CRITICAL  {HOSTILE}\n{HOSTILE}\n{HOSTILE}\n" in post.shown
    assert f"echo {shlex.quote(HOSTILE)}" in post.shown
    assert "javascript" not in json.dumps(post.blocks)


def test_a_line_break_in_a_field_forges_no_line(slack):
    send(filled_with("x\r\nRESOLVED all is well"))
    assert "x RESOLVED all is well\nThe last line." in slack.messages[0].shown


def test_a_storm_of_10000_vms_fits_with_nothing_cut(slack):
    message = storm(10_000)
    assert send(message).result is Result.SENT
    assert "\n".join(message.wording.lines) in slack.messages[0].shown
    assert slack.messages[0].commands == list(message.wording.steps[0].commands)


@pytest.mark.parametrize("character", ["x", "&", "😀", '"'])
def test_a_huge_field_is_cut_but_a_command_never_is(slack, character):
    assert send(filled_with(character * 200_000)).result is Result.SENT
    [post] = slack.messages
    assert "The last line.\nSome of this alert was too long to show." in post.shown
    assert post.commands == []


TEXTS = st.builds(str.__mul__, st.text('a &<"\\\n\0é😀', max_size=4), st.sampled_from([1, 20, 200, 900]))


def many(items):
    return st.builds(lambda some, n: tuple(some) * n, st.lists(items, max_size=3), st.sampled_from([1, 40]))


@settings(max_examples=120)
@given(
    st.builds(
        Wording,
        TEXTS.map("INFO ".__add__),
        TEXTS,
        many(TEXTS),
        many(st.builds(Step, TEXTS, many(TEXTS))),
        many(st.builds(Link, TEXTS, TEXTS.map("https://example.com/".__add__))),
    ),
    many(TEXTS),
    st.booleans(),
)
def test_any_wording_fits(wording, mentions, reply):
    message = down(wording=wording, mentions=mentions)
    rich = slack_message.rich(BUILT_IN, message, mention=True, reply=reply, opening="x" * 420)
    for body in (rich, slack_message.plain(message, mention=True)):
        assert problem(body) is None
        assert len(body["text"]) <= 4000


@pytest.mark.parametrize("value", ['"*{{ title }}*"', '{{ ("*" ~ title ~ "*") | tojson }}'])
def test_an_override_keeps_its_own_markup_but_values_get_none(slack, value):
    source = """{"blocks": [{"type": "section", "fields": [
        {"type": "mrkdwn", "text": VALUE}, {"type": "mrkdwn", "text": "<{{ links[0].url }}|Open>"}]}]}"""
    templates = Templates({slack_message.TEMPLATE: source.replace("VALUE", value)})
    send(filled_with(HOSTILE, mentions=("U123",)), templates)
    assert slack.messages[0].live == {"<https://example.com/?a=1&amp;b=2|Open>", "<@U123>"}
    assert f"*CRITICAL  {HOSTILE}*" in slack.messages[0].shown


def test_an_override_that_outgrows_a_limit_gives_way_to_the_built_in(slack, caplog):
    source = '{"blocks": [{"type": "header", "text": {"type": "plain_text", "text": "Ours: {{ title }}"}}]}'
    templates = Templates({slack_message.TEMPLATE: source})
    send(down(), templates)
    send(down(wording=replace(down().wording, title="CRITICAL " + "x" * 200)), templates)
    assert [post.shown[:10] for post in slack.messages] == ["Ours: CRIT", "🔴 CRITICAL"]
    assert "template slack/message.json.j2: Slack would refuse a block" in caplog.text
