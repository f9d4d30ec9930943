import icalendar
import pytest

from tests.support.questions import ask, ask_json
from tests.support.rows import DAY, HOUR, covered, dead_letter, event, moment, notice, stamp, write_tables

GPU = {"mig": "train", "mig_size": 4, "on_host_maintenance": "TERMINATE"}
WINDOW = (3 * DAY, 3 * DAY + 4 * HOUR)


def store(folder, *events, source="replay"):
    return write_tables(folder, events=events, coverage=[covered(-7 * DAY, DAY, source)])


def test_only_each_vms_latest_standing_notice_counts(tmp_path):
    store(
        tmp_path,
        notice(9, "moved", 5 * DAY, 6 * DAY),
        notice(1, "moved", *WINDOW),
        notice(1, "twice", *WINDOW),
        notice(1, "twice", *WINDOW, known=False),
        notice(1, "back", *WINDOW, event_id="listed"),
        notice(2, "back", 5 * DAY, 6 * DAY),
        notice(3, "back", *WINDOW, event_id="listed"),
        notice(1, "done", *WINDOW),
        notice(2, "done"),
        notice(1, "cancelled", *WINDOW),
        notice(2, "cancelled", *WINDOW, notice_status="CANCELLED"),
        notice(1, "gone", *WINDOW),
        event(2, "deleted", "gone"),
        event(1, "deleted", "reborn"),
        notice(2, "reborn", *WINDOW),
        notice(1, "passed", HOUR, 2 * HOUR),
    )
    assert [(w["instance_names"], w["window_start"]) for w in ask_json("calendar", "--from", tmp_path)] == [
        (["back", "reborn", "twice"], stamp(3 * DAY)),
        (["moved"], stamp(5 * DAY)),
    ]


def test_old_logs_are_read_as_of_their_end_and_a_live_job_as_of_now(tmp_path):
    old = ask("calendar", "--from", store(tmp_path, notice(1, "a", *WINDOW))).stdout
    assert "1 maintenance window announced as of 2026-03-03 00:00:00 UTC, the end of the data." in old
    live = ask("calendar", "--from", store(tmp_path, notice(1, "a", *WINDOW), source="run")).stdout
    assert live.startswith("No maintenance window known")
    assert "The data ends at 2026-03-03 00:00:00 UTC" in live


def test_overlap_is_counted_across_a_groups_zones_and_windows(tmp_path):
    store(
        tmp_path,
        notice(1, "t-1", *WINDOW, **GPU),
        notice(1, "t-2", *WINDOW, **GPU),
        notice(1, "t-3", 3 * DAY + HOUR, 4 * DAY, zone="us-central1-b", **GPU),
        notice(1, "t-4", 4 * DAY, 5 * DAY, **GPU),
        notice(1, "t-5", 6 * DAY, 7 * DAY, **GPU),
        notice(1, "namesake", 6 * DAY + 1, 7 * DAY, zone="europe-west1-b", **GPU),
    )
    windows = ask_json("calendar", "--from", tmp_path)
    assert [(w["most_at_once"], w["overlaps_most"]) for w in windows] == [(3, True)] * 2 + [(1, False)] * 3
    text = ask("calendar", "--from", tmp_path).stdout
    assert "windows overlap for 3 of the group's 4 VMs" in text
    assert "gcloud compute instances perform-maintenance t-1 --zone us-central1-a --project shop" in text


def test_a_moved_window_moves_its_ics_event(tmp_path):
    def only_event(*notices):
        content = ask("calendar", "--from", store(tmp_path, *notices), "--ics").stdout_bytes
        assert content.endswith(b"END:VCALENDAR\r\n")
        [found] = icalendar.Calendar.from_ical(content).walk("VEVENT")
        return found

    odd = GPU | {"mig": "a,b;c\r\nEND:VEVENT"}
    first = notice(1, "t-1", *WINDOW, **odd)
    before, after = only_event(first), only_event(first, notice(2, "t-1", 5 * DAY, 6 * DAY, **odd))
    assert before["summary"] == "Maintenance: 1 VM of a,b;c END:VEVENT (will stop)"
    assert (after["dtstart"].dt, after["dtend"].dt) == (moment(5 * DAY), moment(6 * DAY))
    assert after["uid"] == before["uid"]
    assert after["sequence"] > before["sequence"]


def test_no_data_is_not_called_no_maintenance(tmp_path):
    result = ask("calendar", "--from", write_tables(tmp_path, events=[]), "--json")
    assert result.stdout == "[]\n"
    assert "no telling" in result.stderr


def said(folder, *events):
    return ask("calendar", "--from", store(folder, *events)).stdout


def test_no_maintenance_is_said_only_of_a_whole_week_that_was_read(tmp_path):
    assert said(tmp_path).startswith("No maintenance window announced as of")
    assert "Announced with no window: a." in said(tmp_path, notice(1, "a", notice_status="PENDING"))
    for tables in ({"dead_letters": [dead_letter()]}, {"dead_letters": [], "coverage": [covered(0, DAY)]}):
        text = ask("calendar", "--from", write_tables(tmp_path, **tables)).stdout
        assert "Notices of the last 7 days may be missing." in text


def test_a_notice_stands_for_as_long_as_its_alert_does(tmp_path):
    assert "under way" in said(tmp_path, notice(HOUR, "a", HOUR, DAY - 59, notice_status="ONGOING"))
    assert "under way" not in said(tmp_path, notice(HOUR, "a", HOUR, DAY - 61, notice_status="ONGOING"))


