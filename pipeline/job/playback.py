"""Plays timed entries through the streaming graph, on a TestStream, so that a night takes seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream
from apache_beam.utils.timestamp import Timestamp

from pipeline.core.model.fleet import Fleet
from pipeline.core.model.messages import Delivery
from pipeline.job.clock import JobClock, as_datetime
from pipeline.job.graph import Job, build
from pipeline.job.local_runner import local_runner
from pipeline.job.per_process import PerProcess
from pipeline.job.sinks import WriteFolder
from pipeline.notify.sender import DryRun
from pipeline.sources.config import Settings, SettingsWatcher
from pipeline.tables import folder

Arrivals = Sequence[tuple[datetime, bytes]]  # in order of time

_MOMENT = timedelta(milliseconds=1)  # the stream ends just after `until`, so that timers set for it fire


@dataclass
class StreamClock(JobClock):
    """Follows the TestStream until it ends. The watermark then runs ahead, as it does in a drain."""

    end: datetime
    has_timers = False

    def now(self, element_time: Timestamp) -> datetime:
        return min(as_datetime(element_time), self.end)


def play(arrivals: Arrivals, until: datetime, fleet: Fleet, settings: Settings, out: Path) -> None:
    """Writes the tables to `out`, and sends nothing. It ends in a drain."""
    folder.prepare(out)
    job = Job(
        source=_stream(arrivals, until),
        sinks={"Write folder": WriteFolder(out)},
        rules=settings.config.rules,
        fleet=PerProcess.here(fleet),
        settings=PerProcess.here(SettingsWatcher(settings, reload=False)),
        sender=PerProcess.here(DryRun()),
        clock=StreamClock(until + 2 * _MOMENT),
        success=Delivery.DRY_RUN,
    )
    run(job)


def run(job: Job) -> None:
    pipeline = beam.Pipeline(local_runner(), PipelineOptions([], streaming=True))
    build(pipeline, job)
    pipeline.run().wait_until_finish()


def _stream(arrivals: Arrivals, until: datetime) -> TestStream:
    stream, stamp = TestStream(), Timestamp.from_utc_datetime
    refreshed = arrivals[0][0]
    for time, together in groupby(arrivals, itemgetter(0)):
        # Zone windows give their rows by processing time. Once an hour is enough, and much quicker.
        if time - refreshed > timedelta(hours=1):
            stream.advance_processing_time(10)
            refreshed = time
        stream.advance_watermark_to(stamp(time).predecessor())
        stream.add_elements([beam.window.TimestampedValue(data, stamp(time)) for _, data in together])
    # When the watermark jumps, this runner lets a later step's timers overtake an earlier step's. So the
    # two minutes after the last entry, in which a backlog is let go, pass in small steps.
    for seconds in range(5, 120, 10):
        if (time := arrivals[-1][0] + timedelta(seconds=seconds)) < until:
            stream.advance_watermark_to(stamp(time))
    stream.advance_processing_time(10).advance_watermark_to(stamp(until + _MOMENT))
    return stream.advance_processing_time(10).advance_watermark_to_infinity()
