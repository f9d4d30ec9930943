"""Opens and closes pages through PagerDuty's Events API, version 2."""

import json
from itertools import product
from typing import Any

from msgspec.structs import replace

from pipeline.core.config.receivers import PagerDutyReceiver
from pipeline.core.model.events import Severity
from pipeline.core.model.messages import Message, Outcome, Result, Send, State
from pipeline.core.model.record import stable_id
from pipeline.core.text import first_few, one_line
from pipeline.notify.channels import payload
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.network import Client
from pipeline.notify.channels.pages import Page, Pages
from pipeline.notify.wording.limits import abridge, clip

# In Send.progress. A retry must not trigger again: after a resolve, that would open a new incident.
_TRIGGERED = "triggered"
_REPEAT_END_SECONDS = 60  # longer than any attempt


class PagerDuty(Channel[PagerDutyReceiver]):
    opens_pages = True

    def pace(self) -> float:
        return 1.0  # a key takes about 120 events a minute, and a message is mostly one event or two

    def attempt(self, send: Send, client: Client) -> Outcome:
        message, pages = send.message, Pages.from_thread(send.thread)
        routing_key = self.secrets.token(self.config.routing_key)
        firing, progress = message.state is State.FIRING, send.progress
        # A digest or reminder has no resolution to close its page. A critical one is left for a person to
        # close, since a page that ends at once may ring no phone.
        keeps_page_open = firing and (message.updatable or message.severity is Severity.CRITICAL)

        def post(action: str, page: Page, **fields: Any) -> Outcome:
            event = {"routing_key": routing_key, "event_action": action, "dedup_key": _key(message, page)}
            return client.post("PagerDuty", self.config.api_url, json.dumps(event | fields).encode())

        def with_state(outcome: Outcome) -> Outcome:
            return replace(outcome, thread=pages.as_thread(), progress=progress)

        if not send.thread:
            pages.open += _lost_pages(message)
        # PagerDuty shows no text for a resolve, so one that brings news of lost data triggers a page.
        lasting = None if _TRIGGERED in progress else pages.to_leave_open(send)
        if _TRIGGERED not in progress and (firing or (lasting and send.notify)):
            page = lasting or pages.page_for(message)
            pages.mark_open(page)
            if (outcome := post("trigger", page, **_trigger_fields(message))).result is not Result.SENT:
                return with_state(outcome)
            pages.mark_confirmed(page, message)
            progress = (_TRIGGERED,)
        elif not (keeps_page_open or lasting):
            # A worker may have died between a trigger and saving it. Resolving an unknown key does no harm.
            pages.mark_open(pages.next_page(message))
        if lasting:
            pages.leave_open(lasting)

        # When a job moves a key between workers, the old worker's trigger can land after the resolve. So
        # an ending is repeated once, for every page that the alert has had.
        for page in pages.closed if send.repeat else ():
            pages.mark_open(page)
        stays_open = pages.current if keeps_page_open else None
        # A page under a backup's key may be in use again, so it ends no sooner than the alert's own.
        if message.leaves_page_open:
            pages.open = [each for each in pages.open if not each.as_backup]
        for page in [each for each in pages.open if each != stays_open and not (each.as_backup and firing)]:
            if (outcome := post("resolve", page)).result is not Result.SENT:
                return with_state(outcome)
            pages.mark_closed([page])
            pages.closed = [each for each in pages.closed if each != page] + ([] if send.repeat else [page])
        repeats = not (firing or send.repeat) and message.updatable
        return with_state(Outcome(Result.SENT, repeat_after=_REPEAT_END_SECONDS if repeats else None))


def _lost_pages(message: Message) -> list[Page]:
    """Every page that the lost state may have opened, since PagerDuty cannot be asked."""
    roles = (False,) if message.as_backup else (False, True)
    severities = (Severity.WARNING, Severity.CRITICAL)
    return [
        Page(escalation, severity, as_backup=as_backup)
        for as_backup, escalation, severity in product(roles, range(message.lost_pages), severities)
    ]


def _key(message: Message, page: Page) -> str:
    """It includes the receiver, since two that share a service must not close each other's pages."""
    receiver = stable_id(message.receiver)[:6] + "b" * (message.as_backup or page.as_backup)
    return f"hostwatch-{message.alert_id}-{receiver}-{page.escalation}-{page.severity}"


def _trigger_fields(message: Message) -> dict[str, Any]:
    wording, shared = abridge(message.wording), payload.shared_facts(message)
    details = {
        "text": wording.text,
        "alert_id": message.alert_id,
        "projects": clip(one_line(first_few(message.project_ids)), 1000),
        "zone": shared.get("zone"),
        "vm_count": message.vm_count,
        "labels": payload.shared_labels(message),
        "simulated": message.simulated,
    }
    event = {
        "summary": wording.title,
        "source": shared.get("instance") or shared.get("group") or shared.get("zone") or "hostwatch",
        "severity": message.severity,
        "timestamp": message.created_at.isoformat(),
        "class": message.kind,
        "component": shared.get("project"),
        "group": shared.get("group"),
        "custom_details": details,
    }
    return {
        "client": "hostwatch",
        "payload": {name: value for name, value in event.items() if value},
        "links": [{"href": link.url, "text": link.label} for link in wording.links],
    }
