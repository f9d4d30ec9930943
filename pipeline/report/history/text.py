"""A history as tables for a person, as records for JSON, and as CSV for a support case."""

import csv
import io
import re
from datetime import datetime

from pipeline.core.model.kinds import Kind
from pipeline.core.text import excerpt, one_line
from pipeline.report import words
from pipeline.report.coverage import Span
from pipeline.report.history.query import HistoryAnswer
from pipeline.report.history.verdict import summary
from pipeline.report.store.base import Row
from pipeline.report.terminal import Cell, print_table, say

# These kinds stand for many methods, so the method says more than the kind's name.
_SHOWN_BY_METHOD = (Kind.OTHER, Kind.INTERRUPTED)
CSV_COLUMNS = (
    "event_time",
    "project_id",
    "zone",
    "instance_name",
    "instance_id",
    "kind",
    "method",
    "insert_id",
    "operation_id",
    "physical_host",
    "detail",
    "simulated",
)
# Where a spreadsheet would see a formula begin. Some also split cells at a semicolon or a tab.
_FORMULA_START = re.compile(r'(?:^|(?<=[;\t]))(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])')


def print_history(answer: HistoryAnswer) -> None:
    asked, verdict, *rest = summary(answer)
    say(asked)
    say(verdict, "bold")
    for line in rest:
        say(line)
    if answer.incidents:
        headings = ("Began (UTC)", "VM", "Incident", "Policy then")
        print_table("Incidents", headings, map(_incident_cells, answer.incidents))
    if answer.events:
        print_table("Events", ("Time (UTC)", "VM", "Event", "Policy then"), map(_event_cells, answer.events))


def _incident_cells(row: Row) -> tuple[Cell, ...]:
    what = f"{words.cause(row)}, {row['status']}"
    if row["downtime_seconds"] is not None:
        what += f" after {words.downtime(row['downtime_seconds'])}"
    began = words.bare_time(row["started_at"])
    return began, words.vm_lines(row), [what, words.outcome(row)], words.policy(row)


def _event_cells(row: Row) -> tuple[Cell, ...]:
    what = [row["method"] if row["kind"] in _SHOWN_BY_METHOD else words.event_name(row)]
    if row["window_start"]:
        what.append(words.span_text(Span(row["window_start"], row["window_end"] or row["window_start"])))
    elif stage := row["notice_status"] or row["warning_action"]:
        what[0] += f": {stage.lower()}"
    if row["detail"]:
        what.append(excerpt(row["detail"], 120))
    return words.bare_time(row["event_time"]), words.vm_lines(row), what, words.policy(row)


def as_records(answer: HistoryAnswer) -> list[Row]:
    """The rows with their tables' columns, in order of time, each saying which type it is."""
    events = [(row["event_time"], {"type": "event", **row}) for row in answer.events]
    incidents = [(row["started_at"], {"type": "incident", **row}) for row in answer.incidents]
    return [record for _, record in sorted(events + incidents, key=lambda pair: pair[0])]


def as_csv(answer: HistoryAnswer) -> bytes:
    """The events alone: they are what Google logged, and incidents are only our reading of them."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(CSV_COLUMNS)
    writer.writerows([_cell(row[column]) for column in CSV_COLUMNS] for row in answer.events)
    return file.getvalue().encode()


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%S.%fZ}"
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else _FORMULA_START.sub("'", one_line(str(value)))
