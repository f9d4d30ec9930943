"""A few seeds, and proof that the judge can fail: each known fault, put back, is found."""

import pytest

from pipeline.clock import SourceClock
from pipeline.core.alerts import machines
from pipeline.core.deliver import outbox
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import Result
from pipeline.core.rules import availability
from pipeline.core.track import transitions
from tests.world.judge import Violation
from tests.world.world import run


@pytest.mark.parametrize("seed", [0, 1, 19, 73, 109])
def test_the_promises_hold(seed):
    counts = run(seed, days=2)
    assert counts["quiet spells"]
    assert bool(counts["pages owed"]) == (seed != 0)


def stopped_vms_do_not_count(patch):
    """Scenario 51."""
    after_event = availability.after_event
    patch.setattr(availability, "after_listing", lambda state, *_: state)
    patch.setattr(availability, "after_incident", lambda state, *_: state)
    patch.setattr(
        availability,
        "after_event",
        lambda state, event, timing: (
            state if event.kind is Kind.STOPPED else after_event(state, event, timing)
        ),
    )
    patch.delitem(transitions._TRANSITIONS, (transitions.Phase.STOPPED, transitions.Signal.FAILED_START))


def blank_disks_are_forgotten(patch):
    """Scenario 53."""
    patch.setattr(availability, "_running", lambda state, at, *_: availability.MemberState(at))


def a_refused_message_is_dropped(patch):
    """Scenario 61."""
    failed = outbox.Outbox._failed
    patch.setattr(
        outbox.Outbox,
        "_failed",
        lambda self, memory, queued, attempted: (
            () if attempted.outcome.result is Result.GIVE_UP else failed(self, memory, queued, attempted)
        ),
    )


def a_renamed_receiver_is_forgotten(patch):
    """Scenario 65."""
    patch.setattr(machines.AlertMachine, "_check_routes", lambda *_: ())
    patch.setattr(outbox, "_ends_something", lambda *_: False)


def the_machines_clock_is_believed(patch):
    """Scenario 67."""
    patch.setattr(SourceClock, "note_reply", lambda *_: None)


@pytest.mark.parametrize(
    ("put_back", "seed"),
    [
        (stopped_vms_do_not_count, 1),
        (blank_disks_are_forgotten, 1),
        (a_refused_message_is_dropped, 109),
        (a_renamed_receiver_is_forgotten, 19),
        (the_machines_clock_is_believed, 73),
    ],
)
def test_a_known_fault_is_found_with_its_seed_and_timeline(monkeypatch, put_back, seed):
    put_back(monkeypatch)
    with pytest.raises(Violation, match=rf"(?s)^seed {seed}, .*hostError"):
        run(seed, days=2)
