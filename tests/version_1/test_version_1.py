"""What release 619af23 wrote, and its templates. Never regenerate the files here.

`tables/` is what its `demo` made of the entries, inventory and config beside it.
"""

import re
import shutil
from pathlib import Path

import pytest

from pipeline.tables.schema import TABLES, columns
from tests.support.command import hostwatch, tables_in

HERE = Path(__file__).parent
OLD = tables_in(HERE / "tables")
REPLAY = ["replay", HERE / "entries.jsonl.gz", "--inventory", HERE / "inventory.json.gz"]


def pick(rows, names):
    return sorted(str([row[name] for name in names]) for row in rows)


def titles(played):
    """Without the heading and the times, which no template words."""
    return sorted(re.sub(r"^\w+|\d\d:[\d:]+", "", row["title"]) for row in played.messages())


def test_a_replay_gives_the_same_ids_and_rows(tmp_path):
    assert hostwatch(*REPLAY, "--config", HERE / "config.yaml", "--out", tmp_path).returncode == 0
    new = tables_in(tmp_path)
    for table in ("events", "incidents", "zone_windows", "coverage"):
        names = list(OLD.tables[table][0])
        assert pick(new.tables[table], names) == pick(OLD.tables[table], names)
    # The wording may change, but not who hears of what, and when.
    names = ["revision", "kind", "state", "severity", "receiver", "instance_names"]
    assert pick(new.messages(), names) == pick(OLD.messages(), names)
    own = [played.messages(kind="incident") for played in (new, OLD)]
    assert pick(own[0], ["alert_id"]) == pick(own[1], ["alert_id"])


def test_its_templates_still_work_as_overrides(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(f"{(HERE / 'config.yaml').read_text()}templates: {HERE / 'templates'}\n")
    assert hostwatch("check", "--config", config).returncode == 0
    done = hostwatch(*REPLAY, "--config", config, "--out", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert titles(tables_in(tmp_path)) == titles(OLD)


@pytest.mark.parametrize("table", [table for table in TABLES if OLD.tables.get(table)])
def test_every_newer_column_is_nullable(table):
    """BigQuery cannot add a REQUIRED column to a table, and old folders lack it."""
    newer = [each for each in columns(table) if each["name"] not in OLD.tables[table][0]]
    assert [each["name"] for each in newer if each["mode"] != "NULLABLE"] == []


def test_dead_letters_has_no_newer_column_that_is_not_nullable():
    required = [each["name"] for each in columns("dead_letters") if each["mode"] != "NULLABLE"]
    assert required == ["step", "reason", "source", "payload"]


def test_replaying_into_an_old_folder_adds_no_event_or_incident(tmp_path):
    out = shutil.copytree(HERE / "tables", tmp_path / "out")
    assert hostwatch(*REPLAY, "--config", HERE / "config.yaml", "--out", out).returncode == 0
    new = tables_in(out)
    assert {row["event_id"] for row in new.tables["events"]} == {
        row["event_id"] for row in OLD.tables["events"]
    }
    assert (len(new.incidents), new.windows) == (len(OLD.incidents), OLD.windows)
