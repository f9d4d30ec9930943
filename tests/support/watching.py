"""The installed `hostwatch watch`, beside loopback Logging, Compute and Slack."""

import contextlib
import os
import subprocess
import uuid
from datetime import UTC, datetime, timedelta

from pipeline.simulation import entries as simulated
from pipeline.simulation.publisher import Topic
from tests.support.command import command_line, hostwatch, tables_in
from tests.support.compute_server import ComputeServer
from tests.support.emulator import wait_until
from tests.support.instances import PROJECT
from tests.support.logging_server import LoggingServer
from tests.support.paging_servers import PagerDutyServer
from tests.support.questions import ask_json
from tests.support.slack_server import SlackServer
from tests.support.stream_closer import closing_dead_streams
from tests.support.timeline import real, vm


def ago(seconds):
    return datetime.now(UTC) - timedelta(seconds=seconds)


def logged(seconds_ago, verb, who="web-1"):
    return real(simulated.entry(verb, vm(who) if isinstance(who, str) else who, ago(seconds_ago)))


class Watching(contextlib.ExitStack):
    def __init__(self, folder, fleet=()):
        super().__init__()
        self.folder, self.out, self._log = folder, folder / "out", folder / "watch.log"
        self.logs = self.enter_context(LoggingServer(projects=[PROJECT]))
        self.compute = self.enter_context(ComputeServer(fleet))
        self.slack = self.enter_context(SlackServer())
        self.env = self.logs.env | self.compute.env | {"SLACK_TOKEN": self.slack.token}
        self.source = ["--project", PROJECT, "--every", "1s"]
        self.configure()

    def configure(self, more="", receivers=""):
        bot = f'{{slack: {{token: "env:SLACK_TOKEN", channel: "#ops", api_url: "{self.slack.api_url}"}}}}'
        (self.folder / "next.yaml").write_text(f"receivers: {{bot: {bot}, {receivers}}}\n{more}")
        (self.folder / "next.yaml").replace(self.folder / "config.yaml")

    def add_pager(self, more="", name="pager", fields=""):
        """With no routes, it gets what is critical."""
        if not hasattr(self, "pager"):
            self.pager = self.enter_context(PagerDutyServer())
            self.env["PD_KEY"] = self.pager.routing_key
        section = f'pagerduty: {{routing_key: "env:PD_KEY", api_url: "{self.pager.api_url}"}}'
        self.configure(more, receivers=f"{name}: {{{section}, {fields}}}")
        return self.pager

    @property
    def status(self):
        return ask_json("status", "--from", self.out)

    def subscribe(self):
        """Makes a subscription on the emulator its source, and gives the topic."""
        path = f"projects/shop-ops/topics/t{uuid.uuid4().hex}"
        topic, subscription = Topic(path), path.replace("/topics/", "/subscriptions/")
        topic.create(subscription)
        self.source = ["--subscription", subscription]
        self.env["PUBSUB_EMULATOR_HOST"] = self.enter_context(
            closing_dead_streams(os.environ["PUBSUB_EMULATOR_HOST"])
        )
        return topic

    def arguments(self, *flags):
        return ["watch", *self.source, "--out", self.out, "--config", self.folder / "config.yaml", *flags]

    def once(self, *flags, status=0):
        done = hostwatch(*self.arguments("--once", *flags), env=self.env)
        assert done.returncode == status, done.stderr
        return done.stderr

    @contextlib.contextmanager
    def running(self, *flags, until="Watching", largest_file=None, cwd=None):
        """It is killed with SIGKILL when the block ends."""
        command = command_line(self.arguments(*flags), largest_file)
        with (
            self._log.open("w") as log,
            subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.env, cwd=cwd) as process,
        ):
            self.process = process
            try:
                self.wait_for(lambda: until in self.log)
                yield self
            finally:
                process.kill()
        assert "Traceback" not in self.log, self.log

    def wait_for(self, condition, seconds=20):
        def check():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_until(check, seconds)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def played(self):
        return tables_in(self.out)

    def titles(self, **wanted):
        return [row["title"] for row in self.played.messages(**wanted)]
