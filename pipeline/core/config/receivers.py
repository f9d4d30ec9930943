"""The `receivers` section of the config."""

import ipaddress
import re
from datetime import timedelta
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, inspect

CONSOLE = "console"

_REFERENCE = r"env:\w+|file:.+|secret:projects/[^/]+(/locations/[-a-z0-9]+)?/secrets/[^/]+(/versions/[-\w]+)?"
_MAX_PACE = timedelta(minutes=5)

SecretRef = Annotated[str, Meta(pattern=rf"\A({_REFERENCE})\Z")]
# A URL with a password in it is a secret, so it must come by reference.
UrlOrSecretRef = Annotated[str, Meta(pattern=rf"\A(https?://[^\s<>|@/?#]+(/[^\s<>|?#]*)?|{_REFERENCE})\Z")]
Address = Annotated[str, Meta(pattern=r"\A[^\r\n@]+@[^\s@]+\Z")]
HttpUrl = Annotated[str, Meta(pattern=r"\Ahttps?://[^\s<>|]+\Z")]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A part of the config. A misspelt key is an error, since it would otherwise lose alerts in silence."""

    @property
    def secret_refs(self) -> dict[str, str]:
        """The references in its own keys, each with its key. A key's type says whether it takes one."""
        refs: dict[str, str] = {}
        for key in msgspec.structs.fields(self):
            if (value := getattr(self, key.name)) and _takes_a_secret(inspect.type_info(key.type)):
                values = (value,) if isinstance(value, str) else value
                refs |= dict.fromkeys(filter(is_secret_ref, values), key.name)
        return refs


def is_secret_ref(text: str) -> bool:
    return re.fullmatch(_REFERENCE, text) is not None


def _takes_a_secret(kind: inspect.Type) -> bool:
    if isinstance(kind, inspect.UnionType):
        return any(map(_takes_a_secret, kind.types))
    if isinstance(kind, inspect.VarTupleType):
        return _takes_a_secret(kind.item_type)
    return isinstance(kind, inspect.StrType) and _REFERENCE in (kind.pattern or "")


class SlackReceiver(Section, frozen=True):
    webhook_url: SecretRef | None = None
    token: SecretRef | None = None
    channel: str | None = None
    api_url: HttpUrl = "https://slack.com/api/"

    def __post_init__(self) -> None:
        if bool(self.webhook_url) == bool(self.token) or (self.token and not self.channel):
            raise ValueError('give either webhook_url, or token and channel (in quotes: "#ops")')


class EmailReceiver(Section, frozen=True):
    to: Address | Annotated[tuple[Address, ...], Meta(min_length=1)]
    sender: Address = msgspec.field(name="from")
    host: str
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None  # 587, or 465 with implicit TLS
    tls: Literal["starttls", "implicit", "none"] | None = None  # starttls, or implicit on port 465
    username: str | None = None
    password: SecretRef | None = None

    def __post_init__(self) -> None:
        if bool(self.username) != bool(self.password):
            raise ValueError("give both username and password, or neither")
        if self.password and self.tls == "none":
            raise ValueError("a password would travel in the clear with `tls: none`")
        if not _is_host(self.host):
            raise ValueError(
                "host must be only a name or an address, such as smtp.example.com; a port goes in `port`"
            )
        if (self.port, self.encryption) in ((465, "starttls"), (465, "none"), (587, "implicit")):
            raise ValueError(f"port {self.port} does not work with `tls: {self.tls}`; leave `tls` out")

    @property
    def encryption(self) -> str:
        return self.tls or ("implicit" if self.port == 465 else "starttls")

    @property
    def recipients(self) -> tuple[str, ...]:
        return (self.to,) if isinstance(self.to, str) else self.to


def _is_host(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", text) is not None
    return True


class PubSubReceiver(Section, frozen=True):
    topic: Annotated[str, Meta(pattern=r"\Aprojects/[^/]+/topics/[^/]+\Z")]


class WebhookReceiver(Section, frozen=True):
    url: SecretRef
    token: SecretRef | None = None  # sent as a bearer token
    body: Annotated[str, Meta(pattern=r"\Awebhook/[^/]+\.json\.j2\Z")] | None = None  # a template's name
    pace: timedelta = timedelta(seconds=0.1)  # the least time between two messages

    def __post_init__(self) -> None:
        if self.pace > _MAX_PACE:
            raise ValueError("pace must be at most 5m")


class PagerDutyReceiver(Section, frozen=True):
    routing_key: SecretRef
    api_url: HttpUrl = "https://events.pagerduty.com/v2/enqueue"


class AlertmanagerReceiver(Section, frozen=True):
    urls: Annotated[tuple[UrlOrSecretRef, ...], Meta(min_length=1, max_length=10)]


class GoogleChatReceiver(Section, frozen=True):
    webhook_url: SecretRef


class ConsoleReceiver(Section, frozen=True):
    pass


class Receiver(Section, frozen=True):
    """Each channel has a line in notify/channels/registry.py."""

    slack: SlackReceiver | None = None
    email: EmailReceiver | None = None
    pubsub: PubSubReceiver | None = None
    webhook: WebhookReceiver | None = None
    console: ConsoleReceiver | None = None
    pagerduty: PagerDutyReceiver | None = None
    alertmanager: AlertmanagerReceiver | None = None
    google_chat: GoogleChatReceiver | None = None
    backup: str | None = None  # the receiver that gets its messages while it is broken

    def __post_init__(self) -> None:
        if sum(getattr(self, key) is not None for key in CHANNELS) != 1:
            raise ValueError(f"give exactly one of {', '.join(CHANNELS)}")

    @property
    def channel(self) -> str:
        """The one key that is given."""
        return next(key for key in CHANNELS if getattr(self, key) is not None)

    @property
    def section(self) -> Section:
        section: Section = getattr(self, self.channel)
        return section


CHANNELS = tuple(key for key in Receiver.__struct_fields__ if key != "backup")
