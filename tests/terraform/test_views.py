"""The views' own SQL, translated from BigQuery's dialect and run by DuckDB."""

import re
from datetime import date, datetime

import duckdb
import pytest
import sqlglot

from pipeline.core.model.kinds import RETURNS
from pipeline.report.store.base import TABLE_NAME
from pipeline.tables.schema import TABLES, columns
from pipeline.tables.views import current
from tests.support.needs import ROOT

VIEWS = [
    "current_events",
    "current_incidents",
    "current_zone_windows",
    "current_alerts",
    "current_group_health",
    "current_provider_events",
    "interruptions_by_vm",
    "interruptions_by_group",
    "interruptions_by_zone",
]
TYPES = {
    "STRING": "VARCHAR",
    "INTEGER": "BIGINT",
    "FLOAT": "DOUBLE",
    "BOOLEAN": "BOOLEAN",
    "TIMESTAMP": "TIMESTAMPTZ",
}
MAY_4, MAY_5 = date(2026, 5, 4), date(2026, 5, 5)


def declare(fields):
    def type_of(field):
        item = f"STRUCT({declare(field['fields'])})" if field["type"] == "RECORD" else TYPES[field["type"]]
        return item + ("[]" if field["mode"] == "REPEATED" else "")

    return ", ".join(f'"{field["name"]}" {type_of(field)}' for field in fields)


def translate(sql):
    [translated] = sqlglot.transpile(sql, "bigquery", "duckdb", unsupported_level=sqlglot.ErrorLevel.RAISE)
    return translated


def view_sql(view):
    if view.startswith("current_"):
        return TABLE_NAME.sub(r"hostwatch.\1", f"SELECT * FROM {current(view.removeprefix('current_'))}")
    return (ROOT / f"pipeline/tables/views/{view}.sql").read_text().replace("${dataset}", "hostwatch")


class Dataset:
    def __init__(self):
        self.db = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.db.execute("SET TimeZone = 'UTC'; CREATE SCHEMA hostwatch")
        for table in TABLES:
            self.db.execute(f"CREATE TABLE hostwatch.{table} ({declare(columns(table))})")
        for view in VIEWS:
            self.db.execute(f"CREATE VIEW hostwatch.{view} AS {translate(view_sql(view))}")

    def add(self, table, **row):
        """Twice, as any row may be."""
        names, marks = ", ".join(row), ", ".join("?" * len(row))
        self.db.executemany(
            f"INSERT INTO hostwatch.{table} ({names}) VALUES ({marks})", [[*row.values()]] * 2
        )

    def event(self, event_id, kind, time="2026-05-04 10:00", **row):
        self.add("events", event_id=event_id, kind=kind, event_time=time, **vm(**row))

    def incident(self, incident_id, revision, time="2026-05-04 10:00", **row):
        self.add("incidents", incident_id=incident_id, revision=revision, started_at=time, **vm(**row))

    def read(self, view, names="*"):
        return self.db.execute(f"SELECT {names} FROM hostwatch.{view} ORDER BY ALL").fetchall()


def vm(name="db-1", **row):
    usual = {"project_id": "shop", "zone": "us-east1-b", "policy_known": True, "simulated": False}
    return usual | {"instance_name": name} | row


@pytest.fixture
def dataset():
    return Dataset()


def test_an_event_stands_once_with_its_policy_whichever_copy_came_first(dataset):
    dataset.event("a", "migrate", policy_known=False)
    dataset.event("a", "migrate", machine_type="n2-standard-2")
    dataset.event("b", "migrate", machine_type="c3-standard-4")
    dataset.event("b", "migrate", policy_known=False)
    dataset.event("c", "migrate", policy_known=False)
    assert dataset.read("current_events", "event_id, machine_type") == [
        ("a", "n2-standard-2"),
        ("b", "c3-standard-4"),
        ("c", None),
    ]


def test_an_incident_stands_at_its_highest_revision_unless_that_is_merged(dataset):
    dataset.incident("a", 10, status="recovered", end_reason="restarted", policy_known=False)
    dataset.incident("a", 2, status="overdue")
    dataset.incident("b", 1, status="down", policy_known=False)
    dataset.incident("b", 1, status="down")
    dataset.incident("c", 1, status="down")
    dataset.incident("c", 2, status="closed", end_reason="merged")
    dataset.incident("d", 1, status="closed", end_reason="merged")
    dataset.incident("d", 2, status="down")
    assert dataset.read("current_incidents", "incident_id, status, policy_known") == [
        ("a", "recovered", False),
        ("b", "down", True),
        ("d", "down", True),
    ]


@pytest.mark.parametrize("kind", RETURNS)
def test_a_return_that_another_run_stored_ends_the_incident(dataset, kind):
    dataset.incident("a", 1, status="down", updated_at="2026-05-04 10:00")
    dataset.event("before", kind, "2026-05-04 09:00")
    assert dataset.read("current_incidents", "status") == [("down",)]
    dataset.event("after", kind, "2026-05-04 10:03")
    assert dataset.read("current_incidents", "status, minute(ended_at)") == [("recovered", 3)]


