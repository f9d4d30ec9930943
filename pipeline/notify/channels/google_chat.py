"""Posts to a Google Chat space's webhook, with one thread for each alert. A webhook cannot edit."""

import json
import re
from urllib.parse import urlencode, urlsplit

from pipeline.core.config.receivers import GoogleChatReceiver
from pipeline.core.model.messages import Outcome, Send
from pipeline.core.model.record import stable_id
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.network import Client
from pipeline.notify.wording.limits import CHAT_ROOM, abridge

_EVERYONE = {"@here", "@channel", "<!here>", "<!channel>"}

# Chat has no way to escape its markup, so those characters are replaced by ones that look like them.
_IN_CODE = str.maketrans("<>`", "\u2039\u203a\u02cb")
_IN_PROSE = _IN_CODE | str.maketrans("*~", "\u2217\u223c")
_OPENS_ITALICS = re.compile(r"(?<![^\W_])_")  # an underscore inside a word does not


class GoogleChat(Channel[GoogleChatReceiver]):
    def pace(self) -> float:
        return 1.0

    def attempt(self, send: Send, client: Client) -> Outcome:
        message = send.message
        options = {
            "messageReplyOption": "REPLY_MESSAGE_FALLBACK_TO_NEW_THREAD",  # without it the key is ignored
            # The same on a retry, so that a lost reply does not post the message twice.
            "requestId": stable_id(message.alert_id, message.receiver, message.revision),
        }
        url = urlsplit(self.secrets.url(self.config.webhook_url))
        kept = (pair for pair in url.query.split("&") if pair and pair.partition("=")[0] not in options)
        url = url._replace(query="&".join((*kept, urlencode(options))))
        body = json.dumps(
            {"text": _text(send), "thread": {"threadKey": message.alert_id}}, ensure_ascii=False
        )
        return client.post("Google Chat", url.geturl(), body.encode())


def _text(send: Send) -> str:
    wording = abridge(send.message.wording, CHAT_ROOM)
    lines = [f"*{_prose(wording.title)}*", *map(_prose, (wording.subtitle, *wording.lines))]
    for step in wording.steps:
        commands = "\n".join(step.commands).translate(_IN_CODE)
        lines += [_prose(step.purpose), f"```\n{commands}\n```" if commands else ""]
    lines.append(
        "  |  ".join(f"<{link.url.replace('|', '%7C')}|{_prose(link.label)}>" for link in wording.links)
    )
    if send.notify and _EVERYONE.intersection(send.message.mentions):
        lines.append("<users/all>")
    return "\n".join(filter(None, lines))


def _prose(text: str) -> str:
    return _OPENS_ITALICS.sub("\u02cd", text.translate(_IN_PROSE))
