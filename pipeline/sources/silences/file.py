"""The silences file: what it holds, and how it is changed."""

import json
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import msgspec

from pipeline.core.config.matching import Match
from pipeline.core.config.receivers import Section
from pipeline.core.config.schema import Silence
from pipeline.core.errors import InputError
from pipeline.core.text import excerpt
from pipeline.sources.silences import on_disk

MAX_BYTES = 1 << 20

Silences = tuple[Silence, ...]


class _Contents(Section, frozen=True):
    silences: Silences

    def __post_init__(self) -> None:
        for number, silence in enumerate(self.silences, 1):
            if not silence.id:
                raise ValueError(f"silence {number} has no id")
            if silence.match == Match():
                raise ValueError(f"silence {number} matches everything")
            if any(time and time.tzinfo is None for time in (silence.starts, silence.until)):
                raise ValueError(f"silence {number} has a time with no zone")


def read_silences(path: str) -> Silences:
    """There are none if there is no file. Any other failure is an InputError."""
    if path.startswith("gs://"):
        from pipeline.sources.silences import in_bucket

        return _decode(in_bucket.read(path, MAX_BYTES + 1), path)
    return _decode(on_disk.read(path, MAX_BYTES + 1), path)


def add_silence(path: str, silence: Silence, now: datetime) -> None:
    _change(path, lambda stored: (*_without(silence.id, stored), silence), now)


def remove_silence(path: str, id: str, now: datetime) -> None:
    _change(path, lambda stored: _without(id, stored), now)


def _change(path: str, change: Callable[[Silences], Iterable[Silence]], now: datetime) -> None:
    """Also drops the silences that have ended.

    When a bucket's reply is lost, `change` is applied to its own result, so it must be safe to repeat.
    """

    def rewrite(data: bytes) -> bytes:
        data = _encode(each for each in change(_decode(data, path)) if each.until > now)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: it would pass the limit of {MAX_BYTES:,} bytes; lift some silences")
        return data

    if path.startswith("gs://"):
        from pipeline.sources.silences import in_bucket

        in_bucket.update(path, MAX_BYTES + 1, rewrite)
    else:
        on_disk.update(path, MAX_BYTES + 1, rewrite)


def _without(id: str, silences: Silences) -> list[Silence]:
    return [each for each in silences if each.id != id]


def _decode(data: bytes, path: str) -> Silences:
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes; fix it or delete it")
    if not data.strip():
        return ()
    try:
        # Unlike msgspec, json takes the BOM or UTF-16 that an editor may have saved.
        return msgspec.convert(json.loads(data), _Contents).silences
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: not a silences file: {excerpt(error)}; fix it or delete it") from None


def _encode(silences: Iterable[Silence]) -> bytes:
    """One silence to a line."""
    lines = (json.dumps(_only_given(msgspec.to_builtins(each))) for each in silences)
    return ('{"silences": [\n' + ",\n".join(lines) + "\n]}\n").encode()


def _only_given(fields: dict[str, Any]) -> dict[str, Any]:
    """People read this file too, so keys with no value are left out."""
    return {
        key: _only_given(value) if key == "match" else value
        for key, value in fields.items()
        if value not in (None, "", {})
    }
