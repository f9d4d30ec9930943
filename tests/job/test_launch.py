"""Building the job for Dataflow: from the command, through the Flex Template's launcher, and as an update."""

import json
import shutil
import subprocess
import sys

import pytest
from apache_beam.options.pipeline_options import SetupOptions, WorkerOptions
from werkzeug import Response

from pipeline.core.errors import InputError
from pipeline.job import streaming
from pipeline.job.per_process import PerProcess
from pipeline.sources.config import Settings
from pipeline.sources.fleet.inventory import Inventory
from pipeline.tables.destination import DatasetId, Destination
from tests.support.command import hostwatch, refusal
from tests.support.needs import ROOT

SUBSCRIPTION = "projects/shop-ops/subscriptions/entries"
RUN = ["run", "--subscription", SUBSCRIPTION]
DATAFLOW = [
    "--runner=DataflowRunner",
    "--project=shop-ops",
    "--region=us-central1",
    "--temp_location=gs://shop-ops/temp",
    "--job_name=hostwatch",
    "--dry_run=true",
]
IMAGE = "--sdk_container_image=images/hostwatch:1"
BUILT = "The job was built, and not submitted."


def built(*flags):
    dataset = Destination(dataset=DatasetId("shop-ops", "hostwatch"))
    options = streaming.read_options(flags)
    return streaming.streaming_pipeline(
        SUBSCRIPTION, dataset, PerProcess.here(Inventory()), Settings(), options
    )


def test_the_dataflow_job_builds_without_credentials():
    done = hostwatch(*RUN, "--dataset", "shop-ops.hostwatch", *DATAFLOW, IMAGE)
    assert (done.returncode, done.stdout) == (0, f"{BUILT}\n"), done.stderr


def test_the_launcher_builds_the_job_though_it_is_passed_no_image(tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTWATCH_IMAGE", "images/hostwatch:1")
    launcher = shutil.copy(ROOT / "pipeline/job/launcher.py", tmp_path)
    parameters = [f"--subscription={SUBSCRIPTION}", "--dataset=shop-ops:hostwatch", "--watch=shop-a,shop-b"]
    its_own = ["--template_location=gs://shop-ops/job", "--some_launcher_flag=1"]
    command = [sys.executable, launcher, *parameters, *its_own, *DATAFLOW]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert (done.returncode, done.stdout) == (0, f"{BUILT}\n"), done.stderr


@pytest.mark.parametrize(
    ("own_name", "flags", "image", "setup_file"),
    [
        ("images/own:2", [], "images/own:2", None),
        ("images/own:2", [IMAGE], "images/hostwatch:1", None),
        ("images/own:2", ["--worker_harness_container_image=images/old:3"], "images/old:3", None),
        ("", [], None, str(ROOT / "setup.py")),
    ],
)
def test_workers_get_the_given_image_or_this_one_or_the_checkout(
    monkeypatch, own_name, flags, image, setup_file
):
    monkeypatch.setenv("HOSTWATCH_IMAGE", own_name)
    options = built(*DATAFLOW, *flags).options
    assert options.view_as(WorkerOptions).sdk_container_image == image
    assert options.view_as(SetupOptions).setup_file == setup_file


def test_each_worker_runs_one_process():
    experiments = built(*DATAFLOW, IMAGE).options.get_all_options()["experiments"]
    assert "no_use_multiple_sdk_containers" in experiments


def test_a_checkout_cannot_be_packaged_without_setuptools(monkeypatch):
    monkeypatch.setitem(sys.modules, "setuptools", None)
    with pytest.raises(InputError, match="pip install setuptools"):
        built(*DATAFLOW)


@pytest.fixture
def update(httpserver):
    def submit(*jobs, status=200):
        listed = [{"id": "1", "name": name, "currentState": f"JOB_STATE_{state}"} for name, state in jobs]
        httpserver.expect_request("/v1b3/projects/shop-ops/locations/us-central1/jobs").respond_with_json(
            {"jobs": listed}, status
        )
        endpoint = f"--dataflow_endpoint=http://localhost:{httpserver.port}"
        return streaming.submit(built(*DATAFLOW, IMAGE, "--update", "--no_auth", endpoint))

    return submit


def test_an_update_finds_the_running_job(update):
    assert update(("other", "RUNNING"), ("hostwatch", "RUNNING")) == BUILT


@pytest.mark.parametrize("outcome", ["RUNNING", "FAILED"])
def test_an_update_is_waited_for_since_dataflow_can_refuse_it_after_taking_it(
    httpserver, monkeypatch, outcome
):
    url, jobs = f"http://localhost:{httpserver.port}", "/v1b3/projects/shop-ops/locations/us-central1/jobs"
    states = iter(["PENDING", "PENDING", outcome])

    def job(id, state):
        return {"id": id, "name": "hostwatch", "currentState": f"JOB_STATE_{state}"}

    httpserver.expect_request(jobs, "GET").respond_with_json({"jobs": [job("old", "RUNNING")]})
    httpserver.expect_request(jobs, "POST").respond_with_json(job("new", "PENDING"))
    httpserver.expect_request(f"{jobs}/new").respond_with_handler(
        lambda _: Response(json.dumps(job("new", next(states, outcome))), content_type="application/json")
    )
    # Staging needs a bucket, and is Beam's own business.
    monkeypatch.setattr(streaming.DataflowApplicationClient, "stage_file_with_retry", lambda *_, **__: None)
    monkeypatch.setattr(streaming, "UPDATE_POLL_SECONDS", 0)
    pipeline = built(*DATAFLOW[:-1], IMAGE, "--update", "--no_auth", f"--dataflow_endpoint={url}")
    if outcome == "RUNNING":
        assert streaming.submit(pipeline) == "Updated: the Dataflow job new is running."
    else:
        with pytest.raises(InputError, match="the update failed, and the old job goes on"):
            streaming.submit(pipeline)
    [created] = (request.json for request, _ in httpserver.log if request.method == "POST")
    assert created["replaceJobId"] == "old"


def test_an_update_with_no_running_job_is_refused_after_one_listing(update, httpserver):
    with pytest.raises(InputError, match="no job named hostwatch is running in us-central1"):
        update(("other", "RUNNING"), ("hostwatch", "PENDING"))
    assert len(httpserver.log) == 1


def test_an_update_that_may_not_list_jobs_says_so(update):
    with pytest.raises(InputError, match="Dataflow did not take the job: permission denied"):
        update(status=403)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([DATAFLOW[0], *DATAFLOW[2:], IMAGE], "Missing required option: project"),
        ([*DATAFLOW[:-1], IMAGE], "gcloud auth application-default login"),
        ([*DATAFLOW, IMAGE, "--update"], "gcloud auth application-default login"),
        ([*DATAFLOW, "--temp_location=/tmp", IMAGE], "--temp_location=gs://BUCKET/FOLDER"),
        (["--regoin=us"], "no such option: --regoin"),
        (["--num_workers=many"], "--num_workers"),
        (["--runner=PrismRunner"], "--runner must be"),
    ],
)
def test_bad_beam_flags_are_refused(flags, cause):
    with pytest.raises(InputError, match=cause):
        built(*flags)


def test_dataflow_cannot_write_to_a_folder():
    assert "cannot write to --out" in refusal(*RUN, "--out", "x", *DATAFLOW)
