"""Sends an email over SMTP."""

import asyncio
import base64
import contextlib
import ssl
from collections.abc import Mapping
from email.message import EmailMessage

import aiosmtplib

from pipeline.core.config.receivers import EmailReceiver
from pipeline.core.model.messages import Message, Outcome, Result, Send
from pipeline.core.text import one_line
from pipeline.notify.channels import email_message, errors
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.network import Client, run_within
from pipeline.notify.secrets import Secrets
from pipeline.notify.wording.limits import clip
from pipeline.notify.wording.templating import Templates

SERVICE = "the mail server"

Refusals = Mapping[str, tuple[int, str]]


class Email(Channel[EmailReceiver]):
    def pace(self) -> float:
        return 1.0

    def attempt(self, send: Send, client: Client) -> Outcome:
        return _send_mail(self.config, self.templates, self.secrets, send, client)

    @staticmethod
    def check_templates(templates: Templates, message: Message) -> None:
        email_message.render(templates, message, email_message.topic(message))


def _send_mail(
    config: EmailReceiver, templates: Templates, secrets: Secrets, send: Send, client: Client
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
        refusals = run_within(client.seconds_left, lambda: _submit(config, password, mail, waiting))
        accepted = [to for to in waiting if to not in refusals]
    except aiosmtplib.SMTPRecipientsRefused as error:
        refusals = {each.recipient: (each.code, each.message) for each in error.recipients}
    except aiosmtplib.SMTPAuthenticationError as error:
        # Only the code: the text could echo the password in any encoding.
        return Outcome(_result(error.code), f"{SERVICE} refused the login with {error.code}")
    except aiosmtplib.SMTPResponseException as error:
        reply = error.code, error.message
        if not send.progress:
            return Outcome(_result(error.code), f"{SERVICE} answered {_quote(*reply, secrets)}")
        refusals = dict.fromkeys(waiting, reply)  # others may have it already
    except OSError as error:
        return errors.network_error(SERVICE, error)
    except aiosmtplib.SMTPException as error:  # the library's own words: no STARTTLS, AUTH or SMTPUTF8
        return Outcome(Result.GIVE_UP, f"{SERVICE} cannot be used: {secrets.redact(str(error))}")
    return _outcome(send, thread, accepted, refusals, secrets)


async def _submit(config: EmailReceiver, password: str, mail: EmailMessage, to: list[str]) -> Refusals:
    server = aiosmtplib.SMTP(
        hostname=config.host,
        port=config.port or (465 if config.encryption == "implicit" else 587),
        local_hostname=email_message.domain(config),  # or it would ask DNS for this machine's name
        use_tls=config.encryption == "implicit",
        start_tls=config.encryption == "starttls",
        tls_context=None if config.encryption == "none" else ssl.create_default_context(),
        timeout=errors.TIMEOUT,
    )
    try:
        await server.connect()
        if config.username:
            await server.login(config.username, password)
        refused, _ = await server.send_message(
            mail, sender=email_message.address(config.sender), recipients=to
        )
        # The mail is accepted, so a failed goodbye must not send it again.
        with contextlib.suppress(OSError, aiosmtplib.SMTPException):
            await server.quit(timeout=1)
        return {address: (reply.code, reply.message) for address, reply in refused.items()}
    finally:
        if isinstance(server.transport, asyncio.WriteTransport):
            server.transport.abort()  # `close` would first send whatever is still buffered
        server.close()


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


def _quote(code: int, text: str, secrets: Secrets) -> str:
    return f"{code} {clip(one_line(secrets.redact(text)), 200)}"
