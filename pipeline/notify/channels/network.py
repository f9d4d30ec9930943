"""The one timed call that every channel shares.

A socket's timeout covers a single read, so a server that drips bytes could keep an attempt alive for ever,
and its message could land after a newer one. `asyncio.timeout` covers the whole call.
"""

import asyncio
import base64
import logging
import socket
import ssl
import struct
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.core.model.messages import Outcome, Result
from pipeline.notify.channels import errors

T = TypeVar("T")

ATTEMPT_SECONDS: float = 30

_MAX_REPLY_BYTES = 1 << 20
# Without this, the kernel would go on delivering a request after we have given up on it.
_DISCARD_UNSENT = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Request(NamedTuple):
    url: str
    body: bytes | None  # None makes it a GET
    headers: dict[str, str]
    seconds: float  # for the whole call
    read_reply: bool = True


class Reply(NamedTuple):
    status: int
    text: str = ""
    headers: tuple[tuple[str, str], ...] = ()
    proxy: str = ""  # the host and port of the proxy that it came through


class ProxyFailure(OSError):
    """A call through a proxy failed. Without a `status` from the proxy, its `__cause__` says why."""

    def __init__(self, proxy: str, status: int | None = None) -> None:
        self.proxy, self.status = proxy, status


# Makes one call, and raises OSError if there is no reply. A simulation brings its own.
Transport = Callable[[Request], Reply]


def over_http(request: Request) -> Reply:
    """Follows no redirect, which would hand the token to another host."""
    import httpx  # late, since most commands send nothing

    logging.getLogger("httpcore").setLevel(logging.INFO)  # at DEBUG it logs replies, which can echo a secret
    proxy_url = _proxy_for(request.url)
    proxy = urlsplit(proxy_url).netloc.rpartition("@")[2] if proxy_url else ""
    # Loading the trusted certificates is slow, so it is skipped for plain HTTP.
    encrypted = request.url.startswith("https:")
    tls = ssl.create_default_context() if encrypted else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    async def call() -> Reply:
        async with AsyncExitStack() as stack:

            async def trace(event: str, info: dict[str, Any]) -> None:
                if event.endswith(".connect_tcp.complete"):
                    stream = info["return_value"]
                    stream.get_extra_info("socket").setsockopt(*_DISCARD_UNSENT)
                    # httpx leaves the socket open if it is cancelled during the TLS handshake.
                    stack.push_async_callback(stream.aclose)

            # Not httpx's client, which logs each URL. Ours are secrets.
            pool = await stack.enter_async_context(httpx.AsyncHTTPTransport(tls, proxy=proxy_url))
            options = {"timeout": httpx.Timeout(errors.TIMEOUT).as_dict(), "trace": trace}
            method = "GET" if request.body is None else "POST"
            reply = await pool.handle_async_request(
                httpx.Request(
                    method, request.url, headers=request.headers, content=request.body, extensions=options
                )
            )
            body = b""
            if request.read_reply:
                async for chunk in reply.aiter_raw():
                    if len(body := body + chunk) > _MAX_REPLY_BYTES:
                        break
            return Reply(reply.status_code, body.decode(errors="replace"), (*reply.headers.items(),), proxy)

    try:
        return run_within(request.seconds, call)
    except httpx.ProxyError as error:
        status = str(error).partition(" ")[0]
        raise ProxyFailure(proxy, int(status) if status.isdigit() else None) from error
    except (httpx.TransportError, OSError) as error:
        raise (ProxyFailure(proxy) if proxy else ConnectionError()) from error


def run_within(seconds: float, call: Callable[[], Awaitable[T]]) -> T:
    """Raises TimeoutError when the time is up. The call is cancelled, so nothing is sent later."""

    async def timed() -> T:
        async with asyncio.timeout(seconds):
            return await call()

    # `asyncio.run` would also wait for a stuck DNS look-up.
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(timed())
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


def _proxy_for(url: str) -> str | None:
    """Chosen as Google's clients choose it. httpx does not understand address ranges in NO_PROXY."""
    from requests.utils import get_environ_proxies

    proxy: str | None = get_environ_proxies(url).get(urlsplit(url).scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


class NoAnswer(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Client:
    """Makes the calls of one attempt, which share its time limit."""

    def __init__(self, seconds: float, clock: Clock = SYSTEM_CLOCK, transport: Transport = over_http) -> None:
        self.clock, self._transport, self._end = clock, transport, clock.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._end - self.clock.monotonic())

    def within(self, seconds: float) -> "Client":
        return Client(min(seconds, self.seconds_left), self.clock, self._transport)

    def post(self, service: str, url: str, body: bytes, token: str = "") -> Outcome:
        """Judges by the status alone. The reply's body is not read, since it could echo a secret."""
        try:
            return judge(service, self.exchange(service, url, body, token, read_reply=False))
        except NoAnswer as error:
            return error.outcome

    def exchange(
        self, service: str, url: str, body: bytes | None, token: str = "", *, read_reply: bool = True
    ) -> Reply:
        """Posts JSON, or with no body makes a GET. Raises NoAnswer."""
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        headers = {"Content-Type": "application/json", "User-Agent": "hostwatch"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        elif login:
            headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        try:
            if not (seconds := self.seconds_left):
                raise TimeoutError
            url = parts._replace(netloc=host).geturl()
            return self._transport(Request(url, body, headers, seconds, read_reply))
        except ProxyFailure as error:
            if error.status:
                reason = f"the proxy {error.proxy} answered {errors.status_text(error.status)} for {service}"
                raise NoAnswer(Outcome(Result.RETRY, reason)) from None
            raise NoAnswer(errors.network_error(_through(service, error.proxy), error)) from None
        except OSError as error:
            raise NoAnswer(errors.network_error(service, error)) from None


def judge(service: str, reply: Reply, code: str = "") -> Outcome:
    if 200 <= reply.status < 300:
        return Outcome(Result.SENT)
    return errors.http_error(_through(service, reply.proxy), reply.status, reply.headers, code)


def overrun_reason() -> str:
    return f"the attempt did not end within {ATTEMPT_SECONDS:g} s"


def _through(service: str, proxy: str) -> str:
    return f"{service} (through the proxy {proxy})" if proxy else service
