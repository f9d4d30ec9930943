"""A loopback Slack: an incoming webhook and the two Web API methods, with Slack's limits and refusals.

    with SlackServer() as slack:
        slack.fail(throttled(30), api_error("internal_error"))  # the next two requests
        ... send to slack.webhook_url, or to slack.api_url with slack.token and "#ops" ...
        assert "db-1 is down" in slack.messages[0].shown

Its base, HttpServer, takes any POST, and serves as the JSON webhook.
"""

import contextlib
import json
import re
import threading
from dataclasses import dataclass, field
from email.message import Message
from html import unescape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    status: int = 200
    body: str | dict = "ok"
    headers: dict = field(default_factory=dict)


HANG = "hang"  # says nothing until the server stops
HANG_UP = "hang up"
LOSE_REPLY = "lose reply"  # does what the request asks, then hangs up
PASS = None  # in a script: answer this request as usual


def throttled(seconds):
    return Reply(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": str(seconds)})


def api_error(code):
    return Reply(200, {"ok": False, "error": code})


@dataclass
class Request:
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class HttpServer:
    """`requests` has every request, failed ones too. `outage` answers all of them until it is set to None."""

    def __init__(self, tls=None):
        self.requests = []
        self.outage = None
        self._script = []
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()

    def fail(self, *faults):
        """Each answers one coming request: a Reply, HANG, HANG_UP, LOSE_REPLY, PASS, or raw bytes."""
        self._script.extend(faults)

    def forget_faults(self):
        self._script.clear()

    def answer(self, request):
        return Reply()

    def _take(self, request):
        with self._lock:
            self.requests.append(request)
            reply = self.outage or (self._script.pop(0) if self._script else None) or self.answer(request)
            if reply == LOSE_REPLY:
                self.answer(request)
        if reply == HANG:
            self._stopping.wait(120)
        return reply


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.owner._take(Request(self.path, self.headers, body))
        if isinstance(reply, bytes):
            self.wfile.write(reply)
        elif isinstance(reply, Reply):
            is_json = isinstance(reply.body, dict)
            data = (json.dumps(reply.body) if is_json else reply.body).encode()
            self.send_response(reply.status)
            self.send_header("Content-Type", "application/json" if is_json else "text/html")
            self.send_header("Content-Length", str(len(data)))
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(ConnectionError):  # a client may leave once it has the status
                self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@dataclass
class Post:
    """A message as it now stands in Slack. `earlier` has what it showed before each edit."""

    channel: str
    ts: str
    text: str
    blocks: list
    thread_ts: str | None = None
    broadcast: bool = False
    earlier: list = field(default_factory=list)

    @property
    def shown(self):
        """What a reader sees, a line for each piece of text."""
        if not self.blocks:
            return unescape(self.text)
        pieces, joins = [], False
        for node in nodes(self.blocks):
            if node["type"] == "date":  # it is part of the line, and its reader is in UTC
                pieces.append((pieces.pop() if pieces else "") + node["fallback"])
            elif isinstance(node.get("text"), str):
                text = unescape(node["text"]) if node["type"] == "mrkdwn" else node["text"]
                pieces.append(pieces.pop() + text if joins else text)
            joins = node["type"] == "date"
        return "\n".join(pieces)

    @property
    def live(self):
        """Every mention or link that Slack would act on in the markup, such as "<!here>"."""
        markup = [node for node in nodes(self.blocks) if node["type"] == "mrkdwn"]
        found = {
            m for text in [self.text, *(n["text"] for n in markup)] for m in re.findall("<[^<>]*>", text)
        }
        parsed = [node["text"] for node in markup if not node.get("verbatim")]
        return found | {m for text in parsed for m in re.findall("@(?:here|channel|everyone)", text)}

    @property
    def commands(self):
        blocks = [node for node in nodes(self.blocks) if node["type"] == "rich_text_preformatted"]
        return ["".join(part["text"] for part in block["elements"]) for block in blocks]

    @property
    def links(self):
        return {node["text"]: node["url"] for node in nodes(self.blocks) if node["type"] == "link"}


class SlackServer(HttpServer):
    """`messages` has what Slack accepted, replies included. Any "#name" exists, but for "#missing"."""

    token = "xoxb-0000-loopback-Zq7TokenValue"
    webhook_path = "/services/T0LOOPBACK/B0LOOPBACK/Wh9SecretPathPart"

    def __init__(self, tls=None):
        super().__init__(tls)
        self.webhook_url = self.url + self.webhook_path
        self.api_url = f"{self.url}/api/"
        self.messages = []
        self.channel_ids = {}

    def replies(self, parent):
        return [post for post in self.messages if post.thread_ts == parent.ts]

    def delete(self, post):
        self.messages.remove(post)

    def answer(self, request):
        if request.path == self.webhook_path:
            if error := problem(request.json):
                return Reply(400, error)
            self._add("webhook", request.json)
            return Reply()
        if not request.path.startswith("/api/"):
            return Reply(404, "no_service")
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return api_error("invalid_auth")
        method = {"/api/chat.postMessage": self._post, "/api/chat.update": self._update}.get(request.path)
        result = (problem(request.json) or method(request.json)) if method else "unknown_method"
        if isinstance(result, str):
            return api_error(result)
        return Reply(200, {"ok": True, "channel": result.channel, "ts": result.ts})

    def _add(self, channel, body):
        ts = f"1700000000.{len(self.requests):05}0"  # the last zero is lost if it is ever read as a number
        thread = body.get("thread_ts"), body.get("reply_broadcast", False)
        self.messages.append(Post(channel, ts, body["text"], body.get("blocks", []), *thread))
        return self.messages[-1]

    def _post(self, body):
        channel = body["channel"]
        if channel.startswith("#") and channel != "#missing":
            channel = self.channel_ids.setdefault(channel, f"C{len(self.channel_ids) + 1:08}")
        return self._add(channel, body) if re.fullmatch("C[A-Z0-9]+", channel) else "channel_not_found"

    def _update(self, body):
        if not re.fullmatch("C[A-Z0-9]+", body["channel"]):
            return "channel_not_found"
        if len(body["text"]) > 4000:
            return "msg_too_long"
        for post in self.messages:
            if (post.channel, post.ts) == (body["channel"], body["ts"]):
                post.earlier.append(post.shown)
                post.text, post.blocks = body["text"], body.get("blocks", post.blocks)
                return post
        return "message_not_found"


def nodes(value):
    if isinstance(value, dict):
        if "type" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from nodes(item)


def problem(body):
    """Slack's error code for a message that breaks its limits, or None."""
    blocks = body.get("blocks", [])
    if not body.get("text") and not blocks:
        return "no_text"
    if len(json.dumps(blocks, separators=(",", ":"))) > 13_000:
        return "msg_blocks_too_long"
    return "invalid_blocks" if len(blocks) > 50 or not all(map(_is_valid, nodes(blocks))) else None


def _is_valid(node):
    def fits(text, limit):
        return 0 < len(text.encode("utf-16-le")) // 2 <= limit

    match node["type"]:
        case "header":
            return node["text"]["type"] == "plain_text" and fits(node["text"]["text"], 150)
        case "plain_text" | "mrkdwn":
            return fits(node["text"], 3000)
        case "text":
            return node["text"] != ""
        case "date":
            return isinstance(node["timestamp"], int) and "{time}" in node["format"]
        case "link" | "button":
            return fits(node["url"], 3000)
        case "section":
            return ("text" in node or "fields" in node) and len(node.get("fields", ())) <= 10
        case "context":
            return 0 < len(node["elements"]) <= 10
        case "actions":
            return 0 < len(node["elements"]) <= 25
        case "rich_text" | "rich_text_section" | "rich_text_preformatted":
            return len(node["elements"]) > 0
    return node["type"] == "divider"
