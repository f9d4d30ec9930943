"""Cloud Logging's entries.list on loopback. Of a filter, it applies the bounds on both times.

with LoggingServer(entries) as logs:
    monkeypatch.setenv(logs.VARIABLE, logs.url)  # or env=os.environ | logs.env
"""

import operator
import re
from datetime import UTC, datetime, timedelta

from tests.support.compute_server import JsonServer, google_error

QUOTA = google_error(429, "Quota exceeded for quota metric 'Read requests'", status="RESOURCE_EXHAUSTED")
FORBIDDEN = google_error(403, "Permission denied for all log views", status="PERMISSION_DENIED")
API_OFF = google_error(403, "Cloud Logging API has not been used", details=[{"reason": "SERVICE_DISABLED"}])
UNAVAILABLE = google_error(503, "The service is currently unavailable.", status="UNAVAILABLE")
BOUND = re.compile(r'\b(timestamp|receiveTimestamp)(>=|<)"([^"]+)"')


class LoggingServer(JsonServer):
    """An entry belongs to the project in its `logName`. `projects` are those that exist without entries."""

    VARIABLE = "CLOUDSDK_API_ENDPOINT_OVERRIDES_LOGGING"

    def __init__(self, entries=(), page_size=1000, empty_pages=0, projects=()):
        super().__init__()
        self.entries = list(entries)
        self.page_size = page_size
        self.empty_pages = empty_pages  # before each page that has entries
        self.projects = set(projects)
        self.forbidden = set()  # a call that names one of these projects is refused whole
        self.skips_forbidden = False  # unless it names only such projects, it leaves them out with no error
        self.routed = {}  # the project to whose log each other project's entries are routed
        self.queries = []
        self._searches = []

    def receive(self, *entries):
        now = (datetime.now(UTC) + timedelta(seconds=self.skew)).isoformat()
        self.entries += [entry | {"receiveTimestamp": now} for entry in entries]

    def answer(self, path, _, query):
        self.queries.append(query)
        if path != "/v2/entries:list" or query.get("pageSize", 50) > 1000:
            return google_error(400, "Request contains an invalid argument.")
        named = {parent.removeprefix("projects/") for parent in query["resourceNames"]}
        if self.skips_forbidden and named - self.forbidden:
            named -= self.forbidden
        if named & self.forbidden:
            return FORBIDDEN
        if unknown := named - self.projects - set(map(_project, self.entries)):
            return google_error(404, f"Project does not exist: projects/{min(unknown)}")
        if "pageToken" not in query:
            found = self._search(named, query["filter"])
            self._searches.append(found[::-1] if query.get("orderBy", "").endswith("desc") else found)
        search, start, empties = map(int, query.get("pageToken", f"{len(self._searches) - 1}/0/0").split("/"))
        if empties < self.empty_pages:
            return 200, {"nextPageToken": f"{search}/{start}/{empties + 1}"}
        found, end = self._searches[search], start + min(self.page_size, query.get("pageSize", 50))
        more = {"nextPageToken": f"{search}/{end}/0"} if end < len(found) else {}
        return 200, {"entries": found[start:end], **more} if found else {}

    def _search(self, projects, log_filter):
        found, bounds = (
            [each for each in self.entries if self.routed.get(_project(each), _project(each)) in projects],
            BOUND.findall(log_filter),
        )
        assert any(bound[:2] == ("timestamp", ">=") for bound in bounds), "only `timestamp` is indexed"
        for field, test, bound in bounds:
            passes, bound = {">=": operator.ge, "<": operator.lt}[test], datetime.fromisoformat(bound)
            found = [each for each in found if passes(_time(each, field), bound)]
        return sorted(found, key=_time)


def _project(entry):
    return entry["logName"].split("/")[1]


def _time(entry, field="timestamp"):
    return datetime.fromisoformat(entry.get(field, entry["timestamp"]))
