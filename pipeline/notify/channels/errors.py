"""Why an attempt failed, in words that hold no secret, and whether another could succeed."""

import os
import socket
import ssl
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import responses

from pipeline.core.model.messages import Outcome, Result

TIMEOUT = 10  # seconds that a service may stay silent


def http_error(service: str, status: int, headers: Iterable[tuple[str, str]], code: str = "") -> Outcome:
    reason = f"{service} answered {status_text(status, code)}"
    if status in (407, 408, 425, 429) or status >= 500:
        return Outcome(Result.RETRY, reason, retry_after(headers))
    return Outcome(Result.GIVE_UP, reason)


def status_text(status: int, code: str = "") -> str:
    return f"{status} {code or responses.get(status, '')}".rstrip()


def retry_after(headers: Iterable[tuple[str, str]]) -> float | None:
    """The header holds seconds or a date."""
    value = next((value.strip() for name, value in headers if name.lower() == "retry-after"), "")
    try:
        if value.replace(".", "", 1).isdigit():
            seconds = float(value)
        else:
            seconds = (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return None
    return min(max(seconds, 0.0), 86_400.0)


def network_error(service: str, error: BaseException) -> Outcome:
    """Never quotes the error: its text can hold the URL, or whatever the server sent."""
    why = "it hung up or made no sense"
    for cause in _causes(error):
        match cause:
            case ssl.SSLCertVerificationError():
                # What follows the comma is the host's name, which may be part of a secret URL.
                why = cause.verify_message.partition(",")[0]
                return Outcome(Result.GIVE_UP, f"the certificate of {service} is not trusted: {why}")
            case TimeoutError():
                why = "timed out"
            case socket.gaierror():
                why = "its name was not found"
            case ssl.SSLError():
                why = f"TLS failed ({cause.reason})"
            case OSError(errno=int(number)):
                why = os.strerror(number).lower()
            case _:
                continue
        break
    return Outcome(Result.RETRY, f"no answer from {service}: {why}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The libraries wrap the socket's own error in several of theirs."""
    while error:
        yield error
        error = (
            error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__
        )
