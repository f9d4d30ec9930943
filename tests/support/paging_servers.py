"""A loopback PagerDuty and Google Chat that enforce their documented rules, and a real Alertmanager."""

import json
import re
import shutil
import subprocess
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import parse_qs, urlsplit
from urllib.request import urlopen

from tests.support.emulator import free_port, is_listening, wait_until
from tests.support.needs import missing
from tests.support.slack_server import HttpServer, Reply


class RateLimit:
    """Off until `clock` is set, since a test of a channel alone does not pace its messages."""

    def __init__(self, most, seconds):
        self.clock, self.refused = None, 0
        self._times, self._seconds = deque(maxlen=most), seconds

    def exceeded(self):
        if not self.clock:
            return False
        if len(self._times) == self._times.maxlen and self.clock() - self._times[0] < self._seconds:
            self.refused += 1
            return True
        self._times.append(self.clock())
        return False


@dataclass
class Page:
    """One PagerDuty incident: it paged someone once."""

    key: str
    triggers: list = field(default_factory=list)
    open: bool = True

    @property
    def severity(self):
        return self.triggers[0]["payload"]["severity"]


class PagerDutyServer(HttpServer):
    routing_key = "R0LoopbackRoutingKey0123456789ab"

    def __init__(self):
        super().__init__()
        self.api_url = f"{self.url}/v2/enqueue"
        self.pages = []
        self.rate = RateLimit(120, 60)

    @property
    def story(self):
        return [(page.severity, "open" if page.open else "resolved") for page in self.pages]

    @property
    def open(self):
        """The latest title of each open page."""
        return [page.triggers[-1]["payload"]["summary"] for page in self.pages if page.open]

    def answer(self, request):
        if request.path != "/v2/enqueue":
            return Reply(404, "Not found")
        if self.rate.exceeded():
            return Reply(429, "Too many requests")
        event = request.json
        if len(request.body) > 512_000 or not self._is_valid(event):
            return Reply(400, {"status": "invalid event"})
        page = next((each for each in self.pages if each.open and each.key == event["dedup_key"]), None)
        if event["event_action"] == "trigger":
            if not page:
                self.pages.append(page := Page(event["dedup_key"]))
            page.triggers.append(event)
        elif page:
            page.open = False
        return Reply(202, {"status": "success", "dedup_key": event["dedup_key"]})

    def _is_valid(self, event):
        if event.get("routing_key") != self.routing_key or not 0 < len(event.get("dedup_key", "")) <= 255:
            return False
        payload = event.get("payload", {})
        return event.get("event_action") == "resolve" or (
            event.get("event_action") == "trigger"
            and 0 < len(payload.get("summary", "")) <= 1024
            and payload.get("source")
            and payload.get("severity") in ("critical", "error", "warning", "info")
            and datetime.fromisoformat(payload.get("timestamp", "2027-01-01T00:00Z")).tzinfo
            and all(link.get("href") for link in event.get("links", ()))
        )


@dataclass
class ChatMessage:
    text: str
    thread: object
    request_id: str | None

    @property
    def live(self):
        """Every mention or link that Chat would act on."""
        return set(re.findall("<[^<>]*>", self.text))

    @property
    def commands(self):
        return re.findall("```\n(.*?)\n```", self.text, re.DOTALL)


class ChatServer(HttpServer):
    token = "Ch4tSecretToken%3D"

    def __init__(self):
        super().__init__()
        self.webhook_url = f"{self.url}/v1/spaces/AAAA/messages?key=Ch4tSecretKey&token={self.token}"
        self.messages = []
        self.rate = RateLimit(1, 1)

    def answer(self, request):
        url = urlsplit(request.path)
        query = parse_qs(url.query)
        if f"token={self.token}" not in url.query.split("&"):
            return Reply(401, {"error": {"code": 401}})
        if self.rate.exceeded():
            return Reply(429, {"error": {"code": 429}})
        if len(request.body) > 32_000 or not request.json.get("text") or max(map(len, query.values())) > 1:
            return Reply(400, {"error": {"code": 400}})
        [request_id] = query.get("requestId", [None])
        if not (request_id and any(each.request_id == request_id for each in self.messages)):
            replies = query.get("messageReplyOption") == ["REPLY_MESSAGE_FALLBACK_TO_NEW_THREAD"]
            thread = request.json["thread"]["threadKey"] if replies else object()
            self.messages.append(ChatMessage(request.json["text"], thread, request_id))
        return Reply(200, {"name": "spaces/AAAA/messages/1"})


class Alertmanager:
    """Debian's, on loopback and with clustering off. It passes alerts on to `webhook`, if given."""

    def __init__(self, folder, webhook=None, *, default_timing=False):
        if not shutil.which("prometheus-alertmanager"):
            missing("needs Alertmanager: apt-get install prometheus-alertmanager")
        self._folder, self._port = folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        team = {"receiver": "team", "matchers": ['label_team="db"', 'severity="critical"']}
        config = {
            "route": {"receiver": "nobody", "group_by": ["..."], "group_wait": "0s", "routes": [team]},
            "receivers": [
                {"name": "nobody"},
                {"name": "team", "webhook_configs": [{"url": webhook}] if webhook else []},
            ],
        }
        if default_timing:
            config["route"] = {"receiver": "team"}
        (folder / "alertmanager.yml").write_text(json.dumps(config))

    def __enter__(self):
        command = [
            "prometheus-alertmanager",
            f"--web.listen-address=127.0.0.1:{self._port}",
            f"--web.external-url={self.url}",
            "--cluster.listen-address=",
            f"--storage.path={self._folder}",
            f"--config.file={self._folder / 'alertmanager.yml'}",
        ]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(lambda: self._process.poll() is not None or is_listening(self._port))
        assert self._process.poll() is None
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.__exit__()
        self.__enter__()

    @property
    def firing(self):
        time.sleep(0.002)  # an alert that ends now still fires for the rest of that millisecond
        with urlopen(f"{self.url}/api/v2/alerts") as reply:
            return json.load(reply)
