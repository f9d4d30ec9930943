"""Posts to Slack, through an incoming webhook or as a bot."""

import json
import re
from typing import Any

import msgspec

from pipeline.core.config.receivers import SlackReceiver
from pipeline.core.model.messages import Message, Outcome, Result, Send
from pipeline.notify.channels import errors, slack_message
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.network import Client, NoAnswer, Reply, judge
from pipeline.notify.secrets import Secrets
from pipeline.notify.wording.limits import abridge
from pipeline.notify.wording.templating import Templates

SERVICE = "Slack"

AS_TEXT = "as-text"  # in Send.progress: Slack refused this revision's blocks
EDITED = "edited"  # in Send.progress: the first post has been edited

_TRANSIENT = {
    "ratelimited",
    "rate_limited",
    "message_limit_exceeded",
    "service_unavailable",
    "request_timeout",
    "team_added_to_org",
    "org_login_required",
    "internal_error",
    "fatal_error",
    "rollup_error",
    "update_failed",
    "external_channel_migrating",
}
_BAD_BLOCKS = {"invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "invalid_payload"}
_ADVICE = {
    "not_in_channel": "invite the app to the channel",
    "channel_not_found": "check the name, and invite the app if the channel is private",
    "missing_scope": "the token needs chat:write",
}
_CANNOT_REPLY = {
    "thread_not_found",
    "cannot_reply_to_message",
    "restricted_action_thread_locked",
    "restricted_action_non_threadable_channel",
}


class Slack(Channel[SlackReceiver]):
    def pace(self) -> float:
        return 1.2 if self.config.token else 1.0  # 50 edits a minute; one post a second

    def attempt(self, send: Send, client: Client) -> Outcome:
        if self.config.webhook_url:
            return self._post_to_webhook(self.config.webhook_url, send, client)
        return _BotAttempt(self.config, self.templates, self.secrets, send, client).run()

    @staticmethod
    def check_templates(templates: Templates, message: Message) -> None:
        for reply in (False, True):
            for opening in ("", "00:00:00 UTC: the first title"):
                slack_message.rich(templates, message, mention=True, reply=reply, opening=opening)

    def _post_to_webhook(self, url_ref: str, send: Send, client: Client) -> Outcome:
        """A webhook cannot edit or thread, so every revision is a whole message."""
        message, mention = send.message, send.notify
        if AS_TEXT in send.progress:
            content = slack_message.plain(message, mention=mention)
            del content["blocks"]
        else:
            content = self.templates.with_fallback(lambda t: slack_message.rich(t, message, mention=mention))
        body = json.dumps({**content, "unfurl_links": False, "unfurl_media": False}).encode()
        try:
            reply = client.exchange(SERVICE, self.secrets.url(url_ref), body)
        except NoAnswer as error:
            return error.outcome
        if reply.status >= 400:
            return _refusal(send, reply, _error_code(reply.text, self.secrets))
        if reply.status >= 300 or reply.text.lstrip().startswith("<"):
            # Slack redirects a mistyped webhook URL to a web page.
            return Outcome(
                Result.GIVE_UP, f"the URL in {url_ref} leads to a web page, not to a Slack webhook"
            )
        return Outcome(Result.SENT)


class _Refused(Exception):
    def __init__(self, outcome: Outcome, code: str = "") -> None:
        self.outcome = outcome
        self.code = code


class _BotAttempt:
    """Keeps one Slack message for each alert, edited as it changes, with the timeline in its thread."""

    def __init__(
        self, config: SlackReceiver, templates: Templates, secrets: Secrets, send: Send, client: Client
    ) -> None:
        assert config.token
        self._token = secrets.token(config.token)
        self._api_url = config.api_url.rstrip("/")
        self._client = client
        self._channel = config.channel
        self._templates = templates
        self._secrets = secrets
        self._send = send
        self._done: tuple[str, ...] = ()

    def run(self) -> Outcome:
        try:
            if "ts" in self._send.thread and (EDITED in self._send.progress or self._edit()):
                return self._reply()
            return self._start_thread()
        except _Refused as refused:
            return msgspec.structs.replace(refused.outcome, progress=self._done + refused.outcome.progress)

    def _start_thread(self) -> Outcome:
        message = self._send.message
        posted = self._post(channel=self._channel, **self._content(mention=self._send.notify))
        if not message.updatable:
            return Outcome(Result.SENT)
        # The first edit wipes these words out, so the first reply repeats them to complete the timeline.
        opening = f"{message.created_at:%H:%M:%S} UTC: {abridge(message.wording).title}"
        # An edit needs the channel's id, where the config may have its name.
        thread = {"channel": posted["channel"], "ts": posted["ts"], "opening": opening}
        return Outcome(Result.SENT, thread=thread)

    def _edit(self) -> bool:
        """False if Slack refuses for good. The post may be gone or too old, so a new one is worth a try."""
        thread = self._send.thread
        try:
            self._call("chat.update", channel=thread["channel"], ts=thread["ts"], **self._content())
        except _Refused as refused:
            if refused.outcome.result is Result.GIVE_UP:
                return False
            raise
        self._done = (EDITED,)
        return True

    def _reply(self) -> Outcome:
        channel, ts, notify = self._send.thread["channel"], self._send.thread["ts"], self._send.notify
        content = self._content(
            mention=notify, reply=not notify, opening=self._send.thread.get("opening", "")
        )
        try:
            # Neither an edit nor a plain reply reaches anyone, so an escalation also shows in the channel.
            self._post(channel=channel, thread_ts=ts, reply_broadcast=notify, **content)
        except _Refused as refused:
            if refused.code not in _CANNOT_REPLY:
                raise
            return self._start_thread() if notify else Outcome(Result.SENT, refused=refused.outcome.reason)
        return Outcome(Result.SENT, thread={"channel": channel, "ts": ts})

    def _content(self, *, mention: bool = False, reply: bool = False, opening: str = "") -> dict[str, Any]:
        message = self._send.message
        if AS_TEXT in self._send.progress:
            return slack_message.plain(message, mention=mention)
        return self._templates.with_fallback(
            lambda t: slack_message.rich(t, message, mention=mention, reply=reply, opening=opening)
        )

    def _post(self, **arguments: Any) -> Any:
        return self._call("chat.postMessage", unfurl_links=False, unfurl_media=False, **arguments)

    def _call(self, method: str, **arguments: Any) -> Any:
        # Without "parse", an edit would turn a bare "@here" in the text into a mention.
        body = json.dumps({**arguments, "parse": "none"}).encode()
        try:
            reply = self._client.exchange(SERVICE, f"{self._api_url}/{method}", body, self._token)
        except NoAnswer as error:
            raise _Refused(error.outcome) from None
        answer = _json_object(reply.text)
        if reply.status == 200 and answer.get("ok"):
            return answer
        code = _error_code(answer.get("error"), self._secrets)
        raise _Refused(_refusal(self._send, reply, code), code)


def _json_object(text: str) -> dict[str, Any]:
    """Empty for anything else, such as a proxy's error page."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError:
        return {}


def _error_code(said: object, secrets: Secrets) -> str:
    """Slack's codes are single words. Anything else is not Slack's, and could echo a secret."""
    return secrets.redact(said) if isinstance(said, str) and re.fullmatch("[a-z_]{1,60}", said) else ""


def _refusal(send: Send, reply: Reply, code: str) -> Outcome:
    if reply.status >= 300:
        outcome = judge(SERVICE, reply, code)
    elif code:
        result = Result.RETRY if code in _TRANSIENT else Result.GIVE_UP
        outcome = Outcome(result, f"Slack answered {code}", errors.retry_after(reply.headers))
    else:
        outcome = Outcome(Result.RETRY, "the answer was not Slack's")
    if code in _BAD_BLOCKS and AS_TEXT not in send.progress:
        # Not all of Slack's limits are documented, and an ugly alert is better than none.
        reason = f"{outcome.reason}; the next attempt is plain text"
        return Outcome(Result.RETRY, reason, progress=(AS_TEXT,))
    if code in _ADVICE:
        return msgspec.structs.replace(outcome, reason=f"{outcome.reason}: {_ADVICE[code]}")
    return outcome
