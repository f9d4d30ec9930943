"""Reads the secrets that the config refers to. An error names the reference, never the value."""

import contextlib
import functools
import logging
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pipeline.core.config.receivers import Receiver
from pipeline.core.config.schema import Config
from pipeline.core.errors import InputError
from pipeline.notify.channels import errors
from pipeline.sources import google_api

FRESH_FOR = 300  # seconds
_LARGEST = 65_536  # as in Secret Manager

log = logging.getLogger(__name__)


class SecretError(InputError):
    """The secret cannot be had, and waiting will not help."""


class SecretUnavailable(SecretError):
    """The secret cannot be had just now."""


def secret_refs(receiver: Receiver) -> list[str]:
    return list(receiver.section.secret_refs)


def check_secret(receiver: Receiver, ref: str) -> None:
    """Raises the error that the receiver's first message would meet."""
    if receiver.section.secret_refs[ref].endswith(("url", "urls")):
        Secrets().url(ref)
    else:
        resolve(ref)


def check_secrets(config: Config) -> None:
    for receiver in config.receivers.values():
        for ref in secret_refs(receiver):
            check_secret(receiver, ref)


def secret_files_version(receiver: Receiver) -> list[int]:
    """Changes when one of its `file:` secrets is written."""
    files = (os.path.expanduser(ref[5:]) for ref in secret_refs(receiver) if ref.startswith("file:"))  # noqa: PTH111
    times = []
    for file in files:
        with contextlib.suppress(OSError):
            times.append(Path(file).stat().st_ctime_ns)
    return times


def resolve(ref: str) -> str:
    source, _, name = ref.partition(":")
    data = {"env": _from_environment, "file": _from_file, "secret": _from_secret_manager}[source](name)
    if len(data) > _LARGEST:
        raise SecretError(f"{ref} is too large to be a secret")
    value = data.decode("utf-8-sig", errors="replace").strip("\r\n")  # a decoding error would carry the bytes
    if "\ufffd" in value or "\0" in value:
        raise SecretError(f"{ref} is not UTF-8 text")
    if not value.strip():
        # A file is empty for a moment while it is rewritten.
        raise (SecretUnavailable if source == "file" else SecretError)(f"{ref} is empty")
    return value


def _from_environment(name: str) -> bytes:
    if name not in os.environ:
        raise SecretError(f"env:{name} is not set")
    return os.fsencode(os.environ[name])


def _from_file(path: str) -> bytes:
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:  # noqa: PTH111 - Path's raises on "~typo"
            return file.read(_LARGEST + 1)
    except OSError as error:
        raise SecretUnavailable(f"file:{path} cannot be read: {error.strerror}") from None


def _from_secret_manager(name: str) -> bytes:
    client = _secret_manager(google_api.endpoint("secretmanager") or _regional_endpoint(name))
    version = name if "versions" in name.split("/")[4::2] else f"{name}/versions/latest"
    try:
        return bytes(
            client.access_secret_version(name=version, retry=None, timeout=errors.TIMEOUT).payload.data
        )
    except Exception as error:  # also from the parser, which quotes the reply
        need = google_api.Need("secretmanager", "roles/secretmanager.secretAccessor", name)
        found = google_api.explain(error, need._replace(missing="no such secret or version"))
        hint = "; is the version disabled or destroyed?" if found.status == 400 else ""
        said = str(found) if found.kind == "no answer" else found.unquoted + hint
        failure = (SecretUnavailable if found.transient else SecretError)(f"secret:{name}: {said}")
    raise failure  # raised outside the handler, so that the original error is not attached to it


def _regional_endpoint(name: str) -> str | None:
    """A regional secret can be read only through its own region's endpoint."""
    _, _, collection, location, *_ = name.split("/")
    return f"https://secretmanager.{location}.rep.googleapis.com" if collection == "locations" else None


@functools.cache
def _secret_manager(endpoint: str | None) -> Any:
    from google.cloud.secretmanager_v1 import SecretManagerServiceClient

    # At DEBUG these two log the replies.
    for name in ("google.cloud.secretmanager_v1", "google.auth.transport.requests"):
        logging.getLogger(name).setLevel(logging.INFO)
    options = {"api_endpoint": endpoint.rstrip("/")} if endpoint else None
    credentials = google_api.credentials(endpoint)
    return SecretManagerServiceClient(credentials=credentials, transport="rest", client_options=options)


class Secrets:
    """One channel's secrets, read when first needed and again every few minutes."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._values: dict[str, str] = {}
        self._read_at: dict[str, float] = {}
        self._other_forms: set[str] = set()

    def get(self, ref: str) -> str:
        if ref not in self._values or self._clock() - self._read_at[ref] >= FRESH_FOR:
            try:
                self._values[ref] = resolve(ref)
            except SecretUnavailable as fault:
                if ref not in self._values:
                    raise
                log.warning("%s; using its last value", fault)
            self._read_at[ref] = self._clock()
        return self._values[ref]

    def token(self, ref: str) -> str:
        token = self.get(ref).strip()
        if not re.fullmatch("[ -~]+", token):
            raise SecretError(f"{ref} must hold a token on one line, in ASCII")
        return token

    def url(self, ref: str) -> str:
        url = self.get(ref).strip()
        with contextlib.suppress(ValueError):
            if re.fullmatch("https?://[!-~]+", url) and (parts := urlsplit(url)).hostname and parts.port != 0:
                return url
        raise SecretError(f"{ref} must hold a URL that starts with https:// or http://")

    def have_changed(self) -> bool:
        """Reads them again now. A refusal may only mean that a secret was rotated since the last read."""
        before = dict(self._values)
        for ref in before:
            with contextlib.suppress(InputError):
                self._values[ref] = resolve(ref)
        return self._values != before

    def hide(self, form: str) -> None:
        """Has `redact` also remove a secret as it looks on the wire."""
        self._other_forms.add(form)

    def redact(self, text: str) -> str:
        """For a server's words. A URL goes in parts too, as a server may echo only its path."""
        hidden = set(self._other_forms)
        for value in self._values.values():
            hidden.add(value.strip())
            if value.lstrip().startswith(("http://", "https://")):
                hidden.update(part for part in re.split("[/?&=:@]", unquote(value.strip())) if len(part) > 5)
        for secret in sorted(hidden, key=len, reverse=True):
            text = re.sub(re.escape(secret), "[secret]", text, flags=re.IGNORECASE)
        return text
