import json
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.core.errors import InputError
from pipeline.core.parse.methods import LOG_FILTER
from pipeline.sources import cloud_logging
from pipeline.sources.cloud_logging import read_history
from tests.support.compute_server import HANG_UP, UNAVAILABLE
from tests.support.logging_server import API_OFF, FORBIDDEN, QUOTA, LoggingServer

SINCE, UNTIL = datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 3, 9, tzinfo=UTC)


def entry(day):
    return {
        "insertId": f"id-{day}",
        "logName": "projects/shop/logs/cloudaudit.googleapis.com%2Fsystem_event",
        "protoPayload": {"@type": "type.googleapis.com/not.yet.Invented", "methodName": "é"},
        "timestamp": f"2026-03-{day:02}T03:00:00.123456789Z",
    }


@pytest.fixture
def slept(monkeypatch):
    seconds = []
    monkeypatch.setattr(cloud_logging._RETRYING, "sleep", seconds.append)
    return seconds


@pytest.fixture
def logs(monkeypatch, slept):
    with LoggingServer([entry(day) for day in range(1, 11)], page_size=3, projects=["quiet"]) as server:
        monkeypatch.setenv(server.VARIABLE, server.url)
        yield server


def read(project="shop"):
    return [json.loads(data) for chunk in read_history(project, SINCE, UNTIL) for data in chunk.entries]


def test_entries_come_unchanged_whatever_their_payload_type(logs):
    assert read() == [entry(day) for day in range(1, 9)]
    assert {query["filter"] for query in logs.queries} == {
        f'{LOG_FILTER} AND timestamp>="2026-03-01T00:00:00Z" AND timestamp<"2026-03-09T00:00:00Z"'
    }


def test_empty_pages_do_not_end_the_search(logs):
    logs.empty_pages = 1

    chunks = list(read_history("shop", SINCE, UNTIL))

    assert [chunk.positions for chunk in chunks] == [[], [1, 2, 3], [], [4, 5, 6], [], [7, 8]]


def test_a_quiet_project_has_no_entries(logs):
    assert read("quiet") == []


def test_a_span_longer_than_logging_keeps_is_remarked_once(logs):
    remarks = [r for chunk in read_history("shop", UNTIL - timedelta(days=500), UNTIL) for r in chunk.remarks]

    assert remarks == ["projects/shop: Cloud Logging keeps these entries for 400 days"]


@pytest.mark.parametrize("fault", [QUOTA, UNAVAILABLE, HANG_UP, (200, b'{"entries": [')])
def test_a_fault_repeats_only_its_page(logs, fault):
    chunks = read_history("shop", SINCE, UNTIL)
    next(chunks)
    logs.fail(fault, times=3)

    assert [json.loads(data) for chunk in chunks for data in chunk.entries] == [entry(d) for d in range(4, 9)]


def test_the_quota_is_waited_for_well_past_its_minute(logs, slept, caplog):
    logs.fail(QUOTA)

    with pytest.raises(InputError, match="quota of the credentials' own project"):
        read()
    assert sum(slept) > 120
    assert "trying again in 32 s" in caplog.text


@pytest.mark.parametrize(
    ("fault", "said", "calls"),
    [
        (FORBIDDEN, r"\(Permission denied for all log views\): gcloud .* --role=roles/logging.viewer$", 1),
        (API_OFF, "gcloud services enable logging.googleapis.com", 1),
        (UNAVAILABLE, "HTTP 503", 5),
        (HANG_UP, "no usable answer", 5),
        ((401, {}), "gcloud auth application-default login", 1),
    ],
)
def test_a_lasting_fault_names_its_cause(logs, fault, said, calls):
    logs.fail(fault)

    with pytest.raises(InputError, match=f"^Cloud Logging, project shop: .*{said}"):
        read()
    assert len(logs.calls) == calls


def test_a_wrong_project_is_named(logs):
    with pytest.raises(InputError, match="project shoop: no such project"):
        read("shoop")
    with pytest.raises(InputError, match="'My Shop' is not a project ID"):
        read("My Shop")


def test_missing_credentials_say_what_to_type(monkeypatch):
    monkeypatch.setenv(LoggingServer.VARIABLE, "https://127.0.0.1:9/")

    with pytest.raises(InputError, match="gcloud auth application-default login"):
        read()
