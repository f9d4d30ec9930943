"""Sending, faults and undecodable records on the streaming graph, with Beam's own state and timers."""

import base64
import zlib
from datetime import timedelta

import apache_beam as beam
import msgspec
import pytest
from apache_beam.testing import test_stream
from apache_beam.utils.timestamp import Timestamp

from pipeline.core.deliver.records import Attempted, Setup, UnderWay
from pipeline.core.model.messages import Outcome, Result
from pipeline.core.state import stored
from pipeline.core.track.tracker import Tracker
from pipeline.job import journal, playback, stateful
from pipeline.job.clock import JobClock
from pipeline.job.graph import Job
from pipeline.job.per_process import PerProcess
from pipeline.job.sinks import WriteFolder
from pipeline.sources.config import SettingsWatcher
from pipeline.tables import folder
from tests.support.command import tables_in
from tests.support.timeline import HOUR, T, as_bytes, at, fleet_of, log, settings_of, stream

CONFIG = "receivers: {sick: {console: {}}, well: {console: {}}}"


class Scripted:
    """A sender, and the time. `script(second, attempt)` gives an outcome, or None while it is under way."""

    def __init__(self, script):
        self.script, self.second, self.asked = script, 0, []

    def answer(self, attempt):
        if isinstance(attempt, Setup):
            return None
        self.asked.append((self.second, attempt.send.message.receiver, attempt.number, attempt.wait))
        outcome = self.script(self.second, attempt)
        return Attempted(outcome, at(self.second)) if outcome else UnderWay(at(self.second))

    def seconds(self, receiver):
        return [second for second, name, *_ in self.asked if name == receiver]


class ScriptedClock(JobClock):
    """Follows the processing-time timers, which Beam stamps with the time for which they were set."""

    def __init__(self, sender, end):
        self.sender, self.end = sender, end

    def now(self, element_time):
        sender = self.sender.get()
        # A window's row is stamped with the window's end, and a drain's timers with times yet to come.
        if (second := float(element_time) - T.timestamp()) <= self.end:
            sender.second = max(sender.second, second)
        return T + timedelta(seconds=sender.second)


def play_stalled(tmp_path, script, seconds):
    """One host error. The watermark then stands still, as in a backlog, while the clock goes on."""
    sender, start = PerProcess.here(Scripted(script)), Timestamp.from_utc_datetime(T)
    source = (
        test_stream.TestStream()
        .advance_processing_time(T.timestamp())
        .advance_watermark_to(start.predecessor())
    )
    source.add_elements([beam.window.TimestampedValue(as_bytes(log(0, "hostError")), start)])
    # The stream does not wait for the steps after it, so the clock moves in steps that they can keep up with.
    for _ in range(40 * seconds):
        source.advance_processing_time(0.025)
    folder.prepare(tmp_path)
    settings = settings_of(CONFIG)
    job = Job(
        source=source.advance_watermark_to_infinity(),
        sinks={"Write folder": WriteFolder(tmp_path)},
        rules=settings.config.rules,
        fleet=PerProcess.here(fleet_of([])),
        settings=PerProcess.here(SettingsWatcher(settings, reload=False)),
        sender=sender,
        clock=ScriptedClock(sender, seconds),
    )
    playback.run(job)
    return sender.get(), tables_in(tmp_path)


def test_polls_and_retries_run_on_processing_time_while_the_watermark_stands_still(tmp_path):
    def script(second, attempt):
        if attempt.send.message.receiver == "well" or attempt.number > 1 or attempt.wait:
            return Outcome(Result.SENT)
        return Outcome(Result.RETRY, "HTTP 500") if second >= 1 else None

    sender, played = play_stalled(tmp_path, script, seconds=5)

    assert sender.seconds("sick")[:4] == [0, 0.5, 1, 3]
    assert sender.seconds("well")[0] == 0
    firing = {row["receiver"]: (row["delivery"], row["attempts"]) for row in played.messages(state="firing")}
    assert firing == {"well": ("sent", 1), "sick": ("sent", 2)}


def test_a_drain_gives_an_attempt_that_is_under_way_one_wait_and_records_its_failure(tmp_path):
    def script(second, attempt):
        if attempt.send.message.receiver == "well":
            return Outcome(Result.SENT)
        return Outcome(Result.RETRY, "no answer") if attempt.wait else None

    _, played = play_stalled(tmp_path, script, seconds=3)

    assert [row["delivery"] for row in played.messages(receiver="well")] == ["sent", "sent"]
    assert [row["delivery"] for row in played.messages(receiver="sick")] == ["failed", "failed"]
    assert {row["source"] for row in played.tables["dead_letters"]} == {"sick"}


@pytest.fixture
def unchecked(monkeypatch):
    monkeypatch.setattr("tests.support.timeline.Played.checked", lambda played: played.checked_rows())


def test_a_shuffled_item_from_another_release_is_set_aside_and_its_key_goes_on(monkeypatch, unchecked):
    strange = {"type": "event", "kind": "from_a_later_release"}
    monkeypatch.setattr(
        stateful, "pack", lambda items: zlib.compress(msgspec.msgpack.encode([strange, *items]))
    )
    played = stream([log(0, "hostError"), log(100, "automaticRestart")], until=HOUR)

    assert [row["state"] for row in played.messages()] == ["firing", "resolved"]
    letters = played.tables["dead_letters"]
    assert {row["step"] for row in letters} >= {"track", "watch", "deliver"}
    assert msgspec.msgpack.decode(base64.b64decode(letters[0]["payload"])) == strange


def test_a_stored_record_from_another_release_is_set_aside_and_its_key_goes_on(monkeypatch, unchecked):
    def change_of(memory, address):
        change = stored.change_of(memory, address)
        return msgspec.structs.replace(change, kind="SeenV2") if change.kind == "Seen" else change

    class NoCache(dict):
        """Every step finds the state as a new worker would."""

        def __setitem__(self, *_):
            pass

    monkeypatch.setattr(journal, "change_of", change_of)
    monkeypatch.setattr(journal, "_memories", NoCache())
    played = stream([log(0, "hostError"), log(100, "automaticRestart")], until=HOUR)

    assert played.incident["status"] == "recovered"
    assert [row["source"][:17] for row in played.tables["dead_letters"]] == ["job state: SeenV2"] * 2


def test_a_fault_in_a_step_is_tried_again_from_beams_state(monkeypatch, unchecked):
    real, calls = Tracker._is_new, []

    def is_new(*args):
        calls.append(real(*args))
        return calls[-1] if len(calls) != 2 else 1 / 0

    monkeypatch.setattr(Tracker, "_is_new", is_new)
    played = stream([log(0, "hostError"), log(100, "automaticRestart")], until=HOUR)

    assert played.story() == [(0, "firing", "warning"), (101, "resolved", "warning")]
    assert ["ZeroDivisionError" in row["reason"] for row in played.tables["dead_letters"]] == [True]
