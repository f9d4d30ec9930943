"""Finds and opens the files that a user names, on disk or in Cloud Storage."""

import glob
import gzip
import io
import json
import mmap
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, BinaryIO
from urllib.parse import quote, unquote

from pipeline.core.errors import InputError

BLOCK = 1 << 18  # bytes that are read at a time
# Real logs shrink some 10 to 50 times, and gzip cannot do better than about 1,000.
MAX_EXPANSION = 500
_ANY_EXPANSION_BYTES = 16 << 20
_SPOOLED = "hostwatch-spooled-"


def find_files(patterns: Sequence[str]) -> list[str]:
    """Each file once: in the order of the patterns, then by name."""
    found: dict[str, str] = {}
    for pattern in patterns:
        if in_bucket := pattern.startswith("gs://"):
            from pipeline.sources.files.buckets import find_objects

            paths = find_objects(pattern)
        else:
            with _explained(pattern):
                paths = _find_local(pattern)
        if not paths:
            raise InputError(f"{pattern or repr(pattern)}: no such file, or no files there")
        for path in paths:
            found.setdefault(path if in_bucket else os.path.realpath(path), path)
    return list(found.values())


@contextmanager
def spooled(patterns: Sequence[str]) -> Iterator[list[str]]:
    """As `find_files`, with `-` and pipes copied to files that any worker can open until the block ends."""
    with ExitStack() as stack:
        on_disk = []
        for pattern in dict.fromkeys(patterns):
            with _explained(pattern):
                if pattern == "-" or Path(pattern).is_fifo() or Path(pattern).is_char_device():
                    pattern = _spool(pattern, stack.enter_context(tempfile.TemporaryDirectory()))
            on_disk.append(pattern)
        yield find_files(on_disk)


def display_name(path: str) -> str:
    """What the user calls this file."""
    name = Path(path).name
    return unquote(name.removeprefix(_SPOOLED)) if name.startswith(_SPOOLED) else path


def file_size(path: str) -> int:
    if path.startswith("gs://"):
        from pipeline.sources.files.buckets import object_size

        return object_size(path)
    with _explained(path):
        return Path(path).stat().st_size


def read_text(path: str, limit: int) -> str:
    """A small file, whole. `limit` is in bytes."""
    with open_bytes(path) as stream:
        data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{display_name(path)}: larger than the limit of {limit:,} bytes")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeError as error:
        raise InputError(f"{display_name(path)}: not UTF-8 or UTF-16 text; save it as UTF-8") from error


@contextmanager
def open_bytes(path: str) -> Iterator[BinaryIO]:
    """Any failure to open, read or unzip the file inside the block becomes an InputError."""
    with _explained(path):
        if path.startswith("gs://"):
            from pipeline.sources.files.buckets import open_object

            with open_object(path) as stream:
                yield stream
        else:
            with Path(path).expanduser().open("rb") as stream:
                yield stream


class Content:
    """A file's text in UTF-8, mapped into memory, and how far it has been read."""

    def __init__(self, file: IO[bytes], stored_size: int) -> None:
        empty = not file.seek(0, os.SEEK_END)  # which cannot be mapped
        self.data = b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.stored_size = stored_size
        self.position = self._released = 0

    def advance(self, position: int) -> None:
        """Gives back the pages that have been read, which would otherwise count as our memory."""
        self.position = position
        if position - self._released > 16 * BLOCK and hasattr(self.data, "madvise"):
            self.data.madvise(mmap.MADV_DONTNEED)
            self._released = position

    def stored_bytes_read(self) -> int:
        return self.stored_size * self.position // max(len(self.data), 1)

    def line(self, at: int) -> int:
        return 1 + sum(
            self.data[start : min(start + BLOCK, at)].count(b"\n") for start in range(0, at, BLOCK)
        )


@contextmanager
def open_content(path: str) -> Iterator[Content]:
    """Anything but a local file of plain UTF-8 is first rewritten as one, in the temporary folder."""
    with open_bytes(path) as stream:
        head = _peek(stream, BLOCK)
        zipped = head.startswith(b"\x1f\x8b")
        lone_returns = b"\r" in head and b"\n" not in head
        if not (path.startswith("gs://") or zipped or lone_returns) and json.detect_encoding(head) == "utf-8":
            yield Content(stream, stream.seek(0, os.SEEK_END))
            return
        plain = _BoundedGzip(stream) if zipped else stream
        # One damaged byte must not cost a whole export.
        text = io.TextIOWrapper(plain, json.detect_encoding(_peek(plain, 4)), errors="replace")
        with tempfile.TemporaryFile() as copy:
            while block := text.read(BLOCK):
                with _explained(f"{tempfile.gettempdir()} (set TMPDIR to use another folder)"):
                    copy.write(block.encode())
                    copy.flush()
            yield Content(copy, stream.seek(0, os.SEEK_END))


class _BoundedGzip(gzip.GzipFile):
    def __init__(self, zipped: BinaryIO) -> None:
        super().__init__(fileobj=zipped, mode="rb")
        self._zipped = zipped

    def read1(self, size: int = -1) -> bytes:
        if self.tell() > max(_ANY_EXPANSION_BYTES, MAX_EXPANSION * self._zipped.tell()):
            raise OSError(f"unzips to over {MAX_EXPANSION} times its size; if it is genuine, gunzip it first")
        return super().read1(size)


def _peek(stream: BinaryIO | gzip.GzipFile, size: int) -> bytes:
    head = stream.read(size)
    stream.seek(0)
    return head


def _find_local(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)  # noqa: PTH111 - Path would respell the user's name
    literal = pattern and Path(pattern).exists()
    paths = []
    for match in [pattern] if literal else sorted(glob.glob(pattern, recursive=True)):  # noqa: PTH207
        paths += sorted(_files_under(match)) if Path(match).is_dir() else [match]
    return paths


def _files_under(top: str) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    for folder, folders, names in os.walk(top, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (str(Path(folder, name)) for name in names if not name.startswith("."))


def _spool(pipe: str, folder: str) -> str:
    # The name rides in the path, which is all that a worker is given.
    copy = Path(folder, _SPOOLED + quote("standard input" if pipe == "-" else pipe[-60:], safe=""))
    with ExitStack() as stack:
        source = sys.stdin.buffer if pipe == "-" else stack.enter_context(Path(pipe).open("rb"))
        shutil.copyfileobj(source, stack.enter_context(copy.open("wb")))
    return str(copy)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise InputError(f"{display_name(path)}: cut off: the gzip data ends early") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{display_name(path)}: the gzip data is damaged") from error
    except OSError as error:
        raise InputError(f"{display_name(path)}: {error.strerror or error}") from error
