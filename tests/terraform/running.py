"""Runs the real Terraform and google provider on a copy of terraform/, with no network."""

import os
import re
import shutil
import subprocess

from tests.support.needs import ROOT

TOOLS = ROOT / ".tools" / "terraform"
LOCAL_FILES = shutil.ignore_patterns(
    ".terraform*", "*.tfstate*", "terraform.tfvars", "*.auto.tfvars*", "backend.tf"
)


def without_google_beta(source):
    """google-beta is not on conda-forge, so terraform_data takes the job's arguments in its place."""
    source, providers = re.subn(r"(?s)    google-beta = \{.*?\}\n", "", source)
    source, jobs = re.subn(
        r'(?s)"google_dataflow_flex_template_job" ("\w+") \{\n +provider += google-beta\n(.*?)\n\}',
        r'"terraform_data" \1 {\ninput = {\n\2\n}\n}',
        source,
    )
    source, ignored = re.subn(r"(?s)  lifecycle \{\n +ignore_changes = \[max_workers\]\n  \}\n", "", source)
    assert (providers, jobs, ignored) == (1, 1, 1)
    return source


class Terraform:
    def __init__(self, folder):
        self.root = folder / "terraform"
        shutil.copytree(ROOT / "terraform", self.root, ignore=LOCAL_FILES)
        shutil.copytree(ROOT / "pipeline/tables", folder / "pipeline/tables")
        # With no `direct` block, Terraform cannot download a provider.
        mirror = folder / "mirror.tfrc"
        mirror.write_text(f'provider_installation {{\nfilesystem_mirror {{ path = "{TOOLS}/plugins" }}\n}}\n')
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
        self.env |= {"TF_CLI_CONFIG_FILE": str(mirror), "CHECKPOINT_DISABLE": "1", "HOME": str(folder)}

    def __call__(self, command, *args):
        done = subprocess.run(
            [TOOLS / "bin/terraform", command, "-no-color", *args],
            cwd=self.root,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def passed_runs(self, name):
        output = self("test", "-var-file=example.tfvars", f"-filter=tests/{name}.tftest.hcl")
        return int(re.search(r"Success! (\d+) passed, 0 failed", output)[1])
