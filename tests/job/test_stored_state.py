"""What a Dataflow update depends on: the format of the state. tests/released compares the graph."""

import base64
import json
import random
from pathlib import Path

from pipeline.core.config.schema import Rules
from pipeline.core.state.memory import Memory
from pipeline.core.track.tracker import Backlog, Tracker
from pipeline.job import journal
from pipeline.job.journal import Journal, read_pages
from tests.support.beam_state import Cell
from tests.support.timeline import DAY, LiveFlow, at, log

TRACKER = Tracker(Rules())


def put(head, pages, name, second=0):
    opened = Journal(head, pages, TRACKER)
    opened.memory.put(name, Backlog(at(second), at(0)), at(second))
    opened.commit()


def test_state_of_version_1_opens_whole_and_its_incidents_go_on():
    """Never regenerate this file. A new format gets a new one beside it."""
    stored = json.loads(Path(__file__).with_name("state_v1.json").read_text())
    live = LiveFlow()
    stages, kinds = (live.flow.tracker, live.flow.zones, live.flow.outbox), set()
    for stage, key, records, pages in stored:
        memory, set_aside = read_pages(map(base64.b64decode, pages), stages[stage].machine)
        obsolete = any(b"Branch" in base64.b64decode(page) for page in pages)
        assert (len(memory.cells), set_aside) == (records - obsolete, [])
        stages[stage].driver(key).memory = memory
        kinds |= {kind for kind, _ in memory.cells}
    assert len(kinds) == 20  # every type of record that version 1 had, but the obsolete one

    live.gets(130, log(130, "automaticRestart", "db-1"))
    [resolved] = live.played.messages(kind="incident", instance_names=["db-1"])
    assert resolved["title"] == "RESOLVED  db-1 is back after 2 min 10 s"
    assert not any(memory.cells for memory in live.until(at(500 * DAY)).checked().memories.values())
    last = {
        row["alert_id"]: row for row in live.played.messages() if row["kind"] not in ("digest", "reminder")
    }
    resolved_kinds = {row["kind"] for row in last.values() if row["state"] == "resolved"}
    assert resolved_kinds == {"incident", "storm", "notice", "repair_loop"}
    one_off = "WARNING  spot-1: preempted"
    assert [row["title"] for row in last.values() if row["state"] == "firing"] == [one_off]


def test_a_step_writes_only_what_changed_and_the_bag_stays_in_proportion():
    head, pages, rng = Cell(), Cell(), random.Random(0)
    for number in range(1000):
        put(head, pages, str(number))
    assert (max(map(len, pages.value)) < 100, pages.reads) == (True, 0)

    expected = Memory()
    for second in range(1, 5000):
        put(head, pages, name := str(rng.randrange(1000)), second)
        expected.put(name, Backlog(at(second), at(0)), at(second))
    assert len(pages.value) < 1100
    shuffled = read_pages(rng.sample(pages.value, len(pages.value)), TRACKER)[0]
    assert len(shuffled.cells) == 1000
    assert expected.cells.items() <= shuffled.cells.items()


def test_a_bundle_that_fails_leaves_no_trace_in_the_workers_cache():
    head, pages = Cell(), Cell()
    put(head, pages, "committed")
    before = head.value, pages.value
    put(head, pages, "rolled back")
    head.value, pages.value = before
    assert [name for name, _ in Journal(head, pages, TRACKER).memory.all(Backlog)] == ["committed"]


def test_an_empty_memory_leaves_no_state():
    head, pages = Cell(), Cell()
    put(head, pages, "only")
    opened = Journal(head, pages, TRACKER)
    opened.memory.drop(Backlog, "only")
    opened.commit()
    assert (head.value, pages.value) == ([], [])


def test_a_page_from_a_later_release_is_set_aside_once_and_the_rest_goes_on(monkeypatch):
    head, pages = Cell(), Cell()
    put(head, pages, "old")
    with monkeypatch.context() as later:
        later.setattr(journal, "VERSION", journal.VERSION + 1)
        put(head, pages, "new")
    journal._memories.clear()  # the rollback starts new workers

    opened = Journal(head, pages, TRACKER)
    [letter] = opened.set_aside
    assert "later release" in letter.reason
    assert base64.b64decode(letter.payload) == pages.value[1]
    opened.commit()
    memory, set_aside = read_pages(pages.value, TRACKER)
    assert ([name for name, _ in memory.all(Backlog)], set_aside) == (["old"], [])
