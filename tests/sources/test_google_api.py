from types import SimpleNamespace

import google.auth
import pytest
import requests
from google.api_core import exceptions
from google.auth.exceptions import RefreshError, TransportError
from google.rpc.error_details_pb2 import ErrorInfo

from pipeline.sources import google_api
from pipeline.sources.google_api import Need, explain, explain_reply
from tests.support.compute_server import google_error, refusal

LOGS = Need("logging", "roles/logging.viewer", "shop")


@pytest.mark.parametrize(
    ("reply", "fix"),
    [
        (refusal("IAM_PERMISSION_DENIED"), "gcloud projects add-iam-policy-binding shop --member="),
        (google_error(403, "No"), "--role=roles/logging.viewer"),
        (refusal("ACCESS_TOKEN_SCOPE_INSUFFICIENT"), "--scopes=cloud-platform"),
        (google_error(403, "No", "insufficientPermissions"), "--scopes=cloud-platform"),
        (google_error(403, "Provided scope(s) are not authorized", "forbidden"), "--scopes=cloud-platform"),
        (refusal("SERVICE_DISABLED", consumer="projects/12"), "enable logging.googleapis.com --project=12"),
        (refusal("SERVICE_DISABLED", consumer="$(id)"), "enable logging.googleapis.com --project=shop"),
        (refusal("SERVICE_DISABLED", "The API requires a quota project"), "set-quota-project shop"),
        (refusal("USER_PROJECT_DENIED", consumer="projects/old"), "set-quota-project shop"),
        (refusal("BILLING_DISABLED"), "gcloud billing projects link shop"),
        (refusal("SECURITY_POLICY_VIOLATED"), "perimeter"),
        (refusal("CONSUMER_INVALID"), "gcloud projects list"),
        (google_error(404, "No"), "gcloud projects list"),
        (google_error(401, "No"), "application-default login"),
    ],
)
def test_the_fix_follows_the_reason(reply, fix):
    error = explain_reply(*reply, LOGS)
    assert fix in error.fix
    assert not error.transient
    assert ("--role" in error.fix) == (error.kind == "role")


def test_an_unknown_reason_is_named_and_gets_no_advice():
    assert str(explain_reply(*refusal("NEW_RULE", "Not today"), LOGS)) == "HTTP 403 NEW_RULE (Not today)"


@pytest.mark.parametrize("body", [None, [], {"error": "x"}, {"error": {"details": 1, "errors": [1, {}]}}])
def test_a_reply_of_any_shape_is_judged_by_its_status(body):
    assert explain_reply(502, body, LOGS).kind == "unavailable"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (exceptions.PermissionDenied("No", error_info=ErrorInfo(reason="SERVICE_DISABLED")), "api off"),
        (exceptions.RetryError("Timeout", exceptions.ResourceExhausted("No")), "quota"),
        (exceptions.ServiceUnavailable("failed to connect"), "no answer"),
        (exceptions.ServiceUnavailable("Getting metadata from plugin failed: invalid_grant"), "sign-in"),
        (RefreshError("invalid_grant"), "sign-in"),
        (RefreshError("internal_failure", retryable=True), "no answer"),
        (TransportError(), "no answer"),
        (requests.ConnectionError(), "no answer"),
    ],
)
def test_what_a_client_raises(error, kind):
    assert explain(error, LOGS).kind == kind


@pytest.mark.parametrize(
    ("resource", "command"),
    [
        ("gs://b/a/b", "storage buckets add-iam-policy-binding gs://b"),
        ("projects/p/topics/a;b", "pubsub topics add-iam-policy-binding 'projects/p/topics/a;b'"),
        ("projects/p/secrets/s/versions/2", "secrets add-iam-policy-binding projects/p/secrets/s"),
        ("projects/p/locations/l/secrets/s", "secrets add-iam-policy-binding s --location=l --project=p"),
    ],
)
def test_a_role_is_granted_on_the_resource_to_the_account_in_use(resource, command, monkeypatch):
    account = SimpleNamespace(service_account_email="hw@p.iam.gserviceaccount.com")
    monkeypatch.setattr(google.auth, "default", lambda scopes: (account, "p"))
    monkeypatch.setattr(google_api, "_signed_in_as", None)
    google_api.credentials(None)
    assert explain_reply(403, None, Need("x", "roles/r", resource)).fix == (
        f"gcloud {command} --member=serviceAccount:hw@p.iam.gserviceaccount.com --role=roles/r"
    )
