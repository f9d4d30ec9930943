"""Sends an email over SMTP."""

import base64
import contextlib
import smtplib
import socket
import ssl
from collections.abc import Iterator, Mapping

from pipeline.core.config.receivers import EmailReceiver
from pipeline.core.model.messages import Message, Outcome, Result, Send
from pipeline.core.text import one_line
from pipeline.notify.channels import email_message, errors
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.deadline import Deadline
from pipeline.notify.secrets import Secrets
from pipeline.notify.wording.limits import clip
from pipeline.notify.wording.templating import Templates

SERVICE = "the mail server"

Refusals = Mapping[str, tuple[int, bytes | str]]


class Email(Channel[EmailReceiver]):
    def pace(self) -> float:
        return 1.0

    def attempt(self, send: Send, deadline: Deadline) -> Outcome:
        return _send_mail(self.config, self.templates, self.secrets, send, deadline)

    @staticmethod
    def check_templates(templates: Templates, message: Message) -> None:
        email_message.render(templates, message, email_message.topic(message))


def _send_mail(
    config: EmailReceiver, templates: Templates, secrets: Secrets, send: Send, deadline: Deadline
) -> Outcome:
    thread = email_message.thread_for(config, send.message, send.thread)
    mail = email_message.compose(config, templates, send.message, thread)
    everyone = dict.fromkeys(map(email_message.address, config.recipients))
    waiting = [to for to in everyone if not {f"sent {to}", f"refused {to}"} & {*send.progress}]
    if not waiting:  # the config has changed since the last attempt
        return _outcome(send, thread, [], {}, secrets)
    password = secrets.get(config.password) if config.password else ""
    if not f"{config.username}{password}".isascii():
        return Outcome(Result.GIVE_UP, "the SMTP username and password must be ASCII")
    if password:  # as AUTH LOGIN and AUTH PLAIN send it
        for form in (password, f"\0{config.username}\0{password}"):
            secrets.hide(base64.b64encode(form.encode()).decode().rstrip("="))

    accepted: list[str] = []
    refusals: Refusals
    try:
        with _connect(config, deadline) as server:
            if config.username:
                server.login(config.username, password)
            refusals = server.send_message(mail, email_message.address(config.sender), waiting)
        accepted = [to for to in waiting if to not in refusals]
    except smtplib.SMTPRecipientsRefused as error:
        # Nobody got it. After a 421 the later addresses were not even tried, and they stay waiting.
        refusals = error.recipients
    except smtplib.SMTPAuthenticationError as error:
        # Only the code: the text could echo the password in any encoding.
        return Outcome(_result(error.smtp_code), f"{SERVICE} refused the login with {error.smtp_code}")
    except smtplib.SMTPResponseException as error:
        reply = error.smtp_code, error.smtp_error
        if not send.progress:
            return Outcome(_result(error.smtp_code), f"{SERVICE} answered {_quote(*reply, secrets)}")
        refusals = dict.fromkeys(waiting, reply)  # others may have it already
    except smtplib.SMTPServerDisconnected as error:
        return errors.network_error(SERVICE, error.__context__ or error)
    except smtplib.SMTPException as error:  # smtplib's own words: no STARTTLS, AUTH or SMTPUTF8 on offer
        return Outcome(Result.GIVE_UP, f"{SERVICE} cannot be used: {secrets.redact(str(error))}")
    except OSError as error:
        return errors.network_error(SERVICE, error)
    return _outcome(send, thread, accepted, refusals, secrets)


@contextlib.contextmanager
def _connect(config: EmailReceiver, deadline: Deadline) -> Iterator[smtplib.SMTP]:
    class Plain(smtplib.SMTP):
        def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
            return deadline.connect((host, port))

    class Encrypted(smtplib.SMTP_SSL, Plain):
        """SMTP_SSL wraps the socket that it gets from the next class in line."""

    # smtplib verifies no certificate unless it gets a context, and asks DNS for a name unless it gets one.
    tls, name = ssl.create_default_context(), email_message.domain(config)
    server: smtplib.SMTP
    if config.tls == "implicit":
        server = Encrypted(config.host, config.port or 465, name, context=tls)
    else:
        server = Plain(config.host, config.port or 587, name)
    with contextlib.closing(server):
        if config.tls == "starttls":
            server.starttls(context=tls)
        yield server
        with contextlib.suppress(OSError):  # the mail is accepted; a rude goodbye must not send it again
            server.quit()


def _outcome(
    send: Send, thread: dict[str, str], accepted: list[str], refusals: Refusals, secrets: Secrets
) -> Outcome:
    said = {to: f"{to}: {_quote(code, text, secrets)}" for to, (code, text) in refusals.items()}
    permanent = [to for to, (code, _) in refusals.items() if _result(code) is Result.GIVE_UP]
    progress = (*send.progress, *(f"sent {to}" for to in accepted), *(f"refused {to}" for to in permanent))
    reached_someone = any(part.startswith("sent ") for part in progress)
    refused = "; ".join(f"{SERVICE} refused {said[to]}" for to in permanent)
    deferred = "; ".join(f"{SERVICE} deferred {said[to]}" for to in said if to not in permanent)
    if not deferred and not reached_someone:
        return Outcome(Result.GIVE_UP, refused or f"{SERVICE} refused every address")
    return Outcome(
        Result.RETRY if deferred else Result.SENT,
        deferred,
        thread=thread if reached_someone and send.message.updatable else {},
        progress=progress,
        refused=refused,
    )


def _result(code: int) -> Result:
    return Result.GIVE_UP if 500 <= code < 600 else Result.RETRY


def _quote(code: int, text: bytes | str, secrets: Secrets) -> str:
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return f"{code} {clip(one_line(secrets.redact(text)), 200)}"
