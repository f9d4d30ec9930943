from datetime import UTC, datetime

import pytest

from tests.support.questions import ask, ask_json
from tests.support.rows import (
    DAY,
    HOUR,
    alert,
    covered,
    dead_letter,
    event,
    incident,
    moment,
    notice,
    stamp,
    write_tables,
)

NOW = 10 * DAY + 3 * HOUR
RING = {"group_name": "ring", "group_size": 6, "group_critical_at": 2, "on_host_maintenance": "TERMINATE"}
BLIND = {"kind": "watchdog", "zone": "", "severity": "critical"}
ALL_CLEAR = "No VM is down from a host error or maintenance."


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    class Stopped(datetime):
        @classmethod
        def now(cls, tz=UTC):
            return moment(NOW)

    monkeypatch.setattr("pipeline.cli.status.datetime", Stopped)


def watched(end=NOW - 1, start=0, projects=("shop",)):
    return covered(start, end, "watch", projects)


def screen(folder, **tables):
    return ask("status", "--from", write_tables(folder, **{"coverage": [watched()]} | tables)).stdout


def test_a_bad_night(tmp_path):
    text = screen(
        tmp_path,
        incidents=[
            incident(NOW - 9, "db-1", deadline=stamp(NOW + 51), local_ssd="at_risk", **RING),
            incident(NOW - 20, "db-2", status="overdue", deadline=stamp(NOW - 5), zone="us-east1-b", **RING),
            incident(NOW - DAY, "batch", expects="manual_start", cause="terminate", planned=True),
            incident(NOW - 30, "back", 60),
        ],
        events=[
            event(NOW - 40, "interrupted", "vault"),
            notice(NOW - DAY, "db-3", NOW + HOUR, NOW + 5 * HOUR, **RING),
            notice(NOW - DAY, "later", NOW + 25 * HOUR, NOW + 26 * HOUR),
        ],
        alerts=[
            alert(NOW - 9, "a", ["db-1"], delivery="failed", error="mailbox full"),
            alert(NOW - 20, "b", ["db-2"], delivery="failed", error="sent by a second worker"),
            alert(NOW - 20, "b", ["db-2"]),
            alert(NOW - 25 * HOUR, "c", ["db-2"], delivery="failed", error="long ago"),
        ],
    )
    assert text == (
        "3 VMs down, 1 VM not seen back, 1 group critical, 1 message failed.\n"
        "The data is fresh: read up to 2026-03-12 02:59:00 UTC, 1 min ago.\n"
        "\nDown\n"
        "  db-2 (shop us-east1-b): host error at 02:40 UTC; OVERDUE since 02:55 UTC\n"
        "  batch (shop us-central1-a): planned stop at 2026-03-11 03:00 UTC;"
        " needs a manual start\n"
        "  db-1 (shop us-central1-a): host error at 02:51 UTC; expected back by 03:51 UTC;"
        " Local SSD data at risk\n"
        "\nNot seen back, and may still be down\n"
        "  vault (shop us-central1-a): since 02:20 UTC\n"
        "\nGroups at risk\n"
        "  ring (shop): 2 of 6 down, in 2 zones; CRITICAL at 2\n"
        "\nMaintenance under way or within a day\n"
        "  1 VM of ring (shop us-central1-a): 04:00 to 08:00 UTC; will stop, can be started early\n"
        "\nMessages that failed in the last day\n"
        "  To ops at 02:51 UTC: db-1 is down (mailbox full)\n"
    )
    record = ask_json("status", "--from", tmp_path)
    assert {name: len(value) if isinstance(value, list) else value for name, value in record.items()} == {
        **{"as_of": stamp(NOW), "data_until": stamp(NOW - 1), "stale": False, "all_clear": False},
        **{"caveats": 0, "down": 3, "not_seen_back": 1, "groups": 1, "maintenance": 1, "failed_messages": 1},
        **{"failing_receivers": 0, "unrouted": 0, "provider_events": 0},
    }


