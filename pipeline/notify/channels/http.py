"""Posts JSON within an attempt's deadline.

This uses urllib because requests and Slack's SDK log URLs, which are secrets here, and neither lets a
deadline reach its socket. Redirects are not followed: one would hand the token to another host.
"""

import base64
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import AbstractHTTPHandler, OpenerDirector, ProxyHandler, Request

from pipeline.core.model.messages import Outcome, Result
from pipeline.notify.channels import errors
from pipeline.notify.channels.deadline import Deadline

NETWORK_ERRORS = (OSError, HTTPException)

_LONGEST_REPLY = 1 << 20


class Reply(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    text: str


def post(service: str, url: str, body: bytes, deadline: Deadline, token: str = "") -> Outcome:
    """Judges by the status alone. The reply's body is not read, since it could echo a secret."""
    try:
        with _open(url, body, deadline, token) as reply:
            if 200 <= reply.status < 300:
                return Outcome(Result.SENT)
            return errors.http_error(service, reply.status, reply.getheaders())
    except NETWORK_ERRORS as error:
        return errors.network_error(service, error)


def exchange(url: str, body: bytes, deadline: Deadline, token: str = "") -> Reply:
    """For a service whose answer is in the reply's body. Raises one of NETWORK_ERRORS."""
    with _open(url, body, deadline, token) as reply:
        return Reply(reply.status, reply.getheaders(), reply.read(_LONGEST_REPLY).decode(errors="replace"))


def _open(url: str, body: bytes, deadline: Deadline, token: str) -> HTTPResponse:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "hostwatch"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    elif login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    opener = OpenerDirector()
    opener.add_handler(ProxyHandler())
    opener.add_handler(_Handler(deadline))
    reply: HTTPResponse = opener.open(Request(parts._replace(netloc=host).geturl(), body, headers))
    return reply


class _Handler(AbstractHTTPHandler):
    """Like urllib's own two handlers, but the sockets come from a deadline."""

    http_request = https_request = AbstractHTTPHandler.do_request_

    def __init__(self, deadline: Deadline) -> None:
        super().__init__()
        self._deadline = deadline

    def http_open(self, request: Request) -> HTTPResponse:
        return self.do_open(partial(self._connection, HTTPConnection), request)

    def https_open(self, request: Request) -> HTTPResponse:
        return self.do_open(partial(self._connection, HTTPSConnection), request)

    def _connection(self, kind: type[HTTPConnection], host: str, **options: Any) -> HTTPConnection:
        connection = kind(host, **options)
        connection._create_connection = self._deadline.connect  # type: ignore[attr-defined]
        return connection
