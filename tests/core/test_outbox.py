"""The one retry loop, against a scripted receiver."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from pipeline.core.config.schema import Timing
from pipeline.core.deliver.outbox import Outbox
from pipeline.core.deliver.records import Attempted, Delivered, Setup, StillSilenced, UnderWay
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import Delivery, Outcome, Result, State
from pipeline.core.state.driver import Driver
from pipeline.core.state.memory import Memory
from tests.support.messages import back, down, lost
from tests.support.timeline import DAY, HOUR, T, at

SENT, RETRY = Outcome(Result.SENT, thread={"ts": "1"}), Outcome(Result.RETRY, "HTTP 500")


class Receiver:
    """`script(time, send)` gives the outcome of an attempt, or None while it is under way."""

    def __init__(self, script=lambda time, send: SENT, pace=1, success=Delivery.SENT):
        self.script, self.pace, self.now, self.attempts, self.outputs = script, pace, 0, [], []
        self.driver = Driver(Outbox(Timing(), success), Memory(), self._answer)
        self.silenced_until, self.silence_checks = at(DAY), 0
        self.setup = None

    def _answer(self, attempt):
        if isinstance(attempt, Setup):
            return self.setup
        if isinstance(attempt, StillSilenced):
            self.silence_checks += 1
            return self.silenced_until if self.silenced_until and attempt.now < self.silenced_until else None
        outcome = self.script(self.now, attempt.send)
        if outcome:
            self.attempts.append((self.now, attempt.send))
        return Attempted(outcome, at(self.now), self.pace) if outcome else UnderWay(at(self.now))

    def until(self, time):
        while (wake := self.driver.memory.next_wake()) and wake <= at(time):
            self.now = (wake - T).total_seconds()
            self.outputs += self.driver.wake(wake)
        self.now = time
        return self

    def gets(self, time, alert_id="a", revision=1, **changes):
        changes = {"fingerprint": str(revision), "created_at": at(time), **changes}
        message = down(alert_id=alert_id, revision=revision, **changes)
        self.until(time).outputs += self.driver.receive(message, at(time))
        return self

    @property
    def times(self):
        return [time for time, _ in self.attempts]

    @property
    def rows(self):
        rows = (each for each in self.outputs if isinstance(each, Delivered))
        return [(each.message.alert_id, each.message.revision, each.delivery) for each in rows]

    @property
    def letters(self):
        return [each for each in self.outputs if isinstance(each, DeadLetter)]


def test_the_first_message_waits_for_no_timer():
    assert Receiver().gets(0).rows == [("a", 1, "sent")]


def test_messages_are_paced_and_the_critical_go_first():
    receiver = Receiver()
    for name, severity in zip("abcd", ("info", "info", "warning", "critical"), strict=True):
        receiver.gets(0, name, severity=Severity(severity))
    assert [(time, send.message.alert_id) for time, send in receiver.until(9).attempts] == list(
        enumerate("adcb")
    )


def test_retry_after_quiets_the_whole_receiver():
    receiver = Receiver(lambda time, _: SENT if time else replace(RETRY, retry_after=30))
    assert receiver.gets(0, "a").gets(5, "b").until(HOUR).times == [0, 30, 31]


def test_an_hours_outage_is_outlasted_and_only_the_newest_revision_is_then_sent():
    receiver = Receiver(lambda time, _: RETRY if time < HOUR else SENT)
    receiver.gets(0).gets(420, revision=2).gets(1200, revision=3, state=State.RESOLVED).until(DAY)

    assert receiver.rows == [("a", 3, "sent")]
    assert receiver.times[:4] == [0, 2, 6, 14]
    assert max(later - earlier for earlier, later in pairwise(receiver.times)) == 120


REFUSED = Outcome(Result.GIVE_UP, "HTTP 404")


@pytest.mark.parametrize("outcome", [REFUSED, RETRY])
@pytest.mark.parametrize("ending", [False, True])
def test_what_stands_or_ends_a_page_is_tried_until_it_gets_through(outcome, ending):
    receiver = Receiver(lambda time, _: outcome if 5 < time < 2 * DAY else SENT).gets(0)
    receiver.gets(10, revision=2, state=State.RESOLVED if ending else State.FIRING).until(3 * DAY)
    assert receiver.rows == [("a", 1, "sent"), ("a", 2, "failed"), ("a", 2, "sent")]
    assert receiver.times[-1] <= 2 * DAY + 180


def test_a_start_or_a_new_secret_is_tried_at_once():
    receiver = Receiver(lambda time, _: REFUSED if time < 31 else SENT)
    receiver.setup = "old"
    receiver.gets(0).until(31).setup = "new"
    assert receiver.until(HOUR).times == [0, 40]


def test_time_asleep_uses_up_no_retries():
    receiver = Receiver(lambda time, _: RETRY if time < DAY + 60 else SENT).gets(0, updatable=False).until(10)
    receiver.now = DAY
    receiver.outputs += receiver.driver.wake(at(DAY), at(DAY))
    assert receiver.until(2 * DAY).rows == [("a", 1, "sent")]


@pytest.mark.parametrize("outcome", [REFUSED, RETRY])
def test_a_one_off_expires_with_a_failed_row_and_a_dead_letter(outcome):
    receiver = Receiver(lambda *_: outcome).gets(0, updatable=False).until(DAY)
    assert receiver.rows == [("a", 1, "failed")]
    assert 4 * HOUR <= receiver.times[-1] <= 4 * HOUR + 180
    letter = receiver.letters[-1]
    assert outcome.reason in letter.reason
    assert "tried again" not in letter.reason
    assert "ledger-3 is down" in letter.payload


def test_a_message_that_keeps_failing_is_reported_once_while_it_waits():
    receiver = Receiver(lambda *_: RETRY).gets(0)
    assert receiver.until(29).letters == []
    assert receiver.until(30).letters == receiver.until(HOUR).letters
    assert [each.reason for each in receiver.letters] == ["not sent yet, and will be tried again: HTTP 500"]


def test_a_message_that_keeps_failing_holds_up_no_other():
    receiver = Receiver(lambda _, send: RETRY if send.message.alert_id == "a" else SENT)
    assert receiver.gets(0, "a").gets(100, "b").rows == [("b", 1, "sent")]


def test_a_retry_carries_on_from_its_progress_and_a_revision_from_its_thread():
    partly = replace(RETRY, progress=("ok@example.com",), refused="gone@example.com: 550")
    receiver = Receiver(lambda time, _: SENT if time else partly).gets(0).gets(60, revision=2)

    assert [(send.progress, send.thread) for _, send in receiver.attempts] == [
        ((), {}),
        (("ok@example.com",), {}),
        ((), {"ts": "1"}),
    ]
    assert receiver.rows == [("a", 1, "failed"), ("a", 1, "sent"), ("a", 2, "sent")]


def test_a_slow_attempt_is_waited_for_and_the_next_revision_follows_it():
    receiver = Receiver(lambda time, _: SENT if time >= 8 else None).gets(0).gets(3, revision=2).until(60)
    assert (receiver.times, receiver.rows) == ([8, 9], [("a", 1, "sent"), ("a", 2, "sent")])


def test_repeats_older_revisions_and_unchanged_copies_are_not_sent():
    receiver = Receiver().gets(0, revision=2).gets(5, revision=2).gets(6, revision=1)
    assert receiver.gets(7, revision=3, fingerprint="2").until(60).rows == [("a", 2, "sent")]


def test_only_a_turn_for_the_worse_notifies():
    receiver, warning = Receiver(), {"severity": Severity.WARNING}
    turns = [warning, warning, {}, {"alarms": 1}, {"alarms": 1, "state": State.RESOLVED}, {"alarms": 1}]
    for number, changes in enumerate(turns, 1):
        receiver.gets(10 * number, revision=number, **changes)
    assert [send.notify for _, send in receiver.attempts] == [True, False, True, True, False, True]


@pytest.mark.parametrize(("outcome", "delivery", "attempts"), [(SENT, "sent", 3), (RETRY, "failed", 2)])
def test_a_drain_leaves_nothing_waiting(outcome, delivery, attempts):
    receiver = Receiver(lambda *_: outcome).gets(0, "a").gets(0, "b").gets(0, "c")
    receiver.outputs += receiver.driver.drain(T)
    assert (sorted(receiver.rows), len(receiver.attempts)) == (
        [(name, 1, delivery) for name in "abc"],
        attempts,
    )
    assert len(receiver.until(DAY).attempts) == attempts


def test_a_drain_sends_the_revision_behind_an_attempt_that_is_under_way():
    receiver = Receiver(lambda time, _: SENT if time else None).gets(0).gets(0, revision=2)
    receiver.now = 1
    receiver.outputs += receiver.driver.drain(at(1))
    assert receiver.rows == [("a", 1, "sent"), ("a", 2, "sent")]


def test_a_resolution_notifies_only_with_news_of_lost_data():
    def notifies(*messages):
        receiver = Receiver()
        for number, message in enumerate(messages, 1):
            receiver.gets(
                10 * number, revision=number, state=message.state, vms=message.vms, alarms=message.alarms
            )
        return receiver.attempts[-1][1].notify

    assert not notifies(back())
    assert not notifies(down(), back(alarms=1))
    assert not notifies(lost(down()), lost(back()))
    assert notifies(down(), lost(back()))
    assert notifies(lost(back()))


FORGETFUL = replace(SENT, repeat_after=60)


def until_resolved(_, send):
    return FORGETFUL if send.message.state is State.FIRING else SENT


def test_a_firing_message_is_repeated_with_no_row_until_a_newer_one_replaces_it():
    receiver = (
        Receiver(until_resolved).gets(0).gets(150, revision=2).gets(230, revision=3, state=State.RESOLVED)
    )
    sent = [(time, send.message.revision, send.notify) for time, send in receiver.until(DAY).attempts]
    assert sent == [
        (0, 1, True),
        (60, 1, False),
        (120, 1, False),
        (150, 2, False),
        (210, 2, False),
        (230, 3, False),
    ]
    assert receiver.rows == [("a", revision, "sent") for revision in (1, 2, 3)]


def test_a_repeat_that_is_under_way_does_not_outlive_the_resolution():
    receiver = Receiver(lambda time, send: None if 60 <= time < 70 else until_resolved(time, send))
    receiver.gets(0).gets(65, revision=2, state=State.RESOLVED).until(DAY)
    assert [(time, send.message.revision) for time, send in receiver.attempts] == [(0, 1), (70, 1), (71, 2)]


def test_repeats_wait_for_new_messages():
    receiver = Receiver(until_resolved, pace=10).gets(0, "a").gets(55, "b")
    receiver.gets(61, "c", state=State.RESOLVED, severity=Severity.INFO).until(80)
    assert [send.message.alert_id for _, send in receiver.attempts] == list("abca")


@pytest.mark.parametrize("fault", [RETRY, Outcome(Result.GIVE_UP, "HTTP 404")])
def test_repeats_outlast_an_outage_and_leave_a_dead_letter_if_it_does_not_end(fault):
    brief = Receiver(lambda time, _: fault if 0 < time < HOUR else FORGETFUL).gets(0).until(2 * HOUR)
    assert (brief.times, brief.letters) == (list(range(0, 2 * HOUR + 1, 60)), [])
    endless = Receiver(lambda time, _: fault if time else FORGETFUL).gets(0).until(DAY)
    assert (endless.rows, endless.times[-1]) == ([("a", 1, "sent")], 4 * HOUR + 60)
    assert ["no longer repeated" in each.reason for each in endless.letters] == [True]


def silenced(until):
    return {"withheld": Delivery.SILENCED, "silenced_until": at(until)}


def test_a_drain_ends_repeats_and_checks_of_silences():
    receiver = Receiver(until_resolved).gets(0).gets(0, "b", **silenced(DAY))
    receiver.driver.drain(T)
    assert receiver.driver.memory.next_wake() > at(HOUR)


@pytest.mark.parametrize("lifted", [1, 100, 3 * HOUR + 1])
def test_a_lifted_silence_is_obeyed_within_seconds(lifted):
    receiver = Receiver().gets(0, **silenced(DAY)).until(lifted)
    receiver.silenced_until = None
    [sent] = receiver.until(DAY).times
    assert max(lifted, 10) <= sent <= max(lifted, 10) + 4
    assert receiver.driver.memory.next_wake() > at(DAY)


def test_a_silence_ends_on_time_and_a_dry_run_does_not_ask_before():
    receiver = Receiver(success=Delivery.DRY_RUN).gets(0, **silenced(DAY)).until(2 * DAY)
    assert (receiver.times, receiver.silence_checks) == ([DAY], 1)


@pytest.mark.parametrize(
    ("ending", "delivery"),
    [({}, "silenced"), ({"vms": lost(back()).vms}, "sent"), ({"instance_names": ("another",)}, "sent")],
)
def test_the_end_of_what_was_only_ever_silenced_is_not_sent_unless_it_has_news(ending, delivery):
    receiver = Receiver().gets(0, withheld=Delivery.SILENCED)
    receiver.gets(HOUR, revision=2, state=State.RESOLVED, **ending)
    assert receiver.rows == [("a", 1, "silenced"), ("a", 2, delivery)]


def test_a_silenced_alert_that_ended_on_another_route_is_never_sent():
    receiver = (
        Receiver().gets(0, **silenced(DAY)).gets(60, revision=9, state=State.RESOLVED, only_if_heard=True)
    )
    assert receiver.until(2 * DAY).attempts == []
