"""Posts to Slack, through an incoming webhook or as a bot."""

import json

from pipeline.core.config.receivers import SlackReceiver
from pipeline.core.model.messages import Message, Outcome, Result, Send
from pipeline.notify.channels import errors, http, slack_message
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.deadline import Deadline
from pipeline.notify.channels.slack_bot import BotAttempt
from pipeline.notify.channels.slack_errors import AS_TEXT, SERVICE, error_code, refusal
from pipeline.notify.wording.templating import Templates


class Slack(Channel[SlackReceiver]):
    def pace(self) -> float:
        return 1.2 if self.config.token else 1.0  # 50 edits a minute; one post a second

    def attempt(self, send: Send, deadline: Deadline) -> Outcome:
        if self.config.webhook_url:
            return self._post_to_webhook(self.config.webhook_url, send, deadline)
        return BotAttempt(self.config, self.templates, self.secrets, send, deadline).run()

    @staticmethod
    def check_templates(templates: Templates, message: Message) -> None:
        for reply in (False, True):
            for opening in ("", "00:00:00 UTC: the first title"):
                slack_message.rich(templates, message, mention=True, reply=reply, opening=opening)

    def _post_to_webhook(self, url_ref: str, send: Send, deadline: Deadline) -> Outcome:
        """A webhook cannot edit or thread, so every revision is a whole message."""
        message, mention = send.message, send.notify
        if AS_TEXT in send.progress:
            content = slack_message.plain(message, mention=mention)
            del content["blocks"]
        else:
            content = self.templates.with_fallback(lambda t: slack_message.rich(t, message, mention=mention))
        body = json.dumps({**content, "unfurl_links": False, "unfurl_media": False}).encode()
        try:
            reply = http.exchange(self.secrets.url(url_ref), body, deadline)
        except http.NETWORK_ERRORS as error:
            return errors.network_error(SERVICE, error)
        if reply.status >= 400:
            return refusal(send, reply.status, reply.headers, error_code(reply.text, self.secrets))
        if reply.status >= 300 or reply.text.lstrip().startswith("<"):
            # Slack redirects a mistyped webhook URL to a web page.
            return Outcome(
                Result.GIVE_UP, f"the URL in {url_ref} leads to a web page, not to a Slack webhook"
            )
        return Outcome(Result.SENT)
