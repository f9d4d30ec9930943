"""deploy/small-vm.sh and, through its ssh command, deploy/install.sh, with fakes of the programs they run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import ROOT

FAKED = "gcloud sudo id useradd python3 pip apt-get systemctl systemd-run journalctl"
ACCOUNT = "hostwatch@shop-ops.iam.gserviceaccount.com"
SECRET = "https://hooks.slack.com/services/T0/B0/secret"


class Machine:
    def __init__(self, folder):
        self.fake, self.root, self.home = folder / "fake", folder / "vm", folder / "my files"
        (self.fake / "bin").mkdir(parents=True)
        self.home.mkdir()
        fake = Path(__file__).with_name("fake_machine.py")
        scripts = {name: f'exec "{sys.executable}" -IS "{fake}" {name} "$@"' for name in FAKED.split()}
        for name, script in (scripts | {"sleep": ""}).items():
            (self.fake / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.fake / "bin" / name).chmod(0o755)
        (self.home / "hostwatch.yaml").write_text("receivers: {}")
        (self.home / "hostwatch.env").write_text(f"export SLACK_URL={SECRET}\n", "utf-8-sig", newline="\r\n")

    def deploy(self, *args, failing=()):
        (self.fake / "failures").write_text("\n".join(failing))
        (self.fake / "calls").write_text("")
        path = f"{self.fake / 'bin'}:{os.environ['PATH']}"
        return subprocess.run(
            [ROOT / "deploy/small-vm.sh", *(args or ("shop-ops", "us-west1-b"))],
            cwd=self.home,
            env=os.environ | {"PATH": path, "FAKE": str(self.fake), "DESTDIR": str(self.root)},
            capture_output=True,
            text=True,
            timeout=120,
        )

    def calls(self, words=""):
        return [line for line in (self.fake / "calls").read_text().splitlines() if words in line]

    def installed(self, name):
        return (self.root / "etc/hostwatch" / name).read_bytes().decode()

    def releases(self):
        return list((self.root / "opt/hostwatch-releases").iterdir())


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_first_run_waits_for_the_account_the_login_and_the_roles(machine):
    slow = ["add-iam-policy-binding", "instances create", "--command=true", ".new --project"] * 2
    done = machine.deploy("shop-ops", "us-west1-b", "shop-prod", "shop-batch", failing=slow)

    assert done.returncode == 0, done.stderr
    assert {(each.split()[3], each.split()[5]) for each in machine.calls(f"serviceAccount:{ACCOUNT}")} == {
        (project, f"--role=roles/{role}.viewer")
        for project in ("shop-prod", "shop-batch")
        for role in ("logging", "compute")
    }
    assert "--scopes=cloud-platform" in machine.calls("instances create")[-1]
    flags = "HOSTWATCH_FLAGS=--project shop-prod shop-batch"
    assert machine.installed("environment") == f"SLACK_URL={SECRET}\n{flags}\n"
    assert (machine.root / "etc/hostwatch/environment").stat().st_mode & 0o777 == 0o600
    assert (machine.root / "etc/systemd/system/hostwatch.service").exists()
    assert SECRET not in "".join(machine.calls()) + done.stdout + done.stderr


def test_a_second_run_upgrades_only_if_the_checks_pass(machine):
    assert machine.deploy().returncode == 0
    [first], secrets = machine.releases(), machine.installed("environment")
    (machine.home / "hostwatch.yaml").write_text("routes: []")
    (machine.home / "hostwatch.env").unlink()

    refused = machine.deploy(failing=["hostwatch check"])
    assert (refused.returncode, machine.calls("systemctl"), machine.releases()) == (2, [], [first])
    assert machine.installed("hostwatch.yaml") == "receivers: {}"

    (machine.fake / "vm").write_text(f"us-west1-b\tTERMINATED\t{ACCOUNT}")
    assert machine.deploy().returncode == 0
    assert (machine.calls(" create "), len(machine.calls("instances start"))) == ([], 1)
    assert (machine.installed("hostwatch.yaml"), machine.installed("environment")) == ("routes: []", secrets)
    assert machine.releases() == [(machine.root / "opt/hostwatch").resolve()] != [first]


def test_a_service_that_keeps_restarting_is_no_success(machine):
    (machine.fake / "crashing").touch()
    done = machine.deploy()
    assert (done.returncode, "did not stay up" in done.stderr, "is running" in done.stdout) == (
        2,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("vm", "said"),
    [
        ("us-west1-b\tRUNNING\tweb@shop-ops.iam.gserviceaccount.com", "this script did not make"),
        (f"us-east1-c\tRUNNING\t{ACCOUNT}", "already in us-east1-c"),
    ],
)
def test_another_vm_of_that_name_is_left_alone(machine, vm, said):
    (machine.fake / "vm").write_text(vm)
    done = machine.deploy()
    assert (done.returncode, said in done.stderr, len(machine.calls())) == (2, True, 2)


def test_a_failed_listing_is_not_taken_for_an_empty_one(machine):
    assert machine.deploy(failing=["instances list"]).returncode
    assert machine.calls("create") == []


def test_retries_end(machine):
    done = machine.deploy(failing=["add-iam-policy-binding"] * 50)
    assert (done.returncode, len(machine.calls("add-iam")), machine.calls("instances create")) == (2, 18, [])


@pytest.mark.parametrize(
    "args", [("shop-ops",), ("My Project", "us-west1-b"), ("shop-ops", "us-west1-b", "a;b")]
)
def test_bad_arguments_change_nothing(machine, args):
    assert (machine.deploy(*args).returncode, machine.calls()) == (2, [])
