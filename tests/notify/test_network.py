"""A receiver that hangs or drips bytes: its attempt ends, with its thread and socket, and delays no other."""

import contextlib
import socket
import threading

import pytest

from pipeline.core.deliver.outbox import Outbox
from pipeline.core.deliver.records import Attempt, Delivered, UnderWay
from pipeline.core.model.messages import Result, Send
from pipeline.core.state.driver import Driver
from pipeline.core.state.memory import Memory
from pipeline.notify import sender as sender_module
from pipeline.notify.channels import errors, network
from pipeline.notify.sender import Sender
from pipeline.sources.config import SettingsWatcher
from tests.support.clock import SimulatedClock
from tests.support.emulator import free_port, wait_until
from tests.support.messages import back, down
from tests.support.slack_server import HttpServer, Reply
from tests.support.smtp_server import certificate
from tests.support.timeline import T, settings_of

HEADERS = b"HTTP/1.1 2"
BODY = b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"
TLS_RECORD = b"\x16\x03\x03\x3f\xff"
GREETING = b"220-mail.test"

WEBHOOK = "webhook: {url: 'env:URL'}"
MAIL = "email: {to: a@example.com, from: b@example.com, host: 127.0.0.1, port: PORT, tls: %s}"


class SickServer:
    """Takes one connection, and sends `start` and then a byte at a time. With no `start` it says nothing."""

    def __init__(self, start=None, tls=None):
        self._listener, self._start, self._tls = socket.create_server(("127.0.0.1", 0)), start, tls
        self.port = self._listener.getsockname()[1]
        self.connected, self.cut_off = threading.Event(), threading.Event()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with self._listener, contextlib.suppress(OSError), self._listener.accept()[0] as plain:
            self.connected.set()
            with self._tls.wrap_socket(plain, server_side=True) if self._tls else plain as connection:
                connection.sendall(self._start or b"")
                connection.settimeout(0.02)
                while True:
                    try:
                        if not connection.recv(1 << 16):
                            break
                    except TimeoutError:
                        connection.sendall(b"0" if self._start else b"")
        self.cut_off.set()


@pytest.fixture(autouse=True)
def only_the_deadline_ends_an_attempt(monkeypatch):
    monkeypatch.setattr(network, "ATTEMPT_SECONDS", 0.3)
    monkeypatch.setattr(errors, "TIMEOUT", 600)
    monkeypatch.setattr(sender_module, "_GRACE_SECONDS", 30)
    monkeypatch.setenv("TOKEN", "t0ken")


def sender_for(**sections):
    config = "receivers:\n" + "".join(f"  {name}: {{{section}}}\n" for name, section in sections.items())
    return Sender(SettingsWatcher(settings_of(config), reload=False))


def sending_threads():
    return {each for each in threading.enumerate() if each.name == "hostwatch-send"}


@pytest.mark.parametrize(
    ("section", "scheme", "start"),
    [
        (WEBHOOK, "http", None),
        (WEBHOOK, "http", HEADERS),
        (WEBHOOK, "https", TLS_RECORD),
        ("slack: {webhook_url: 'env:URL'}", "http", HEADERS),
        ("slack: {token: 'env:TOKEN', channel: C1, api_url: 'http://127.0.0.1:PORT'}", "http", BODY),
        ("pagerduty: {routing_key: 'env:TOKEN', api_url: 'http://127.0.0.1:PORT'}", "http", HEADERS),
        (MAIL % "none", "", None),
        (MAIL % "starttls", "", GREETING),
        (MAIL % "implicit", "", TLS_RECORD),
    ],
)
def test_an_attempt_ends_with_its_thread_and_its_socket(monkeypatch, section, scheme, start):
    monkeypatch.setattr(network, "ATTEMPT_SECONDS", 1 if start == TLS_RECORD else 0.3)
    server, before = SickServer(start), sending_threads()
    monkeypatch.setenv("URL", f"{scheme}://127.0.0.1:{server.port}")
    sender = sender_for(ops=section.replace("PORT", str(server.port)))

    outcome = sender.start(Attempt(Send(down()), 1)).result(30).outcome

    assert (outcome.result, outcome.reason) == (Result.RETRY, network.overrun_reason())
    # On a busy machine the time can be up before the attempt has connected.
    assert not server.connected.is_set() or server.cut_off.wait(30)
    wait_until(lambda: sending_threads() <= before)


def test_a_drip_inside_tls_is_cut_too(monkeypatch):
    monkeypatch.setattr(network, "ATTEMPT_SECONDS", 1)
    with certificate() as (context, ca_file):
        server = SickServer(HEADERS, context)
        monkeypatch.setenv("SSL_CERT_FILE", ca_file)
        monkeypatch.setenv("URL", f"https://127.0.0.1:{server.port}")
        outcome = sender_for(ops=WEBHOOK).start(Attempt(Send(down()), 1)).result(30).outcome
    assert (outcome.reason, server.cut_off.wait(30)) == (network.overrun_reason(), True)


