"""Writes the report: one HTML file that needs no network and runs no script."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import jinja2

from pipeline.core.errors import InputError
from pipeline.core.model.events import Severity
from pipeline.core.model.kinds import HOST_KINDS
from pipeline.core.text import first_few, plural, printable
from pipeline.core.times import format_duration
from pipeline.notify.wording.template_files import TEMPLATES
from pipeline.report import words
from pipeline.report.calendar import text as maintenance_text
from pipeline.report.coverage import Span
from pipeline.report.html import charts
from pipeline.report.html.figures import Figures, read_figures
from pipeline.report.selection import ALL_VMS, Selection
from pipeline.report.store.base import Row, Store
from pipeline.report.store.folder import Folder

FILE_NAME = "report.html"
# These bound the size of the page, however large the fleet. Every figure still counts all rows.
MAX_CHARTS = 24
MAX_TABLE_ROWS = 300


def write_report(folder: Path) -> Path:
    """The report on all of an output folder, written into it."""
    return write_report_to(folder / FILE_NAME, Folder(folder), datetime.now(UTC))


def write_report_to(
    file: Path,
    store: Store,
    now: datetime,
    since: datetime | None = None,
    until: datetime | None = None,
    vms: Selection = ALL_VMS,
) -> Path:
    page = _render(read_figures(store, now, since, until, vms), now)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    return file


def _render(figures: Figures, now: datetime) -> str:
    def chart(timeline: charts.ZoneTimeline) -> list[charts.Rectangle]:
        storms = [storm.span for storm in figures.storms if storm.zone == timeline.zone]
        longest_gaps = sorted(figures.gaps, key=lambda gap: gap.start - gap.end)[:50]
        return charts.rectangles(timeline, figures.axis, storms, longest_gaps)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        plural=plural,
        number="{:,}".format,
        minute="{:%Y-%m-%d %H:%M}".format,
        duration=format_duration,
        downtime=words.downtime,
        hours=_hours,
        days=_days,
    )
    environment.globals.update(
        words=words,
        charts=charts,
        first_few=first_few,
        host_kinds=HOST_KINDS,
        maintenance=maintenance_text,
        max_charts=MAX_CHARTS,
        max_rows=MAX_TABLE_ROWS,
    )
    page = environment.get_template("page.html.j2").render(
        vars(figures),
        chart=chart,
        now=now,
        incidents=sorted(figures.total.incidents, key=_worst_first),
    )
    return printable(page)


def _days(period: Span) -> str:
    """A period that ends at midnight does not take in the day that begins then."""
    first, last = period.start.date(), max(period.start, period.end - timedelta.resolution).date()
    return f"{first}" if first == last else f"{first} to {last}"


def _hours(hours: float) -> str:
    return "under 0.1" if 0 < hours < 0.1 else f"{hours:,.1f}".removesuffix(".0")


def _worst_first(incident: Row) -> tuple[bool, bool, bool, bool, float]:
    """Still down, then data lost, then critical, then unplanned, then the longest."""
    return (
        incident["ended_at"] is not None,
        incident["local_ssd"] != "lost",
        incident["severity"] != Severity.CRITICAL,
        bool(incident["planned"]),
        -(incident["downtime_seconds"] or 0),
    )
