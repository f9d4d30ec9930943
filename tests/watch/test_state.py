"""`hostwatch watch` is safe to kill, and knows when its state cannot be used."""

import json
import os
import random
import re
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from pipeline.core.errors import InputError
from pipeline.core.model.incidents import Status
from pipeline.core.parse.entries import parse
from pipeline.core.track.open_incidents import OpenIncident, OpenIncidents
from pipeline.embedded.stage import Stage
from pipeline.embedded.watch.rows import FolderWriter
from pipeline.embedded.watch.state import State
from tests.job.test_both_runners import FLEET, final, history
from tests.support.command import hostwatch, refusal, tables_in, write_json
from tests.support.timeline import as_bytes, seconds, vm
from tests.support.watching import ago, logged

KILLS = int(os.environ.get("HOSTWATCH_KILLS", "3"))


@pytest.mark.parametrize("source", ["logging", "pubsub"])
def test_killed_at_random_moments_under_load_it_loses_nothing(watch, source, request):
    rng, published = random.Random(0), []
    if source == "pubsub":
        request.getfixturevalue("pubsub_emulator")
    deliver = (
        watch.subscribe().publish if source == "pubsub" else lambda entries: watch.logs.receive(*entries)
    )

    def publish(*entries):
        deliver(entries)
        published.extend(entries)

    # However long the test takes, nothing turns overdue or goes into a digest.
    watch.configure("timing: {restart: 1d, digest: 300d}")
    with watch.running():
        publish(logged(0, "hostError"))
        watch.wait_for(lambda: watch.played.messages(delivery="sent"))
    for kill in range(KILLS):
        with watch.running():
            publish(logged(0, "hostError", vm(f"api-{kill}", zone=f"region{kill}-a")))
            stop_at = time.monotonic() + rng.uniform(0, 1.2)
            while time.monotonic() < stop_at:
                names = (f"vm-{rng.randrange(500)}" for _ in range(20))
                publish(
                    *(logged(0, rng.choice(["migrateOnHostMaintenance", "stop"]), name) for name in names)
                )
                time.sleep(rng.uniform(0, 0.1))
    with watch.running():
        publish(logged(0, "automaticRestart"))
        watch.wait_for(lambda: len(watch.played.tables["events"]) >= len(published), 40)
        watch.wait_for(lambda: len(watch.played.messages(delivery="sent")) >= KILLS + 2, 60 + 2 * KILLS)

    played = watch.played
    ids = sorted(parse(as_bytes(each), "test").id for each in published)
    assert sorted(row["event_id"] for row in played.tables["events"]) == ids
    assert sum(row["events"] for row in played.windows) == len(published)
    assert [row["status"] for row in played.incidents] == ["recovered"] + ["down"] * KILLS
    assert (len(played.messages()), played.tables["dead_letters"]) == (KILLS + 2, [])
    first = watch.slack.messages[0]
    assert "web-1 is back" in first.shown
    assert len(watch.slack.replies(first)) == 1
    assert all(
        any(f"api-{kill} is down" in each.shown for each in watch.slack.messages) for kill in range(KILLS)
    )


def test_with_a_restart_between_rounds_it_gives_the_incidents_of_a_replay(watch):
    """Thirty generated histories, each in a project's zone of its own, arrive scrambled over four runs."""
    rng, entries, fleet, start = random.Random(1), [], [], ago(3000)
    for number in range(30):
        made = history(random.Random(number), 40)
        scale = 2400 / max(1, *(seconds(each["timestamp"]) for each in made))
        entries += [
            moved(each, number, start.timestamp() + seconds(each["timestamp"]) * scale) for each in made
        ]
        fleet += [moved(each, number) for each in FLEET]
    inventory = write_json(watch.folder / "vms.json", fleet)
    watch.configure("routes: []")
    rng.shuffle(entries)
    for part in range(4):
        watch.logs.receive(*entries[part::4])
        watch.once("--inventory", inventory)

    until, replayed = watch.played.tables["coverage"][-1]["covered_to"], watch.folder / "replayed"
    export = write_json(watch.folder / "export.json", entries)
    assert (
        hostwatch("replay", export, "--inventory", inventory, "--until", until, "--out", replayed).returncode
        == 0
    )
    assert final(watch.played) == final(tables_in(replayed))
    assert len(watch.played.incidents) > 100
    assert watch.played.windows == tables_in(replayed).windows


