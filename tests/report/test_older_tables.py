"""What earlier releases wrote opens whole: as a folder, and as a dataset that was not upgraded."""

import json
import re
from pathlib import Path

import pytest

from tests.support.bigquery_queries import DATASET, PROJECT, serve_queries
from tests.support.questions import ask, ask_json

TESTS = Path(__file__).parents[1]
FIRST, SECOND = TESTS / "version_1/tables", TESTS / "released/5572b31/tables"


@pytest.fixture(params=["folder", "dataset"])
def opened(request, httpserver, monkeypatch):
    def flags(folder):
        if request.param == "folder":
            return ["--from", folder]
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{httpserver.port}")
        serve_queries(httpserver, folder, upgraded=False)
        return ["--dataset", f"{PROJECT}.{DATASET}"]

    return flags


def test_every_command_opens_the_tables_of_619af23(opened, tmp_path):
    source = opened(FIRST)
    assert len(ask("history", *source, "--csv").stdout.splitlines()) == 1 + 124
    by_mig = ask_json("history", *source, "--mig", "*")
    assert by_mig == ask_json("history", *source, "--group", "*") != []
    assert all(row["group_name"] == row["mig"] for row in by_mig)
    assert "maintenance window" in ask("calendar", *source).stdout
    assert ask("status", *source).stdout.startswith("STALE")
    ask("report", *source, "--label", "team=*", "--out", tmp_path)
    assert "counted as unplanned" in (tmp_path / "report.html").read_text()


def test_every_command_opens_the_tables_of_5572b31(opened, tmp_path):
    source, shown = opened(SECOND), {}
    for row in ask_json("history", *source):
        shown[row.get("event_id") or row["incident_id"]] = row
    stored = [
        json.loads(line)
        for name in ("events", "incidents")
        for line in (SECOND / f"{name}.jsonl").read_text().splitlines()
    ]
    stored.sort(key=lambda row: row.get("revision", 0))
    latest = {row.get("event_id") or row["incident_id"]: row for row in stored}
    assert shown.keys() == latest.keys()
    for key, row in latest.items():
        plain = {
            name: value for name, value in row.items() if not re.search("_at$|_time$|^window|deadline", name)
        }
        assert plain.items() <= shown[key].items()
    assert {row["instance_name"].split("-")[0]: row["platform"] for row in shown.values()} == {
        **{"db": "compute", "web": "compute", "node": "gke", "hpc": "slurm"}
    }

    status = ask_json("status", *source)
    assert [row["instance_name"] for row in status["down"]] == ["db-0", "db-1"]
    assert [(each["group_name"], each["down"], each["critical"]) for each in status["groups"]] == [
        ("orders", 2, True)
    ]
    ask("report", *source, "--out", tmp_path)
    page = " ".join(re.sub("<[^>]*>", " ", (tmp_path / "report.html").read_text()).split())
    assert "Zone storms 1 largest 5 VMs" in page  # the six planned stops are no storm
    assert "in 6 announced stops" in page
    assert "unreadable" not in page


def test_a_notice_of_5572b31_keeps_its_commands_and_is_not_assumed_to_keep_data():
    text = ask("calendar", "--from", SECOND).stdout
    assert "First back up the Local SSD data of hpc-0" in text
    assert "State=DRAIN" in text
