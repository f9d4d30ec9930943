"""Splits JSON and YAML of any length into values, holding only a few of them at a time."""

import codecs
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import yaml
from msgspec import Raw

from pipeline.sources.files.paths import BLOCK, Content

# The fields under which Google's list replies hold their items.
LIST_FIELDS = frozenset(
    {"entries", "receivedMessages", "items", "operations", "instances", "instanceGroupManagers", "assets"}
    | {"received_messages", "instance_group_managers"}
)

_MAX_YAML_NESTING = 100
_SPACE = re.compile(rb"(?:[ \t\r\n]|\xef\xbb\xbf)*+")  # files that were joined keep their byte order marks
_FIRST_KEY = re.compile(rb'\s{0,40}\{\s{0,40}"\w{0,40}')
_ERROR_OFFSET = re.compile(r"\(byte (\d+)\)")
_as_value = msgspec.json.Decoder(Raw).decode
_as_list = msgspec.json.Decoder(list[Raw]).decode
_as_object = msgspec.json.Decoder(dict[str, Raw]).decode

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_SMALL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")  # a longer one is an id, which Google sends as text


class Unreadable(Exception):
    """What is wrong with a file. The caller adds the file's name and the remedy."""


class JsonValues:
    """The JSON of each value from the content's position up to `end`, with arrays opened up.

    A list reply longer than `limit` is opened up too: its items come first, then the reply without them.
    """

    def __init__(self, content: Content, end: int, limit: int) -> None:
        self._content = content
        self._limit = limit
        while end and content.data[end - 1] in b" \t\r\n":
            end -= 1
        self._view = memoryview(content.data)[:end]

    def __iter__(self) -> Iterator[bytes]:
        at = self._content.position
        try:
            while (at := self._skip_space(at)) < len(self._view):
                at = yield from (self._array(at + 1) if self._has(b"[", at) else self._value(at))
        except RecursionError as error:
            raise _too_deep(self._content.line(self._content.position)) from error

    def _array(self, at: int) -> Generator[bytes, None, int]:
        """Decodes a block at a time, since decoding it whole would bring the whole file into memory."""
        if self._has(b"]", end := self._skip_space(at)):
            return end + 1
        tried = at
        while True:
            if at >= tried:
                items, tried = self._block(at)
                if items:
                    for item in items:
                        if (data := bytes(item)).startswith(b"["):
                            yield from self._opened(item)
                        else:
                            yield data
                    self._content.advance(at := tried)
                    continue
            at = self._skip_space((yield from self._value(self._skip_space(at))))
            if self._has(b"]", at):
                return at + 1
            if not self._has(b",", at):
                raise self._broken(at)
            at += 1

    def _block(self, at: int) -> tuple[list[Raw], int]:
        """Some whole items of an array, if it can find them, and where the next one starts.

        Items tend to start alike, which gives a guess at where one ends. Only a right guess decodes.
        """
        data, end = self._content.data, min(at + BLOCK, len(self._view))
        if (start := _FIRST_KEY.match(data, at)) and (comma := data.rfind(b"," + start[0], at, end)) > at:
            with suppress(msgspec.DecodeError, RecursionError):
                return _as_list(b"[%b]" % data[at:comma]), comma + 1
            return [], comma + 1
        return [], at

    def _value(self, at: int) -> Generator[bytes, None, int]:
        """Reads one value, and returns where it ends."""
        self._content.advance(at)
        try:
            value = _as_value(self._view[at:])
        except msgspec.DecodeError as error:
            # msgspec gives an error's place only in its message, and none if the data ran out.
            offset = _ERROR_OFFSET.search(str(error))
            end = at + int(offset[1]) if offset else len(self._view)
            if "trailing characters" not in str(error):
                raise self._broken(end) from error
            value = _as_value(self._view[at : end - 1])
        yield from self._opened(value)
        return at + len(value)

    def _opened(self, value: Raw) -> Iterator[bytes]:
        if _starts(value, b"["):
            for item in _as_list(value):
                yield from self._opened(item)
        elif len(value) <= self._limit:
            yield bytes(value)
        else:
            yield from self._large_page(value)

    def _large_page(self, page: Raw) -> Iterator[bytes]:
        fields: dict[str, Raw] = {}
        with suppress(msgspec.DecodeError, UnicodeError):
            fields = _as_object(page)
        lists = [name for name, value in fields.items() if name in LIST_FIELDS and _starts(value, b"[{")]
        rest = msgspec.json.encode({**fields, **{name: [] for name in lists}}) if lists else b""
        if not lists or len(rest) > self._limit:
            start = self._content.data.find(memoryview(page)[: self._limit], self._content.position)
            raise _too_large(self._content.line(start), self._limit)
        for name in lists:
            if _starts(fields[name], b"["):
                yield from self._opened(fields[name])
                continue
            for scope, held in _as_object(fields[name]).items():  # the zones of an aggregated list
                if len(held) > self._limit:
                    yield from self._opened(held)
                else:
                    yield msgspec.json.encode({"items": {scope: held}})
        yield rest

    def _has(self, mark: bytes, at: int) -> bool:
        return bytes(self._view[at : at + 1]) == mark

    def _skip_space(self, at: int) -> int:
        return _SPACE.match(self._view, at).end()  # type: ignore[union-attr]

    def _broken(self, at: int) -> Unreadable:
        what = "cut off: the JSON ends early" if at >= len(self._view) else "not valid JSON"
        return Unreadable(f"{what} at line {self._content.line(at):,}")