def test_an_incident_that_a_failed_start_reopened_is_ended_only_by_a_later_return(dataset):
    dataset.event("a", "automatic_restart", "2026-05-04 10:03")
    dataset.event("b", "start_failed", "2026-05-04 10:30")
    dataset.incident("a", 1, status="down", updated_at="2026-05-04 10:31")
    assert dataset.read("current_incidents", "status") == [("down",)]
    dataset.event("c", "started", "2026-05-04 10:45")
    assert dataset.read("current_incidents", "status, minute(ended_at)") == [("recovered", 45)]


def test_zonal_migs_of_one_name_stay_apart_and_older_rows_join_their_group(dataset):
    for zone in ("us-east1-b", "us-east1-c"):
        web = {"zone": zone, "mig": "web", "group_name": "web"}
        dataset.event(f"new-{zone}", "migrate", name="web-1", group_id=f"shop/{zone}/mig/web", **web)
        dataset.event(f"old-{zone}", "migrate", name="web-2", **web)
    dataset.event("new", "migrate", name="db-1", group_name="ring", group_id="shop//label:ring/ring")
    dataset.event("old", "migrate", name="db-2", group_name="ring", zone="us-east1-c")
    assert dataset.read("interruptions_by_group", "group_id, vms") == [
        ("shop//label:ring/ring", 2),
        ("shop/us-east1-b/mig/web", 2),
        ("shop/us-east1-c/mig/web", 2),
    ]


def test_a_late_entry_revises_its_own_window(dataset):
    for zone, start, events in [("b", "10:00", 3), ("b", "10:00", 2), ("b", "10:05", 1), ("c", "10:00", 7)]:
        dataset.add(
            "zone_windows", zone=zone, window_start=f"2026-05-04 {start}", revision=events, events=events
        )
    assert dataset.read("current_zone_windows", "zone, minute(window_start), events") == [
        ("b", 0, 3),
        ("b", 5, 1),
        ("c", 0, 7),
    ]


def test_a_backfill_does_not_hide_how_an_alert_was_delivered(dataset):
    for alert_id, revision, receiver, delivery in [
        ("a", 1, "mail", "sent"),
        ("a", 2, "mail", "dry_run"),
        ("a", 2, "mail", "failed"),
        ("a", 2, "ops", "failed"),
        ("a", 2, "ops", "dry_run"),
        ("a", 2, "ops", "sent"),
        ("b", 1, None, "unrouted"),
    ]:
        dataset.add("alerts", alert_id=alert_id, revision=revision, receiver=receiver, delivery=delivery)
    assert dataset.read("current_alerts", "alert_id, revision, receiver, delivery") == [
        ("a", 2, "mail", "failed"),
        ("a", 2, "ops", "sent"),
        ("b", 1, None, "unrouted"),
    ]


@pytest.fixture
def two_days(dataset):
    # db-1 crashes twice: 130 s, then 1,200.5 s that run past midnight. One copy is a backfill's.
    dataset.event("e1", "host_error")
    dataset.event("e1", "host_error", policy_known=False)
    dataset.event("e2", "automatic_restart")
    dataset.incident("i1", 1)
    dataset.incident("i1", 2, downtime_seconds=130)
    dataset.incident("i1", 2, downtime_seconds=130, policy_known=False)
    dataset.event("e3", "host_error", "2026-05-04 23:59:59")
    dataset.incident("i2", 3, "2026-05-04 23:59:59", downtime_seconds=1200.5)
    dataset.incident("i3", 1, downtime_seconds=999)
    dataset.incident("i3", 2, downtime_seconds=999, end_reason="merged")
    dataset.event("e4", "migrate", "2026-05-05 00:00:00")
    # A regional group: web-1 is repaired with no sign of recovery, and web-2 is away for 900 s.
    dataset.event("e5", "host_error", name="web-1", policy_known=False)
    dataset.event("e6", "mig_repair", name="web-1", mig="web")
    dataset.incident("i4", 2, name="web-1", mig="web", end_reason="unconfirmed")
    dataset.event("e7", "terminate", name="web-2", mig="web", zone="us-east1-c")
    dataset.incident("i5", 2, name="web-2", mig="web", zone="us-east1-c", downtime_seconds=900)
    # The same names in another project.
    dataset.event("e8", "preempted", name="web-1", mig="web", project_id="test")
    # Neither a drill nor a user's stop is an interruption.
    dataset.event("e9", "host_error", name="drill", simulated=True)
    dataset.incident("i6", 2, name="drill", simulated=True, downtime_seconds=60)
    dataset.event("e10", "stopped", name="idle")
    return dataset


