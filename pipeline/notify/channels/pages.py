"""Which pages an alert has open in a paging service, kept between attempts in `Send.thread`.

- An alert has one current page. A service pages only once for each, so an escalation opens a new one.
- A page counts as open from before it is sent, since the service may take it and its reply be lost.
- A page becomes the current one only when the service has confirmed it. Until then a retry or a newer
  revision names the same page again, and nobody is paged twice.
- A page is forgotten only when the service has confirmed its end.
- A page about lost data outlasts its alert, since one that ends at once may ring no phone.
"""

from collections.abc import Iterable
from typing import Self

import msgspec

from pipeline.core.model.events import Severity
from pipeline.core.model.messages import Message, Send

_THREAD_KEY = "pages"


class Page(msgspec.Struct, frozen=True):
    escalation: int  # 0 for the alert's first page
    severity: Severity
    labels: dict[str, str] = {}  # for a service that tells pages apart by their labels
    as_backup: bool = False  # the receiver may have taken it as a backup, before the state was lost


class Pages(msgspec.Struct):
    open: list[Page] = []
    current: Page | None = None
    alarms: int = 0  # of the last message that the service confirmed
    closed: list[Page] = []  # since the alert's last end
    first: int = 0  # the escalation to start from, past those of pages that were left open
    has_lost: bool = False  # the service may hold more, which only the lost state knew of

    @classmethod
    def from_thread(cls, thread: dict[str, str]) -> Self:
        return msgspec.json.decode(thread.get(_THREAD_KEY, "{}"), type=cls)

    def as_thread(self) -> dict[str, str]:
        return {_THREAD_KEY: msgspec.json.encode(self).decode()}

    def page_for(self, message: Message) -> Page:
        """The current page, unless the message is a turn for the worse."""
        current = self.current
        if current and message.severity.rank <= current.severity.rank and message.alarms <= self.alarms:
            return current
        return self.next_page(message)

    def next_page(self, message: Message) -> Page:
        return Page(self.current.escalation + 1 if self.current else self.first, message.severity)

    def to_leave_open(self, send: Send) -> Page | None:
        if not send.message.leaves_page_open:
            return None
        return self.next_page(send.message) if send.notify else self.current

    def leave_open(self, page: Page) -> None:
        self.open = [each for each in self.open if each != page]
        self.current, self.alarms, self.first = None, 0, page.escalation + 1

    def mark_open(self, page: Page) -> None:
        if page not in self.open:
            self.open.append(page)

    def mark_confirmed(self, page: Page, message: Message) -> None:
        self.current, self.alarms = page, message.alarms

    def mark_closed(self, pages: Iterable[Page]) -> None:
        for page in pages:
            self.open.remove(page)
        if not self.open:
            self.current, self.alarms = None, 0
