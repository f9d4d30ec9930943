"""Host events over time, one chart per zone."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pipeline.core.model.kinds import FAILURES, HOST_KINDS
from pipeline.core.times import format_time, period_of
from pipeline.report import words
from pipeline.report.coverage import Span
from pipeline.report.store.base import Row

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_BARS = 96
_BAR_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10_080)
# The SVG's own units. The page stretches it to any width.
WIDTH, HEIGHT = 1000, 100


@dataclass(frozen=True)
class Axis:
    """Bars of a round length that begin at round times."""

    start: datetime
    step: timedelta
    bars: int

    @classmethod
    def over(cls, period: Span) -> "Axis":
        least = (period.end - period.start) / _MAX_BARS
        steps = (timedelta(minutes=minutes) for minutes in _BAR_MINUTES)
        step = next((step for step in steps if step >= least), timedelta(days=least.days + 1))
        start = period_of(period.start, step)[0]
        return cls(start, step, (period.end - start) // step + 1)

    def place(self, time: datetime) -> float:
        return min(max((time - self.start) / self.step, 0), self.bars)

    def label(self, bar: int) -> str:
        time = self.start + bar * self.step
        if self.step > timedelta(days=2):
            return f"{time.day} {time:%b %Y}"
        return f"{time.day} {time:%b}" if self.step >= timedelta(hours=6) else f"{time.day} {time:%b %H:%M}"

    def ticks(self) -> list[tuple[float, str]]:
        """At most four, so that they fit a phone: how far along in percent, and the label."""
        every = next(n for n in (1, 2, 4, 6, 12, 24, 28) if self.bars <= 4 * n)
        first = -((self.start - _EPOCH) // self.step) % every
        ticks = [bar for bar in range(first, self.bars, every) if bar <= 0.8 * self.bars]
        return [(100 * bar / self.bars, self.label(bar)) for bar in ticks]


@dataclass(frozen=True)
class ZoneTimeline:
    zone: str
    bars: dict[int, Counter[str]]

    @property
    def counts(self) -> Counter[str]:
        return sum(self.bars.values(), Counter())

    @property
    def peak(self) -> int:
        return max(bar.total() for bar in self.bars.values())


def zone_timelines(rows: list[Row]) -> list[ZoneTimeline]:
    """From counts by zone, bar and kind. The zones with the most outages come first."""
    zones: dict[str, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for row in rows:
        if row["kind"] in HOST_KINDS:
            zones[row["zone"]][row["bar"]][row["kind"]] += row["n"]

    def rank(timeline: ZoneTimeline) -> tuple[int, int, str]:
        counts = timeline.counts
        return -sum(counts[kind] for kind in FAILURES), -counts.total(), timeline.zone

    return sorted((ZoneTimeline(zone, dict(bars)) for zone, bars in zones.items()), key=rank)


class Rectangle(NamedTuple):
    style: str  # a CSS class
    x: float
    y: float
    width: float
    height: float
    tooltip: str


def rectangles(timeline: ZoneTimeline, axis: Axis, storms: list[Span], gaps: list[Span]) -> list[Rectangle]:
    """A zone's chart, from back to front: bands for gaps and storms, then bars stacked by kind."""

    def rectangle(
        style: str, left: float, right: float, bottom: float, top: float, tooltip: str
    ) -> Rectangle:
        left, right = (WIDTH * min(max(edge, 0), axis.bars) / axis.bars for edge in (left, right))
        return Rectangle(style, left, HEIGHT - top, right - left, top - bottom, tooltip)

    drawn = []
    for gap in gaps:
        left, right = map(axis.place, gap)
        drawn.append(rectangle("gap", left, right, 0, HEIGHT, f"No data: {words.span_text(gap)}"))
    for storm in storms:
        # A storm is often shorter than a bar, so its band is widened to show on both sides.
        left, right = int(axis.place(storm.start)) - 0.5, int(axis.place(storm.end)) + 1.5
        drawn.append(rectangle("storm", left, right, 0, HEIGHT, f"Storm: {words.span_text(storm)}"))
    # The tallest bar stops short of the top, to leave room for the minimum heights below.
    per_event = 0.76 * HEIGHT / timeline.peak
    for bar, counts in sorted(timeline.bars.items()):
        bottom, began = 0.0, format_time(axis.start + bar * axis.step)
        for kind in filter(counts.get, HOST_KINDS):
            # A minimum height keeps one host error visible beside a thousand migrations.
            top = bottom + max(counts[kind] * per_event, 0.06 * HEIGHT)
            tooltip = f"{words.count_of(counts[kind], kind)} from {began}"
            drawn.append(rectangle(kind, bar + 0.1, bar + 0.9, bottom, top, tooltip))
            bottom = top
    return drawn
