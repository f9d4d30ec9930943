"""Where Google's services are, who we are to them, and what their errors mean.

Google's libraries are imported late, since they are slow to load.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from shlex import quote
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.core.errors import InputError
from pipeline.core.text import excerpt

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

PROJECT = re.compile(r"(?:[a-z0-9][-a-z0-9.]{0,252}:)?[a-z0-9][-a-z0-9]{0,62}")
LOG_IN = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"


_signed_in_as: object = None  # the credentials last found, so that a fix can name their account


class Need(NamedTuple):
    """What a call needs. The command that fixes a refusal is built from it."""

    service: str  # as in SERVICE.googleapis.com
    role: str  # such as roles/logging.viewer; several are separated by spaces
    resource: str  # a project ID, a gs:// path, or the full name of a subscription, topic or secret
    missing: str = ""  # what a 404 means, if not that `resource` is missing


class GoogleError(InputError):
    """A failed call. `cause` and `fix` are in our words, and `detail` is in Google's."""

    def __init__(
        self, cause: str, detail: object = "", fix: str = "", *, kind: str = "other", status: int = 0
    ) -> None:
        self.cause, self.detail, self.fix = cause, excerpt(detail), fix
        self.kind = kind  # a key of _ADVICE
        self.status = status  # HTTP's, or 0 if there was no reply
        super().__init__(cause + (f" ({self.detail})" if detail else "") + (f": {fix}" if fix else ""))

    @property
    def transient(self) -> bool:
        """It may pass without anyone's help."""
        return self.kind in ("quota", "unavailable", "no answer")

    @property
    def unquoted(self) -> str:
        """Without Google's words, for a call whose reply may hold a secret."""
        return f"{self.cause}: {self.fix}" if self.fix else self.cause


# Each kind of error, with its cause and its fix.
_ADVICE = {
    "sign-in": ("could not sign in", LOG_IN),
    "role": ("permission denied{or_no_project}", "{grant}"),
    "scope": (
        "the credentials' access scopes do not allow this, whatever their roles",
        "on a VM, stop it, run `gcloud compute instances set-service-account VM --zone=ZONE"
        " --service-account={account} --scopes=cloud-platform`, and start it",
    ),
    "api off": ("the API is off", "gcloud services enable {api} --project={consumer}"),
    "quota project": (
        "the credentials have no quota project that they may use",
        "gcloud auth application-default set-quota-project {project}",
    ),
    "billing": ("billing is off", "gcloud billing projects link {consumer} --billing-account=ACCOUNT"),
    "perimeter": (
        "a VPC Service Controls perimeter blocks the call",
        "run inside the perimeter, or ask its owner for an ingress rule",
    ),
    "no project": ("no such project", "`gcloud projects list` shows them"),
    "missing": ("{missing}", "{find}"),
    "quota": ("a quota is used up", "find what else calls {api} on the quota of {charged}"),
    "unavailable": ("HTTP {status}", "if it lasts, see https://status.cloud.google.com"),
    "no answer": ("no usable answer", "check the network path to {api}"),
    "other": ("HTTP {status}{reason}", ""),
}
# The reason decides before the status does, since a 403 can mean any of these. Those in capitals come from
# an ErrorInfo, and the others from the older `errors` list of Compute, Storage and BigQuery.
_KIND_OF_REASON = {
    reason: kind
    for kind, reasons in {
        "role": "IAM_PERMISSION_DENIED forbidden accessDenied",
        "scope": "ACCESS_TOKEN_SCOPE_INSUFFICIENT insufficientPermissions",
        "api off": "SERVICE_DISABLED accessNotConfigured",
        "quota project": "USER_PROJECT_DENIED",
        "billing": "BILLING_DISABLED billingNotEnabled accountDisabled",
        "perimeter": "SECURITY_POLICY_VIOLATED vpcServiceControls",
        "no project": "CONSUMER_INVALID",
        "quota": "RATE_LIMIT_EXCEEDED RESOURCE_QUOTA_EXCEEDED rateLimitExceeded userRateLimitExceeded"
        " quotaExceeded dailyLimitExceeded",
    }.items()
    for reason in reasons.split()
}
# These two come with the reason of another kind, so only the message tells them apart.
_KIND_OF_MESSAGE = {"requires a quota project": "quota project", "scope(s) are not authorized": "scope"}
_KIND_OF_STATUS = {401: "sign-in", 403: "role", 404: "missing", 408: "unavailable", 429: "quota"}
_GCLOUD_GROUPS = {"subscriptions": "pubsub subscriptions", "topics": "pubsub topics", "secrets": "secrets"}


