import json

import pytest

from pipeline.agent.main import RequestError, parse_notice
from tests.support.metadata_server import DROP, NO_NOTICE, UPCOMING, Reply

NOTICE = {
    "type": "SCHEDULED",
    "maintenance_status": "PENDING",
    "can_reschedule": False,
    "window_start_time": "2027-03-02T08:00:05Z",
    "window_end_time": "2027-03-02T12:00:00Z",
    "latest_window_start_time": "2027-03-02T08:00:00Z",
}
TEXT = """can_reschedule false
latest_window_start_time 2027-03-02T08:00:00+00:00
maintenance_status PENDING
type SCHEDULED
window_end_time 2027-03-02T12:00:00+00:00
window_start_time 2027-03-02T08:00:05+00:00"""
CAMEL = {
    "latestWindowStartTime": "2027-03-02T08:00:00.000000000Z",
    "maintenanceType": "SCHEDULED",
    "canReschedule": False,
    "maintenanceStatus": "PENDING",
    "maintenanceReasons": ["PLANNED_UPDATE"],
    "windowEndTime": "2027-03-02T04:00:00.000-08:00",
    "windowStartTime": "2027-03-02T08:00:05Z",
}
SHAPES = {
    "text": TEXT,
    "text with CRLF": TEXT.replace("\n", "\r\n"),
    "snake case": json.dumps({**NOTICE, "can_reschedule": "false"}),
    "camel case": json.dumps(CAMEL, separators=(",", ":")),
    "wrapped": json.dumps({"upcomingMaintenance": CAMEL}),
    "no commas": json.dumps(CAMEL, indent=2).replace(",", ""),
    "single quotes": repr(CAMEL),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_notice(shape):
    assert parse_notice(SHAPES[shape]) == NOTICE


@pytest.mark.parametrize("indent", [None, 2])
def test_an_older_notice_gives_the_earliest_and_latest_start(indent):
    window = {"earliest": "2027-03-02T08:00:00Z", "latest": "2027-03-02T04:00:00-0800"}
    assert parse_notice(json.dumps({"type": "SCHEDULED", "startTimeWindow": window}, indent=indent)) == {
        **dict.fromkeys(NOTICE),
        "type": "SCHEDULED",
        "window_start_time": "2027-03-02T08:00:00Z",
        "latest_window_start_time": "2027-03-02T12:00:00Z",
    }


def test_a_notice_with_both_shapes_is_read_by_the_newer():
    window = {"earliest": "2027-03-01T00:00:00Z", "latest": "2027-03-01T04:00:00Z"}
    assert parse_notice(json.dumps({"startTimeWindow": window, **CAMEL})) == NOTICE


@pytest.mark.parametrize("body", ["NONE", '"NONE"', "", "{}", NO_NOTICE.body])
def test_ways_to_say_none(body):
    assert parse_notice(body) is None


@pytest.mark.parametrize("body", ['{"type": null, "canReschedule": "true"}', "type \ncan_reschedule true"])
def test_absent_fields_are_null(body):
    assert parse_notice(body) == {**dict.fromkeys(NOTICE), "can_reschedule": True}


@pytest.mark.parametrize("body", ["<html>Bad gateway</html>", "window_start_time soon"])
def test_nonsense_is_not_taken_for_none(body):
    with pytest.raises(RequestError):
        parse_notice(body)


def test_a_notice_appears_outlasts_faults_moves_and_ends(server, start):
    agent = start("--exec", "echo ran >> notes", "--report", NOTICE_POLL_SECONDS=0.02)
    server.wait_for_requests(UPCOMING, 2)
    server.set(UPCOMING, TEXT)
    agent.changes(1)

    server.set(UPCOMING, SHAPES["camel case"])
    server.fail(UPCOMING, Reply(503, "overloaded"), 404, DROP, Reply(200, "<html>"))
    server.wait_for_requests(UPCOMING, len(server.requests[UPCOMING]) + 6)
    server.set(UPCOMING, TEXT.replace("T12", "T13"))
    agent.changes(2)
    server.set(UPCOMING, NO_NOTICE)

    assert agent.values(3) == [NOTICE, {**NOTICE, "window_end_time": "2027-03-02T13:00:00Z"}, None]
    agent.stop()
    assert (agent.notes(), server.entries) == ([], [])
