"""Reads host events from Cloud Logging."""

import json
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import tenacity
from google.auth.transport.requests import AuthorizedSession
from requests.adapters import HTTPAdapter

from pipeline.core.errors import InputError
from pipeline.core.parse.methods import LOG_FILTER
from pipeline.sources import google_api
from pipeline.sources.feed import date_of
from pipeline.sources.files.exports import Chunk
from pipeline.sources.google_api import GoogleError

log = logging.getLogger(__name__)

KEPT = timedelta(days=400)
SEARCH_SECONDS = 120  # Logging may search for a minute before it answers with an empty page
_PAGE_SIZE = 1000  # the most that Logging gives
_MAX_CONNECTIONS = 100


class Reply(NamedTuple):
    status: int
    body: Any
    date: datetime | None = None  # by Google's clock


# Calls entries.list with a request and a timeout in seconds.
Call = Callable[[dict[str, Any], float], Reply]


class HttpCall:
    """Not Google's `list_entries`, which cannot retry one page, rounds timestamps and hides the Date."""

    def __init__(self) -> None:
        self._endpoint, self._lock = google_api.endpoint("logging"), threading.Lock()
        self._session: Any = None

    def __call__(self, request: dict[str, Any], timeout: float) -> Reply:
        with self._lock:
            if self._session is None:
                self._session = AuthorizedSession(google_api.credentials(self._endpoint))
                self._session.mount("https://", HTTPAdapter(pool_maxsize=_MAX_CONNECTIONS))
        url = f"{(self._endpoint or 'https://logging.googleapis.com').rstrip('/')}/v2/entries:list"
        response, body = self._session.post(url, json=request, timeout=(5, timeout)), None
        with suppress(ValueError, RecursionError):
            body = response.json()
        return Reply(response.status_code, body, date_of(response.headers))


def log_filter(since: datetime, until: datetime | None = None, received_since: datetime | None = None) -> str:
    query = f'{LOG_FILTER} AND timestamp>="{_rfc3339(since)}"'
    if until:
        query += f' AND timestamp<"{_rfc3339(until)}"'
    return f'{query} AND receiveTimestamp>="{_rfc3339(received_since)}"' if received_since else query


def request_for(projects: Sequence[str], query: str, order: str = "asc") -> dict[str, Any]:
    return {
        "resourceNames": [f"projects/{each}" for each in projects],
        "filter": query,
        "orderBy": f"timestamp {order}",
        "pageSize": _PAGE_SIZE,
    }


def read_page(call: Call, request: dict[str, Any], timeout: float) -> tuple[list[bytes], str | None]:
    """The entries, as a sink would have sent them, and the next page's token. Raises GoogleError.

    An empty page with a token only means that the search has not reached a match yet.
    """
    try:
        status, body, _ = call(request, timeout)
    except google_api.call_errors() as error:
        raise google_api.explain(error, _need(request)) from error
    if status != 200:
        raise google_api.explain_reply(status, body, _need(request))
    if not (isinstance(body, dict) and isinstance(entries := body.get("entries", []), list)):
        raise google_api.explain(ValueError(), _need(request))
    return [json.dumps(entry, separators=(",", ":")).encode() for entry in entries], body.get("nextPageToken")


def read_history(project: str, since: datetime, until: datetime) -> Iterator[Chunk]:
    """A chunk for each page, even an empty one; oldest entry first, from `since` up to but not `until`."""
    google_api.check_projects([project])
    source, count, request = f"projects/{project}", 0, request_for([project], log_filter(since, until))
    remarks = [f"{source}: Cloud Logging keeps these entries for {KEPT.days} days"] * (until - since > KEPT)
    next_page = partial(_RETRYING.copy(), read_page, HttpCall(), request, SEARCH_SECONDS)
    while True:
        try:
            entries, token = next_page()
        except GoogleError as error:
            raise InputError(f"Cloud Logging, project {project}: {error}") from error
        yield Chunk(source, entries, list(range(count + 1, count + 1 + len(entries))), remarks=remarks)
        if not token:
            return
        count, remarks, request["pageToken"] = count + len(entries), [], token


def _need(request: dict[str, Any]) -> google_api.Need:
    project = request["resourceNames"][0].removeprefix("projects/")
    return google_api.Need("logging", "roles/logging.viewer", project)


def _has_tried_enough(state: tenacity.RetryCallState) -> bool:
    # The quota cannot be raised, so it is waited out: some three minutes in all.
    error = state.outcome and state.outcome.exception()
    return state.attempt_number >= (10 if isinstance(error, GoogleError) and error.kind == "quota" else 5)


def _say_why_we_wait(state: tenacity.RetryCallState) -> None:
    if state.outcome:
        log.warning(
            "Cloud Logging: %s; trying again in %.0f s", state.outcome.exception(), state.upcoming_sleep
        )


_RETRYING = tenacity.Retrying(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, GoogleError) and error.transient),
    wait=tenacity.wait_exponential(max=32),
    stop=_has_tried_enough,
    before_sleep=_say_why_we_wait,
    reraise=True,
)


def _rfc3339(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")
