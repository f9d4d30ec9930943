"""`check --project`, `--subscription` and `--dataset`, against loopback servers."""

import contextlib
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import grpc
import pytest
from google.cloud import pubsub_v1

from pipeline.check.access import AccessCheck
from pipeline.simulation.publisher import Topic
from pipeline.sources.fleet import compute_api
from pipeline.tables.destination import DatasetId
from pipeline.tables.schema import TABLES, columns
from tests.support.command import fresh, hostwatch, refusal
from tests.support.compute_server import HANG_UP, ComputeServer, JsonServer, google_error
from tests.support.compute_server import refusal as refused
from tests.support.instances import PROJECT, instance, managed_group
from tests.support.logging_server import QUOTA, UNAVAILABLE, LoggingServer


@pytest.fixture
def servers(monkeypatch):
    monkeypatch.setattr(compute_api, "_RETRY_SECONDS", ())
    fleet = [instance("db-1", labels={"team": "db"}), instance("web-1", group="web"), managed_group("web")]
    with LoggingServer([fresh("hostError", "db-1")]) as logs, ComputeServer(fleet) as compute:
        for server in (logs, compute):
            monkeypatch.setenv(server.VARIABLE, server.url)
        yield logs, compute


def findings(method, *args, **options):
    """By subject, without the project or path that starts it."""
    found = {}
    check = AccessCheck(lambda each: found.update({each.subject.rpartition(": ")[2]: each}))
    getattr(check, method)(*args, **options)
    return found


def test_a_good_set_up_passes_and_its_vms_are_used_to_check_the_routes(servers, tmp_path):
    logs, compute = servers
    (config := tmp_path / "c.yaml").write_text("routes: [{match: {labels: {taem: db}}, receivers: console}]")

    done = hostwatch("check", "--config", config, "--project", PROJECT)

    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1:5] == [
        "shop-prod: reading logs: passed",
        "shop-prod: listing VMs: passed: 2 VMs",
        "shop-prod: listing MIGs: passed: 1 MIG",
        "shop-prod: reading one VM: passed: db-1",
    ]
    assert "    gcloud services enable servicehealth.googleapis.com --project=shop-prod\n" in done.stdout
    assert "4 passed, 0 failed, 1 could not be checked." in done.stdout
    assert "Route 1 fits no VM" in done.stdout
    assert (len(logs.calls), len(compute.calls)) == (2, 3)
    assert "metadata-secret" not in done.stdout


def test_a_wrong_project_fails_alone_with_exit_2(servers):
    done = hostwatch("check", "--project", "shop-typo", PROJECT)

    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "shop-typo: reading logs: no such project" in done.stderr
    assert "shop-typo: listing VMs: FAILED: no such project" in done.stdout
    assert "4 passed, 2 failed" in done.stdout


def test_missing_credentials_and_a_missing_secret_are_each_said_once(tmp_path):
    (config := tmp_path / "c.yaml").write_text("receivers: {ops: {slack: {webhook_url: 'env:UNSET_URL'}}}")
    env = {LoggingServer.VARIABLE: "https://127.0.0.1:9/", ComputeServer.VARIABLE: "https://127.0.0.1:9/"}

    done = hostwatch("check", "--config", config, "--project", "shop-a", "shop-b", env=env)

    assert (done.returncode, done.stdout.count("gcloud auth application-default login")) == (2, 1)
    assert "the secret env:UNSET_URL: FAILED: env:UNSET_URL is not set" in done.stdout
    assert "0 passed, 2 failed" in done.stdout


@pytest.mark.parametrize(
    ("reply", "verdict", "fix"),
    [
        (
            refused("IAM_PERMISSION_DENIED"),
            "FAILED",
            "add-iam-policy-binding shop-prod .*roles/{api}.viewer$",
        ),
        (
            refused("SERVICE_DISABLED", consumer="projects/4041"),
            "FAILED",
            "^gcloud services enable {api}.googleapis.com --project=4041$",
        ),
        (
            refused("ACCESS_TOKEN_SCOPE_INSUFFICIENT"),
            "FAILED",
            "set-service-account .*--scopes=cloud-platform",
        ),
        (google_error(403, "No", "insufficientPermissions"), "FAILED", "--scopes=cloud-platform"),
        (refused("USER_PROJECT_DENIED"), "FAILED", "^gcloud auth application-default set-quota-project shop"),
        (refused("BILLING_DISABLED"), "FAILED", "^gcloud billing projects link shop-prod"),
        (refused("SECURITY_POLICY_VIOLATED"), "FAILED", "perimeter"),
        (refused("SOMETHING_NEW"), "FAILED", "^$"),
        (google_error(401, "Invalid token"), "FAILED", "application-default login"),
        (HANG_UP, "FAILED", "network path to {api}.googleapis.com"),
        (QUOTA, "could not be checked", "what else calls {api}"),
        (UNAVAILABLE, "could not be checked", "status.cloud.google.com"),
    ],
)
def test_the_fix_follows_the_reason(servers, reply, verdict, fix):
    for server in servers:
        server.fail(reply)

    found = findings("projects", [PROJECT], compute=True)

    assert list(found) == ["reading logs", "listing VMs"]
    for finding, api in zip(found.values(), ("logging", "compute"), strict=True):
        assert finding.verdict == verdict
        assert re.search(fix.format(api=api), finding.fix)
        assert ("--role" in finding.fix) == ("roles/" in fix)


