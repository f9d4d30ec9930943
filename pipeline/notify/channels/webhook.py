"""Posts JSON to a URL: the standard payload, or whatever a template makes."""

import json

from pipeline.core.config.receivers import WebhookReceiver
from pipeline.core.model.messages import Message, Outcome, Result, Send
from pipeline.notify.channels import payload
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.network import Client
from pipeline.notify.wording.limits import CHAT_ROOM
from pipeline.notify.wording.templating import TemplateError, Templates, overridable_names


class Webhook(Channel[WebhookReceiver]):
    def pace(self) -> float:
        return self.config.pace.total_seconds()

    def attempt(self, send: Send, client: Client) -> Outcome:
        try:
            body = self._body(send)
        except TemplateError as error:
            # Templates are reloaded, so the message can still go out once its author has fixed this one.
            return Outcome(Result.RETRY, str(error))
        token = self.secrets.token(self.config.token) if self.config.token else ""
        return client.post("the webhook", self.secrets.url(self.config.url), body, token)

    @staticmethod
    def check_templates(templates: Templates, message: Message) -> None:
        for name in sorted(filter(is_body_template, templates.names)):
            for notify in (False, True):
                _render(templates, name, Send(message, notify))

    def _body(self, send: Send) -> bytes:
        if not (name := self.config.body):
            return payload.body(send)
        if name in overridable_names():
            return self.templates.with_fallback(lambda templates: _render(templates, name, send))
        return _render(self.templates, name, send)


def is_body_template(name: str) -> bool:
    """Values are escaped as JSON only in a template whose name ends this way."""
    return name.startswith("webhook/") and name.endswith(".json.j2")


def _render(templates: Templates, name: str, send: Send) -> bytes:
    text = templates.render(name, **payload.template_variables(send.message, CHAT_ROOM), notify=send.notify)
    try:
        return json.dumps(json.loads(text), separators=(",", ":")).encode()
    except json.JSONDecodeError as error:
        raise TemplateError.not_json(name, error) from error
