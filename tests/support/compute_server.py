"""A Compute API on loopback.

with ComputeServer([instance("web-1")]) as compute:
    monkeypatch.setenv(compute.VARIABLE, compute.url)  # or env=os.environ | compute.env
"""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.instances import API, PROJECT, aggregated


def google_error(code, message, reason=None, **fields):
    reasons = {"errors": [{"message": message, "domain": "global", "reason": reason}]} if reason else {}
    return code, {"error": {"code": code, "message": message, **reasons, **fields}}


def refusal(reason, message="Refused", **metadata):
    """A 403 with an ErrorInfo."""
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "metadata": metadata}
    return google_error(403, message, status="PERMISSION_DENIED", details=[info])


QUOTA = google_error(403, "Quota exceeded for quota metric 'Read requests'", "rateLimitExceeded")
FORBIDDEN = google_error(403, "Required 'compute.instances.list' permission", "forbidden")
API_OFF = google_error(403, "Compute Engine API has not been used in this project", "accessNotConfigured")
UNAVAILABLE = google_error(503, "The service is currently unavailable.", "backendError")
HANG_UP = (0, None)


class JsonServer:
    """Subclasses give `answer(path, query, body)`, which returns a status and JSON or bytes."""

    VARIABLE = ""
    ROOT = "/"

    def __init__(self):
        self.skew = 0  # seconds by which Google's clock is ahead of this machine's
        self.calls = []  # the path of each request, as it came
        self._faults = []
        self._held = None
        self._released = threading.Event()
        self._lock = threading.Lock()

    def fail(self, reply, times=None, where=""):
        """Answers so `times` times, or until `recover`, where the path and query match `where`."""
        self._faults.append([reply, float("inf") if times is None else times, where])

    def hold(self, where=""):
        """Leaves matching requests unanswered until `recover`."""
        self._released.clear()
        self._held = where

    def recover(self):
        self._faults.clear()
        self._held = None
        self._released.set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self._http.server_port}{self.ROOT}"

    @property
    def env(self):
        return {self.VARIABLE: self.url}

    def __enter__(self):
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.reply, self._http.owner = self._reply, self
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.recover()
        self._http.shutdown()
        self._http.server_close()

    def _reply(self, target, body, timeout=120):
        url = urlsplit(target)
        self.calls.append(url.path)
        if (held := self._held) is not None and re.search(held, target) and not self._released.wait(timeout):
            return HANG_UP
        with self._lock:
            for fault in self._faults:
                if fault[1] > 0 and re.search(fault[2], target):
                    fault[1] -= 1
                    return fault[0]
        return self.answer(url.path, dict(parse_qsl(url.query)), body and json.loads(body))


class _Http(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        pass  # a client that has stopped waiting


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, reply = self.server.reply(
            self.path, self.rfile.read(int(self.headers["Content-Length"] or 0))
        )
        if status:
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_POST = do_GET

    def date_time_string(self, timestamp=None):
        return super().date_time_string(time.time() + self.server.owner.skew)

    def log_message(self, *_):
        pass


class ComputeServer(JsonServer):
    VARIABLE = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"
    ROOT = "/compute/v1/"

    def __init__(self, resources=(), page_size=500):
        super().__init__()
        self.page_size = page_size
        self.projects = {PROJECT}
        self.unreachable = []  # zones
        self._resources = {}
        self.put(*resources)

    def put(self, *resources):
        """Adds VMs and groups, or replaces those of the same name."""
        for resource in resources:
            path = resource["selfLink"].removeprefix(f"{API}/")
            self._resources[path] = resource
            self.projects.add(path.split("/")[1])

    def delete(self, *resources):
        for resource in resources:
            del self._resources[resource["selfLink"].removeprefix(f"{API}/")]

    def answer(self, path, query, _):
        path = path.removeprefix(self.ROOT)
        match path.split("/"):
            case ["projects", project, *_] if project not in self.projects:
                return google_error(404, f"The resource 'projects/{project}' was not found", "notFound")
            case ["projects", project, "aggregated", collection]:
                items, more = self._page(f"projects/{project}/", collection, query)
                if self.unreachable and query.get("returnPartialSuccess") != "true":
                    return UNAVAILABLE
                if self.unreachable:
                    more["unreachables"] = [f"zones/{zone}" for zone in self.unreachable]
                return 200, aggregated(items, collection, **more)
            case ["projects", _, "zones", zone, *_] if zone in self.unreachable:
                return UNAVAILABLE
        if path in self._resources:
            return 200, self._resources[path]
        return google_error(404, f"The resource '{path}' was not found", "notFound")

    def _page(self, prefix, collection, query):
        size, after = min(self.page_size, int(query.get("maxResults", 500))), query.get("pageToken", "")
        found = sorted(
            (path, resource)
            for path, resource in list(self._resources.items())
            if path > after and path.startswith(prefix) and f"/{collection}/" in path
            if path.split("/")[3] not in self.unreachable
        )
        more = {"nextPageToken": found[size - 1][0]} if len(found) > size else {}
        return [resource for _, resource in found[:size]], more
