"""Applies 5572b31's Terraform with a mock provider, and plans today's on that state."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.support.needs import missing
from tests.terraform.running import TOOLS, Terraform

RUNS = """
mock_provider "google" {
  source = "./tests/mocks"
}
variables {
  dataflow = %s
}
run "released" {
  state_key = "deployed"
  module {
    source = "./released/terraform"
  }
}
run "today" {
  state_key = "deployed"
  command   = plan
}
"""
# With `dataflow = false` nothing ever wrote to these.
ONLY_FOR_DATAFLOW = {
    "google_artifact_registry_repository.images",
    "google_artifact_registry_repository_iam_member.builder",
    "google_artifact_registry_repository_iam_member.worker",
    "google_project_iam_member.builder",
    "google_service_account.builder",
    "google_storage_bucket.work",
    "google_storage_bucket_iam_member.builder",
    "google_storage_bucket_iam_member.worker_work",
}


@pytest.mark.parametrize("dataflow", [True, False])
def test_the_plan_destroys_nothing_that_holds_data(tmp_path, dataflow):
    if not (TOOLS / "bin/terraform").exists():
        missing("Terraform is not installed: run .ci/install terraform")
    terraform = Terraform(tmp_path)
    with tarfile.open(Path(__file__).with_name("terraform.tar.gz")) as archive:
        archive.extractall(terraform.root / "released", filter="data")
    (terraform.root / "tests/from_release.tftest.hcl").write_text(RUNS % json.dumps(dataflow))
    terraform("init", "-backend=false", "-input=false")
    output = terraform(
        "test", "-json", "-verbose", "-var-file=example.tfvars", "-filter=tests/from_release.tftest.hcl"
    )

    [plan] = (line["test_plan"] for line in map(json.loads, output.splitlines()) if "test_plan" in line)
    changes = {each["address"]: each["change"]["actions"] for each in plan["resource_changes"]}
    assert changes['google_bigquery_table.table["events"]'] in (["no-op"], ["update"])
    assert changes['google_bigquery_table.table["provider_events"]'] == ["create"]
    deleted = {address.partition("[")[0] for address, actions in changes.items() if "delete" in actions}
    assert deleted == (set() if dataflow else ONLY_FOR_DATAFLOW)
