"""Renders the Helm chart, and runs a pod's container from what it renders."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.emulator import wait_until
from tests.support.needs import ROOT, missing

CHART = ROOT / "deploy/helm/hostwatch"
EVERY_OPTION = yaml.safe_load(Path(__file__).with_name("every_option.yaml").read_text())
MINIMAL = {"image": "hostwatch:1", "projects": ["shop-prod"]}


def installed(package, program):
    path = ROOT / ".tools" / package / "bin" / program
    return str(path) if path.exists() else missing(f"{program} is not installed: run .ci/install {package}")


def on_path(program, package):
    return shutil.which(program) or missing(f"needs {program}: apt-get install {package}")


def helm(*arguments, values):
    command = [installed("helm", "helm"), *arguments, CHART, "--values=-"]
    # With no kubeconfig, Helm cannot reach a developer's own cluster.
    env = os.environ | {"KUBECONFIG": os.devnull}
    return subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True, env=env)


def render(values, release="hostwatch", namespace="ops"):
    """The objects, by kind and name."""
    done = helm("template", release, f"--namespace={namespace}", values=values)
    assert done.returncode == 0, done.stderr
    return {
        f"{each['kind']}/{each['metadata']['name']}": each for each in yaml.safe_load_all(done.stdout) if each
    }


class Pod:
    """Does a kubelet's part with bubblewrap: the pod's user, volumes and environment, on a read-only root.

    This machine's files stand in for the image. `env` points Google's clients at loopback servers.
    """

    def __init__(self, objects, workload, folder, env, secrets=None):
        self.spec = objects[workload]["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self.folder, self._log = folder, folder / "pod.log"
        self.env = os.environ | env | {"HOME": "/tmp", "TMPDIR": "/tmp"}
        self.env["PATH"] = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        self.env |= {each["name"]: each["value"] for each in self.container["env"]}
        for source in self.container.get("envFrom", []):
            self.env |= secrets[source["secretRef"]["name"]]
        for volume in self.spec["volumes"]:
            (folder / volume["name"]).mkdir(exist_ok=True)
            if "configMap" in volume:
                for name, text in objects[f"ConfigMap/{volume['configMap']['name']}"]["data"].items():
                    (folder / volume["name"] / name).write_text(text)

    def _inside(self, command):
        security, mounts = self.spec["securityContext"], self.container["volumeMounts"]
        words = [on_path("bwrap", "bubblewrap"), "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"]
        words += ["--uid", str(security["runAsUser"]), "--gid", str(security["runAsGroup"])]
        for path in ("/bin", "/etc", "/lib", "/lib64", "/proc", "/sys", "/usr"):
            words += ["--ro-bind-try", path, path]
        for mount in mounts:
            words += ["--ro-bind" if mount.get("readOnly") else "--bind", self.folder / mount["name"]]
            words.append(mount["mountPath"])
        for path in (sys.base_prefix, sys.prefix, ROOT, *filter(None, sys.path)):
            words += ["--ro-bind-try", path, path]
        words += ["--bind", self.env["OFF_LOOPBACK_LOG"], self.env["OFF_LOOPBACK_LOG"], "--dev", "/dev"]
        if self.container["securityContext"]["readOnlyRootFilesystem"]:
            words += ["--remount-ro", "/"]
        return [*words, "--chdir", "/", *command]

    def _expand(self, argument):
        """As Kubernetes does: $(NAME) is a variable if that exists, and $$ is one $."""
        return re.sub(
            r"\$\$|\$\((\w+)\)", lambda found: self.env.get(found[1], found[0]) if found[1] else "$", argument
        )

    def exec(self, *command):
        return subprocess.run(self._inside(command), capture_output=True, text=True, env=self.env, timeout=90)

    @contextlib.contextmanager
    def running(self, until):
        # A pod has a network of its own. This one shares the machine's, so it listens on loopback alone.
        arguments = [
            self._expand(each).replace("=0.0.0.0:", "=127.0.0.1:") for each in self.container["args"]
        ]
        command = self._inside([*self.container["command"], *arguments])
        with (
            self._log.open("w") as log,
            subprocess.Popen(command, stdout=log, stderr=log, env=self.env) as pod,
        ):
            self._process = pod
            try:
                self.wait_for(lambda: until in self.log)
                yield self
            finally:
                pod.kill()
        assert "Traceback" not in self.log, self.log

    def wait_for(self, condition):
        def check():
            assert self._process.poll() is None, self.log
            return condition()

        return wait_until(check)

    @property
    def log(self):
        return self._log.read_text()
