"""A fault in a step harms nothing else: memory is as it was, and the record is tried again."""

import pytest

from pipeline import steps
from pipeline.core.alerts.kinds import incident
from pipeline.core.deliver import outbox
from pipeline.core.state.driver import RETRY_DELAYS
from pipeline.core.track import tracker
from pipeline.notify.wording import compose
from tests.support.timeline import DAY, HOUR, LiveFlow, at, log


def break_once(monkeypatch, owner, name, times=1):
    """Lets the real function do its work, and so change memory, before it raises."""
    real, calls = getattr(owner, name), []

    def broken(*args, **kwargs):
        result = real(*args, **kwargs)
        calls.append(name)
        if len(calls) <= times:
            raise ZeroDivisionError("injected")
        return result

    monkeypatch.setattr(owner, name, broken)
    return calls


def states(played):
    return [row["state"] for row in played.messages()]


@pytest.mark.parametrize(
    ("owner", "name"),
    [(tracker.Tracker, "_is_new"), (incident, "store"), (outbox.Outbox, "_remember")],
)
@pytest.mark.parametrize("during", ["the failure", "the restart"])
def test_a_fault_in_any_machine_loses_no_message(monkeypatch, owner, name, during):
    host = LiveFlow()
    if during == "the failure":
        break_once(monkeypatch, owner, name)
    host.gets(0, log(0, "hostError"))
    host.until(at(50))
    if during == "the restart":
        break_once(monkeypatch, owner, name)
    host.gets(100, log(100, "automaticRestart"))
    played = host.until(at(HOUR))

    assert states(played) == ["firing", "resolved"]
    assert len(played.tables["events"]) == 2
    [letter] = played.tables["dead_letters"]
    assert letter["reason"].startswith("ZeroDivisionError('injected'); will be tried again\n")
    assert "in broken" in letter["reason"]
    assert "web-1" in letter["payload"]


def test_a_record_that_fails_to_wake_is_kept_and_woken_again(monkeypatch):
    host = LiveFlow()
    host.gets(0, log(0, "hostError"))
    break_once(monkeypatch, tracker.Tracker, "_next_wake", times=2)
    played = host.until(at(HOUR))
    assert played.story() == [(0, "firing", "warning"), (420 + 1 + 15, "firing", "critical")]


@pytest.mark.parametrize("name", ["_is_new", "_next_wake"])
def test_the_tries_are_bounded_and_leave_no_state(monkeypatch, name):
    host = LiveFlow()
    if name == "_is_new":
        calls = break_once(monkeypatch, tracker.Tracker, name, times=99)
    host.gets(0, log(0, "hostError"))
    if name == "_next_wake":
        calls = break_once(monkeypatch, tracker.Tracker, name, times=99)
    played = host.until(at(500 * DAY))

    assert len(calls) == 1 + len(RETRY_DELAYS)
    outcomes = [row["reason"].splitlines()[0].partition("; ")[2] for row in played.tables["dead_letters"]]
    assert outcomes == ["will be tried again", "given up"]
    assert not any(memory.cells for memory in played.memories.values())


def test_an_alert_that_cannot_be_worded_goes_out_bare_and_resolves(monkeypatch):
    break_once(monkeypatch, compose, "compose", times=99)
    host = LiveFlow()
    host.gets(0, log(0, "hostError"))
    host.gets(100, log(100, "automaticRestart"))
    assert [row["title"] for row in host.played.messages()] == [
        "WARNING  incident in us-central1-a: web-1",
        "RESOLVED  incident in us-central1-a: web-1",
    ]
    assert [row["step"] for row in host.played.tables["dead_letters"]] == ["render", "render"]


def test_an_event_whose_policy_cannot_be_added_still_alerts(monkeypatch):
    break_once(monkeypatch, steps, "policy_of", times=3)
    host = LiveFlow()
    host.gets(0, log(0, "hostError"))
    assert states(host.played) == ["firing"]
    assert [row["step"] for row in host.played.tables["dead_letters"]] == ["policy"]


def test_a_fault_in_the_parser_keeps_the_entry_but_not_the_errors_text(monkeypatch):
    break_once(monkeypatch, steps, "parse")
    host = LiveFlow()
    host.gets(0, log(0, "hostError"))
    [letter] = host.played.tables["dead_letters"]
    assert "hostError" in letter["payload"]
    assert letter["reason"].startswith("ZeroDivisionError(); given up")
