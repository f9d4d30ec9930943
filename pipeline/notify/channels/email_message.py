"""Turns an alert into an email that threads with its other revisions."""

import re
from email import policy
from email.message import EmailMessage
from email.utils import quote

from pipeline.core.config.receivers import EmailReceiver
from pipeline.core.model.messages import Message, State
from pipeline.core.model.record import stable_id
from pipeline.core.text import one_line
from pipeline.notify.channels.payload import template_variables
from pipeline.notify.wording.limits import abridge, clip
from pipeline.notify.wording.templating import Templates

_STATUS_WORD = re.compile(r"\b(CRITICAL|WARNING|INFO|RESOLVED|CLOSED)\b\s*")
_SEVEN_BIT = policy.SMTP.clone(cte_type="7bit")  # not every relay takes more


def address(mailbox: str) -> str:
    return mailbox.rpartition("<")[2].strip("> ")


def domain(config: EmailReceiver) -> str:
    return address(config.sender).rpartition("@")[2].encode("idna").decode()


def thread_for(config: EmailReceiver, message: Message, earlier: dict[str, str]) -> dict[str, str]:
    """Mails keep the first one's topic, so that Gmail threads them, unless it understates a loss of data."""
    if "topic" not in earlier:
        return {"message_id": _message_id(config, message), "topic": topic(message)}
    if message.data_lost and "at risk" in earlier["topic"]:
        return {**earlier, "topic": topic(message)}
    return earlier


def topic(message: Message) -> str:
    return _STATUS_WORD.sub("", abridge(message.wording).title, count=1)


def render(templates: Templates, message: Message, topic: str) -> tuple[str, str, str]:
    """Subject, text and HTML."""
    status = (message.state if message.state is State.RESOLVED else message.severity).upper()
    variables = template_variables(message) | {"status": status, "topic": topic}
    variables["headline"] = _STATUS_WORD.sub("", variables["title"], count=1)
    subject, text, html = (
        templates.render(f"email/{name}.j2", **variables) for name in ("subject.txt", "body.txt", "body.html")
    )
    # Python decodes an "=?...?=" word in a header, and a line break inside it would start a new header.
    return clip(one_line(subject).strip(), 500).replace("=?", "= ?"), text, html


def compose(
    config: EmailReceiver, templates: Templates, message: Message, thread: dict[str, str]
) -> EmailMessage:
    subject, text, html = templates.with_fallback(lambda t: render(t, message, thread["topic"]))
    mail = EmailMessage(_SEVEN_BIT)
    mail["From"] = _quoted(config.sender)
    mail["To"] = ", ".join(map(_quoted, config.recipients))
    mail["Subject"] = subject
    mail["Date"] = message.created_at
    mail["Message-ID"] = own_id = _message_id(config, message)
    # No mail has this id. All refer to it, so they thread even if the first is lost or a relay renames it.
    references = [_id(config, message.alert_id, message.receiver)]
    if thread["message_id"] != own_id:
        mail["In-Reply-To"] = thread["message_id"]
        references.append(thread["message_id"])
    mail["References"] = " ".join(references)
    mail["Auto-Submitted"] = "auto-generated"  # no out-of-office replies
    mail.set_content(text)
    mail.add_alternative(html, subtype="html")
    return mail


def _message_id(config: EmailReceiver, message: Message) -> str:
    """The same on a retry, so that a mailbox can drop the second copy."""
    return _id(config, message.alert_id, message.receiver, message.revision, message.created_at.timestamp())


def _id(config: EmailReceiver, *facts: object) -> str:
    # Python encodes an id that is longer than a line, and mail clients then miss it.
    return f"<{stable_id(*facts)}@{domain(config)[-50:].lstrip('.')}>"


def _quoted(mailbox: str) -> str:
    """People leave out the quotes in `Doe, Jo <jo@example.com>`, where a header needs them."""
    name = mailbox.rpartition("<")[0].strip('" ')
    return f'"{quote(name)}" <{address(mailbox)}>' if name else address(mailbox)