def test_zonal_migs_of_one_name_are_two_groups(tmp_path):
    def member(zone, place):
        group = {
            "group_name": "web",
            "mig": "web",
            "group_id": f"shop/{place}/mig/web",
            "group_critical_at": 2,
        }
        return notice(1, f"web-{zone}", *WINDOW, zone=zone, on_host_maintenance="TERMINATE", **group)

    zones = ("us-central1-a", "us-central1-b")
    assert "critical" not in said(tmp_path, *(member(zone, zone) for zone in zones))
    assert "2 down is critical" in said(tmp_path, *(member(zone, "us-central1") for zone in zones))


@pytest.mark.parametrize("needs_backup", [True, False])
def test_the_command_that_would_lose_data_comes_after_a_warning(tmp_path, needs_backup):
    text = said(tmp_path, notice(1, "a", *WINDOW, **GPU, local_ssds=2, needs_backup=needs_backup))
    assert ("# First back up the Local SSD data of a\n  gcloud" in text) == needs_backup
    assert ask_json("calendar", "--from", tmp_path)[0]["needs_backup"] == needs_backup


def replica(number, start=3 * DAY, **columns):
    ring = {"group_name": "ring", "group_size": 6, "group_critical_at": 2, "on_host_maintenance": "TERMINATE"}
    return notice(1, f"db-{number}", start, start + 4 * HOUR, **ring | columns)


def test_windows_that_reach_critical_at_get_a_warning_and_an_order(tmp_path):
    text = said(
        tmp_path,
        replica(1, 3 * DAY + HOUR, zone="europe-west1-b"),
        replica(2, mig="db"),
        replica(3, 3 * DAY + 2 * HOUR, can_reschedule=False),
        replica(4, 5 * DAY),
        replica(5, on_host_maintenance="MIGRATE"),
        replica(6, project_id="lab"),
    )
    assert text[text.index("Group ring") :].splitlines() == [
        "Group ring in shop: 3 of its 6 VMs may be stopped at once, and 2 down is critical."
        " That can happen from 2026-03-05 01:00:00 UTC.",
        "Cannot be started early: db-3.",
        "Start these early in this order. Begin each step only when the whole group is up and healthy.",
        "  1. db-2, before 2026-03-05 00:00:00 UTC",
        "     gcloud compute instances perform-maintenance db-2 --zone us-central1-a --project shop",
        "  2. db-1, before 2026-03-05 01:00:00 UTC",
        "     gcloud compute instances perform-maintenance db-1 --zone europe-west1-b --project shop",
    ]
    entries = ask_json("calendar", "--from", tmp_path)
    assert {each["instance_names"][0] for each in entries if each["reaches_critical_at"]} == {
        "db-1",
        "db-2",
        "db-3",
    }


@pytest.mark.parametrize(
    ("notices", "expected"),
    [
        ([replica(n, group_critical_at=3) for n in range(5)], "  3. db-4, before"),
        ([replica(n, can_reschedule=False) for n in range(2)], "No order of starting them early"),
        ([replica(1, group_critical_at=1)], "No order of starting them early"),
        ([replica(1, notice_status="ONGOING"), replica(2)], "must be back first: db-1."),
        ([replica(1, window_end=None), replica(2, window_end=None)], "2 of its 6 VMs may be stopped"),
    ],
)
def test_the_order_allows_for_what_cannot_move(tmp_path, notices, expected):
    assert expected in said(tmp_path, *notices)


def test_windows_that_only_touch_reach_nothing(tmp_path):
    assert "critical" not in said(tmp_path, replica(1), replica(2, 3 * DAY + 4 * HOUR))


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("n", {"labels": {"goog-gke-node": ""}}, "kubectl label nodes n "),
        ("n", {"mig": "gke-prod-pool-0a1b2c3d-grp"}, "kubectl label nodes n "),
        ("gke-prod-pool-0a1b2c3d-x7k2", {"known": False}, "kubectl label nodes gke-prod"),
        ("t1v-n-0a1b2c3d-w-0", {"known": False}, "will stop"),
    ],
)
def test_no_instances_command_for_a_gke_node_or_a_tpu_worker(tmp_path, name, columns, expected):
    text = said(tmp_path, notice(1, name, *WINDOW, **columns))
    [found] = icalendar.Calendar.from_ical(ask("calendar", "--from", tmp_path, "--ics").stdout).walk("VEVENT")
    for each in (text, found["summary"] + found["description"]):
        assert expected in each
        assert "gcloud compute instances" not in each


def test_a_slurm_node_is_drained_first_and_resumed_after(tmp_path):
    drain, start, resume = said(tmp_path, replica(1, labels={"slurm_nodeset": "a3"})).splitlines()[-3:]
    assert "State=DRAIN" in drain
    assert "perform-maintenance" in start
    assert "State=RESUME" in resume


def test_a_name_is_neither_a_flag_nor_a_line(tmp_path):
    odd = {"instance_name": "--all\nrm\x1b[2J\\Nrm", "group_name": "g\nrm", "project_id": "p\nrm"}
    text = said(tmp_path, replica(1, **odd), replica(2, **odd, zone="z\nrm"))
    [found, _] = icalendar.Calendar.from_ical(ask("calendar", "--from", tmp_path, "--ics").stdout).walk(
        "VEVENT"
    )
    for each in (text, found["description"]):
        assert "perform-maintenance './--all rm[2J" in each
        assert not any(line.strip().startswith("rm") for line in each.splitlines())