def endpoint(service: str) -> str | None:
    """The URL that replaces Google's own, from the variable that gcloud reads too."""
    return os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}") or None


def credentials(endpoint: str | None) -> "Credentials":
    """Application default credentials. A plain-http endpoint gets none, so no token travels in the clear."""
    import google.auth
    from google.auth.credentials import AnonymousCredentials
    from google.auth.exceptions import DefaultCredentialsError

    global _signed_in_as
    _signed_in_as = None
    if endpoint and endpoint.lower().startswith("http://"):
        return AnonymousCredentials()
    try:
        found: Credentials = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0]
    except DefaultCredentialsError as error:
        fix = LOG_IN
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            fix = (
                "the file in GOOGLE_APPLICATION_CREDENTIALS is missing or broken; correct it, or unset it and"
                " run `gcloud auth application-default login`"
            )
        raise GoogleError("no usable Google Cloud credentials", fix=fix, kind="sign-in") from error
    _signed_in_as = found
    return found


def is_project_id(project: str) -> bool:
    """A project's number is none: entries and VMs are joined by the ID."""
    return bool(PROJECT.fullmatch(project)) and not project.isdigit()


def check_projects(projects: Iterable[str]) -> None:
    for project in projects:
        if not is_project_id(project):
            raise InputError(f"{project[:80]!r} is not a project ID; `gcloud projects list` shows them")


def call_errors() -> tuple[type[Exception], ...]:
    """What a failed call raises, in any of Google's clients."""
    import requests
    from google.api_core.exceptions import GoogleAPIError
    from google.auth.exceptions import GoogleAuthError

    return GoogleError, GoogleAPIError, GoogleAuthError, requests.RequestException


@contextmanager
def explained(subject: str, need: Need) -> Iterator[None]:
    """Turns a failed call into an InputError that starts with `subject`. Its `__cause__` is a GoogleError."""
    try:
        yield
    except call_errors() as error:
        failure = explain(error, need)
        raise InputError(f"{subject}: {failure}") from failure


def explain(error: BaseException, need: Need) -> GoogleError:
    """Takes whatever a client raised, over REST or gRPC."""
    from google.api_core.exceptions import GoogleAPICallError, RetryError
    from google.auth.exceptions import GoogleAuthError, TransportError

    match error:
        case GoogleError():
            return error
        case RetryError() if error.cause:
            return explain(error.cause, need)
        case GoogleAPICallError() if hasattr(error.response, "status_code"):
            body = {"error": {"message": error.response.text}}
            with suppress(ValueError, RecursionError):
                body = error.response.json()
            return explain_reply(error.response.status_code, body, need)
        case GoogleAPICallError() if error.code in (503, 504):
            # gRPC reports a failed connection, and a failed token refresh too, as if the server had replied.
            refused = "invalid_grant" in error.message or "Reauthentication" in error.message
            return _advise("sign-in" if refused else "no answer", need, error.message)
        case GoogleAPICallError():
            status = int(error.code or 500)
            return _refusal(status, error.reason or "", error.message, error.metadata or {}, need)
        case GoogleAuthError() if not (isinstance(error, TransportError) or _could_not_ask(error)):
            return _advise("sign-in", need)
    # Only the type is named, since the text of such an error can quote a URL or a reply.
    return _advise("no answer", need, type(error).__name__)


