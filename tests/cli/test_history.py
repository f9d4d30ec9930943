import csv
import io

import pytest

from pipeline.core.errors import InputError
from tests.support.command import hostwatch
from tests.support.questions import ask, ask_json
from tests.support.rows import DAY, HOUR, covered, event, incident, stamp, write_tables

DB = {"labels": {"team": "db", "env": "prod"}, "mig": "db"}


@pytest.fixture
def folder(tmp_path):
    failure = event(60, "host_error", "db-1", automatic_restart=False, **DB)
    return write_tables(
        tmp_path,
        events=[
            event(60, "host_error", "db-1", known=False),  # a backfill's copy
            failure,
            failure,
            event(62, "started", "db-1", **DB),
            event(200, "deleted", "db-1", known=False),
            event(70, "migrate", "db-10", zone="europe-west1-b", instance_id="42", labels={"team": "web"}),
            event(300, "guest_terminate", "web-1"),
            event(400, "terminate", "gpu-1"),
        ],
        incidents=[
            incident(60, "db-1", 120, known=False),
            incident(60, "db-1", 120, **DB),
            incident(60, "db-1", **DB),
            incident(61, "db-1", **DB),
            incident(61, "db-1", revision=3, status="closed", end_reason="merged", **DB),
            incident(400, "gpu-1", 3 * 3600, cause="terminate"),
        ],
        coverage=[covered(0, 12 * HOUR, projects=["shop"]), covered(DAY, 2 * DAY, projects=["shop"])],
    )


def kinds(folder, *arguments):
    return [row.get("kind", "incident") for row in ask_json("history", "--from", folder, *arguments)]


def said(folder, *arguments):
    return ask("history", "--from", folder, *arguments).stdout


def test_repeated_revised_and_merged_rows_count_once(folder):
    failure, outage, start = ask_json(
        "history", "db-1", "--from", folder, "--at", "2 March 2026 2:10am +01:00"
    )
    assert (failure["event_time"], failure["automatic_restart"]) == ("2026-03-02T01:00:00Z", False)
    assert (outage["status"], outage["downtime_seconds"], outage["mig"]) == ("recovered", 120, "db")
    assert (start["type"], start["kind"]) == ("event", "started")
    text = said(folder, "db-1", "--at", stamp(70))
    assert "Google acted: 1 host error." in text
    assert "restart off" in text


def test_at_reaches_30_minutes_either_side(folder):
    assert (
        kinds(folder, "db-10", "--at", stamp(100)) == kinds(folder, "db-10", "--at", stamp(40)) == ["migrate"]
    )
    assert kinds(folder, "db-10", "--at", stamp(101)) == kinds(folder, "db-10", "--at", stamp(39)) == []
    assert kinds(folder, "db-10", "--at", stamp(101), "--around", "1h") == ["migrate"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--mig", "db"], ["host_error", "incident", "started", "deleted"]),
        (["--label", "team=db", "--label", "env=prod"], ["host_error", "incident", "started", "deleted"]),
        (["--group", "db"], ["host_error", "incident", "started", "deleted"]),
        (["--label", "team=prod"], []),
        (["--zone", "europe-*"], ["migrate"]),
        (["42"], ["migrate"]),
        (["DB-1?"], ["migrate"]),
        (["db.1"], []),
        (["x' OR 1=1 -- @since {events}"], []),
        (["--project", "other"], []),
        (["--since", stamp(250), "--until", stamp(350)], ["guest_terminate"]),
    ],
)
def test_filters(folder, arguments, expected):
    assert kinds(folder, *arguments) == expected


@pytest.mark.parametrize(
    ("vm", "minute", "expected"),
    [
        ("db-1", 600, "No host event: Google logged no"),
        ("db-1", 18 * HOUR, "No data for that time"),
        ("db-1", 9 * DAY, "No data for that time"),
        ("db-1", 12 * HOUR, "No data for 2026-03-02 12:00:00 to 12:30:00 UTC."),
        ("web-1", 300, "Not Google's doing: 1 guest shutdown."),
        ("gpu-1", 500, "Google acted earlier: 1 incident"),
        ("bd-1", 600, "No host event, but nothing that matches has ever been logged"),
        ("bd-1", 600, "check the spelling, and that the project is watched. Projects read: shop."),
    ],
)
def test_verdict(folder, vm, minute, expected):
    assert expected in said(folder, vm, "--at", stamp(minute))


def test_one_projects_backfill_says_nothing_of_another(folder):
    assert "No data for that time" in said(folder, "--project", "other", "--at", stamp(600))


