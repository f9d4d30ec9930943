"""A pager, a chat channel and a heartbeat service, behind the transport that `watch` sends through."""

import json
from math import inf

from pipeline.notify.channels.network import Reply


class Receivers:
    def __init__(self, clock, note):
        self.clock, self.note = clock, note
        self.faults = {"pager": None, "chat": None}
        self.well_since = {"pager": -inf, "chat": -inf}
        self.pages = {}  # the open ones, by key: the latest text
        self.rang = 0
        self.chat = {}  # by alert: the latest message
        self.on_message = lambda message: None
        self.beat_at = -inf
        self.beating_since = inf

    def set_fault(self, name, fault):
        self.faults[name], self.well_since[name] = fault, inf if fault else self.clock.elapsed

    def transport(self, clock):
        def post(request):
            name = request.url.split("/")[2].partition(".")[0]
            if name == "heartbeat":
                return self._beat()
            fault = self.faults[name]
            if fault == "hangs":
                clock.sleep(request.seconds)
                raise TimeoutError
            if fault in (404, 503):
                return Reply(fault)
            (self._page if name == "pager" else self._post)(json.loads(request.body))
            if fault == "loses replies":
                raise ConnectionResetError
            return Reply(202)

        return post

    def _beat(self):
        now = self.clock.elapsed
        self.beating_since = self.beating_since if now - self.beat_at <= 75 else now
        self.beat_at = now
        return Reply(200, "OK")

    def _page(self, event):
        key = event["dedup_key"]
        if event["event_action"] == "trigger":
            if key not in self.pages:
                self.rang += 1
                self.note(f"    pager rings: {event['payload']['summary']}")
            self.pages[key] = event["payload"]["custom_details"]["text"]
        elif text := self.pages.pop(key, None):
            self.note(f"    pager closes: {text.splitlines()[0]}")

    def _post(self, message):
        old = self.chat.get(message["alert_id"])
        if not old or old["revision"] < message["revision"]:
            self.note(f"    chat: {message['title']}")
            self.chat[message["alert_id"]] = message
            self.on_message(message)
        if message["state"] == "resolved" or message["kind"] == "digest":
            self.chat.pop(message["alert_id"])
