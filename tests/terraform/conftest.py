import shutil
from pathlib import Path

import pytest

from tests.support.needs import missing
from tests.terraform.running import TOOLS, Terraform, without_google_beta


@pytest.fixture(scope="session")
def terraform(tmp_path_factory):
    if not (TOOLS / "bin/terraform").exists():
        missing("Terraform is not installed: run .ci/install terraform")
    terraform = Terraform(tmp_path_factory.mktemp("roots"))
    job = terraform.root / "job/main.tf"
    job.write_text(without_google_beta(job.read_text()))
    for test in [*Path(__file__).parent.glob("*.tftest.hcl"), Path(__file__).with_name("tables_v1.json")]:
        shutil.copy(test, terraform.root / "tests")
    terraform("init", "-backend=false", "-input=false")
    return terraform