def test_the_limit_keeps_the_newest_and_not_the_verdict(folder):
    text = said(folder, "--limit", 1)
    assert "1 host error, 1 maintenance stop, 1 live migration" in text
    assert "newest 1 of 6 events" in text
    assert "newest 1 of 2 incidents" in text
    assert "gpu-1" in text
    assert "db-1" not in text


def test_markup_and_terminal_controls_stay_text(tmp_path):
    text = said(write_tables(tmp_path, events=[event(0, "migrate", "[/red]:smile:\x1b[2J")]))
    assert "[/red]:smile:[2J" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--at", "01/02/2026"], "ambiguous"),
        (["--at", "now", "--since", "1d"], "either --at"),
        (["--json", "--csv"], "either --json"),
        (["--around", "1h"], "needs --at"),
        (["--since", "1d", "--until", "2d"], "is not before"),
        (["--label", "team"], "KEY=VALUE"),
        (["--dataset", "a.b"], "either --from"),
    ],
)
def test_bad_flags(folder, arguments, cause):
    with pytest.raises(InputError, match=cause):
        said(folder, *arguments)


@pytest.mark.parametrize("flag", [("--mig", "db"), ("--group", "db"), ("--label", "team=db")])
def test_a_vm_that_a_repair_gave_a_new_id_is_found_by_its_group_and_labels(tmp_path, flag):
    old = {"known": False, "instance_id": "1"}
    write_tables(
        tmp_path,
        events=[event(60, "host_error", "db-1", **old), event(62, "started", "db-1", instance_id="2", **DB)],
        incidents=[incident(60, "db-1", 120, **old)],
    )
    assert kinds(tmp_path, *flag) == ["host_error", "incident", "started"]
    assert "Left out" not in said(tmp_path, *flag)


@pytest.mark.parametrize("flag", [("--mig", "db"), ("--group", "db"), ("--label", "team=db")])
def test_a_host_event_that_may_be_the_groups_is_no_all_clear(tmp_path, flag):
    events = [
        event(60, "host_error", "gone", known=False),
        event(60, "host_error", "elsewhere", known=False, zone="europe-west1-b"),
        event(60, "host_error", "web-1", known=False),
        event(62, "started", "web-1", labels={"team": "web"}),
    ]
    text = said(write_tables(tmp_path, events=events), *flag, "--zone", "us-*")
    assert "No host event is known to match, but some may." in text
    assert "Left out: 1 event of VMs" in text


@pytest.mark.parametrize(
    "when",
    [
        ["--at", "2026-03-02"],
        ["--at", "March 2026"],
        ["--until", "2 March 2026"],
        ["--since", "2026-03-02", "--until", "2026-03-02"],
    ],
)
def test_a_date_means_all_of_that_day(folder, when):
    assert kinds(folder, "web-1", *when) == ["guest_terminate"]


def test_a_date_does_not_reach_into_the_next_day(tmp_path):
    write_tables(tmp_path, events=[event(DAY - 0.01, "migrate", "a"), event(DAY, "host_error", "a")])
    assert kinds(tmp_path, "--at", "2026-03-02") == kinds(tmp_path, "--until", "2026-03-02") == ["migrate"]


def test_a_group_takes_in_its_vms_rows_from_before_groups_were_recorded(tmp_path):
    events = [
        event(1, "host_error", "db-1", gpus=None),
        event(2, "migrate", "db-1", group_name="ring", mig="db"),
        event(3, "preempted", "db-2", group_name="other", mig="ring"),
        event(4, "terminate", "db-3", gpus=None),
    ]
    write_tables(tmp_path, events=events)
    assert kinds(tmp_path, "--group", "ring") == ["host_error", "migrate"]
    assert "Left out: 1 event" in said(tmp_path, "--group", "ring")


def test_a_numeric_id_finds_the_repair_that_has_none(tmp_path):
    events = [event(1, "started", "a", instance_id="42"), event(2, "mig_repair", "a", instance_id=None)]
    assert kinds(write_tables(tmp_path, events=events), "42") == ["started", "mig_repair"]


def test_a_name_cannot_forge_a_line(tmp_path):
    odd = "x\nNo host event\x1b[2J"
    columns = {"zone": odd, "project_id": odd, "mig": odd, "group_name": odd + "2", "machine_type": odd}
    write_tables(
        tmp_path,
        events=[event(0, "other", odd, method=odd, detail=odd, **columns), event(0, odd, odd)],
        incidents=[incident(0, odd, 5, end_reason=odd, **columns)],
        coverage=[covered(0, 10), covered(0, 5, projects=[odd])],
    )
    for text in (said(tmp_path), said(tmp_path, "x*"), said(tmp_path, odd + "3")):
        assert "\x1b" not in text
        assert text.count("No host event[2J") == text.count("x No host event[2J") > 0


