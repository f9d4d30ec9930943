"""Prints an alert."""

import sys

from pipeline.core.config.receivers import ConsoleReceiver
from pipeline.core.model.messages import Outcome, Result, Send
from pipeline.notify.channels.base import Channel
from pipeline.notify.channels.network import Client
from pipeline.notify.wording.limits import abridge


class Console(Channel[ConsoleReceiver]):
    def attempt(self, send: Send, client: Client) -> Outcome:
        wording = abridge(send.message.wording)
        links = (f"{link.label}: {link.url}" for link in wording.links)
        # One write, so that alerts from two threads do not interleave.
        sys.stdout.write("\n".join((wording.text, *links)) + "\n\n")
        sys.stdout.flush()
        return Outcome(Result.SENT)
