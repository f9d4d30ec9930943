"""The three Compute Engine calls that hostwatch makes, over REST."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import requests
from google.auth.transport.requests import AuthorizedSession

from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.core.errors import InputError
from pipeline.core.model.events import Vm
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.sources import google_api
from pipeline.sources.feed import date_of
from pipeline.sources.files.items import page_items, unreachable_scopes
from pipeline.sources.fleet.fields import BadResource
from pipeline.sources.fleet.instances import NAME, parse_group, parse_instance
from pipeline.sources.fleet.inventory import Inventory
from pipeline.sources.google_api import GoogleError

_ENDPOINT = "https://compute.googleapis.com/compute/v1"
_CONNECT_TIMEOUT, _GET_TIMEOUT, _LIST_TIMEOUT = 5, 5, 60
_RETRY_SECONDS = (0.5, 1, 2)
_PAGE_SIZE = 500  # the most that Compute gives

_T = TypeVar("_T")


class ResultPage(NamedTuple, Generic[_T]):
    items: list[_T]
    unreachable: set[str]  # zones and regions left out
    unreadable: dict[str, str]  # why each item that is left out could not be parsed, by its name or ""


def is_addressable(vm: Vm) -> bool:
    """Whether its names are safe in a URL. They come from log entries, some of which any VM can write."""
    return google_api.is_project_id(vm.project) and bool(NAME.fullmatch(vm.zone) and NAME.fullmatch(vm.name))


class ComputeApi:
    """Raises GoogleError. Callers check names with `is_addressable` or `check_projects` first."""

    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._endpoint = google_api.endpoint("compute")
        self._projects = f"{(self._endpoint or _ENDPOINT).rstrip('/')}/projects"
        self._connections = requests.adapters.HTTPAdapter(pool_maxsize=16)
        self._clock, self._closed = clock, clock.flag()
        self._parsed: dict[str, dict[bytes, Any]] = {}  # each path's last listing, by the items' digests

    def close(self) -> None:
        """Any later request fails at once, which also ends a listing and its retries."""
        self._closed.set()
        self._connections.close()

    def instance(self, vm: Vm) -> Instance | None:
        """The VM that has this name, if any. One try only, since someone is waiting."""
        try:
            reply = self._get(f"{vm.project}/zones/{vm.zone}/instances/{vm.name}", {}, _GET_TIMEOUT)
            return parse_instance(reply)
        except BadResource as error:
            raise GoogleError("a VM could not be read", error) from error
        except GoogleError as error:
            # A project that does not exist is a 404 too, and says nothing about the VM.
            if error.status == 404 and "/instances/" in error.detail:
                return None
            raise

    def instances(self, project: str) -> Iterator[ResultPage[Instance]]:
        return self._pages(f"{project}/aggregated/instances", parse_instance)

    def groups(self, project: str) -> Iterator[ResultPage[ManagedGroup]]:
        return self._pages(f"{project}/aggregated/instanceGroupManagers", parse_group)

    def request(self, path: str, query: dict[str, str], timeout: float) -> tuple[int, bytes]:
        """The reply's status and body. This is the only method that uses the network."""
        asked = self._clock.monotonic()
        reply = self._session.get(
            f"{self._projects}/{path}",
            params=query,
            timeout=(_CONNECT_TIMEOUT, timeout),
            allow_redirects=False,
        )
        if date := date_of(reply.headers):
            self._clock.note_reply(date, self._clock.monotonic() - asked)
        return reply.status_code, reply.content

    @cached_property
    def _session(self) -> requests.Session:
        session: requests.Session = AuthorizedSession(google_api.credentials(self._endpoint))
        session.mount(self._projects, self._connections)
        return session

    def _pages(self, path: str, parse: Callable[[Any], _T]) -> Iterator[ResultPage[_T]]:
        # Without partial success, one unreachable zone may fail the whole listing. gcloud asks for it too.
        query = {"maxResults": str(_PAGE_SIZE), "returnPartialSuccess": "true"}
        before, parsed = self._parsed.get(path, {}), dict[bytes, _T]()

        # Few VMs change between listings, and parsing one costs many times more than recognizing it.
        def parse_if_new(item: Any) -> _T:
            digest = hashlib.blake2b(msgspec.json.encode(item), digest_size=16).digest()
            parsed[digest] = before.get(digest) or parse(item)
            return parsed[digest]

        while True:
            page, token = _parse_page(self._get_page(path, query), parse_if_new)
            yield page
            if not token:
                self._parsed[path] = parsed
                return
            if token == query.get("pageToken"):
                raise GoogleError("the API gave the same page twice")
            query["pageToken"] = token

    def _get_page(self, path: str, query: dict[str, str]) -> dict[str, Any]:
        for seconds in _RETRY_SECONDS:
            try:
                return self._get(path, query, _LIST_TIMEOUT)
            except GoogleError as error:
                if not error.transient:
                    raise
            self._closed.wait(seconds)
        return self._get(path, query, _LIST_TIMEOUT)

    def _get(self, path: str, query: dict[str, str], timeout: float) -> dict[str, Any]:
        if self._closed.is_set():
            raise GoogleError("closed")
        need = google_api.Need("compute", "roles/compute.viewer", path.partition("/")[0])
        try:
            status, content = self.request(path, query, timeout)
        except google_api.call_errors() as error:
            raise google_api.explain(error, need) from None
        try:
            body = msgspec.json.decode(content)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            body = None
        if status != 200:
            raise google_api.explain_reply(status, body, need)
        if not isinstance(body, dict):
            raise GoogleError("the reply is not Compute's JSON", kind="no answer")
        return body


def _parse_page(reply: dict[str, Any], parse: Callable[[Any], _T]) -> tuple[ResultPage[_T], Any]:
    """The page and the next one's token. The reply is not kept, since it holds megabytes of VM metadata."""
    page: ResultPage[_T] = ResultPage([], unreachable_scopes(reply), {})
    for item in page_items(reply):
        try:
            page.items.append(parse(item))
        except BadResource as error:
            name = item.get("name") if isinstance(item, dict) else None
            page.unreadable[name if isinstance(name, str) and NAME.fullmatch(name) else ""] = str(error)
    return page, reply.get("nextPageToken")


def list_inventory(projects: Sequence[str], api: ComputeApi | None = None) -> Inventory:
    """Every VM and MIG of these projects, or an InputError: an audit of part of a fleet would mislead."""
    google_api.check_projects(projects)
    api = api or ComputeApi()
    instances: list[Instance] = []
    groups: list[ManagedGroup] = []
    for project in dict.fromkeys(projects):
        try:
            instances += every_item(api.instances(project))
            groups += every_item(api.groups(project))
        except GoogleError as error:
            raise InputError(f"Compute Engine, project {project}: {error}") from error
    return Inventory(instances, groups)


def every_item(pages: Iterator[ResultPage[_T]]) -> Iterator[_T]:
    """Raises GoogleError if a page leaves anything out."""
    for page in pages:
        if page.unreachable:
            zones = ", ".join(sorted(page.unreachable))
            raise GoogleError("part of it cannot be reached just now", zones, kind="unavailable")
        for name, why in page.unreadable.items():
            raise GoogleError(f"{name or 'a VM or group'} could not be read", why)
        yield from page.items
