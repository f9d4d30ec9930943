"""A row that BigQuery is too busy to take is neither lost nor doubled, in either runner."""

import json
from datetime import UTC, datetime

import apache_beam as beam
import pytest

from pipeline.core.errors import InputError
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.job.sinks import WriteDataset
from pipeline.tables.bigquery import Dataset
from pipeline.tables.rows import dead_letter_row
from tests.support.bigquery_inserts import BigQueryServer
from tests.support.clock import SimulatedClock
from tests.support.compute_server import google_error
from tests.support.timeline import log, replay

NOW = datetime(2026, 3, 2, tzinfo=UTC)
OVER_QUOTA = google_error(403, "Quota exceeded: Your project exceeded quota for streaming", "quotaExceeded")
DENIED = google_error(403, "Access Denied: Table shop-ops:hostwatch.events", "accessDenied")


@pytest.fixture(scope="module")
def rows():
    entries = [log(n, "stop", name) for n, name in enumerate(("good", "busy", "bad"))]
    return replay(entries, until=600).tables["events"]


@pytest.fixture
def server(monkeypatch):
    with BigQueryServer(lambda table, row: row.get("instance_name") == "bad") as server:
        monkeypatch.setenv(server.VARIABLE, server.url)
        yield server


def busy(reason, times):
    left = [reason] * times
    return lambda table, row: left and row.get("instance_name") == "busy" and left.pop()


def stored(server):
    return sorted(row["instance_name"] for row in server.tables["events"])


def encoded(rows):
    return [json.dumps(row).encode() for row in rows]


@pytest.mark.parametrize("reason", ["backendError", "timeout", "quotaExceeded", "rateLimitExceeded"])
def test_only_the_busy_row_is_tried_again(server, rows, reason):
    server.busy = busy(reason, 2)

    [letter] = Dataset("shop-ops", "hostwatch", SimulatedClock(NOW)).insert("events", encoded(rows))

    assert (stored(server), json.loads(letter.payload)["instance_name"]) == (["busy", "good"], "bad")


def test_rows_that_must_wait_longer_are_left_to_the_caller_and_not_doubled(server, rows):
    server.busy = busy("backendError", 6)
    dataset = Dataset("shop-ops", "hostwatch", SimulatedClock(NOW))

    with pytest.raises(InputError, match=r"it is busy \(backendError\)"):
        dataset.insert("events", encoded(rows))

    assert len(dataset.insert("events", encoded(rows))) == 1
    assert stored(server) == ["busy", "good"]


def test_patience_outlasts_a_quota_but_not_a_missing_role(server, rows):
    dataset = Dataset("shop-ops", "hostwatch", SimulatedClock(NOW))
    server.fail(OVER_QUOTA, times=20)
    assert dataset.insert_patiently("events", encoded(rows[:2])) == []
    assert stored(server) == ["busy", "good"]

    server.fail(DENIED)
    with pytest.raises(InputError, match=r"roles/bigquery\.dataEditor"):
        dataset.insert_patiently("events", encoded(rows[:2]))


def write_with_beam(rows):
    own_letter = dead_letter_row(DeadLetter("parse", "cut off", "file", "{"), NOW)
    with beam.Pipeline("FnApiRunner") as pipeline:
        tables = {"events": [rows], "dead_letters": [[own_letter]]}
        batches = {name: pipeline | name >> beam.Create(each) for name, each in tables.items()}
        _ = batches | WriteDataset("shop-ops", "hostwatch")


@pytest.mark.parametrize("trouble", ["quota", "backendError"])
def test_the_job_retries_what_beam_gives_up_on(server, rows, trouble, monkeypatch):
    monkeypatch.setattr("apache_beam.io.gcp.bigquery.retry.FuzzedExponentialIntervals", no_pauses)
    if trouble == "quota":
        server.fail(OVER_QUOTA, times=1, where="events")
    else:
        server.busy = busy(trouble, 6)

    write_with_beam(rows)

    assert stored(server) == ["busy", "good"]
    [rejected] = (each for each in server.tables["dead_letters"] if each["step"] == "write")
    assert json.loads(rejected["payload"])["instance_name"] == "bad"


def no_pauses(initial_delay_secs, num_retries, *args, **kwargs):
    return [0] * num_retries
