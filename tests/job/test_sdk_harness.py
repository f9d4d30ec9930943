"""The real graph on Beam's SDK harness, in two worker processes that talk gRPC to the runner, as on Dataflow.

This runner is batch only. No timer fires until the input has ended, so its messages differ from a live job's.
"""

import json
import os
from datetime import datetime, timedelta

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from pipeline.core.model.messages import Delivery
from pipeline.job.graph import Job, build
from pipeline.job.per_process import PerProcess
from pipeline.job.playback import StreamClock
from pipeline.job.sinks import WriteFolder
from pipeline.notify.sender import DryRun
from pipeline.simulation import night
from pipeline.sources.config import SettingsWatcher
from pipeline.sources.fleet.inventory import read_inventory
from pipeline.tables import folder
from tests.support.command import tables_in, write_json
from tests.support.timeline import T, as_bytes, replay, seconds, settings_of


def open_fleet(path):
    (path.parent / f"worker-{os.getpid()}").touch()
    return read_inventory([str(path)])


def test_the_demos_night_gives_replays_events_incidents_and_zone_windows(tmp_path):
    entries, resources = list(night.entries(T)), night.inventory()
    end = datetime.fromisoformat(entries[-1]["timestamp"]) + timedelta(seconds=1)
    settings, out = settings_of(night.CONFIG), tmp_path / "out"
    folder.prepare(out)

    def published(data):
        time = datetime.fromisoformat(json.loads(data)["timestamp"])
        return beam.window.TimestampedValue(data, time.timestamp())

    job = Job(
        source=beam.Create(map(as_bytes, entries)) | beam.Map(published),
        sinks={"Write folder": WriteFolder(out)},
        rules=settings.config.rules,
        fleet=PerProcess(open_fleet, write_json(tmp_path / "fleet.json", resources)),
        settings=PerProcess(SettingsWatcher, settings, reload=False),
        sender=PerProcess(DryRun),
        clock=StreamClock(end),
        success=Delivery.DRY_RUN,
    )
    options = PipelineOptions([], direct_running_mode="multi_processing", direct_num_workers=2)
    with beam.Pipeline(FnApiRunner(), options) as pipeline:
        build(pipeline, job)

    assert len({each.name for each in tmp_path.glob("worker-*")} - {f"worker-{os.getpid()}"}) == 2
    harness = tables_in(out).checked()
    replayed = replay(entries, resources, until=seconds(end.isoformat()), config=night.CONFIG)

    def events(played):
        return sorted(played.tables["events"], key=lambda row: row["event_id"])

    def incidents(played):
        return [row | {"revision": None, "updated_at": None} for row in played.incidents]

    assert events(harness) == events(replayed) != []
    assert incidents(harness) == incidents(replayed) != []
    assert harness.windows == replayed.windows != []
    assert harness.messages(state="firing")
