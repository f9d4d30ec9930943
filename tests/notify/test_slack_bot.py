import pytest

from pipeline.core.config.reader import parse_config
from pipeline.core.config.receivers import Receiver, SlackReceiver
from pipeline.core.model.messages import Result, Send
from pipeline.notify.channels import errors
from pipeline.notify.channels.registry import open_channel
from pipeline.notify.wording.templating import Templates
from tests.support.messages import HOSTILE, START, STOP, back, down, filled_with, overdue, storm
from tests.support.slack_server import HANG, HANG_UP, PASS, Reply, SlackServer, api_error, throttled

BUILT_IN = Templates({})


@pytest.fixture
def slack(monkeypatch):
    with SlackServer() as server:
        monkeypatch.setenv("TOKEN", server.token)
        yield server


def bot(slack, channel="#ops"):
    config = SlackReceiver(token="env:TOKEN", channel=channel, api_url=slack.api_url)
    return open_channel(Receiver(slack=config), BUILT_IN)


@pytest.fixture
def thread(slack):
    return bot(slack).send(Send(down(mentions=("@here",)))).thread


def test_one_message_is_edited_and_its_thread_is_the_timeline(slack, thread):
    [parent] = slack.messages
    assert parent.live == {"<!here>"}

    thread = bot(slack).send(Send(overdue(mentions=("@here",)), notify=True, thread=thread)).thread
    assert "has not come back" in parent.shown
    assert bot(slack).send(Send(back(mentions=("@here",)), notify=False, thread=thread)).result is Result.SENT

    assert [post for post in slack.messages if not post.thread_ts] == [parent]
    assert (parent.text, parent.commands, parent.live) == (back().wording.title, [], set())
    escalation, ending = slack.replies(parent)
    assert (escalation.broadcast, escalation.live) == (True, {"<!here>"})
    assert escalation.commands == [f"{STOP}\n{START}"]
    assert f"First posted 03:12:07 UTC: {down().wording.title}" in escalation.shown
    assert (ending.broadcast, ending.live) == (False, set())
    assert ending.shown == "✅ RESOLVED  ledger-3 is back after 71 min\nUp at 04:23."


def test_a_message_with_no_sequel_keeps_no_thread(slack):
    outcome = bot(slack).send(Send(down(updatable=False)))
    assert (outcome.result, outcome.thread, len(slack.messages)) == (Result.SENT, {}, 1)


def test_a_retry_repeats_no_finished_part(slack, thread):
    slack.fail(PASS, throttled(7), api_error("internal_error"))
    progress, results = (), []
    for _ in range(3):
        outcome = bot(slack).send(Send(overdue(), thread=thread, progress=progress))
        progress = outcome.progress
        results.append((outcome.result, outcome.retry_after))
    assert results == [(Result.RETRY, 7), (Result.RETRY, None), (Result.SENT, None)]
    parent, _reply = slack.messages
    assert len(parent.earlier) == 1


def test_a_deleted_parent_gets_a_new_post_that_later_revisions_edit(slack, thread):
    slack.delete(slack.messages[0])
    thread = bot(slack).send(Send(overdue(mentions=("U123",)), thread=thread)).thread
    [parent] = slack.messages
    assert (parent.thread_ts, parent.live) == (None, {"<@U123>"})
    bot(slack).send(Send(back(), notify=False, thread=thread))
    assert parent.text == back().wording.title


@pytest.mark.parametrize("code", ["edit_window_closed", "is_inactive", "block_mismatch", "brand_new"])
def test_a_parent_that_cannot_be_edited_gets_a_new_post(slack, thread, code):
    slack.fail(api_error(code))
    outcome = bot(slack).send(Send(back(), notify=False, thread=thread))
    _, new = slack.messages
    assert (new.text, new.thread_ts, new.ts) == (back().wording.title, None, outcome.thread["ts"])