# The first release's columns, on rows as it wrote them: with no group_name and no planned.
COUNTS = (
    "host_errors, terminations, migrations, preemptions, repairs, incidents, unmeasured_incidents,"
    " downtime_seconds"
)


def test_interruptions_by_vm(two_days):
    assert two_days.read("interruptions_by_vm", f"day, project_id, zone, instance_name, mig, {COUNTS}") == [
        (MAY_4, "shop", "us-east1-b", "db-1", None, 2, 0, 0, 0, 0, 2, 0, 1330.5),
        (MAY_4, "shop", "us-east1-b", "web-1", "web", 1, 0, 0, 0, 1, 1, 1, 0),
        (MAY_4, "shop", "us-east1-c", "web-2", "web", 0, 1, 0, 0, 0, 1, 0, 900),
        (MAY_4, "test", "us-east1-b", "web-1", "web", 0, 0, 0, 1, 0, 0, 0, 0),
        (MAY_5, "shop", "us-east1-b", "db-1", None, 0, 0, 1, 0, 0, 0, 0, 0),
    ]


def test_interruptions_by_group(two_days):
    assert two_days.read("interruptions_by_group", f"day, project_id, region, mig, vms, {COUNTS}") == [
        (MAY_4, "shop", "us-east1", "web", 2, 1, 1, 0, 0, 1, 2, 1, 900),
        (MAY_4, "test", "us-east1", "web", 1, 0, 0, 0, 1, 0, 0, 0, 0),
    ]


def test_interruptions_by_zone(two_days):
    assert two_days.read("interruptions_by_zone", f"day, zone, vms, {COUNTS}") == [
        (MAY_4, "us-east1-b", 3, 3, 0, 0, 1, 1, 3, 1, 1330.5),
        (MAY_4, "us-east1-c", 1, 0, 1, 0, 0, 0, 1, 0, 900),
        (MAY_5, "us-east1-b", 1, 0, 0, 1, 0, 0, 0, 0, 0),
    ]


def test_groups_go_by_their_name_or_else_their_mig_and_planned_downtime_is_apart(dataset):
    pool = {"group_name": "gpu-pool"}
    dataset.incident("a", 1, name="node-1", mig="pool-b", planned=True, downtime_seconds=600, **pool)
    dataset.incident("b", 1, name="node-2", mig="pool-c", planned=False, downtime_seconds=60, **pool)
    dataset.incident("c", 1, name="node-2", mig="pool-c", planned=True, **pool)
    dataset.event("d", "interrupted", name="db-1", group_name="ring")
    dataset.incident("e", 1, name="web-1", mig="web", downtime_seconds=5)
    dataset.incident("f", 1, name="web-2", mig="web", group_name="web", planned=False, downtime_seconds=7)
    dataset.incident("g", 1, name="alone", downtime_seconds=1)
    added = "other_interruptions, planned_incidents, planned_downtime_seconds, unplanned_downtime_seconds"
    assert dataset.read("interruptions_by_group", f"group_name, mig, vms, downtime_seconds, {added}") == [
        ("gpu-pool", None, 2, 660, 0, 2, 600, 60),
        ("ring", None, 1, 0, 1, 0, 0, 0),
        ("web", "web", 2, 12, 0, 0, 0, 12),
    ]
    assert dataset.read("interruptions_by_zone", added) == [(1, 2, 600, 73)]


def test_a_backfills_shared_alert_is_hidden_by_a_sent_one_with_a_vm_in_common_at_that_time(dataset):
    for alert_id, delivery, time, names in (
        ("live", "sent", "10:00", ["a", "b"]),
        ("its twin", "dry_run", "10:01", ["b", "c"]),
        ("later", "dry_run", "11:00", ["a", "b"]),
        ("of other VMs", "dry_run", "10:00", ["x", "y"]),
    ):
        row = {"kind": "storm", "revision": 1, "created_at": f"2026-05-04 {time}", "instance_names": names}
        dataset.add("alerts", alert_id=alert_id, delivery=delivery, **row)
    assert dataset.read("current_alerts", "alert_id") == [("later",), ("live",), ("of other VMs",)]


def test_every_column_is_described_in_a_schema_or_named_in_the_manual(dataset):
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text()))
    named |= {each["name"] for table in TABLES for each in columns(table) if each["description"]}
    described = dataset.db.execute("SELECT table_name, column_name FROM duckdb_columns WHERE NOT internal")
    assert {name for pair in described.fetchall() for name in pair} - named == set()


def test_the_manuals_queries_each_find_a_row(dataset):
    now = datetime.now().astimezone()
    dataset.incident("i2", 2, now, downtime_seconds=130, labels=[{"key": "team", "value": "db"}])
    dataset.add("alerts", alert_id="a", revision=1, delivery="failed", created_at=now)
    queries = re.findall(r"(?s)```sql\n(.*?)```", (ROOT / "docs/investigate.md").read_text())
    assert [len(dataset.db.execute(translate(query)).fetchall()) for query in queries] == [1, 1]
