"""Runs the graph on Pub/Sub: on Dataflow, or on this machine for testing."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)
from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient
from apache_beam.runners.runner import PipelineState

from pipeline.core.errors import InputError
from pipeline.core.model.fleet import Fleet
from pipeline.core.text import excerpt
from pipeline.job.clock import JobClock
from pipeline.job.graph import Job, build
from pipeline.job.local_runner import local_runner
from pipeline.job.per_process import PerProcess
from pipeline.job.sinks import WriteDataset, WriteFolder
from pipeline.notify.secrets import check_secrets
from pipeline.notify.sender import Sender
from pipeline.sources.config import Settings, SettingsWatcher
from pipeline.sources.google_api import Need, call_errors, credentials, explain
from pipeline.tables.destination import Destination

_SETUP_FILE = Path(__file__).parents[2] / "setup.py"
UPDATE_POLL_SECONDS, _UPDATE_POLLS = 10, 180
_UPDATABLE = ("JOB_STATE_RUNNING", "JOB_STATE_DRAINING")


def read_options(flags: Sequence[str]) -> PipelineOptions:
    """Beam's own flags. It would only warn of a misspelt one, and carry on without it."""

    def refuse(cause: str) -> NoReturn:
        raise InputError(cause)

    def check(parser: Any) -> None:
        parser.error = refuse
        known, unknown = parser.parse_known_args(flags)
        # A Flex Template's launcher adds flags of its own.
        if unknown and not known.template_location:
            refuse(f"no such option: {unknown[0].partition('=')[0]}")

    options = PipelineOptions(list(flags), streaming=True)
    options.get_all_options(add_extra_args_fn=check)
    if runner_name(options) not in ("direct", "dataflow"):
        refuse("--runner must be DirectRunner or DataflowRunner")
    return options


def runner_name(options: PipelineOptions) -> str:
    return str(options.view_as(StandardOptions).runner or "direct").lower().removesuffix("runner")


def streaming_pipeline(
    subscription: str,
    out: Destination,
    fleet: PerProcess[Fleet],
    settings: Settings,
    options: PipelineOptions,
) -> beam.Pipeline:
    if runner_name(options) == "dataflow":
        _check_bucket(options)
        _ship_code(options)
        _check_credentials(options)
        # One process for each worker, since cached state and unfinished sends are kept in the process.
        options.view_as(DebugOptions).add_experiment("no_use_multiple_sdk_containers")
    try:
        pipeline = beam.Pipeline(local_runner() if runner_name(options) == "direct" else None, options)
    except ValueError as error:
        raise InputError(" ".join(str(error).split())) from error
    sinks: dict[str, beam.PTransform] = {}
    if out.folder:
        sinks["Write folder"] = WriteFolder(out.folder)
    if out.dataset:
        sinks["Write dataset"] = WriteDataset(*out.dataset)
    # With no timestamp attribute, publish time drives the watermark. An entry's own time may be far behind.
    source = beam.io.ReadFromPubSub(subscription=subscription)
    watcher = PerProcess(SettingsWatcher, settings, reload=True, check=_check_secrets)
    build(
        pipeline,
        Job(source, sinks, settings.config.rules, fleet, watcher, PerProcess(_sender, watcher), JobClock()),
    )
    return pipeline


def _check_secrets(settings: Settings) -> None:
    check_secrets(settings.config)


def _sender(watcher: PerProcess[SettingsWatcher]) -> Sender:
    return Sender(watcher.get())


def submit(pipeline: beam.Pipeline) -> str:
    """Hands the job to Dataflow and waits only for an update, which can still be refused."""
    try:
        _check_job_to_update(pipeline.options)
        result = pipeline.run()
    except call_errors() as error:
        need = Need(
            "dataflow", "roles/dataflow.developer", pipeline.options.view_as(GoogleCloudOptions).project
        )
        raise InputError(f"Dataflow did not take the job: {explain(error, need)}") from error
    except ValueError as error:
        raise InputError(f"Dataflow did not take the job: {excerpt(error)}") from error
    if (
        pipeline.options.view_as(TestOptions).dry_run
        or pipeline.options.view_as(GoogleCloudOptions).template_location
    ):
        return "The job was built, and not submitted."
    if pipeline.options.view_as(GoogleCloudOptions).update:
        return _await_update(result)
    return f"Submitted the Dataflow job {result.job_id()}."


def _await_update(result: Any) -> str:
    """Dataflow checks compatibility after it has taken the job. If that fails, the old job goes on."""
    job, state = result.job_id(), None
    for _ in range(_UPDATE_POLLS):
        with suppress(*call_errors()):
            state = result.state
        if state == PipelineState.RUNNING:
            return f"Updated: the Dataflow job {job} is running."
        if PipelineState.is_terminal(state):
            raise InputError(
                f"the update failed, and the old job goes on: see the log of the Dataflow job {job}"
            )
        time.sleep(UPDATE_POLL_SECONDS)
    raise InputError(f"the update has not been seen to succeed: see the Dataflow job {job}")


def _check_bucket(options: PipelineOptions) -> None:
    """Without a valid --temp_location, Beam would create a bucket of its own, even in a dry run."""
    cloud = options.view_as(GoogleCloudOptions)
    if not re.match(
        r"gs://[a-z0-9][-_a-z0-9.]+[a-z0-9]/.", cloud.temp_location or cloud.staging_location or ""
    ):
        raise InputError("Dataflow needs --temp_location=gs://BUCKET/FOLDER")


def _check_credentials(options: PipelineOptions) -> None:
    """Without them Beam would retry for minutes. An update calls Dataflow even in a dry run."""
    cloud = options.view_as(GoogleCloudOptions)
    if not cloud.no_auth and (cloud.update or not options.view_as(TestOptions).dry_run):
        credentials(None)


def _check_job_to_update(options: PipelineOptions) -> None:
    """If no such job runs, Beam lists the project's jobs again and again, for ever."""
    cloud = options.view_as(GoogleCloudOptions)
    if not cloud.update:
        return
    # Beam's own client, so that its flags for credentials and the endpoint apply here too.
    jobs = DataflowApplicationClient(options)._jobs_client.list_jobs(
        {"project_id": cloud.project, "location": cloud.region, "filter": "ACTIVE"}, timeout=60
    )
    if not any(job.name == cloud.job_name and job.current_state.name in _UPDATABLE for job in jobs):
        raise InputError(f"--update: no job named {cloud.job_name} is running in {cloud.region}")


def _ship_code(options: PipelineOptions) -> None:
    """Workers get hostwatch from an image, or else as a package built from this checkout."""
    setup, worker = options.view_as(SetupOptions), options.view_as(WorkerOptions)
    if worker.sdk_container_image or worker.worker_harness_container_image:
        return
    # The image knows its own name, since a Flex Template's launcher may not pass it on.
    worker.sdk_container_image = os.environ.get("HOSTWATCH_IMAGE") or None
    if worker.sdk_container_image or setup.setup_file or setup.extra_packages:
        return
    if not _SETUP_FILE.exists():
        raise InputError(
            "Dataflow's workers need hostwatch: pass --sdk_container_image, or launch from a checkout"
        )
    if not find_spec("setuptools"):
        raise InputError("Beam needs setuptools to package this checkout: pip install setuptools")
    setup.setup_file = str(_SETUP_FILE)