def test_a_locked_thread_loses_the_timeline_but_no_escalation(slack, thread):
    slack.fail(*[PASS, api_error("restricted_action_thread_locked")] * 2)
    quiet = bot(slack).send(Send(overdue(), notify=False, thread=thread))
    assert (quiet.result, quiet.refused) == (Result.SENT, "Slack answered restricted_action_thread_locked")
    assert bot(slack).send(Send(overdue(mentions=("@here",)), thread=thread)).result is Result.SENT
    assert [(post.thread_ts, post.live) for post in slack.messages] == [(None, set()), (None, {"<!here>"})]


@pytest.mark.parametrize("editing", [False, True])
@pytest.mark.parametrize(
    ("fault", "result"),
    [
        *((fault, Result.RETRY) for fault in (throttled(1), Reply(500, ""), HANG, HANG_UP)),
        (Reply(200, "<html>A proxy's page</html>"), Result.RETRY),
        *((api_error(code), Result.RETRY) for code in ("ratelimited", "rate_limited", "fatal_error")),
        *((api_error(code), Result.RETRY) for code in ("update_failed", "external_channel_migrating")),
    ],
)
def test_a_fault_ends_the_one_attempt(slack, thread, monkeypatch, editing, fault, result):
    monkeypatch.setattr(errors, "TIMEOUT", 0.3 if fault == HANG else 60)
    slack.fail(fault)
    outcome = bot(slack).send(Send(overdue(), thread=thread if editing else {}))
    assert (outcome.result, outcome.progress) == (result, ())
    assert "Slack" in outcome.reason
    assert len(slack.requests) <= 2
    assert [post.earlier for post in slack.messages] == [[]]


@pytest.mark.parametrize("editing", [False, True])
@pytest.mark.parametrize("code", ["token_revoked", "missing_scope", "brand_new"])
def test_a_final_error_on_a_post_is_final(slack, thread, editing, code):
    slack.outage = api_error(code)
    outcome = bot(slack).send(Send(overdue(), thread=thread if editing else {}))
    assert (outcome.result, slack.requests[-1].path) == (Result.GIVE_UP, "/api/chat.postMessage")
    assert code in outcome.reason


@pytest.mark.parametrize(
    ("typed", "ping"),
    [
        *((typed, "<@U024BE7LH>") for typed in ("U024BE7LH", "@U024BE7LH", "<@U024BE7LH>")),
        *((typed, "<!subteam^S0614TZR7>") for typed in ("S0614TZR7", "@S0614TZR7", "<!subteam^S0614TZR7>")),
        *((typed, "<!channel>") for typed in ("@channel", "<!channel>")),
        ("@W012A3CDE", "<@W012A3CDE>"),
    ],
)
def test_a_mention_that_the_config_accepts_pings(slack, typed, ping):
    [route] = parse_config(f"routes: [{{receivers: [], mention: '{typed}'}}]", "config").routes
    bot(slack).send(Send(down(mentions=(route.mention,))))
    assert slack.messages[0].live == {ping}


def test_a_missing_channel_is_final_and_says_what_to_do(slack):
    outcome = bot(slack, "#missing").send(Send(down()))
    assert outcome.result is Result.GIVE_UP
    assert outcome.reason.startswith("Slack answered channel_not_found: check the name")


def test_an_edit_in_plain_text_clears_the_old_blocks(slack, thread):
    slack.fail(api_error("msg_blocks_too_long"))
    progress = bot(slack).send(Send(back(), thread=thread)).progress
    assert bot(slack).send(Send(back(), thread=thread, progress=progress)).result is Result.SENT
    assert [post.shown for post in slack.messages] == [back().wording.text] * 2


@pytest.mark.parametrize("message", [storm(10_000), filled_with(HOSTILE), filled_with(HOSTILE * 2000)])
@pytest.mark.parametrize("notify", [False, True])
def test_edits_and_replies_fit_and_stay_text(slack, message, notify):
    thread = bot(slack).send(Send(message)).thread
    assert bot(slack).send(Send(message, notify, thread)).result is Result.SENT
    assert [post.live for post in slack.messages] == [set(), set()]
