"""Keeps an alert firing in Prometheus's Alertmanager, through its API version 2.

Alertmanager holds alerts in memory only and its peers do not share them. So every peer gets every alert, and
gets it again each minute for as long as it fires. An alert ends only under its exact labels, so after
hostwatch has lost its state, the peers are asked for them.
"""

import json
import logging
import re
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace

from pipeline.core.config.receivers import AlertmanagerReceiver, is_secret_ref
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import Message, Outcome, Result, Send, State
from pipeline.core.text import one_line
from pipeline.notify.channels import payload
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.network import Client, NoAnswer, judge
from pipeline.notify.channels.pages import Page, Pages
from pipeline.notify.wording.limits import CHAT_ROOM, abridge, clip

REPEAT_SECONDS: float = 60

_PATH = "/api/v2/alerts"
# How long an alert fires with no repeat. It is long, so that an outage of hostwatch resolves nothing.
_LASTS = timedelta(days=30)
# Nobody can close an alert in Alertmanager, so the one about lost data has to end by itself.
_LASTS_AFTER_LOSS = timedelta(days=1)
# For a message that never resolves. It outlasts the default group_interval, so that it is passed on.
_LASTS_ONCE = timedelta(minutes=10)
_PEER_SECONDS = 5  # all that one of several peers gets, so that a sick one does not hold up the others

log = logging.getLogger(__name__)


class _Held(msgspec.Struct):
    labels: dict[str, str]


class Alertmanager(Channel[AlertmanagerReceiver]):
    opens_pages = True

    def pace(self) -> float:
        return 0.05  # so that a long run of repeats leaves the runner time for its other work

    def attempt(self, send: Send, client: Client) -> Outcome:
        message, pages, now = send.message, Pages.from_thread(send.thread), client.clock.now()
        had_lost = pages.has_lost or bool(message.lost_pages and not send.thread)
        if had_lost:
            self._find_lost(pages, message, client.within(client.seconds_left / 3))
        firing = message.state is State.FIRING
        lasting = pages.to_leave_open(send)
        page = _labelled(lasting or pages.page_for(message), pages, message)
        fires = firing or lasting is not None
        if fires or not pages.open:
            pages.mark_open(page)
        ending = [each for each in pages.open if not (fires and each == page)]
        alerts = [_alert(each, message, now, now) for each in ending]
        if fires:
            lasts = _LASTS_AFTER_LOSS if lasting else _LASTS if message.updatable else _LASTS_ONCE
            alerts.append(_alert(page, message, now, now + lasts))

        outcomes = self._post_to_peers(json.dumps(alerts).encode(), client)
        failures = [each for each in outcomes if each.result is not Result.SENT]
        reason = "; ".join(each.reason for each in failures)
        if len(failures) == len(outcomes):
            # It is tried again if any peer may yet take it.
            best = next((each for each in failures if each.result is Result.RETRY), failures[0])
            pages.has_lost = had_lost  # whatever refused the alert may have refused the question too
            return replace(best, reason=reason, thread=pages.as_thread())
        if firing:
            pages.mark_confirmed(page, message)
        elif lasting:
            pages.leave_open(page)
        if not failures:
            pages.mark_closed(ending)
        elif send.notify:
            log.warning("An alert reached only some of the peers of %s: %s", message.receiver, reason)
        # A resolution is repeated too while a peer has missed it, or that peer would go on paging.
        repeat_after = REPEAT_SECONDS if message.updatable and (pages.open or pages.has_lost) else None
        return Outcome(Result.SENT, reason, thread=pages.as_thread(), repeat_after=repeat_after)

    def _urls(self) -> list[str]:
        urls = [self.secrets.url(each) if is_secret_ref(each) else each for each in self.config.urls]
        return [url.rstrip("/").removesuffix(_PATH) + _PATH for url in urls]

    def _find_lost(self, pages: Pages, message: Message, client: Client) -> None:
        urls, pages.has_lost = self._urls(), False
        seconds = client.seconds_left / len(urls)
        for url in urls:
            found, outcome = _held_by(url, message, client.within(seconds))
            for page in found:
                if page.escalation + 1 != pages.first:  # that one was left open on purpose
                    pages.mark_open(page)
            pages.has_lost |= outcome.result is Result.RETRY
            if outcome.result is Result.GIVE_UP:
                log.warning(
                    "Cannot ask %s for the alert %s, which may go on firing. Silence it there: %s",
                    message.receiver,
                    message.alert_id,
                    outcome.reason,
                )

    def _post_to_peers(self, body: bytes, client: Client) -> list[Outcome]:
        urls = self._urls()
        if len(urls) == 1:
            return [client.post("Alertmanager", urls[0], body)]
        seconds = min(_PEER_SECONDS, client.seconds_left / len(urls))
        return [
            client.within(seconds).post(f"Alertmanager {number} of {len(urls)}", url, body)
            for number, url in enumerate(urls, 1)
        ]


def _held_by(url: str, message: Message, client: Client) -> tuple[list[Page], Outcome]:
    """The pages that one peer has for the message's alert and receiver."""
    query = urlencode({"filter": f'alert_id="{message.alert_id}"'})
    try:
        reply = client.exchange("Alertmanager", f"{url}?{query}", None)
        if (outcome := judge("Alertmanager", reply)).result is not Result.SENT:
            return [], outcome
        return [
            Page(int(each.labels["escalation"]), Severity(each.labels["severity"]), each.labels)
            for each in msgspec.json.decode(reply.text, type=list[_Held])
            if each.labels.get("receiver") == _receiver_label(message)
        ], outcome
    except NoAnswer as error:
        return [], error.outcome
    except (msgspec.DecodeError, KeyError, ValueError):
        return [], Outcome(Result.GIVE_UP, "its answer is not a list of hostwatch's alerts")


def _receiver_label(message: Message) -> str:
    return clip(one_line(message.receiver or ""), 200)


def _labelled(page: Page, pages: Pages, message: Message) -> Page:
    """A label stays once it is set. Without it, a team that routes on it would see its alert resolve."""
    vm_labels = payload.shared_labels(message)
    labels = {
        **{f"label_{re.sub('[^a-zA-Z0-9_]', '_', key)}": value for key, value in vm_labels.items()},
        **payload.shared_facts(message),
        **(pages.current.labels if pages.current else {}),
        "alertname": f"Hostwatch{message.kind.title().replace('_', '')}",
        "alert_id": message.alert_id,
        "kind": message.kind.value,
        "receiver": _receiver_label(message),
        "severity": page.severity.value,
        "escalation": str(page.escalation),
        "simulated": json.dumps(message.simulated),
    }
    return replace(page, labels={name: value for name, value in labels.items() if value})


def _alert(page: Page, message: Message, now: datetime, ends: datetime) -> dict[str, Any]:
    """A page that an escalation replaces ends with the new text, so that nobody reads it as a recovery."""
    wording = abridge(message.wording, CHAT_ROOM)
    links = (f"{link.label}: {link.url}" for link in wording.links)
    description = "\n".join((*wording.text.split("\n")[1:], *links))
    annotations = {"summary": wording.title, "description": description}
    if runbook := next((link.url for link in wording.links if link.label == "Runbook"), None):
        annotations["runbook_url"] = runbook
    return {
        "labels": page.labels,
        "annotations": annotations,
        "startsAt": min(message.created_at, now).isoformat(timespec="milliseconds"),
        "endsAt": ends.isoformat(timespec="milliseconds"),
        **({"generatorURL": wording.links[0].url} if wording.links else {}),
    }