def test_an_attempt_that_was_stuck_before_it_connected_sends_nothing_late(monkeypatch):
    monkeypatch.setattr(sender_module, "_GRACE_SECONDS", 0.1)
    look_up, answered = socket.getaddrinfo, threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **kw: answered.wait(30) and look_up(*args, **kw))
    with HttpServer() as server:
        monkeypatch.setenv("URL", server.url.replace("127.0.0.1", "localhost"))
        sender, attempt = sender_for(ops=WEBHOOK), Attempt(Send(down()), 1, wait=True)
        assert sender.answer(attempt).outcome.reason == network.overrun_reason()
        answered.set()
        assert sender.start(attempt).result(30).outcome.result is Result.RETRY
    assert server.requests == []


def test_a_sick_receiver_delays_no_other(monkeypatch):
    monkeypatch.setattr(network, "ATTEMPT_SECONDS", 3)
    sick = SickServer(HEADERS)
    with HttpServer() as well:
        monkeypatch.setenv("URL", f"http://127.0.0.1:{sick.port}")
        monkeypatch.setenv("WELL", well.url)
        sender = sender_for(sick=WEBHOOK, well="webhook: {url: 'env:WELL'}")
        stuck, other = (Attempt(Send(down(receiver=name)), 1) for name in ("sick", "well"))
        assert isinstance(sender.answer(stuck), UnderWay)
        assert sender.start(other).result(30).outcome.result is Result.SENT
        assert isinstance(sender.answer(stuck), UnderWay)
    assert sick.cut_off.wait(30)


def test_a_sick_alertmanager_leaves_time_for_its_peer(monkeypatch):
    monkeypatch.setattr(network, "ATTEMPT_SECONDS", 2)
    sick = SickServer(HEADERS)
    with HttpServer() as well:
        sender = sender_for(ops=f"alertmanager: {{urls: ['http://127.0.0.1:{sick.port}', '{well.url}']}}")
        assert sender.start(Attempt(Send(down()), 1)).result(30).outcome.result is Result.SENT
    assert (len(well.requests), sick.cut_off.wait(30)) == (1, True)


def test_a_drain_ends_though_the_receiver_drips(monkeypatch):
    monkeypatch.setattr(sender_module, "_PATIENCE_SECONDS", 0)
    server = SickServer(HEADERS)
    monkeypatch.setenv("URL", f"http://127.0.0.1:{server.port}")
    driver = Driver(Outbox(settings_of("").config.timing), Memory(), sender_for(ops=WEBHOOK).answer)

    outputs = driver.receive(down(), T) + driver.receive(back(fingerprint="2"), T) + driver.drain(T)

    rows = [each for each in outputs if isinstance(each, Delivered)]
    assert [(each.delivery, network.overrun_reason() in each.error) for each in rows] == [
        ("failed", True)
    ] * 2
    assert server.cut_off.wait(30)


def send_to(monkeypatch, url, section=WEBHOOK):
    monkeypatch.setattr(network, "ATTEMPT_SECONDS", 30)
    monkeypatch.setenv("URL", url)
    return sender_for(ops=section).start(Attempt(Send(down()), 1)).result(30).outcome


def test_a_range_in_no_proxy_goes_past_the_proxy(monkeypatch):
    with HttpServer() as proxy, HttpServer() as hook:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.0/8")
        assert send_to(monkeypatch, hook.url).result is Result.SENT
        assert (len(hook.requests), len(proxy.requests)) == (1, 0)

        monkeypatch.setenv("no_proxy", "10.0.0.0/8")
        proxy.fail(Reply(407))
        outcome = send_to(monkeypatch, hook.url)
    assert (len(hook.requests), outcome.result) == (1, Result.RETRY)
    assert f"the proxy {proxy.url.removeprefix('http://')}) answered 407" in outcome.reason


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (407, "the proxy PROXY answered 407 Proxy Authentication Required for Slack"),
        (403, "the proxy PROXY answered 403 Forbidden for Slack"),
        (None, "no answer from Slack (through the proxy PROXY): connection refused"),
    ],
)
def test_a_proxy_that_refuses_or_is_down_is_named_without_its_password(monkeypatch, status, reason):
    port = SickServer(b"HTTP/1.1 %d No\r\n\r\n" % status).port if status else free_port()
    monkeypatch.setenv("https_proxy", f"http://me:hunter2@127.0.0.1:{port}")
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    outcome = send_to(monkeypatch, f"https://127.0.0.1:{free_port()}/hook", "slack: {webhook_url: 'env:URL'}")
    assert (outcome.result, outcome.reason) == (Result.RETRY, reason.replace("PROXY", f"127.0.0.1:{port}"))


def test_the_real_channels_run_on_simulated_time_with_no_socket(monkeypatch):
    monkeypatch.setattr(network, "ATTEMPT_SECONDS", 30)
    clock, requests = SimulatedClock(T), []

    def slow(request):
        requests.append(request)
        clock.sleep(7)
        return network.Reply(202)

    settings = settings_of(
        "receivers: {ops: {pagerduty: {routing_key: 'env:TOKEN', api_url: 'http://127.0.0.1:9'}}}"
    )
    sender = Sender(SettingsWatcher(settings, reload=False), clock=clock, transport=slow)
    attempt = Attempt(Send(down()), 1)
    assert isinstance(sender.answer(attempt), UnderWay)
    clock.sleep(10)
    ended = sender.answer(attempt)
    assert (ended.outcome.result, (ended.at - T).total_seconds(), len(requests)) == (Result.SENT, 7, 1)
