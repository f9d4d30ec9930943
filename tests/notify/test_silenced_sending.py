"""What a receiver gets, through a host and the real Sender, as a silence comes and goes."""

import pytest

from tests.support.sending import SendingFlow
from tests.support.slack_server import HttpServer
from tests.support.timeline import DAY, HOUR, at, log, settings_of

RECEIVER = "receivers: {ops: {webhook: {url: 'env:HOOK'}}}\n"
ONE, STORM = ["web-1"], [f"web-{number}" for number in range(8)]


@pytest.fixture
def hook(monkeypatch):
    with HttpServer() as server:
        monkeypatch.setenv("HOOK", server.url)
        yield server


def failing_under_a_silence(names, until):
    host = SendingFlow(f"{RECEIVER}silences: [{{match: {{}}, until: {at(until).isoformat()}}}]")
    for name in names:
        host.gets(0, log(0, "hostError", name))
    return host


@pytest.mark.parametrize("names", [ONE, STORM])
@pytest.mark.parametrize("lifted", [False, True])
def test_what_is_still_down_is_sent_within_seconds_of_the_silences_end(hook, names, lifted):
    host = failing_under_a_silence(names, DAY if lifted else HOUR)
    host.until(at(HOUR - 1))
    assert hook.requests == []
    if lifted:
        host.settings.current = settings_of(RECEIVER)
    host.until(at(HOUR + 5))
    assert {name for each in hook.requests for name in each.json["instance_names"]} == set(names)
    assert all(each.json["notify"] for each in hook.requests)


@pytest.mark.parametrize("names", [ONE, STORM])
def test_what_began_and_ended_under_a_silence_sends_nothing(hook, names):
    host = failing_under_a_silence(names, until=200)
    for name in names:
        host.gets(190, log(190, "automaticRestart", name))
    host.until(at(DAY))
    assert [each.json["title"] for each in hook.requests] == []
    assert {delivery for _, delivery in host.deliveries()} == {"silenced"}
