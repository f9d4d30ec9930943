"""terraform/deploy and terraform/verify, with stand-ins for the commands that would reach Google or wait."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.needs import ROOT
from tests.terraform.running import TOOLS

STAND_IN = """#!/usr/bin/env bash
call="$(basename "$0") $*"
[[ $call == "$FAILING"* ]] && exit 1
case $call in
  *"output -json job") echo '{"region": "us-east1"}' ;;
  *"output -raw image") printf images/hostwatch ;;
  *"output -raw config") printf gs://bucket/hostwatch.yaml ;;
  *"output -raw build_flags") printf -- '--project=p --region=us-east1' ;;
  *"output -raw sinks") printf 'projects/shop projects/shop-batch' ;;
  *"output -raw dataset") printf shop-ops.hostwatch ;;
  *"output -raw region") printf us-east1 ;;
  *"output -raw tables") ;;
  "gcloud dataflow jobs list"*--sort-by=~creationTime*) echo new-job ;;
  "gcloud dataflow jobs describe new-job"*) echo "$STATE" ;;
  "gcloud logging read"*'job_id="new-job"'*--project=shop-ops*)
    echo >>"$CALLS.reads"
    printf 'hostwatch sink heartbeat: %s\\n' $HEARD
    (($(wc -l <"$CALLS.reads") > 1)) || echo "hostwatch sink heartbeat: $HEARD_ONCE" ;;
  "gcloud storage ls"* | sleep*) ;;
  *) echo "$call" >>"$CALLS" ;;
esac
"""
LAUNCH = ["terraform -chdir=job init", "terraform -chdir=job apply -var-file=next.tfvars.json"]


@pytest.fixture
def deploy(tmp_path):
    for folder in ("bin", "job"):
        (tmp_path / folder).mkdir()
    for name in ("terraform", "gcloud", "sleep"):
        (tmp_path / "bin" / name).write_text(STAND_IN)
        (tmp_path / "bin" / name).chmod(0o755)
    for name in ("deploy", "verify"):
        shutil.copy(ROOT / "terraform" / name, tmp_path)
    calls = tmp_path / "calls"
    calls.touch()

    def run(
        *args,
        script="deploy",
        failing="nothing",
        heard="projects/shop projects/shop-batch",
        heard_once="",
        state="RUNNING",
    ):
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "CALLS": str(calls), "FAILING": failing}
        env |= {
            "HEARD": heard,
            "HEARD_ONCE": heard_once,
            "CHECKPOINT_DISABLE": "1",
            "STATE": f"JOB_STATE_{state}",
        }
        done = subprocess.run([tmp_path / script, *args], env=env, capture_output=True, text=True, timeout=60)
        return done, calls.read_text().splitlines()

    return run


def saved(folder):
    return json.loads((folder / "job/deploy.auto.tfvars.json").read_text())


def test_it_launches_the_image_that_it_built(deploy, tmp_path):
    done, calls = deploy()
    tag = saved(tmp_path)["tag"]
    assert done.returncode == 0
    assert done.stdout.endswith("Entries reach the job from: projects/shop projects/shop-batch\n")
    assert re.fullmatch(r"\d{8}-\d{6}", tag)
    assert calls == [
        "gcloud builds submit .. --config=template/cloudbuild.yaml"
        f" --substitutions=_IMAGE=images/hostwatch:{tag} --project=p --region=us-east1",
        *LAUNCH,
    ]


def test_a_given_tag_is_not_built_again(deploy, tmp_path):
    _, calls = deploy("v7")
    assert calls == LAUNCH
    assert saved(tmp_path) == {"job": {"region": "us-east1"}, "tag": "v7"}


def test_a_failed_build_leaves_the_job_and_its_tag_alone(deploy, tmp_path):
    deploy("v7")
    done, calls = deploy(failing="gcloud builds")
    assert (done.returncode, calls, saved(tmp_path)["tag"]) == (1, LAUNCH, "v7")


def test_a_tag_that_failed_to_launch_is_not_the_one_to_start_again(deploy, tmp_path):
    deploy("v7")
    done, _ = deploy("v8", failing="terraform -chdir=job apply")
    assert (done.returncode, saved(tmp_path)["tag"]) == (1, "v7")


def test_it_fails_and_names_a_sink_that_sent_only_an_old_heartbeat(deploy, tmp_path):
    done, _ = deploy("v7", heard="projects/shop-batch", heard_once="projects/shop")
    assert (done.returncode, saved(tmp_path)["tag"]) == (1, "v7")
    assert "nothing reached the job from: projects/shop\n" in done.stderr


def test_verify_does_not_pass_on_the_old_jobs_heartbeats_after_an_update_that_failed(deploy):
    done, _ = deploy(script="verify", state="FAILED")
    assert (done.returncode, "the job new-job has failed" in done.stderr) == (1, True)


def test_verify_does_not_pass_where_nothing_was_applied(deploy, terraform, tmp_path):
    """With the real Terraform, which does not fail when asked for a raw output of an empty state."""
    (tmp_path / "bin/terraform").unlink()
    (tmp_path / "bin/terraform").symlink_to(TOOLS / "bin/terraform")
    done, calls = deploy(script="verify")
    assert (done.returncode, done.stdout, calls) == (2, "", [])
    assert "there is no job to check" in done.stderr


@pytest.mark.parametrize(
    ("args", "failing", "advice"),
    [
        (["--help"], "nothing", "usage: terraform/deploy [TAG]"),
        (["images/hostwatch:v7"], "nothing", "usage: terraform/deploy [TAG]"),
        ([], "terraform output", "run 'terraform -chdir=terraform apply' first"),
        ([], "terraform output -raw tables", "run 'terraform -chdir=terraform apply' first"),
        ([], "gcloud storage", "gcloud storage cp hostwatch.yaml gs://bucket/hostwatch.yaml"),
    ],
)
def test_it_says_what_is_missing_before_it_does_anything(deploy, args, failing, advice):
    done, calls = deploy(*args, failing=failing)
    assert (done.returncode, calls) == (2, [])
    assert advice in done.stderr