def explain_reply(status: int, body: Any, need: Need) -> GoogleError:
    """Takes an error reply's status and its decoded JSON, of any shape."""
    error = body.get("error") if isinstance(body, dict) else None
    error = error if isinstance(error, dict) else {}
    listed = [
        each for key in ("details", "errors") if isinstance(error.get(key), list) for each in error[key]
    ]
    reasons = [each for each in listed if isinstance(each, dict) and isinstance(each.get("reason"), str)]
    known = [each for each in reasons if each["reason"] in _KIND_OF_REASON]
    # Compute adds a plain `forbidden` to reasons that say more.
    best = next((each for each in known if each["reason"] != "forbidden"), reasons[0] if reasons else {})
    metadata = best["metadata"] if isinstance(best.get("metadata"), dict) else {}
    return _refusal(status, best.get("reason", ""), str(error.get("message") or ""), metadata, need)


def _could_not_ask(error: Any) -> bool:
    """Whether a token refresh failed because its server was away, and not because it refused."""
    from google.auth.exceptions import TransportError

    return bool(error.retryable) or isinstance(error.__cause__, TransportError)


def _refusal(status: int, reason: str, message: str, metadata: Mapping[str, Any], need: Need) -> GoogleError:
    kind = next((kind for words, kind in _KIND_OF_MESSAGE.items() if words in message), None)
    kind = kind or _KIND_OF_REASON.get(reason)
    if not kind and status == 403 and reason:
        kind = "other"  # a role may not help, so none is advised
    kind = kind or _KIND_OF_STATUS.get(status, "unavailable" if status >= 500 else "other")
    if kind == "missing" and not need.missing and "/" not in need.resource:
        kind = "no project"
    consumer = str(metadata.get("consumer", "")).removeprefix("projects/")
    return _advise(kind, need, message, status, reason, consumer if PROJECT.fullmatch(consumer) else "")


def _advise(
    kind: str, need: Need, detail: str = "", status: int = 0, reason: str = "", consumer: str = ""
) -> GoogleError:
    """`consumer` is the project that Google charged the call to, which may not be the one that was read."""
    account = getattr(_signed_in_as, "service_account_email", "")
    # A person's credentials do not say whose they are.
    member = quote(f"serviceAccount:{account}") if "@" in account else "user:$(gcloud config get account)"
    group, name, project = _in_gcloud(need.resource)
    facts = {
        "api": f"{need.service}.googleapis.com",
        "account": quote(account) if "@" in account else "ACCOUNT",
        "project": project,
        "consumer": consumer or project,
        "charged": f"project {consumer}" if consumer else "the credentials' own project",
        "or_no_project": ", or no such project" if group == "projects" else "",
        "grant": " && ".join(
            f"gcloud {group} add-iam-policy-binding {name} --member={member} --role={role}"
            for role in need.role.split()
        ),
        "missing": need.missing or "it does not exist",
        "find": "" if need.missing else f"`gcloud {group} list --project={project}` shows those that do",
        "status": status,
        "reason": f" {excerpt(reason, 60)}" if reason else "",
    }
    cause, fix = (text.format_map(facts) for text in _ADVICE[kind])
    return GoogleError(cause, detail, fix, kind=kind, status=status)


def _in_gcloud(resource: str) -> tuple[str, str, str]:
    """The resource's command group, its name and its project, ready for a shell."""
    match resource.split("/"):
        case ["gs:", "", bucket, *_]:
            return "storage buckets", quote(f"gs://{bucket}"), "PROJECT"
        case ["projects", project, "locations", location, "secrets", name, *_]:
            flags = f"--location={quote(location)} --project={quote(project)}"
            return "secrets", f"{quote(name)} {flags}", quote(project)
        case ["projects", project, collection, name, *_] if collection in _GCLOUD_GROUPS:
            path = f"projects/{project}/{collection}/{name}"
            return _GCLOUD_GROUPS[collection], quote(path), quote(project)
    return "projects", quote(resource), quote(resource)
