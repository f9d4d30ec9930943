import re
from html import unescape

import pytest

from pipeline.core.errors import InputError
from pipeline.report.html.page import write_report
from tests.support.questions import ask
from tests.support.rows import DAY, alert, covered, dead_letter, event, incident, notice, stamp, write_tables


def text_of(markup):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).replace("\N{EN DASH}", "-").split())


def part(page, name):
    return re.search(rf'<(\w+)[^>]* id="{name}">(.*?)</\1>', page, re.S)[2]


def rows(page, name):
    return [
        text_of(row)
        for row in re.findall(r"<tr>(<td.*?)</tr>", re.sub(r"<tr>\s+", "<tr>", part(page, name)), re.S)
    ]


def test_figures(month):
    page = write_report(month).read_text()
    assert (
        "took down 5 VMs in 7 incidents. 5 recovered, 1 closed with no recovery seen, and 1 is still"
        in text_of(page)
    )
    figures = {
        "incident-count": "Incidents 7 6 of them host errors",
        "still-down": "Still down 1 1 overdue",
        # 130 + 3700 + 60 + 90 + 1560 = 5540 s
        "downtime": "Unplanned downtime 1 h 32 min summed over VMs; not known for 2 incidents",
        "recovery": "Median recovery 2 min 10 s longest 1 h 1 min",
        "ssd-lost": "Local SSD losses 1 0 at risk, 0 probably kept",
        "storm-count": "Zone storms 1 largest 3 VMs",
        "migrations": "Live migrations 2 and 1 Spot preemption",
        "alert-count": "Alerts 2 from 11 events",
    }
    assert {name: text_of(part(page, name)) for name in figures} == figures
    assert rows(page, "groups") == [
        "db shop · single VM 3 - - 1 h 3 min longest 1 h 1 min; not known for 1 incident",
        "gpu shop · single VM 1 - - 26 min",
        "web shop · group 3 on 3 VMs - - 2 min 30 s longest 1 min 30 s; not known for 1 incident",
    ]
    assert rows(page, "repeaters") == [
        "db shop · us-central1-a 3 3 1 h 3 min not known for 1 2026-03-11 00:00"
    ]
    assert [row.split()[0] for row in rows(page, "incidents")] == [
        "db",
        "db",
        "gpu",
        "db",
        "web-2",
        "web-1",
        "web-3",
    ]
    assert "2 alerts made 6 messages: 4 sent , 1 failed , 1 matched no route" in text_of(part(page, "alerts"))
    assert "mail: failed (mailbox full)" in page
    assert "1 maintenance window announced" in page
    assert "Left out: 1 simulated event" in page
    assert "drill" not in page


def test_the_timeline_marks_the_storm_around_its_bar(month):
    timeline = part(write_report(month).read_text(), "timeline")
    assert re.findall(r"<figcaption><b>(.*?)<", timeline) == ["us-central1-a", "europe-west4-a"]
    assert "3 VMs, 2026-03-02 10:01:00 to 10:03:30 UTC" in timeline
    box = r'x="([\d.]+)"[^>]*width="([\d.]+)"[^>]*><title>'
    [(band, band_width)] = re.findall(box + "Storm", timeline)
    [(bar, bar_width)] = re.findall(box + "4 host errors from 2026-03-02 00:00", timeline)
    assert float(band) < float(bar) < float(bar) + float(bar_width) < float(band) + float(band_width)


@pytest.mark.parametrize(
    ("copies", "note"),
    [
        (  # c is silenced, and is still down
            [(1, "ab", "sent", "resolved"), (1, "c", "silenced", "firing")],
            "3 VMs, 2026-03-02 00:00:00 to 00:11:00 UTC, not resolved",
        ),
        (  # c's silence ended before the storm did
            [(1, "ab", "sent", "firing"), (1, "c", "silenced", "firing"), (2, "abc", "sent", "resolved")],
            "3 VMs, 2026-03-02 00:00:00 to 00:05:00 UTC",
        ),
        (  # two projects have a VM named a
            [(1, "aab", "sent", "resolved"), (1, "c", "silenced", "resolved")],
            "4 VMs, 2026-03-02 00:00:00 to 00:05:00 UTC",
        ),
    ],
)
def test_a_storm_counts_its_silenced_vms_too(tmp_path, copies, note):
    write_tables(
        tmp_path,
        events=[event(0, "host_error", name) for name in "abc"],
        incidents=[incident(0, name, 300) for name in "abc"],
        alerts=[
            alert(10 + revision, "s", list(names), revision, kind="storm", delivery=delivery, state=state)
            for revision, names, delivery, state in copies
        ],
        coverage=[covered(0, 60)],
    )
    said = re.search(r'class="storm-note">(.*?)\n', write_report(tmp_path).read_text())[1]
    assert text_of(said) == f"storm {note}"


