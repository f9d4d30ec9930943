"""`status` on a large folder reads only what still matters, and says the same."""

import json
from datetime import timedelta
from itertools import pairwise

import pytest

from pipeline.report.status.query import read_status
from pipeline.report.store.folder import Folder
from pipeline.tables import folder, recent
from tests.support.instances import instance
from tests.support.timeline import DAY, HOUR, at, log, notice, replay

END = 60 * DAY
RING = [instance(f"db-{n}", labels={"ring": "a"}, scheduling={"automaticRestart": False}) for n in range(2)]


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setattr(recent, "_SMALL_BYTES", 0)
    monkeypatch.setattr(recent, "TAIL_BYTES", 1000)
    monkeypatch.setattr(recent, "_LINES_AT_ONCE", 40)
    entries = [
        notice(DAY, "gpu", start=END + HOUR),
        notice(DAY, "gone", start=END + HOUR),
        log(2 * DAY, "delete", "gone"),
    ]
    entries += [log(3 * DAY, "hostError", each["name"]) for each in RING]
    for day in range(60):
        entries += [
            log(day * DAY + 9, "hostError", f"web-{day}"),
            log(day * DAY + 99, "automaticRestart", f"web-{day}"),
        ]
    config = "groups: [{by: ring, critical_at: 2}]\ntiming: {give_up_after: 90d}\nroutes: []"
    folder.prepare(tmp_path)
    for table, rows in replay(entries, RING, until=END, config=config).tables.items():
        folder.append(tmp_path, table, rows)
    hours = [at(n * HOUR).strftime("%Y-%m-%dT%H:%M:%S.%fZ") for n in range(END // HOUR + 1)]
    spans = pairwise(hours)
    folder.append(
        tmp_path,
        "coverage",
        [
            {"source": "watch", "covered_from": a, "covered_to": b, "project_ids": ["shop-prod"]}
            for a, b in spans
            if "T05" not in a
        ],
    )
    return tmp_path


def status(out, **options):
    return read_status(Folder(out, **options), at(END) + timedelta(seconds=5))


def test_it_says_what_it_would_from_all_the_rows(out, monkeypatch):
    first, second = status(out, recent_only=True), status(out, recent_only=True)
    kept = (out / ".recent/events.jsonl").stat().st_size
    monkeypatch.setattr(recent, "_SMALL_BYTES", 1 << 30)
    assert first == second == status(out)
    assert [row["withheld"] for row in first.down] == ["unrouted"] * 2
    assert ([each.instance_names for each in first.maintenance], first.groups[0].critical) == (
        [["gpu"]],
        True,
    )
    assert kept < (out / "events.jsonl").stat().st_size / 4


def test_a_table_that_was_replaced_is_read_afresh(out):
    assert status(out, recent_only=True).down
    rows = [row for row in folder.read(out, "incidents") if row["instance_name"].startswith("web")]
    (out / "incidents.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    assert status(out, recent_only=True).down == []
