"""The calendar in words, and as a table."""

from collections.abc import Sequence

from pipeline.core.commands import Target, drain_commands, early_maintenance_commands, resume_commands
from pipeline.core.model.events import ONGOING, Vm
from pipeline.core.rules.platform import Platform
from pipeline.core.text import first_few, one_line, plural
from pipeline.core.times import format_time
from pipeline.report import words
from pipeline.report.calendar.clashes import Clash, can_start_early
from pipeline.report.calendar.query import Calendar, CalendarEntry
from pipeline.report.coverage import SLACK, CoveredTime, Span
from pipeline.report.store.base import Row, vm_of
from pipeline.report.terminal import Cell, print_table, say

_EFFECTS = {"stop": "will stop", "live_migration": "will live-migrate", "unknown": "policy not known"}
_HEADINGS = ("Window (UTC)", "Group", "VMs", "What to expect")


def heading(calendar: Calendar, coverage: CoveredTime, doubts: list[str]) -> str:
    """`doubts` are those of the calendar's `notice_period`."""
    if not coverage.end:
        return "No entries have been read, so there is no telling what is announced."
    count = (
        plural(len(calendar.entries), "maintenance window") if calendar.entries else "No maintenance window"
    )
    text = f"{count} {'known' if doubts else 'announced'} as of {format_time(calendar.as_of)}"
    if calendar.from_old_data:
        text += ", the end of the data"
    elif coverage.recorded and calendar.as_of - coverage.end > SLACK:
        text += f". The data ends at {format_time(coverage.end)}, so later notices are missing"
    if calendar.undated:
        text += f". {undated(calendar)}"
    return f"{text}. Notices of the last 7 days may be missing." if doubts else f"{text}."


def undated(calendar: Calendar) -> str:
    return f"Announced with no window: {_names(calendar.undated)}"


def which_vms(entry: CalendarEntry, max_names: int) -> str:
    names = entry.instance_names
    if entry.group_name:
        return f"{plural(len(names), 'VM')} of {entry.group_name}"
    return first_few(names, max_names)


def effect(entry: CalendarEntry) -> str:
    return _EFFECTS[entry.effect]


def overlap(entry: CalendarEntry) -> str:
    if entry.reaches_critical_at:
        return f"may reach the group's critical_at of {entry.group_critical_at:,}"
    if entry.overlaps_most:
        return f"windows overlap for {entry.most_at_once:,} of the group's {entry.group_size:,} VMs"
    return ""


def notes(entry: CalendarEntry) -> list[str]:
    marks = {
        "simulated": entry.simulated,
        "under way": entry.notice_status == ONGOING,
        "unscheduled": entry.notice_type == "UNSCHEDULED",
        "back up Local SSD data first": entry.needs_backup,
        "can be started early": entry.can_reschedule and entry.notice_status != ONGOING,
    }
    return [mark for mark, holds in marks.items() if holds]


def effect_with_notes(entry: CalendarEntry) -> str:
    return ", ".join([effect(entry), *notes(entry)])


def clash_warning(clash: Clash) -> str:
    count = (
        f"{clash.at_once:,} of its {plural(clash.size, 'VM')}" if clash.size else plural(clash.at_once, "VM")
    )
    return one_line(
        f"Group {clash.group} in {clash.project}: {count} may be stopped at once, and {clash.critical_at:,}"
        f" down is critical. That can happen from {format_time(clash.begins)}."
    )


def start_early(notices: Sequence[Row]) -> list[str]:
    """The lines to paste. Starting early loses the same data as the window would, so they warn of that."""
    targets = [
        Target(Vm(*vm_of(row)), Platform(row["platform"]), row["machine_type"] or "") for row in notices
    ]
    at_stake = [row for row in notices if row["needs_backup"]]
    backup = [f"# First back up the Local SSD data of {_names(at_stake)}"] if at_stake else []
    drain = [f"{each}  # then wait for its jobs to end" for each in drain_commands(targets)]
    resume = [f"{each}  # once it is back" for each in resume_commands(targets)]
    return [one_line(each) for each in (*backup, *drain, *early_maintenance_commands(targets), *resume)]


def _entry_cells(entry: CalendarEntry) -> tuple[Cell, ...]:
    return (
        words.span_text(Span(entry.window_start, entry.window_end)).removesuffix(" UTC"),
        [entry.group_name or "(no group)", f"{entry.project_id} {entry.zone}"],
        f"{len(entry.instance_names):,}: {first_few(entry.instance_names, 3)}",
        [effect_with_notes(entry), overlap(entry)],
    )


def print_calendar(calendar: Calendar) -> None:
    if calendar.entries:
        print_table("Coming maintenance", _HEADINGS, map(_entry_cells, calendar.entries))
    for clash in calendar.clashes:
        _print_clash(clash)
    early = next((rows[0] for rows in calendar.notices.values() if can_start_early(rows[0])), None)
    if early and not any(clash.steps for clash in calendar.clashes):
        say("\nTo start a VM's maintenance at a time that suits you, for example:")
        for command in start_early([early]):
            say(f"  {command}")


def _print_clash(clash: Clash) -> None:
    say(f"\n{clash_warning(clash)}", "bold red")
    if clash.fixed:
        say(f"Cannot be started early: {_names(clash.fixed)}.")
    if not clash.avoidable:
        say("No order of starting them early keeps the group under that.")
    if not clash.steps:
        return
    if clash.under_way:
        say(f"Under way, and must be back first: {_names(clash.under_way)}.")
    say("Start these early in this order. Begin each step only when the whole group is up and healthy.")
    for number, step in enumerate(clash.steps, 1):
        say(f"  {number}. {_names(step)}, before {format_time(step[0]['window_start'])}")
        for command in start_early(step):
            say(f"     {command}")


def _names(notices: list[Row]) -> str:
    return one_line(first_few([row["instance_name"] for row in notices], 5))
