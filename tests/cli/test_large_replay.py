"""A large replay finishes each round in a second process. Small rounds make a small export count as large."""

import os
import random
from functools import partial

import pytest

from benchmarks import fleets
from pipeline.cli.replaying import _stage_rows
from pipeline.core.errors import InputError
from pipeline.embedded import replay
from pipeline.sources.files.exports import Chunk
from pipeline.tables import folder
from tests.support.command import tables_in
from tests.support.timeline import as_bytes, fleet_of, settings_of


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    monkeypatch.setattr(replay, "_EVENTS_PER_ROUND", 4)


def run(keep, *, apart):
    inventory, entries, config = fleets.databases(random.Random(1))
    played = replay.Replay(
        fleet_of(inventory), settings_of(fleets.RECEIVERS + config), keep, use_second_process=apart
    )
    played.read([Chunk("test", list(map(as_bytes, entries)), list(range(len(entries))))])
    played.run(flush=True)
    return played.counters


def write(out, records):
    _stage_rows(out, records)
    (out / f"{os.getpid()}.pid").touch()


def refuse(first_pid, records):
    if os.getpid() != first_pid:
        raise InputError("the disk is full")


def die(first_pid, records):
    if os.getpid() != first_pid:
        os._exit(9)


def test_two_processes_give_the_rows_and_counts_of_one(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    folder.prepare(one)
    folder.prepare(two)
    assert run(partial(write, one), apart=False) == run(partial(write, two), apart=True)
    assert [len(list(out.glob("*.pid"))) for out in (one, two)] == [1, 2]
    tables = tables_in(two).tables
    assert tables == tables_in(one).tables
    assert {row["kind"] for row in tables["alerts"]} >= {"incident", "group", "notice", "digest"}


def test_an_error_in_the_second_process_is_told_as_it_is():
    with pytest.raises(InputError, match="the disk is full"):
        run(partial(refuse, os.getpid()), apart=True)


def test_the_death_of_the_second_process_fails_the_replay():
    with pytest.raises(InputError, match="has died"):
        run(partial(die, os.getpid()), apart=True)
