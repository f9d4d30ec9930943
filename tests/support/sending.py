"""Plays messages or entries through the real outbox and the real Sender, on a clock that the test moves."""

from functools import partial

from msgspec.structs import replace

from pipeline import steps
from pipeline.core.deliver.records import Attempt
from pipeline.core.model.messages import Delivery
from pipeline.core.state import stored
from pipeline.embedded.flow import Flow
from pipeline.embedded.stage import Round
from pipeline.notify.sender import Sender
from tests.support.timeline import LiveFlow, T, at


class SendingFlow(LiveFlow):
    """Attempts are real, but take none of the test's time."""

    def __init__(self, config, resources=()):
        super().__init__(resources, config)
        self.sender, self.now = Sender(self.settings), T
        ask = partial(steps.ask_fleet, self.fleet, self.rules)
        self.flow = Flow(self.rules, self.settings, ask=ask, send=self._answer, success=Delivery.SENT)

    def clock(self):
        return (self.now - T).total_seconds()

    def sends(self, time, message):
        """Hands a message straight to the outbox."""
        self.until(at(time))
        self.now, message = at(time), replace(message, created_at=at(time), fingerprint=str(message.revision))
        self.played.keep(self.flow.outbox.run([message], Round(self.now, self.now)))
        return self

    def deliveries(self, **wanted):
        return [(row["state"], row["delivery"]) for row in self.played.messages(**wanted)]

    @property
    def state(self):
        """The outbox's records, as a host stores them."""
        memories = (driver.memory for driver in self.flow.outbox.drivers.values())
        return b"".join(
            bytes(stored.change_of(each, place).record) for each in memories for place in each.cells
        )

    def _run(self, events, round):
        self.now = round.now
        super()._run(events, round)

    def _answer(self, question):
        if not isinstance(question, Attempt):
            return self.sender.answer(question)
        return replace(self.sender.start(question).result(), at=self.now)