def moved(resource, number, time=None):
    text = (
        json.dumps(resource)
        .replace("us-central1-", f"region{number}-")
        .replace("us-central1", f"region{number}")
    )
    # An inventory finds a VM by its id, so each copy of the fleet needs ids of its own.
    copy = json.loads(re.sub(r'"(\d{17,18})\d\d"', rf'"\g<1>{number:02}"', text))
    return copy | {"timestamp": datetime.fromtimestamp(time, UTC).isoformat()} if time else copy


def test_a_second_watch_on_the_folder_exits_2(watch):
    with watch.running():
        assert "in use by another `hostwatch watch`" in refusal(*watch.arguments(), env=watch.env)


def test_a_full_disk_is_one_line_and_nothing_is_acknowledged_that_was_not_stored(watch, pubsub_emulator):
    topic = watch.subscribe()
    with watch.running(largest_file=150_000):
        topic.publish([logged(0, "stop", f"vm-{n}") for n in range(500)])
        assert watch.process.wait(60) == 2
    assert watch.log.splitlines()[1:] == [watch.log.splitlines()[-1]]
    assert "cannot be written" in watch.log
    assert len(watch.played.tables["events"]) < 500

    with watch.running():
        watch.wait_for(lambda: len(watch.played.tables["events"]) >= 500)
    assert len({row["event_id"] for row in watch.played.tables["events"]}) == len(
        watch.played.tables["events"]
    )


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("PRAGMA user_version = 2", "from a later release"),
        ("INSERT INTO records VALUES ('open', '', 'Novelty', '', x'00')", "from a later release"),
        ("INSERT INTO records VALUES ('open', '', 'OpenIncident', '', x'c1')", "is damaged"),
        ("DROP TABLE positions", "is damaged"),
        (b"not a database", "is damaged"),
    ],
)
def test_state_that_cannot_be_used_is_refused_with_what_to_do(tmp_path, harm, cause):
    State(tmp_path).close()
    if isinstance(harm, bytes):
        (tmp_path / "state.sqlite").write_bytes(harm * 100)
    else:
        with closing(sqlite3.connect(tmp_path / "state.sqlite")) as state, state:
            state.execute(harm)
    with pytest.raises(InputError, match=f"{cause}.*to start afresh"):
        State(tmp_path).load([Stage(OpenIncidents(), None)])


@pytest.mark.parametrize("written", [0, 5, 8, 16])
def test_rows_that_a_kill_cut_short_are_completed_and_not_repeated(tmp_path, written):
    with closing(State(tmp_path)) as state:
        writer = FolderWriter(tmp_path, state)
        (tmp_path / "events.jsonl").write_text('{"n":0}\n')
        with state.transaction():
            writer.queue({"events": [{"n": 1}, {"n": 2}]})
    (tmp_path / "events.jsonl").write_text('{"n":0}\n{"n":1}\n{"n":2}\n'[: 8 + written])
    with closing(State(tmp_path)) as state:
        FolderWriter(tmp_path, state)
    assert (tmp_path / "events.jsonl").read_text() == '{"n":0}\n{"n":1}\n{"n":2}\n'


def test_a_round_writes_only_what_it_changed(tmp_path):
    stage = Stage(OpenIncidents(), None)
    record = OpenIncident("p", "z", "g", Status.DOWN)
    with closing(State(tmp_path)) as state:
        for names in (range(1000), [7]):
            before = state._db.total_changes
            for name in names:
                stage.driver("").memory.put(str(name), record, ago(0))
            with state.transaction():
                state.save_changes([stage])
            assert state._db.total_changes - before == len(names)
