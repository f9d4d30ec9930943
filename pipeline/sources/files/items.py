"""Tells a file's form by its content, and takes the items out of its lines, lists and pages."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, BinaryIO

from pipeline.core.errors import InputError
from pipeline.core.text import excerpt
from pipeline.sources.files.json_stream import LIST_FIELDS, Parsed, Unreadable, read_json
from pipeline.sources.files.paths import as_text, display_name, open_bytes
from pipeline.sources.files.yaml_stream import read_yaml

# The line or item number; the value, or one of the two marks below; and its JSON, if that is at hand.
Item = tuple[int, Any, str | None]
LOG_ENTRY = object()  # a line that starts as only a log entry does, and is left for the parser
BROKEN = object()  # a line that is not JSON, or is too long

_BLOCK = 1 << 18
_PAGE_FIELDS = LIST_FIELDS | {"kind", "id", "selfLink", "nextPageToken", "warning", "unreachables"}
_PAGE_FIELDS |= {"etag", "readTime", "next_page_token", "self_link", "read_time"}
_MAX_EMPTY_VALUES = 10_000
_SHORTEST_ENTRY = 100  # characters; a shorter line is parsed, to see whether it is broken

# No page, envelope or Compute resource starts with one of these fields.
_LOG_ENTRY = re.compile(
    r'\{ ?"(?:insertId|protoPayload|jsonPayload|textPayload|httpRequest|logName|operation|severity'
    r'|timestamp|receiveTimestamp)"'
)
_INDENTED_JSON = re.compile(r'\[ *\n|\{ *\n\s*["}]')
# Inside a JSON document, only a comma or a closing bracket can follow an object.
_WHOLE_LINE = re.compile(r'^\{ ?".*\}[ \t]*$(?!\s*[,\]}])', re.MULTILINE)
_OPEN_LIST = re.compile(r'\[\s*\{\s*"|\{[^\[\n]*"(?:entries|receivedMessages|assets)": ?\[')
_JSON = re.compile(r"\{|\[\s*(?:[\[\]{]|$)")
_YAML = re.compile(r"(?:[#%].*\n\s*)*+(?:---|(?:- +)?[A-Za-z]\w*:(?:\s|$))")

# YAML that is cut off is mostly still YAML. But gcloud sorts fields, so we know how an item starts and ends.
_EARLY_FIELDS = {"insertId", "httpRequest", "kind", "id", "ancestors", "ackId"}
_EARLY_FIELDS |= {"creationTimestamp", "clientOperationId", "description", "endTime"}
_LATE_FIELDS = {"timestamp", "user", "targetSize", "resource", "message"}


@contextmanager
def open_items(path: str, limit: int, remedy: str) -> Iterator["ItemReader"]:
    """Inside the block, Unreadable becomes an InputError that names the file and ends with `remedy`."""
    name = display_name(path)
    with open_bytes(path) as stream:
        try:
            yield ItemReader(name, stream, limit)
        except Unreadable as error:
            raise InputError(f"{name}: {error}. {remedy}") from error
        except RecursionError as error:  # a value only just shallow enough to parse
            raise InputError(f"{name}: an item is nested too deeply. {remedy}") from error


class ItemReader:
    """Raises Unreadable, except that a broken line of JSON Lines is an item like any other.

    A line that is longer than `limit`, and is no page, is cut to one character more than that.
    """

    def __init__(self, name: str, stream: BinaryIO, limit: int) -> None:
        self.name = name
        self.stream = stream
        self._text = as_text(stream)
        self._limit = limit
        self._more_pages = False
        self._empty_values = 0
        self._unreachable: set[str] = set()

    def __iter__(self) -> Iterator[Item]:
        head = self._head()
        if not head:
            return iter(())
        if _is_json_lines(head):
            return self._lines()
        if _JSON.match(head):
            return self._numbered(read_json(iter(lambda: self._text.read(_BLOCK), ""), self._limit))
        if _YAML.match(head):
            return self._numbered(self._yaml())
        raise Unreadable(
            "not JSON, JSON Lines or YAML (CSV, tables and text from the console cannot be read)"
        )

    def remarks(self) -> list[str]:
        """What the pages read so far say is missing."""
        remarks = []
        if self._more_pages:
            remarks.append(
                "its last page has a nextPageToken: the rest is missing, unless another file has it"
            )
        if self._unreachable:
            remarks.append(f"the API could not reach {excerpt(', '.join(sorted(self._unreachable)))}")
        return [f"{self.name}: {remark}" for remark in remarks]

    def _head(self) -> str:
        head = ""
        while not head and (block := self._text.read(_BLOCK)):
            head = block.lstrip()
        head += self._text.readline(self._limit)
        self._text.seek(0)
        return head

    def _numbered(self, values: Iterator[Parsed]) -> Iterator[Item]:
        number = 0
        for parsed in values:
            for value, source in self._opened(*parsed):
                number += 1
                yield number, value, source

    def _lines(self) -> Iterator[Item]:
        readline, most, is_log_entry = self._text.readline, self._limit + 1, _LOG_ENTRY.match
        number = 0
        while line := readline(most):
            number += 1
            if len(line) == most and line[-1] != "\n":
                yield from self._long_line(number, line)
            elif len(line) > _SHORTEST_ENTRY and is_log_entry(line):
                yield number, LOG_ENTRY, line.rstrip()
            elif line := line.strip().lstrip("\ufeff"):
                try:
                    value = json.loads(line)
                except (ValueError, RecursionError):
                    value = BROKEN
                yield from ((number, *parsed) for parsed in self._opened(value, line))

    def _long_line(self, number: int, start: str) -> Iterator[Item]:
        rest = self._rest_of_line()
        if not _LOG_ENTRY.match(start):
            with suppress(Unreadable):
                for _, value, source in self._numbered(read_json(chain([start], rest), self._limit)):
                    yield number, value, source
                return
        yield number, BROKEN, start
        for _ in rest:
            pass

    def _rest_of_line(self) -> Iterator[str]:
        while piece := self._text.readline(_BLOCK):
            yield piece
            if piece[-1] == "\n":
                return

    def _yaml(self) -> Iterator[Parsed]:
        values = read_yaml(self._text, self._limit)
        last: Any = next(values, {})
        for value in values:
            yield last, None
            last = value
        if _is_cut_off(last):
            raise Unreadable("cut off: the last YAML document ends early")
        yield last, None

    def _opened(self, value: Any, source: str | None) -> Iterator[Parsed]:
        """The items of a page or list, or else the value itself."""
        if value in ({}, []):
            self._empty_values += 1
            if self._empty_values > _MAX_EMPTY_VALUES:
                raise Unreadable(f"holds over {_MAX_EMPTY_VALUES:,} empty lists or objects")
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            for item in value:
                yield from self._opened(item, None)
        elif not isinstance(value, dict):
            yield value, source
        elif is_page(value):
            self._more_pages = bool(value.get("nextPageToken") or value.get("next_page_token"))
            self._unreachable |= unreachable_scopes(value)
            yield from ((item, None) for item in page_items(value))
        elif value.keys() == {"error"} and isinstance(error := value["error"], dict):
            raise Unreadable(f"holds an error from the API, not a list: {excerpt(error.get('message'))}")
        else:
            yield value, source


def is_page(value: dict[str, Any]) -> bool:
    """Whether this is a list reply. An empty one may have no field at all."""
    if "kind" in value:
        return str(value["kind"]).endswith("List")
    lists = (value[field] for field in LIST_FIELDS - {"items"} if field in value)
    return value.keys() <= _PAGE_FIELDS and all(isinstance(items, list | None) for items in lists)


def page_items(page: dict[str, Any]) -> Iterator[Any]:
    for holder in (page, *_scopes(page).values()):
        for field, items in holder.items():
            if field in LIST_FIELDS and isinstance(items, list):
                yield from items


def unreachable_scopes(page: dict[str, Any]) -> set[str]:
    """The zones and regions that an aggregated list has left out."""
    names = list(page["unreachables"]) if isinstance(page.get("unreachables"), list) else []
    for name, scope in _scopes(page).items():
        if isinstance(warning := scope.get("warning"), dict) and warning.get("code") == "UNREACHABLE":
            names.append(name)
    return {name.rpartition("/")[2] for name in names if isinstance(name, str)}


def _scopes(page: dict[str, Any]) -> dict[str, dict[str, Any]]:
    scopes = page["items"] if isinstance(page.get("items"), dict) else {}
    return {name: scope for name, scope in scopes.items() if isinstance(scope, dict)}


def _is_json_lines(head: str) -> bool:
    if _INDENTED_JSON.match(head):
        return False
    if whole_line := _WHOLE_LINE.search(head):
        # A list that is cut off after a whole line must not pass for lines.
        return whole_line.end() < len(head.rstrip()) or not _OPEN_LIST.match(head)
    return bool(_LOG_ENTRY.match(head)) and "\n" not in head.rstrip()


def _is_cut_off(last: Any) -> bool:
    if not isinstance(last, dict):
        return True
    if _EARLY_FIELDS.isdisjoint(last) or (len(last) > 2 and is_page(last)):
        return False
    if "zone" in last:
        return not re.search(r"[a-z]+-[a-z]+[0-9]+-[a-z0-9]+$", str(last["zone"]))
    if "insertId" in last:
        return not last.get("timestamp")
    return _LATE_FIELDS.isdisjoint(last)