@pytest.mark.parametrize(
    ("where", "subject"), [("instanceGroupManagers", "listing MIGs"), ("instances/db-1", "reading one VM")]
)
def test_each_permission_of_a_custom_role_is_tried(servers, where, subject):
    servers[1].fail(refused("IAM_PERMISSION_DENIED"), where=where)
    found = findings("projects", [PROJECT], compute=True)
    assert [name for name, each in found.items() if each.verdict == "FAILED"] == [subject]


def test_service_health_passes_only_on_an_entry_of_its_own(servers):
    log = f"projects/{PROJECT}/logs/servicehealth.googleapis.com%2Factivity"
    servers[0].receive({"logName": log, "timestamp": datetime.now(UTC).isoformat()})
    found = findings("projects", [PROJECT], compute=False)
    assert {name: each.verdict for name, each in found.items()} == {
        "reading logs": "passed",
        "Service Health": "passed",
    }


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((), "--config"),
        (("--project", "a-b", "--subscription", "s"), "either"),
        (("--project", "12"), "not a"),
    ],
)
def test_flags_that_make_no_sense(flags, said):
    assert said in refusal("check", *flags)


def test_a_subscription_keeps_its_message_and_a_deleted_topic_is_noticed(pubsub_emulator):
    topic, path = (f"projects/shop-ops/{kind}/t{uuid.uuid4().hex}" for kind in ("topics", "subscriptions"))
    assert "does not exist" in findings("subscription", path, emulated=True, compute=True)["pulling"].detail
    (publisher := Topic(topic)).create(path)
    publisher.publish([fresh("hostError", "db-1")])

    done = hostwatch("check", "--subscription", path)

    assert done.returncode == 0, done.stderr
    assert "pulling: passed: a message was waiting" in done.stdout
    assert "the log sink: could not be checked" in done.stdout
    with pubsub_v1.SubscriberClient() as client:
        assert client.pull(subscription=path, max_messages=1, timeout=20).received_messages
    pubsub_v1.PublisherClient().delete_topic(topic=topic)
    assert findings("subscription", path, emulated=True, compute=True)["its topic"].verdict == "FAILED"


@contextlib.contextmanager
def refusing_subscriber(code):
    methods = {"Pull": grpc.unary_unary_rpc_method_handler(lambda _, context: context.abort(code, "no"))}
    handler = grpc.method_handlers_generic_handler("google.pubsub.v1.Subscriber", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None)


@pytest.mark.parametrize(
    ("code", "said"),
    [("PERMISSION_DENIED", "--role=roles/pubsub.subscriber"), ("FAILED_PRECONDITION", "it is detached")],
)
def test_a_refused_pull(monkeypatch, code, said):
    with refusing_subscriber(grpc.StatusCode[code]) as address:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", address)
        found = findings("subscription", "projects/p/subscriptions/s", emulated=True, compute=False)[
            "pulling"
        ]
    assert (found.verdict, said in found.detail + found.fix) == ("FAILED", True)


class TablesServer(JsonServer):
    VARIABLE, ROOT = "BIGQUERY_EMULATOR_HOST", ""

    def __init__(self, tables=TABLES, without=None, may_write=True):
        super().__init__()
        self.tables, self.without, self.may_write = tables, without, may_write

    def answer(self, path, _, body):
        table, _, method = path.rpartition("/")[2].partition(":")
        if table not in self.tables:
            return google_error(404, f"Not found: Table {table}", "notFound")
        if method == "testIamPermissions":
            return 200, body if self.may_write else {}
        fields = [each for each in columns(table) if each["name"] != self.without]
        name = {"projectId": "shop-ops", "datasetId": "hostwatch", "tableId": table}
        return 200, {"tableReference": name, "schema": {"fields": fields}}


@pytest.mark.parametrize(
    ("state", "verdict", "said"),
    [
        ({}, "passed", "tables"),
        ({"tables": TABLES[:-1]}, "FAILED", f"Not found: Table {TABLES[-1]}"),
        ({"without": "physical_host"}, "FAILED", "events.physical_host"),
        ({"may_write": False}, "FAILED", "--role=roles/bigquery.dataEditor"),
    ],
)
def test_a_dataset(monkeypatch, state, verdict, said):
    with TablesServer(**state) as server:
        monkeypatch.setenv(server.VARIABLE, server.url)
        found = findings("dataset", DatasetId("shop-ops", "hostwatch"))["writing"]
    assert (found.verdict, said in found.detail + found.fix) == (verdict, True)
