"""A small object in Cloud Storage that several people may change at once, while a job reads it."""

from collections.abc import Callable

from google.api_core.exceptions import (
    NotFound,
    PreconditionFailed,
    RequestRangeNotSatisfiable,
)
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_random_exponential

from pipeline.core.errors import InputError
from pipeline.sources.files.buckets import RETRY, locate
from pipeline.sources.google_api import Need, explained

_NO_OBJECT = 0  # as a precondition, this generation means that the object must not exist
_REQUEST_SECONDS = 10


def read(path: str, max_bytes: int) -> bytes:
    """Empty if there is no such object."""
    with explained(path, Need("storage", "roles/storage.objectViewer", path)):
        return _download(path, max_bytes)[0]


def update(path: str, max_bytes: int, rewrite: Callable[[bytes], bytes]) -> None:
    with explained(path, Need("storage", "roles/storage.objectUser", path)):
        try:
            _write_unless_changed(path, max_bytes, rewrite)
        except PreconditionFailed as error:
            raise InputError(f"{path}: others keep changing it; try again") from error


@retry(
    retry=retry_if_exception_type(PreconditionFailed),
    wait=wait_random_exponential(0.05, max=2),
    stop=stop_after_delay(60),
    reraise=True,
)
def _write_unless_changed(path: str, max_bytes: int, rewrite: Callable[[bytes], bytes]) -> None:
    """If someone else wrote after our read, the service refuses our write, and we start again."""
    data, generation = _download(path, max_bytes)
    bucket, name = locate(path)
    bucket.blob(name).upload_from_string(
        rewrite(data),
        "application/json",
        if_generation_match=generation,
        retry=RETRY,
        timeout=_REQUEST_SECONDS,
    )


def _download(path: str, max_bytes: int) -> tuple[bytes, int]:
    """The contents and their generation, which come in one reply and so belong together."""
    bucket, name = locate(path)
    blob = bucket.blob(name)
    try:
        data = blob.download_as_bytes(end=max_bytes - 1, retry=RETRY, timeout=_REQUEST_SECONDS)
    except NotFound:
        return b"", _NO_OBJECT
    except RequestRangeNotSatisfiable:  # an empty object has no range to give
        data = blob.download_as_bytes(retry=RETRY, timeout=_REQUEST_SECONDS)
    return data, blob.generation
