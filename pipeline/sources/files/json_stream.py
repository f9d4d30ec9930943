"""Reads JSON of any length one list item at a time, and never holds more than a few items' worth of text.

Only the brackets around items are walked here; the standard library decodes each item. ijson 3.6, with its C
backend, was tried instead. It was no faster (0.26 s against 0.22 s for 30,000 entries), and:

- It raises the same error for a file that is cut off and one that is not JSON, and gives no line for either.
- It builds an item of any size, so a limit on one would need a walk over its events in Python.
- It needs the path of the items in advance, which in an aggregated list has each zone's name in it.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

# The fields under which Google's list replies hold their items.
LIST_FIELDS = frozenset(
    {"entries", "receivedMessages", "items", "operations", "instances", "instanceGroupManagers", "assets"}
    | {"received_messages", "instance_group_managers"}
)
MAX_NESTING = 100

_MAX_LIST_NESTING = 8  # slurped pages of aggregated lists reach 5
_MAX_PAGE_FIELDS = 20
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
# What a cut leaves of the last token: an open string, or part of a word such as `false` or `\u00e9`.
_UNFINISHED = re.compile(r'(?:"(?:[^"\\\n]++|\\.)*+\\?|[-+.\\\w]{0,6})\s*\Z')
_decode = json.JSONDecoder().raw_decode

Parsed = tuple[Any, str | None]  # a value, and its JSON if that is at hand


class Unreadable(Exception):
    """What is wrong with a file. The caller adds the file's name and the remedy."""


def too_large(line: int, limit: int) -> Unreadable:
    return Unreadable(f"the item at line {line:,} is larger than the limit of {limit >> 20} MiB")


def too_deep(line: int) -> Unreadable:
    return Unreadable(f"the item at line {line:,} is nested deeper than {MAX_NESTING} levels")


def read_json(blocks: Iterator[str], limit: int) -> Iterator[Parsed]:
    """Every top-level value, with arrays opened up.

    A list reply longer than `limit` is opened up too: its items come first, then the reply without them.
    """
    cursor = _Cursor(blocks, limit)
    while cursor.peek():
        yield from _walk(cursor, 0)


def _walk(cursor: "_Cursor", depth: int) -> Iterator[Parsed]:
    if depth > _MAX_LIST_NESTING:
        raise Unreadable(f"the lists at line {cursor.line():,} are nested too deeply")
    if cursor.peek() == "[":
        for _ in cursor.members("[", "]"):
            yield from _walk(cursor, depth + 1)
    elif parsed := cursor.value():
        yield parsed
    else:
        yield from _walk_page(cursor, depth)


def _walk_page(cursor: "_Cursor", depth: int) -> Iterator[Parsed]:
    oversized = too_large(cursor.line(), cursor.limit)
    if cursor.peek() != "{":
        raise oversized
    rest: dict[str, Any] = {}
    for key in cursor.keys():  # noqa: SIM118 - not a dict
        if key == "items" and cursor.peek() == "{":
            for scope in cursor.keys():  # noqa: SIM118
                if parsed := cursor.value():
                    yield {"items": {scope: parsed[0]}}, None
                else:
                    yield from _walk(cursor, depth + 2)
            rest[key] = []
        elif key in LIST_FIELDS and cursor.peek() == "[":
            yield from _walk(cursor, depth + 1)
            rest[key] = []
        elif len(rest) < _MAX_PAGE_FIELDS and (parsed := cursor.value()):
            rest[key] = parsed[0]
        else:
            raise oversized
    if LIST_FIELDS.isdisjoint(rest):
        raise oversized
    yield rest, None


class _Cursor:
    def __init__(self, blocks: Iterator[str], limit: int) -> None:
        self.limit = limit
        self._blocks = blocks
        self._text = ""
        self._at = 0
        self._lines_dropped = 0
        self._ended = False

    def line(self, at: int | None = None) -> int:
        return self._lines_dropped + self._text.count("\n", 0, self._at if at is None else at) + 1

    def peek(self) -> str:
        """The next character that is not space; empty at the end. More than `limit` is in view after it."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._ended or len(self._text) - self._at > self.limit:
                return self._text[self._at : self._at + 1]
            self._refill()

    def value(self) -> tuple[Any, str] | None:
        """Takes the next value, unless it is longer than the limit."""
        self.peek()
        start = self._at
        try:
            value, end = _decode(self._text, start)
        except json.JSONDecodeError as error:
            ran_out = bool(_UNFINISHED.match(self._text, error.pos))
            if ran_out and not self._ended:
                return None
            raise self._broken(error.pos, cut_off=ran_out) from error
        except RecursionError as error:
            raise too_deep(self.line()) from error
        except ValueError as error:  # an integer of thousands of digits
            raise self._broken(start, cut_off=False) from error
        if end - start > self.limit:
            return None
        self._at = end
        return value, self._text[start:end]

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member of an array or object, which the caller must take."""
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self._take(closing)

    def keys(self) -> Iterator[str]:
        for _ in self.members("{", "}"):
            key = self.value()
            if not (key and isinstance(key[0], str)):
                raise self._broken(self._at, cut_off=False)
            self._take(":")
            yield key[0]

    def _take(self, expected: str) -> None:
        if (found := self.peek()) != expected:
            raise self._broken(self._at, cut_off=not found)
        self._at += 1

    def _refill(self) -> None:
        self._lines_dropped = self.line() - 1
        parts = [self._text[self._at :]]
        held = len(parts[0])
        while held <= 3 * self.limit and not self._ended:
            parts.append(next(self._blocks, ""))
            held += len(parts[-1])
            self._ended = not parts[-1]
        self._text, self._at = "".join(parts), 0

    def _broken(self, at: int, *, cut_off: bool) -> Unreadable:
        what = "cut off: the JSON ends early" if cut_off else "not valid JSON"
        return Unreadable(f"{what} at line {self.line(at):,}")
