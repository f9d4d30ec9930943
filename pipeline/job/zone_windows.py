"""Beam windows over each zone's events, in entry time."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import apache_beam as beam
from apache_beam.transforms import trigger, window

from pipeline.core.config.schema import Timing
from pipeline.core.track.windows import Tally, ZoneWindow, add_up, count_per_zone
from pipeline.job.batches import Batch

REFRESH_SECONDS = 2

Key = tuple[str, int]  # the zone, and the window's start in seconds


class CountPerZone(beam.PTransform):
    """Batches of the tracker's outputs in; each window's count so far out."""

    def __init__(self, timing: Timing) -> None:
        super().__init__()
        self._timing = timing

    def expand(self, tracked: beam.PCollection) -> beam.PCollection:
        timing = self._timing
        # The watermark follows publish time, so it cannot say when a window of entry time is complete.
        # A row is revised soon after each new entry, however late. A batch runner has no processing time.
        revise = trigger.Repeatedly(trigger.AfterProcessingTime(REFRESH_SECONDS))
        windows = beam.WindowInto(
            window.FixedWindows(timing.window.total_seconds()),
            trigger=trigger.DefaultTrigger() if tracked.is_bounded else revise,
            accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
            allowed_lateness=(timing.late_limit + timing.window).total_seconds(),
        )
        return (
            tracked
            | "Tally" >> beam.ParDo(_Tally(timing.window)).with_output_types(tuple[Key, Tally])
            | "Window" >> windows
            | "Add up" >> beam.CombinePerKey(add_up)
            | "Make rows" >> beam.FlatMap(_total, timing.window)
            | "Leave windows" >> beam.WindowInto(window.GlobalWindows())
        )


class _Tally(beam.DoFn):
    def __init__(self, length: timedelta) -> None:
        self._length = length

    def process(self, batch: Batch) -> Iterator[Any]:
        for part in count_per_zone(batch, self._length):
            seconds = int(part.start.timestamp())
            yield window.TimestampedValue(((part.zone, seconds), (part.counts, part.vms)), seconds)


def _total(total: tuple[Key, Any], length: timedelta) -> Iterator[Any]:
    (zone, seconds), (counts, vms) = total
    if counts:
        start = datetime.fromtimestamp(seconds, UTC)
        yield [ZoneWindow(zone, start, start + length, counts, vms)]
