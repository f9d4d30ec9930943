"""Keeps one Slack message per alert, edited as it changes, with the timeline in its thread."""

import json
from typing import Any

import msgspec

from pipeline.core.config.receivers import SlackReceiver
from pipeline.core.model.messages import Outcome, Result, Send
from pipeline.notify.channels import errors, http, slack_message
from pipeline.notify.channels.deadline import Deadline
from pipeline.notify.channels.slack_errors import AS_TEXT, SERVICE, error_code, refusal
from pipeline.notify.secrets import Secrets
from pipeline.notify.wording.limits import abridge
from pipeline.notify.wording.templating import Templates

EDITED = "edited"  # in Send.progress

_CANNOT_REPLY = {
    "thread_not_found",
    "cannot_reply_to_message",
    "restricted_action_thread_locked",
    "restricted_action_non_threadable_channel",
}


class _Refused(Exception):
    def __init__(self, outcome: Outcome, code: str = "") -> None:
        self.outcome = outcome
        self.code = code


class BotAttempt:
    def __init__(
        self, config: SlackReceiver, templates: Templates, secrets: Secrets, send: Send, deadline: Deadline
    ) -> None:
        assert config.token
        self._token = secrets.token(config.token)
        self._api_url = config.api_url.rstrip("/")
        self._deadline = deadline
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
            reply = http.exchange(f"{self._api_url}/{method}", body, self._deadline, self._token)
        except http.NETWORK_ERRORS as error:
            raise _Refused(errors.network_error(SERVICE, error)) from None
        answer = _json_object(reply.text)
        if reply.status == 200 and answer.get("ok"):
            return answer
        code = error_code(answer.get("error"), self._secrets)
        raise _Refused(refusal(self._send, reply.status, reply.headers, code), code)


def _json_object(text: str) -> dict[str, Any]:
    """Empty for anything else, such as a proxy's error page."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError:
        return {}
