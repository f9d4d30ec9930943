"""A small local file that several people may change at once, while a service reads it."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random

from pipeline.core.errors import InputError

LOCK_WAIT_SECONDS = 30
_READABLE_BY_ALL = 0o644  # whatever the writer's umask, since the service may run as another user


def read(path: str, max_bytes: int) -> bytes:
    """Empty if there is no such file."""
    try:
        with Path(path).expanduser().open("rb") as stream:
            return stream.read(max_bytes)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def update(path: str, max_bytes: int, rewrite: Callable[[bytes], bytes]) -> None:
    """Writers take turns, and a reader sees the old contents or the new, whole."""
    file = Path(path).expanduser()
    try:
        with _locked(file.parent) as folder:
            _replace(file, rewrite(read(path, max_bytes)))
            os.fsync(folder)
    except BlockingIOError:
        raise InputError(f"{path}: another process has kept its folder locked; try again") from None
    except OSError as error:
        advice = "run this as a user who can, or set `silences_file` in the config"
        raise InputError(f"{path}: cannot write in its folder: {error.strerror}; {advice}") from error


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """The lock is on the folder. The file itself is replaced, and a lock file would belong to one user."""
    import fcntl  # only here, so that reading works where there is no fcntl

    patiently = Retrying(
        retry=retry_if_exception_type(BlockingIOError),
        wait=wait_random(0.005, 0.05),
        stop=stop_after_delay(LOCK_WAIT_SECONDS),
        reraise=True,
    )
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        patiently(fcntl.flock, descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield descriptor
    finally:
        os.close(descriptor)


def _replace(file: Path, data: bytes) -> None:
    descriptor, name = tempfile.mkstemp(dir=file.parent, prefix=".silences-")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fchmod(descriptor, _READABLE_BY_ALL)
            os.fsync(descriptor)
        Path(name).replace(file)
    finally:
        Path(name).unlink(missing_ok=True)