@pytest.mark.parametrize("ids", ["ab", "ba"])
def test_a_failure_comes_before_a_restart_of_the_same_instant(tmp_path, ids):
    events = [
        event(5, "host_error", "a", event_id=ids[0]),
        event(5, "automatic_restart", "a", event_id=ids[1]),
    ]
    assert kinds(write_tables(tmp_path, events=events)) == ["host_error", "automatic_restart"]


@pytest.mark.parametrize(
    ("stored", "later", "expected"),
    [
        ({}, event(9, "automatic_restart", "a"), ("recovered", "seen_running", stamp(9))),
        (
            {"status": "closed", "end_reason": "unwatched", "ended_at": stamp(6)},
            event(9, "started", "a"),
            ("recovered", "seen_running", stamp(9)),
        ),
        ({}, event(9, "started", "a", instance_id="2"), ("closed", "replaced", stamp(9))),
        ({}, event(9, "deleted", "a"), ("closed", "deleted", stamp(9))),
        ({"expects": "mig_repair"}, event(9, "deleted", "a"), ("down", None, None)),
        ({}, event(4, "automatic_restart", "a"), ("down", None, None)),
        ({}, event(9, "automatic_restart", "a", project_id="lab"), ("down", None, None)),
        ({}, event(9, "automatic_restart", "a", simulated=True), ("down", None, None)),
        ({}, event(9, "start_failed", "a"), ("down", None, None)),
    ],
)
def test_a_restart_that_another_run_stored_ends_the_incident(tmp_path, stored, later, expected):
    write_tables(
        tmp_path, events=[event(5, "host_error", "a"), later], incidents=[incident(5, "a", **stored)]
    )
    [row] = [row for row in ask_json("history", "--from", tmp_path) if row["type"] == "incident"]
    assert (row["status"], row["end_reason"], row["ended_at"], row["downtime_seconds"]) == (*expected, None)


def test_csv_has_googles_ids_and_every_event(tmp_path):
    ids = {"instance_id": "7749999229706706531", "insert_id": "x1", "operation_id": "systemevent-1"}
    events = [event(minute, "host_error", "db", **ids) for minute in range(101)]
    result = ask("history", "--from", write_tables(tmp_path, events=events), "--csv")
    assert result.stdout.splitlines()[:2] == [
        "event_time,project_id,zone,instance_name,instance_id,kind,method,insert_id,operation_id,"
        "physical_host,detail,simulated",
        "2026-03-02T00:00:00.000000Z,shop,us-central1-a,db,7749999229706706531,host_error,"
        "compute.instances.host_error,x1,systemevent-1,,,false",
    ]
    assert len(result.stdout.splitlines()) == 102
    assert "Google acted: 101 host errors." in result.stderr


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-abc123", "@SUM(A1)", " =1", '"=1')),
        ("\r=1", "' =1"),
        ("\x1b=1", "'=1"),
        ("a;=1", "a;'=1"),
        ("a,=1", "a,=1"),
    ],
)
def test_no_cell_can_become_a_formula(tmp_path, text, cell):
    write_tables(tmp_path, events=[event(0, "other", text, insert_id=text, detail=text)])
    [row] = csv.DictReader(io.StringIO(said(tmp_path, "--csv")))
    assert (row["instance_name"], row["insert_id"], row["detail"]) == (cell,) * 3


def test_a_typed_time_is_in_the_machines_zone_and_a_near_miss_is_named(tmp_path):
    write_tables(tmp_path, events=[event(4 * 60 + 13, "host_error", "db")], coverage=[covered(-999, 9999)])

    def said(zone, *flags):
        return hostwatch("history", "db", "--from", tmp_path, *flags, env={"TZ": zone})

    assert said("Australia/Sydney", "--at", "2026-03-02 15:13").stdout.splitlines()[:2] == [
        "VM db, 2026-03-02 14:43:00 AEDT to 15:43:00 AEDT (2026-03-02 03:43:00 to 04:43:00 UTC)",
        "Google acted: 1 host error.",
    ]
    _, verdict, nearest = said("UTC", "--at", "2026-03-02 15:13").stdout.splitlines()
    assert verdict.startswith("No host event")
    assert nearest == "Nearest: host error of db at 2026-03-02 04:13:00 UTC."
    since = said("Australia/Sydney", "--since", "2026-03-04")
    assert since.stderr == "--since is 2026-03-04 00:00:00 AEDT (2026-03-03 13:00:00 UTC).\n"
    assert "Nearest" not in since.stdout
