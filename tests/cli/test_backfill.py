import pytest

from tests.support.bigquery_inserts import BigQueryServer
from tests.support.command import hostwatch, refusal, tables_in
from tests.support.compute_server import FORBIDDEN as NO_COMPUTE
from tests.support.compute_server import ComputeServer
from tests.support.instances import instance
from tests.support.logging_server import FORBIDDEN, LoggingServer
from tests.support.timeline import DAY, Played, log, vm

ENTRIES = [
    log(-30 * DAY, "hostError"),
    log(0, "hostError"),
    log(130, "automaticRestart"),
    log(60, "preempted", vm("spot-1", project="shop-batch")),
]
BACKFILL = ["backfill", "--project", "shop-prod", "shop-batch", "--since", "2026-03-01"]


@pytest.fixture
def cloud(monkeypatch):
    fleet = [instance("web-1", labels={"team": "shop"}), instance("spot-1", project="shop-batch")]
    with LoggingServer(ENTRIES, page_size=1, empty_pages=1) as logs, ComputeServer(fleet) as compute:
        for name, value in (logs.env | compute.env).items():
            monkeypatch.setenv(name, value)
        yield logs, compute


def test_a_second_backfill_writes_the_same_keys(cloud):
    with BigQueryServer() as bigquery:
        for _ in range(2):
            done = hostwatch(*BACKFILL, "--dataset", "shop-ops.hostwatch", env=bigquery.env)
            assert done.returncode == 0, done.stderr
    stored = Played(bigquery.tables)

    for table, distinct in (("events", 3), ("incidents", 2), ("zone_windows", 1), ("alerts", 3)):
        assert (len(stored.tables[table]), len(set(map(str, stored.tables[table])))) == (
            2 * distinct,
            distinct,
        )
    assert (stored.incident["downtime_seconds"], stored.incident["policy_known"]) == (130, True)
    assert {row["delivery"] for row in stored.messages()} == {"dry_run"}
    assert stored.tables["coverage"][0]["project_ids"] == ["shop-batch", "shop-prod"]


def test_without_access_to_compute_the_history_is_still_read(cloud, tmp_path):
    cloud[1].fail(NO_COMPUTE)
    done = hostwatch(*BACKFILL, "--out", tmp_path)
    assert "could not be listed" in done.stdout
    assert (tables_in(tmp_path).incident["status"], tables_in(tmp_path).incident["policy_known"]) == (
        "recovered",
        False,
    )


def test_without_access_to_the_logs_it_says_so(cloud, tmp_path):
    cloud[0].fail(FORBIDDEN)
    assert "logging.viewer" in refusal(*BACKFILL, "--out", tmp_path)


def test_a_missing_dataset_is_no_success(cloud):
    with BigQueryServer() as bigquery:
        done = hostwatch(*BACKFILL, "--dataset", "shop-ops.other", env=bigquery.env)
    assert done.returncode == 2
    assert "BigQuery rejected" in done.stderr.splitlines()[-1]


def test_an_alert_that_is_shown_in_full_is_shown_with_its_end(cloud, tmp_path):
    said = hostwatch(*BACKFILL, "--out", tmp_path).stdout
    down, back = tables_in(tmp_path).messages(kind="incident")

    in_full = said[said.index("\nTo ") :]
    assert in_full.index(down["title"]) < in_full.index(back["title"])
