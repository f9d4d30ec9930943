"""The one list of channels, by their key in a receiver's config."""

from typing import Any

from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.core.config.receivers import Receiver
from pipeline.core.model.messages import Message
from pipeline.notify.channels import (
    alertmanager,
    console,
    email,
    google_chat,
    pagerduty,
    pubsub,
    slack,
    webhook,
)
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.network import Transport, over_http
from pipeline.notify.wording.templating import Templates

CHANNELS: dict[str, type[Channel[Any]]] = {
    "alertmanager": alertmanager.Alertmanager,
    "console": console.Console,
    "email": email.Email,
    "google_chat": google_chat.GoogleChat,
    "pagerduty": pagerduty.PagerDuty,
    "pubsub": pubsub.PubSub,
    "slack": slack.Slack,
    "webhook": webhook.Webhook,
}


def open_channel(
    receiver: Receiver, templates: Templates, clock: Clock = SYSTEM_CLOCK, transport: Transport = over_http
) -> Channel[Any]:
    return CHANNELS[receiver.channel](receiver.section, templates, clock, transport)


def check_templates(templates: Templates, message: Message) -> None:
    """Raises TemplateError unless every channel's templates make something valid of the message."""
    for channel in CHANNELS.values():
        channel.check_templates(templates, message)