def _starts(value: Raw, brackets: bytes) -> bool:
    return memoryview(value)[0] in brackets


def read_yaml(content: Content, limit: int) -> Iterator[Any]:
    """Each document, or each item of a top-level list.

    Values are built from the parser's events, because `yaml.load` has no bound on depth (libyaml's
    composer overflows the C stack) or on what aliases expand to, and it rounds timestamps.
    """
    source = _LimitedText(content, limit)
    events = yaml.parse(source, _Loader)
    try:
        for event in events:
            if isinstance(event, yaml.NodeEvent) and not isinstance(event, yaml.SequenceStartEvent):
                source.renew(_line(event))
                if (value := _build(event, events, 1)) is not None:
                    yield value
            elif isinstance(event, yaml.SequenceStartEvent):
                while not isinstance(item := next(events), yaml.SequenceEndEvent):
                    source.renew(_line(item))
                    yield _build(item, events, 1)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise Unreadable(
            f"cut off, or not valid YAML, at line {mark.line + 1 if mark else source.line:,}"
        ) from error


def _build(event: Any, events: Iterator[Any], depth: int) -> Any:
    if isinstance(event, yaml.ScalarEvent):
        if event.style:  # quoted, or a block of text
            return event.value
        if _SMALL_INTEGER.fullmatch(event.value):
            return int(event.value)
        return _WORDS.get(event.value.lower(), event.value)
    if isinstance(event, yaml.AliasEvent):
        raise Unreadable(f"line {_line(event):,} has a YAML alias, which gcloud never writes")
    if depth > _MAX_YAML_NESTING:
        raise _too_deep(_line(event))
    if isinstance(event, yaml.SequenceStartEvent):
        items = []
        while not isinstance(item := next(events), yaml.SequenceEndEvent):
            items.append(_build(item, events, depth + 1))
        return items
    fields = {}
    while not isinstance(key := next(events), yaml.MappingEndEvent):
        # Documents that lost the `---` between them would otherwise read as the last one alone.
        if not isinstance(key, yaml.ScalarEvent) or key.value in fields:
            raise Unreadable(f"line {_line(key):,} repeats a YAML key, or has one that is not text")
        fields[key.value] = _build(next(events), events, depth + 1)
    return fields


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _LimitedText:
    """Gives the YAML parser no more than `limit` bytes for one item."""

    def __init__(self, content: Content, limit: int) -> None:
        self._content = content
        self._limit = limit
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self.renew(1)

    def renew(self, line: int) -> None:
        self.line = line
        self._left = self._limit

    def read(self, size: int = -1, /) -> str:
        if self._left < 0:
            raise _too_large(self.line, self._limit)
        block = self._content.data[self._content.position : self._content.position + size]
        self._content.advance(self._content.position + len(block))
        self._left -= len(block)
        return self._decode(block)


def _too_large(line: int, limit: int) -> Unreadable:
    return Unreadable(f"the item at line {line:,} is larger than the limit of {limit >> 20} MiB")


def _too_deep(line: int) -> Unreadable:
    return Unreadable(f"the item at line {line:,} is nested too deeply")