def test_a_lone_event_stands_at_its_own_time(tmp_path):
    """Minutes 0 to 79 make 80 bars of 12.5 units each."""
    write_tables(tmp_path, events=[event(40, "migrate", "a")], coverage=[covered(0, 79)])
    page = write_report(tmp_path).read_text()
    x, width = map(float, re.search(r'class="migrate" x="(.*?)".*?width="(.*?)"', page).groups())
    assert x + width / 2 == pytest.approx(40.5 * 12.5, abs=0.1)
    assert '<span style="left:30.0%">2 Mar 00:24</span>' in page


def test_two_periods_share_no_incident(month):
    for flag, count in (("--until", "4"), ("--since", "3")):
        ask("report", "--from", month, flag, stamp(2 * DAY), "--out", month / "new" / "part.html")
        assert text_of(part((month / "new" / "part.html").read_text(), "incident-count")).split()[1] == count


def test_quiet_is_told_from_no_data(tmp_path):
    assert "no telling" in write_report(write_tables(tmp_path, events=[])).read_text()
    assert "No VM went down" in write_report(write_tables(tmp_path, coverage=[covered(0, DAY)])).read_text()
    ask("report", "--from", tmp_path, "--since", stamp(2 * DAY), "--until", stamp(3 * DAY))
    assert "No entries were read for this period" in (tmp_path / "report.html").read_text()


def test_markup_stays_text_and_nothing_is_fetched(tmp_path):
    odd = '"></title></svg><script>x</script><img src=x>{{7*7}}'
    where = {"zone": odd, "project_id": odd, "mig": odd, "physical_host": odd, "labels": {odd: odd}}
    write_tables(
        tmp_path,
        events=[event(0, "host_error", odd, **where), notice(0, odd, DAY, 2 * DAY, **where)],
        incidents=[incident(minute, odd, 5, end_reason=odd, **where) for minute in (0, 60)],
        alerts=[alert(1, odd, [odd], kind="storm", zone=odd, receiver=odd, error=odd)],
        coverage=[covered(0, 70, projects=[odd])],
    )
    page = write_report(tmp_path).read_text()
    assert not re.search(r"<(script|img|link|iframe|a)\b|url\(|@import|https?:", page)
    for name in ("timeline", "incidents", "groups", "hosts", "repeaters", "maintenance", "alerts"):
        assert odd in text_of(part(page, name))


def test_long_lists_are_cut_and_still_counted(tmp_path):
    names = [f"vm-{n}" for n in range(500)]
    write_tables(
        tmp_path,
        events=[event(n, "host_error", name, zone=f"zone-{n % 30}") for n, name in enumerate(names)],
        incidents=[incident(n, name, 60) for n, name in enumerate(names)],
        alerts=[
            alert(n, name, [name], severity="warning" if n else "critical") for n, name in enumerate(names)
        ],
    )
    page = write_report(tmp_path).read_text()
    assert page.count("<details") == page.count("</details>")
    assert (page.count("<svg"), len(rows(page, "incidents")), page.count("<pre>")) == (24, 300, 400)
    assert "8 h 20 min" in part(page, "downtime")
    assert "the first 300 of 500" in page
    assert "vm-0 is down" in page


def page_for(folder, *flags):
    ask("report", "--from", folder, *flags)
    return (folder / "report.html").read_text()


def header(page):
    return text_of(re.search(r"<header>(.*?)</header>", page, re.S)[1])


@pytest.mark.parametrize(
    ("flags", "days"),
    [
        (["--since", "2026-01", "--until", "2027-01"], "2026-03-02 to 2026-03-31"),
        (["--since", "2026-03-04", "--until", "2026-03-05"], "2026-03-04"),
    ],
)
def test_the_title_is_the_period_that_has_data(month, flags, days):
    assert f"<title>Host events, {days} · " in page_for(month, *flags)


