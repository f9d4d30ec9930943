"""The three Compute Engine calls that hostwatch makes, over REST."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import requests
import tenacity
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import AuthorizedSession

from pipeline.core.errors import InputError
from pipeline.core.model.events import Vm
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.core.text import excerpt
from pipeline.sources import google_api
from pipeline.sources.files.items import page_items, unreachable_scopes
from pipeline.sources.fleet.fields import BadResource
from pipeline.sources.fleet.instances import NAME, parse_group, parse_instance

_ENDPOINT = "https://compute.googleapis.com/compute/v1"
_GET_TIMEOUT = 5
_LIST_TIMEOUT = (5, 60)
_PAGE_SIZE = 500  # the most that Compute gives
_QUOTA_REASONS = {"rateLimitExceeded", "userRateLimitExceeded", "quotaExceeded", "dailyLimitExceeded"}

_T = TypeVar("_T")


class ComputeError(Exception):
    """`cause` is in our words and `detail` in Google's."""

    def __init__(self, cause: str, detail: object = "", *, transient: bool = False, status: int = 0) -> None:
        super().__init__(f"{cause} ({excerpt(detail)})" if detail else cause)
        self.cause = cause
        self.transient = transient
        self.status = status


class ResultPage(NamedTuple, Generic[_T]):
    items: list[_T]
    unreachable: set[str]  # zones and regions left out
    unreadable: list[str]  # why each item that is left out could not be parsed


def is_addressable(vm: Vm) -> bool:
    """Whether its names are safe in a URL. They come from log entries, some of which any VM can write."""
    return google_api.is_project_id(vm.project) and bool(NAME.fullmatch(vm.zone) and NAME.fullmatch(vm.name))


class ComputeApi:
    """Raises ComputeError. Callers check names with `is_addressable` or `check_projects` first."""

    def __init__(self) -> None:
        self._endpoint = google_api.endpoint("compute")
        self._projects = f"{(self._endpoint or _ENDPOINT).rstrip('/')}/projects"
        self._connections = requests.adapters.HTTPAdapter(pool_maxsize=16)
        self._closed = False

    @cached_property
    def _session(self) -> requests.Session:
        session: requests.Session = AuthorizedSession(google_api.credentials(self._endpoint))
        session.mount(self._projects, self._connections)
        return session

    def close(self) -> None:
        """Any later request fails at once, which also ends a listing and its retries."""
        self._closed = True
        self._connections.close()

    def instance(self, vm: Vm) -> Instance | None:
        """The VM that has this name, if any. One try only, since someone is waiting."""
        try:
            reply = self._get(f"{vm.project}/zones/{vm.zone}/instances/{vm.name}", {}, _GET_TIMEOUT)
            return parse_instance(reply)
        except BadResource as error:
            raise ComputeError("a VM could not be read", error) from error
        except ComputeError as error:
            # A project that does not exist is a 404 too, and says nothing about the VM.
            if error.status == 404 and "/instances/" in str(error):
                return None
            raise

    def instances(self, project: str, zone: str | None = None) -> Iterator[ResultPage[Instance]]:
        scope = f"zones/{zone}" if zone else "aggregated"
        return self._pages(f"{project}/{scope}/instances", parse_instance)

    def groups(self, project: str) -> Iterator[ResultPage[ManagedGroup]]:
        return self._pages(f"{project}/aggregated/instanceGroupManagers", parse_group)

    def _pages(self, path: str, parse: Callable[[Any], _T]) -> Iterator[ResultPage[_T]]:
        query = {"maxResults": str(_PAGE_SIZE)}
        if "/aggregated/" in path:
            # Without it, one unreachable zone may fail the whole listing. gcloud sends it too.
            query["returnPartialSuccess"] = "true"
        while True:
            page, token = _parse_page(self._get_page(path, query), parse)
            yield page
            if not token:
                return
            if token == query.get("pageToken"):
                raise ComputeError("the API gave the same page twice")
            query["pageToken"] = token

    @tenacity.retry(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, ComputeError) and error.transient),
        wait=tenacity.wait_exponential_jitter(initial=0.5, jitter=0.3),
        stop=tenacity.stop_after_attempt(4),
        reraise=True,
    )
    def _get_page(self, path: str, query: dict[str, str]) -> dict[str, Any]:
        return self._get(path, query, _LIST_TIMEOUT)

    def _get(self, path: str, query: dict[str, str], timeout: float | tuple[float, float]) -> dict[str, Any]:
        if self._closed:
            raise ComputeError("closed")
        try:
            reply = self._session.get(
                f"{self._projects}/{path}", params=query, timeout=timeout, allow_redirects=False
            )
        except (requests.RequestException, TransportError) as error:
            raise ComputeError("no answer from the API", type(error).__name__, transient=True) from error
        except GoogleAuthError as error:
            raise ComputeError(f"could not sign in: {google_api.LOG_IN}") from error
        except InputError as error:
            raise ComputeError(str(error)) from error
        try:
            body = msgspec.json.decode(reply.content)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            body = None
        if reply.status_code != 200:
            raise _refusal(reply.status_code, body)
        if not isinstance(body, dict):
            raise ComputeError("the reply is not Compute's JSON", transient=True)
        return body


def _parse_page(reply: dict[str, Any], parse: Callable[[Any], _T]) -> tuple[ResultPage[_T], Any]:
    """The page and the next one's token. The reply is not kept, since it holds megabytes of VM metadata."""
    page: ResultPage[_T] = ResultPage([], unreachable_scopes(reply), [])
    for item in page_items(reply):
        try:
            page.items.append(parse(item))
        except BadResource as error:
            page.unreadable.append(str(error))
    return page, reply.get("nextPageToken")


def _reason_and_message(body: Any) -> tuple[str, str]:
    match body:
        case {"error": {"message": str(message), "errors": [{"reason": str(reason)}, *_]}}:
            return reason, message
        case {"error": {"message": str(message)}}:
            return "", message
    return "", ""


def _refusal(status: int, body: Any) -> ComputeError:
    reason, detail = _reason_and_message(body)
    # Compute answers 403 both when we are too fast and when we are not allowed.
    if status == 429 or reason in _QUOTA_REASONS:
        return ComputeError("read quota used up; it refills every minute", detail, transient=True)
    if reason == "accessNotConfigured":
        return ComputeError("the API is off: gcloud services enable compute.googleapis.com", detail)
    cause = {
        401: f"could not sign in: {google_api.LOG_IN}",
        403: "permission denied: grant roles/compute.viewer, or just compute.instances.get and .list, and"
        " compute.instanceGroupManagers.list",
        404: "no such project",
    }.get(status, f"HTTP {status}")
    return ComputeError(cause, detail, transient=status >= 500, status=status)
