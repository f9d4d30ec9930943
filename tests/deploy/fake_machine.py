"""Stands in for gcloud, and for the programs that would change the VM. It is run under each one's name.

What exists, what is to fail and what was called are files in $FAKE.
"""

import os
import subprocess
import sys
from pathlib import Path

FAKE = Path(os.environ["FAKE"])
program, *args = sys.argv[1:]
line = " ".join([program, *args])
flags = dict(each[2:].split("=", 1) for each in args if each.startswith("--") and "=" in each)
with (FAKE / "calls").open("a") as calls:
    print(line, file=calls)

# Each line of this file fails one call that holds its words.
failures = (FAKE / "failures").read_text().splitlines()
if failure := next((each for each in failures if each in line), None):
    failures.remove(failure)
    (FAKE / "failures").write_text("\n".join(failures))
    sys.exit(f"{program}: failed")


def create(name, text):
    with (FAKE / name).open("x") as file:  # as in Google Cloud, a second one is an error
        file.write(text)


def show(name):
    if (FAKE / name).exists():
        print((FAKE / name).read_text())


match [program, *args]:
    case ["gcloud", "iam", "service-accounts", "list", *_]:
        show("account")
    case ["gcloud", "iam", "service-accounts", "create", name, *_]:
        create("account", f"{name}@{flags['project']}.iam.gserviceaccount.com")
    case ["gcloud", "compute", "instances", "list", *_]:
        show("vm")
    case ["gcloud", "compute", "instances", "create", *_]:
        create("vm", f"{flags['zone']}\tRUNNING\t{flags['service-account']}")
    case ["gcloud", "compute", "ssh", *_]:
        sys.exit(subprocess.call(["bash", "-c", flags["command"]]))
    case ["sudo", *command]:
        sys.exit(subprocess.call(command))
    case ["id", "-u"]:
        print(0)
    case ["id", _]:
        sys.exit(not (FAKE / "user").exists())
    case ["useradd", *_]:
        create("user", "")
    case ["python3", "-m", "venv", folder]:
        Path(folder, "bin").mkdir()
        Path(folder, "bin/pip").symlink_to(FAKE / "bin/pip")
    case ["pip", "install", *_, clone]:
        sent = {each.name for each in Path(clone).iterdir()}
        sys.exit(not sent >= {"pyproject.toml", "setup.py", "README.md", "pipeline", "templates"})
    case ["systemctl", "show", *_]:
        print(os.getpid() if (FAKE / "crashing").exists() else 4242)
