"""What every channel is: it makes one attempt and says how it went. It never waits or retries."""

import logging
import traceback
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from msgspec.structs import replace

from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.core.errors import InputError
from pipeline.core.model.messages import Message, Outcome, Result, Send
from pipeline.notify.channels import network
from pipeline.notify.channels.network import Client, Transport
from pipeline.notify.secrets import Secrets, SecretUnavailable
from pipeline.notify.wording.templating import Templates

C = TypeVar("C")

log = logging.getLogger(__name__)


class Channel(ABC, Generic[C]):
    """`C` is its section of the config. Making one does no I/O: secrets are read on sending."""

    opens_pages: ClassVar[bool] = False  # what it sends stays open until a resolution closes it

    def __init__(
        self,
        config: C,
        templates: Templates,
        clock: Clock = SYSTEM_CLOCK,
        transport: Transport = network.over_http,
    ) -> None:
        self.config, self.templates, self.secrets = config, templates, Secrets(clock.monotonic)
        self._clock, self._transport = clock, transport

    @abstractmethod
    def attempt(self, send: Send, client: Client) -> Outcome:
        """It must end within `client.seconds_left`."""

    def pace(self) -> float:
        """The seconds that the service needs between two messages."""
        return 0

    @staticmethod
    def check_templates(templates: Templates, message: Message) -> None:
        """Raises TemplateError unless this channel's templates make something valid of the message."""
        return

    def send(self, send: Send) -> Outcome:
        """Never raises. The outcome's progress includes what the send came with."""
        client = Client(network.ATTEMPT_SECONDS, self._clock, self._transport)
        outcome = self._attempt_or_error(send, client)
        if outcome.result is not Result.SENT and not client.seconds_left:
            # A reply that was cut short can look like any error, even a final one.
            outcome = replace(outcome, result=Result.RETRY, reason=network.overrun_reason())
        if outcome.result is Result.GIVE_UP and self.secrets.have_changed():
            reason = f"{outcome.reason}; the secret has changed since"
            outcome = replace(outcome, result=Result.RETRY, reason=reason)
        return replace(outcome, progress=tuple(dict.fromkeys(send.progress + outcome.progress)))

    def _attempt_or_error(self, send: Send, client: Client) -> Outcome:
        try:
            return self.attempt(send, client)
        except SecretUnavailable as error:
            return Outcome(Result.RETRY, str(error))
        except InputError as error:
            return Outcome(Result.GIVE_UP, str(error))
        except Exception as error:
            # The log gets where it happened but not the error's text, which could hold a secret.
            reason = f"unexpected {type(error).__name__}"
            log.error("%s\n%s", reason, "".join(traceback.format_tb(error.__traceback__)))
            return Outcome(Result.RETRY, reason)
