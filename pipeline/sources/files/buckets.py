"""Files in Cloud Storage. Imported only for a gs:// path, since Google's libraries are slow to load."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO

from google.cloud.storage import Client
from google.cloud.storage.retry import DEFAULT_RETRY

from pipeline.core.errors import InputError
from pipeline.sources.google_api import Need, credentials, explained

RETRY = DEFAULT_RETRY.with_timeout(20)
_DOWNLOAD_BYTES = 8 << 20
_URL = re.compile(r"gs://([a-z0-9][a-z0-9._-]*[a-z0-9])(?:/(.*))?")
_clients: dict[str | None, Any] = {}


def find_objects(pattern: str) -> list[str]:
    """The object of this name; or else those in the folder of this name, or that this glob matches."""
    with _explained(pattern):
        bucket, name = locate(pattern)
        if name and not name.endswith("/") and bucket.get_blob(name, retry=RETRY):
            return [pattern]
        if wildcard := re.search(r"[*?\[]", name):
            blobs = bucket.list_blobs(prefix=name[: wildcard.start()], match_glob=name, retry=RETRY)
        else:
            blobs = bucket.list_blobs(prefix=name and name.rstrip("/") + "/", retry=RETRY)
        return sorted(f"gs://{bucket.name}/{blob.name}" for blob in blobs if not blob.name.endswith("/"))


def object_size(path: str) -> int:
    with _explained(path):
        return int(_blob(path).size)


def object_version(path: str) -> tuple[int, int]:
    """Its size and its generation."""
    with _explained(path):
        blob = _blob(path)
        return int(blob.size), int(blob.generation)


@contextmanager
def open_object(path: str) -> Iterator[BinaryIO]:
    # Raw, because the service ignores byte ranges when it is the one to undo gzip.
    with (
        _explained(path),
        _blob(path).open("rb", chunk_size=_DOWNLOAD_BYTES, raw_download=True, retry=RETRY) as stream,
    ):
        yield stream


def _blob(path: str) -> Any:
    bucket, name = locate(path)
    if not (blob := name and bucket.get_blob(name, retry=RETRY)):
        raise InputError(f"{path}: no such object")
    return blob


def locate(path: str) -> tuple[Any, str]:
    if not (parts := _URL.fullmatch(path)):
        raise InputError(f"{path}: expected gs://BUCKET/PATH")
    emulator = os.environ.get("STORAGE_EMULATOR_HOST")
    if emulator not in _clients:
        _clients[emulator] = Client(project=None, credentials=credentials(emulator))
    return _clients[emulator].bucket(parts[1]), parts[2] or ""


def _explained(path: str) -> AbstractContextManager[None]:
    return explained(path, Need("storage", "roles/storage.objectViewer", path, "no such bucket or object"))
