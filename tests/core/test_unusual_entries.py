"""Events that are logged in two halves, reports of a faulty host, and calls that Google makes itself."""

from itertools import permutations

import pytest

from tests.core.test_entries import OPERATION, parsed
from tests.support.command import hostwatch, write_json
from tests.support.instances import instance
from tests.support.timeline import DAY, HOUR, MINUTE, Arrival, T, failed_call, live, log, replay, seconds, vm

DB = [instance("db", local_ssds=2)]
DATED_ID = f"systemevent-{int(T.timestamp()) * 1000}-5a4c"


def halves(verb, end, id=DATED_ID):
    return [
        log(time, verb, "db") | {"operation": {"id": id, half: True}}
        for time, half in ((0, "first"), (end, "last"))
    ]


@pytest.mark.parametrize("id", [DATED_ID, "systemevent-undated"])
@pytest.mark.parametrize(
    ("end", "restart", "outcome"),
    [
        (HOUR, HOUR + 30, ("recovered", "lost")),
        (HOUR, None, ("overdue", "at_risk")),
        (12 * MINUTE, 12 * MINUTE - 1, ("recovered", "probably_kept")),
    ],
)
def test_a_host_error_in_two_halves_is_one_failure(id, end, restart, outcome):
    after = [log(restart, "automaticRestart", "db")] if restart else []
    whole = replay([log(0, "hostError", "db"), *after], DB, until=3 * HOUR)

    played = replay([*halves("hostError", end, id), *after], DB, until=3 * HOUR)

    assert (played.incident["status"], played.incident["local_ssd"]) == outcome
    assert played.story() == whole.story()
    assert [row["kind"] for row in played.tables["events"]].count("host_error") == 1


def test_either_half_alone_or_both_in_any_order_give_the_same_incident():
    both = halves("hostError", 10 * MINUTE)
    incidents = [
        live([Arrival(11 * MINUTE + n, each) for n, each in enumerate(entries)], DB, until=HOUR).incident
        for entries in (*permutations(both, 1), *permutations(both, 2))
    ]

    assert len({(each["incident_id"], each["started_at"], each["deadline"]) for each in incidents}) == 1
    assert seconds(incidents[0]["started_at"]) == 0


@pytest.mark.parametrize(("id", "end"), [("systemevent-undated", 600), (DATED_ID, 30 * DAY), (DATED_ID, -9)])
def test_a_lone_last_half_keeps_its_own_time_if_its_id_gives_no_likely_start(id, end):
    played = replay(halves("hostError", end, id)[1:], DB, until=end + 60)

    assert seconds(played.incident["started_at"]) == end


@pytest.mark.parametrize(
    "verb", ["terminateOnHostMaintenance", "migrateOnHostMaintenance", "preempted", "repair.recreateInstance"]
)
def test_other_events_in_two_halves_count_once_too(verb):
    assert len(replay(halves(verb, 90), DB, until=HOUR).tables["events"]) == 1


GPU = [instance("db", local_ssds=2, gpus=1, scheduling={"onHostMaintenance": "TERMINATE"})]
STOP_AND_RESTART = [log(0, "terminateOnHostMaintenance", "db"), log(30 * MINUTE, "automaticRestart", "db")]


@pytest.mark.parametrize(
    ("others", "data"),
    [
        ([log(-40, "reportHostAsFaulty", "db")], "lost"),
        ([log(5, "reportHostAsFaulty", "db")], "lost"),
        ([log(-HOUR, "reportHostAsFaulty", "db"), log(-60, "start", "db")], "at_risk"),
        ([log(-2 * DAY, "reportHostAsFaulty", "db")], "at_risk"),
        ([log(-40, "reportHostAsFaulty", vm("db", id="1"))], "at_risk"),
        ([failed_call(-40, "reportHostAsFaulty", "db")], "at_risk"),
        ([log(-40, "reportHostAsFaulty", "web-1")], "at_risk"),
    ],
)
def test_the_stop_for_a_report_of_a_faulty_host_loses_the_data(others, data):
    assert replay([*others, *STOP_AND_RESTART], GPU, until=HOUR).incident["local_ssd"] == data


@pytest.mark.parametrize("reported_at", [-40, 5])
def test_a_report_explains_only_one_stop(reported_at):
    again = log(HOUR, "terminateOnHostMaintenance", "db")
    played = replay([log(reported_at, "reportHostAsFaulty", "db"), *STOP_AND_RESTART, again], GPU, until=HOUR)

    assert [each["local_ssd"] for each in played.incidents] == ["lost", "at_risk"]


def test_a_report_invents_no_local_ssd():
    played = replay([log(5, "reportHostAsFaulty", "db"), *STOP_AND_RESTART], [instance("db")], until=HOUR)

    assert played.incident["local_ssd"] is None


def by(caller, verb):
    return log(0, verb, "db", authenticationInfo={"principalEmail": caller})


SYSTEM_DELETE = log(0, "delete", "db", methodName="compute.instances.delete") | {
    "logName": log(0, "hostError")["logName"]
}


@pytest.mark.parametrize(
    ("entry", "by_google"),
    [
        (SYSTEM_DELETE, True),
        (by("system@google.com", "stop"), True),
        (by("ann@example.com", "delete"), False),
        (by("system@google.com.example.com", "reset"), False),
        (log(0, "stop"), False),
        (OPERATION | {"operationType": "delete", "user": "system"}, True),
        (OPERATION | {"operationType": "delete", "user": "ann@example.com"}, False),
    ],
)
def test_a_call_says_whether_google_made_it(entry, by_google):
    assert parsed(entry).by_google is by_google


@pytest.mark.parametrize(
    ("entry", "verdict"),
    [
        (log(0, "reportHostAsFaulty", "db"), "Google may have acted: the log has 1 faulty-host report."),
        (SYSTEM_DELETE, "Google acted: 1 deletion by Google's own system."),
        (by("system@google.com", "stop"), "Google acted: 1 stop by Google's own system."),
    ],
)
def test_history_gives_no_all_clear(tmp_path, entry, verdict):
    hostwatch("replay", write_json(tmp_path / "export.json", [entry]), "--out", tmp_path / "out")

    said = hostwatch("history", "db", "--from", tmp_path / "out").stdout

    assert verdict in said
    assert "Not Google's doing" not in said
