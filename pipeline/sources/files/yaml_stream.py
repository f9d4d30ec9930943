"""Reads gcloud's YAML one document, or one item of a top-level list, at a time.

Values are built from the parser's events, because `yaml.load` has no bound on depth (libyaml's
composer overflows the C stack) or on what aliases expand to, and it rounds timestamps.
"""

import re
from collections.abc import Iterator
from typing import Any, TextIO

import yaml

from pipeline.sources.files.json_stream import MAX_NESTING, Unreadable, too_deep, too_large

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_SMALL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")  # a longer one is an id, which Google sends as text


def read_yaml(text: TextIO, limit: int) -> Iterator[Any]:
    source = _Rationed(text, limit)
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
    if depth > MAX_NESTING:
        raise too_deep(_line(event))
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


class _Rationed:
    """Gives the parser no more than `limit` characters for one item."""

    def __init__(self, text: TextIO, limit: int) -> None:
        self._text = text
        self._limit = limit
        self.renew(1)

    def renew(self, line: int) -> None:
        self.line = line
        self._left = self._limit

    def read(self, size: int = -1, /) -> str:
        if self._left < 0:
            raise too_large(self.line, self._limit)
        block = self._text.read(size)
        self._left -= len(block)
        return block
