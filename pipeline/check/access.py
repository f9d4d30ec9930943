"""`check --project` and `--subscription`: makes each of `watch`'s reads once, and says how it went."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import partial
from shlex import quote
from typing import Any, NamedTuple

from pipeline.core.config.schema import Config
from pipeline.core.errors import InputError
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.core.parse.methods import HEALTH_LOG
from pipeline.core.text import first_few, plural
from pipeline.notify.secrets import Secrets, check_secret, secret_refs
from pipeline.sources import google_api
from pipeline.sources.cloud_logging import HttpCall, log_filter, read_page, request_for
from pipeline.sources.fleet.compute_api import ComputeApi, every_item
from pipeline.sources.fleet.inventory import Inventory
from pipeline.sources.google_api import GoogleError, Need
from pipeline.tables.destination import DatasetId
from pipeline.tables.schema import TABLES, columns

_TIMEOUT = 20
_HEALTH_DAYS = 30  # as long as Logging keeps that log by default
_MAX_PROJECTS_IN_A_QUERY = 25


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    UNKNOWN = "could not be checked"


class Finding(NamedTuple):
    subject: str
    verdict: Verdict
    detail: str = ""
    fix: str = ""


class AccessCheck:
    """Each finding goes to `report` as it is made, since a read can take a minute."""

    def __init__(self, report: Callable[[Finding], None]) -> None:
        self._report = report
        self.findings: list[Finding] = []
        self._instances: list[Instance] = []
        self._groups: list[ManagedGroup] = []
        self._whole = True  # every listing passed

    @property
    def inventory(self) -> Inventory | None:
        """The VMs that were listed, unless some may be missing."""
        return Inventory(self._instances, self._groups) if self._whole and self._instances else None

    def projects(self, projects: Sequence[str], *, compute: bool) -> None:
        readable = []
        with self._checking("credentials", Need("logging", "", "")):
            google_api.credentials(google_api.endpoint("logging"))
            # One at a time, since Logging may leave a project that it denies out of a wider query.
            for project in projects:
                readable += [project] if self._logs(project) else []
                if compute:
                    self._compute(project)
        if readable:
            self._service_health(readable)

    def subscription(self, path: str, *, emulated: bool, compute: bool) -> None:
        from google.cloud import pubsub_v1

        subject = f"{path}: pulling"
        with self._checking(subject, Need("pubsub", "roles/pubsub.subscriber", path)):
            credentials = None if emulated else google_api.credentials(None)
            with pubsub_v1.SubscriberClient(credentials=credentials) as client:
                waiting = _pull_and_hand_back(client, path)
                self._add(
                    subject, Verdict.PASSED, "a message was waiting, and is still there" if waiting else ""
                )
                self._topic(client, path)
        how = (
            "once `watch` runs, `gcloud compute instances simulate-maintenance-event` on a spare VM proves it"
        )
        self._add("the log sink", Verdict.UNKNOWN, "a subscription does not show what feeds it", how)
        if compute:
            how = "`hostwatch check --project ID...` tries them; only its lines about VMs apply"
            self._add("Compute Engine", Verdict.UNKNOWN, "a subscription does not name its projects", how)

    def dataset(self, dataset: DatasetId) -> None:
        from pipeline.tables.bigquery import client

        name = ".".join(dataset)
        missing = "no such dataset or table; `terraform apply` creates them"
        need, subject = (
            Need("bigquery", "roles/bigquery.dataEditor", dataset.project, missing),
            f"{name}: writing",
        )
        with self._checking(subject, need):
            bigquery, lacking = client(dataset.project), []
            for table in TABLES:
                found = bigquery.get_table(f"{name}.{table}", retry=None, timeout=_TIMEOUT)
                # Asked about, not tried, since a test row could not be taken out again.
                wanted = ["bigquery.tables.updateData"]
                granted = bigquery.test_iam_permissions(found, wanted, retry=None, timeout=_TIMEOUT)
                if granted.get("permissions") != wanted:
                    raise google_api.explain_reply(403, {"error": {"message": f"no {wanted[0]}"}}, need)
                has = {field.name for field in found.schema}
                lacking += [f"{table}.{each['name']}" for each in columns(table) if each["name"] not in has]
            if lacking:
                cause = f"these columns are missing, so their values would be lost: {first_few(lacking)}"
                raise GoogleError(cause, fix="terraform -chdir=terraform apply")
            self._add(subject, Verdict.PASSED, plural(len(TABLES), "table"))

    def secrets(self, config: Config) -> None:
        """`watch` does not start without them."""
        reads: dict[str, Callable[[], object]] = {
            ref: partial(check_secret, receiver, ref)
            for receiver in config.receivers.values()
            for ref in secret_refs(receiver)
        }
        if config.heartbeat:
            reads[config.heartbeat.url] = partial(Secrets().url, config.heartbeat.url)
        for ref, read in reads.items():
            try:
                read()
                self._add(f"the secret {ref}", Verdict.PASSED)
            except InputError as error:
                self._add(f"the secret {ref}", Verdict.FAILED, str(error))

    def _logs(self, project: str) -> bool:
        subject = f"{project}: reading logs"
        with self._checking(subject, Need("logging", "roles/logging.viewer", project)):
            entries = _first_page([project], log_filter(datetime.now(UTC) - timedelta(days=1)))
            self._add(subject, Verdict.PASSED, "" if entries else "the first page has no entry about a VM")
            return True
        return False

    def _compute(self, project: str) -> None:
        api, need = ComputeApi(), Need("compute", "roles/compute.viewer", project)
        whole, self._whole = self._whole, False
        # All three need the same role, so the first failure stands for the rest.
        with self._checking(subject := f"{project}: listing VMs", need):
            vms = list(every_item(api.instances(project)))
            self._add(
                subject, Verdict.PASSED, plural(len(vms), "VM") if vms else "no VMs; is it the right project?"
            )
            with self._checking(subject := f"{project}: listing MIGs", need):
                groups = list(every_item(api.groups(project)))
                self._add(subject, Verdict.PASSED, plural(len(groups), "MIG"))
                self._instances, self._groups = self._instances + vms, self._groups + groups
                self._whole = whole
            with self._checking(subject := f"{project}: reading one VM", need):
                if vms and api.instance(vms[0].vm):
                    self._add(subject, Verdict.PASSED, vms[0].vm.name)
                else:
                    self._add(subject, Verdict.UNKNOWN, "there is none to read")

    def _service_health(self, projects: list[str]) -> None:
        """Never a failure: hostwatch works without it. A log with no entry may be off, or only quiet."""
        since = (datetime.now(UTC) - timedelta(days=_HEALTH_DAYS)).strftime("%Y-%m-%dT%H:%M:%SZ")
        query, why = f'log_id("{HEALTH_LOG}") AND timestamp>="{since}"', "no recent entry was found"
        try:
            entries = _first_page(projects[:_MAX_PROJECTS_IN_A_QUERY], query)
        except google_api.call_errors() as error:
            entries, why = [], google_api.explain(error, Need("logging", "", projects[0])).cause
        logs = {json.loads(each).get("logName") for each in entries}
        on = [each for each in projects if f"projects/{each}/logs/{HEALTH_LOG.replace('/', '%2F')}" in logs]
        if on:
            self._add(f"{first_few(on)}: Service Health", Verdict.PASSED)
        if others := [each for each in projects if each not in on]:
            self._add(
                f"{first_few(others)}: Service Health",
                Verdict.UNKNOWN,
                f"{why}. It is optional, and adds Google's own incidents to alerts. It takes hours to"
                " start, so turn it on before an outage",
                " && ".join(
                    f"gcloud services enable servicehealth.googleapis.com --project={p}" for p in others
                ),
            )

    def _topic(self, client: Any, path: str) -> None:
        subject = f"{path}: its topic"
        try:
            topic = client.get_subscription(subscription=path, retry=None, timeout=_TIMEOUT).topic
        except google_api.call_errors() as error:
            # `watch` itself does not need this role.
            failure = google_api.explain(error, Need("pubsub", "roles/pubsub.viewer", path))
            self._add(subject, Verdict.UNKNOWN, failure.cause, failure.fix)
            return
        if topic == "_deleted-topic_":
            self._add(subject, Verdict.FAILED, "it has been deleted, so nothing can arrive", _recreate(path))
        else:
            self._add(subject, Verdict.PASSED, topic)

    @contextmanager
    def _checking(self, subject: str, need: Need) -> Iterator[None]:
        """Ends the block at a failed call, and reports it."""
        try:
            yield
        except google_api.call_errors() as error:
            failure = google_api.explain(error, need)
            # Google's own trouble says nothing about the set-up. No answer at all is usually the network's.
            verdict = Verdict.UNKNOWN if failure.kind in ("quota", "unavailable") else Verdict.FAILED
            said = f"{failure.cause} ({failure.detail})" if failure.detail else failure.cause
            self._add(subject, verdict, said, failure.fix)

    def _add(self, subject: str, verdict: Verdict, detail: str = "", fix: str = "") -> None:
        self.findings.append(finding := Finding(subject, verdict, detail, fix))
        self._report(finding)


def _first_page(projects: Sequence[str], query: str) -> list[bytes]:
    return read_page(HttpCall(), request_for(projects, query, "desc"), _TIMEOUT)[0]


def _pull_and_hand_back(client: Any, path: str) -> bool:
    """Whether there was a message. It is never acknowledged, so `watch` still gets it."""
    from google.api_core.exceptions import FailedPrecondition

    # Without this flag, an empty subscription and one that cannot be reached would both time out.
    warnings.filterwarnings("ignore", "The return_immediately flag")
    request = {"subscription": path, "max_messages": 1, "return_immediately": True}
    try:
        ids = [each.ack_id for each in client.pull(request, retry=None, timeout=_TIMEOUT).received_messages]
    except FailedPrecondition as error:
        raise GoogleError("it is detached, or is not for pulling", error.message, _recreate(path)) from error
    if ids:
        client.modify_ack_deadline(
            subscription=path, ack_ids=ids, ack_deadline_seconds=0, retry=None, timeout=_TIMEOUT
        )
    return bool(ids)


def _recreate(path: str) -> str:
    return f"gcloud pubsub subscriptions delete {quote(path)} && terraform -chdir=terraform apply"
