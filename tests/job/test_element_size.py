"""Dataflow refuses an element of over 80 MB where it leaves a stage, and retries its bundle for ever."""

import pickle

from pipeline.core.deliver.records import Delivered
from pipeline.core.model.messages import Delivery
from pipeline.job.batches import emit
from tests.job.test_launch import DATAFLOW, IMAGE, built
from tests.support.messages import down, storm


def test_the_messages_of_a_very_large_storm_do_not_share_an_element():
    message = storm(10_000)  # a message names no more VMs than that
    copies = [message, Delivered(message, Delivery.SENT)] * 200
    batches = list(emit("route", copies))

    assert [each for batch in batches for each in batch] == copies
    # Each is measured alone, since pickle would store a repeated object once.
    assert max(map(len, batches)) * len(pickle.dumps(message)) < 2_000_000


def test_small_messages_still_do():
    assert list(map(len, emit("route", [down()] * 500))) == [400, 100]


def test_an_alert_goes_only_to_steps_of_its_own_stage():
    """It holds about 470 bytes for each of its VMs, with no limit on their number."""
    steps, todo = [], list(built(*DATAFLOW, IMAGE).transforms_stack)
    while todo:
        todo += (step := todo.pop()).parts
        steps += [] if step.parts else [step]
    alerting = {"Watch groups", "Watch zones"}
    takers = {
        step.full_label.partition("/ParDo")[0]
        for step in steps
        for source in step.inputs
        if getattr(source, "tag", "") in (None, "main")
        and source.producer
        and source.producer.full_label.partition("/Step/")[0] in alerting
    }
    assert takers == {"Route alerts", "Route group alerts", "Watch zones/Key grouped", "Keep group health"}