@pytest.mark.parametrize(
    "tables",
    [
        {},
        {"coverage": [covered(0, NOW, "run"), covered(0, DAY, "backfill", ["lab"])]},
        {"coverage": [watched(), watched(DAY, projects=["dropped"])]},
        {"alerts": [alert(5, "w", [], **BLIND), alert(9, "w", [], 2, state="resolved", **BLIND)]},
        {"events": [event(NOW - 9, "interrupted", "a"), event(NOW - 5, "started", "a")]},
        {"events": [event(0, "started", "a")], "incidents": [incident(5, "drill", simulated=True)]},
    ],
)
def test_all_is_well(tmp_path, tables):
    assert screen(tmp_path, **tables).splitlines()[0] == ALL_CLEAR
    assert ask_json("status", "--from", tmp_path)["all_clear"]


@pytest.mark.parametrize(
    ("tables", "headline", "reason"),
    [
        ({"coverage": []}, "NO DATA", "No entries have been read."),
        ({"coverage": [watched(NOW - 4)]}, "STALE", "4 min ago. Check that hostwatch is running"),
        ({"coverage": [covered(0, NOW)]}, "STALE", "Neither `watch` nor the job has written here."),
        ({"coverage": [watched(NOW - HOUR), covered(0, NOW, "backfill")]}, "STALE", "1 h ago"),
        ({"coverage": [watched(), watched(NOW - 9, projects=["lab"])]}, "STALE", "The data from lab ends at"),
        ({"alerts": [alert(NOW - 5, "w", [], **BLIND)]}, "STALE", "hostwatch is blind"),
        ({"coverage": [watched(start=NOW - HOUR)]}, "No VM is known", "No data for 2026-03-11 03:00:00"),
        ({"dead_letters": [dead_letter(minute=NOW - 5)]}, "No VM is known", "1 entry"),
        (
            {
                "incidents": [
                    incident(5, "a", status="closed", end_reason="unwatched", ended_at=stamp(NOW - 9))
                ]
            },
            "1 VM not seen back.",
            "may still be down",
        ),
        (
            {"events": [notice(NOW - 9, name, NOW + 9, NOW + 99, **RING) for name in "ab"]},
            "1 group at risk from maintenance.",
            "2 of its 6 VMs may be stopped at once",
        ),
    ],
)
def test_all_is_not_known_to_be_well(tmp_path, tables, headline, reason):
    text = screen(tmp_path, **tables)
    assert text.startswith(headline)
    assert reason in text
    assert not ask_json("status", "--from", tmp_path)["all_clear"]


@pytest.mark.parametrize(
    ("alerts", "waits"),
    [
        ([], True),
        ([alert(NOW - 60, "earlier", ["web-1"])], True),
        ([alert(NOW - 5, "other", ["web-1"], receiver="mail")], True),
        ([alert(NOW - 11, "itself", ["db-1"], text="db-1 is down")], False),
        ([alert(NOW - 5, "later", ["web-1"])], False),
    ],
)
def test_a_receiver_that_keeps_failing_is_no_all_clear_until_it_takes_a_message(tmp_path, alerts, waits):
    reason = "not sent yet, and will be tried again: HTTP 503"
    letter = dead_letter("db-1 is down", NOW - 10, "deliver") | {"source": "ops", "reason": reason}
    text = screen(tmp_path, dead_letters=[letter], alerts=alerts)
    assert text.splitlines()[0] == ("1 receiver failing." if waits else ALL_CLEAR)
    assert (f"ops, since 02:50 UTC: {reason}" in text) == waits
    assert ask_json("status", "--from", tmp_path)["all_clear"] != waits


def test_a_storm_fits_the_screen_and_its_names_stay_text(tmp_path):
    text = screen(tmp_path, incidents=[incident(NOW - 5, f"vm\n\x1b[2J{n}", mig="web") for n in range(200)])
    assert len(text.splitlines()) == 13
    assert "+195 more" in text
    assert "web (shop): 200 down, in 1 zone" in text
    assert "\x1b" not in text