def test_the_time_asked_for_and_not_covered_is_named(month):
    said = header(page_for(month, "--since", "2026-03-01"))
    assert "2026-03-02 00:00 to 2026-04-01 00:00 UTC" in said
    assert "No data for 2026-03-01 00:00:00 to 2026-03-02 00:00:00 UTC." in said


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"dead_letters": [dead_letter()]}, "1 entry that may be from this time could not be used"),
        ({"coverage": [covered(0, DAY), covered(0, 60, projects=["lab"])]}, "No data from lab for"),
        ({"events": [event(5, "host_error", "a")]}, "Google logged 1 host error or maintenance stop"),
        ({"events": [event(5, "other", "a")]}, "Google logged 1 other system event"),
        ({"events": [event(5, "automatic_restart", "a")]}, "may not tell all"),
        ({"alerts": [alert(5, "w", [], kind="watchdog", zone="")]}, "1 watchdog alert"),
    ],
)
def test_no_all_clear_without_evidence(tmp_path, tables, expected):
    said = header(page_for(write_tables(tmp_path, **{"coverage": [covered(0, DAY)]} | tables)))
    assert expected in said
    assert "No VM went down" not in said


def test_what_the_figures_leave_out_is_said(tmp_path):
    write_tables(
        tmp_path,
        events=[event(70, "interrupted", "a"), event(71, "interrupted", "b")],
        incidents=[incident(0, "old"), incident(70, "gone", 60, known=False)],
        alerts=[alert(70, "g", ["gone"], kind="group", zone="")],
        coverage=[covered(0, DAY)],
    )
    page = page_for(tmp_path, "--since", stamp(60))
    for words in ("2 interruptions by Google", "1 earlier incident, still open", "critical level once"):
        assert words in header(page)
    for figure in ("ssd-lost", "gpu-hours"):
        assert "not known for 1 incident" in part(page, figure)


def test_planned_downtime_and_gpu_hours(tmp_path):
    pool = {"group_name": "train/a3", "gpus": 8}
    stop = {"cause": "terminate", "planned": True}
    incidents = [
        incident(0, "n-1", 1800, **pool),
        incident(60, "n-1", 3600, **pool, **stop),
        incident(60, "n-2", 3600, zone="europe-west4-a", **pool, **stop),
        incident(70, "n-3", **pool),
    ]
    shared = [alert(61, "p", ["n-1", "n-2"], kind="storm", planned=True)]
    page = page_for(write_tables(tmp_path, incidents=incidents, alerts=shared, coverage=[covered(0, DAY)]))
    assert text_of(part(page, "storm-count")).startswith("Zone storms 0")
    assert [text_of(part(page, name)) for name in ("downtime", "planned", "gpu-hours")] == [
        "Unplanned downtime 30 min summed over VMs; not known for 1 incident",
        "Planned downtime 2 h in 2 announced stops",
        "GPU-hours lost 202.7 16 of them planned",
    ]
    assert rows(page, "groups")[0].startswith("train/a3 shop · group 4 on 3 VMs 2 h 202.7 30 min")
    assert rows(page, "repeaters") == []


def test_a_host_that_takes_down_two_vms_at_once_has_failed_once(tmp_path):
    failures = [(0, "a", "/c/once"), (4, "b", "/c/once"), (0, "c", "/c/twice"), (600, "d", "/c/twice")]
    incidents = [incident(minute, name, 60, physical_host=host) for minute, name, host in failures]
    incidents += [incident(900, "a", 60, cause="terminate", physical_host="/c/once")]
    incidents += [incident(minute, "e", 60) for minute in (0, 600)]
    page = page_for(write_tables(tmp_path, incidents=incidents, coverage=[covered(0, DAY)]))
    assert rows(page, "hosts") == ["/c/twice us-central1-a 2 2 2026-03-02 10:00 d"]


@pytest.mark.parametrize("flag", [("--group", "web"), ("--label", "team=shop")])
def test_a_filter_applies_to_every_part(month, flag):
    page = page_for(month, *flag)
    assert "took down 3 VMs in 3 incidents" in header(page)
    assert text_of(part(page, "alert-count")) == "Alerts 1 from 4 events"
    assert "1 maintenance window" in page
    assert not re.search(r"\b(db|europe-west4-a)\b", page)


def test_a_filter_that_fits_nothing_is_no_all_clear(month):
    page = page_for(month, "--group", "wbe")
    assert "Nothing has ever been logged for group wbe" in header(page)
    assert "No VM went down" not in page
    assert "web-1" not in page


def test_a_file_that_cannot_be_written(month):
    with pytest.raises(InputError, match=r"events\.jsonl/report\.html"):
        ask("report", "--from", month, "--out", month / "events.jsonl")
