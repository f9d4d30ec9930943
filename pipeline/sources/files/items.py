"""Tells a file's form by its content, and takes the items out of its lines, lists and pages."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from pipeline.core.errors import InputError
from pipeline.core.text import excerpt
from pipeline.sources.files.formats import LIST_FIELDS, JsonValues, Unreadable, read_yaml
from pipeline.sources.files.paths import BLOCK, Content, display_name, open_content

Parsed = tuple[Any, bytes | None]  # a value, or one of the two marks below; and its JSON, if that is at hand
Item = tuple[int, Any, bytes | None]  # the same, after its line or item number
LOG_ENTRY = object()  # JSON that starts as only a log entry does, and is left for the parser to decode
BROKEN = object()  # a line that is not JSON, or is too long

_PAGE_FIELDS = LIST_FIELDS | {"kind", "id", "selfLink", "nextPageToken", "warning", "unreachables"}
_PAGE_FIELDS |= {"etag", "readTime", "next_page_token", "self_link", "read_time"}
_MAX_EMPTY_VALUES = 10_000
_SHORTEST_ENTRY = 100  # bytes; a shorter line is parsed, to see whether it is broken

# No page, envelope or Compute resource starts with one of these fields.
_LOG_ENTRY = re.compile(
    rb'\{\s*"(?:insertId|protoPayload|jsonPayload|textPayload|httpRequest|logName|operation|severity'
    rb'|timestamp|receiveTimestamp)"'
)
_SPACE = re.compile(rb"\s*")
_INDENTED_JSON = re.compile(rb'\[ *\n|\{ *\n\s*["}]')
# Inside a JSON document, only a comma or a closing bracket can follow an object.
_WHOLE_LINE = re.compile(rb'^\{ ?".*\}[ \t]*$(?!\s*[,\]}])', re.MULTILINE)
_OPEN_LIST = re.compile(rb'\[\s*\{\s*"|\{[^\[\n]*"(?:entries|receivedMessages|assets)": ?\[')
_JSON = re.compile(rb"\{|\[\s*(?:[\[\]{]|$)")
_YAML = re.compile(rb"(?:[#%].*\n\s*)*+(?:---|(?:- +)?[A-Za-z]\w*:(?:\s|$))")

# YAML that is cut off is mostly still YAML. But gcloud sorts fields, so we know how an item starts and ends.
_EARLY_FIELDS = {"insertId", "httpRequest", "kind", "id", "ancestors", "ackId"}
_EARLY_FIELDS |= {"creationTimestamp", "clientOperationId", "description", "endTime"}
_LATE_FIELDS = {"timestamp", "user", "targetSize", "resource", "message"}


@contextmanager
def open_items(path: str, limit: int, remedy: str) -> Iterator["ItemReader"]:
    """Inside the block, Unreadable becomes an InputError that names the file and ends with `remedy`."""
    name = display_name(path)
    with open_content(path) as content:
        try:
            yield ItemReader(name, content, limit)
        except Unreadable as error:
            raise InputError(f"{name}: {error}. {remedy}") from error
        except UnicodeError as error:
            raise InputError(f"{name}: a key is not UTF-8 text. {remedy}") from error
        except RecursionError as error:  # a value only just shallow enough to parse
            raise InputError(f"{name}: an item is nested too deeply. {remedy}") from error


class ItemReader:
    """Raises Unreadable, except that a broken line of JSON Lines is an item like any other.

    A line that is longer than `limit`, and is no page, is cut to one byte more than that.
    """

    def __init__(self, name: str, content: Content, limit: int) -> None:
        self.name = name
        self.content = content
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
            return self._json(len(self.content.data))
        if _YAML.match(head):
            return ((number, *parsed) for number, parsed in enumerate(self._yaml(), 1))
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

    def _head(self) -> bytes:
        """The first block, to the end of its last line."""
        data = self.content.data
        start = _SPACE.match(data).end()  # type: ignore[union-attr]
        end = start + BLOCK + self._limit
        return data[start : data.find(b"\n", start + BLOCK, end) + 1 or end].replace(b"\r\n", b"\n")

    def _json(self, end: int) -> Iterator[Item]:
        number, is_log_entry = 0, _LOG_ENTRY.match
        for data in JsonValues(self.content, end, self._limit):
            data = data if data.isascii() else _valid_utf8(data)
            if is_log_entry(data):
                yield (number := number + 1), LOG_ENTRY, data
                continue
            try:
                value = msgspec.json.decode(data)
            except msgspec.DecodeError as error:  # a number out of range
                raise Unreadable(f"item {number + 1:,} is not valid JSON") from error
            for parsed in self._opened(value, data):
                yield (number := number + 1), *parsed

    def _lines(self) -> Iterator[Item]:
        content, data, is_log_entry = self.content, self.content.data, _LOG_ENTRY.match
        number = 0
        while (start := content.position) < len(data):
            end = data.find(b"\n", start + BLOCK) + 1 or len(data)
            if end - start > self._limit:  # the last of these lines may be too long to copy
                end = data.rfind(b"\n", start, start + self._limit + 1) + 1 or end
            if end - start > self._limit + 1:
                yield from self._long_line(number := number + 1, end)
            else:
                block = data[start:end]
                for line in (block if block.isascii() else _valid_utf8(block)).splitlines():
                    number += 1
                    if len(line) > _SHORTEST_ENTRY and is_log_entry(line):
                        yield number, LOG_ENTRY, line.rstrip()
                    elif line := line.strip().removeprefix(BOM_UTF8):
                        yield from self._other_line(number, line)
            content.advance(end)

    def _other_line(self, number: int, line: bytes) -> Iterator[Item]:
        try:
            value = msgspec.json.decode(line)
        except (msgspec.DecodeError, RecursionError):
            value = BROKEN
        return ((number, *parsed) for parsed in self._opened(value, line))

    def _long_line(self, number: int, end: int) -> Iterator[Item]:
        start = self.content.data[self.content.position : self.content.position + self._limit + 1]
        if not _LOG_ENTRY.match(start):
            with suppress(Unreadable):
                yield from ((number, value, data) for _, value, data in self._json(end))
                return
        yield number, BROKEN, start

    def _yaml(self) -> Iterator[Parsed]:
        values = read_yaml(self.content, self._limit)
        last: Any = next(values, {})
        for value in values:
            yield from self._opened(last, None)
            last = value
        if _is_cut_off(last):
            raise Unreadable("cut off: the last YAML document ends early")
        yield from self._opened(last, None)

    def _opened(self, value: Any, source: bytes | None) -> Iterator[Parsed]:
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


def _valid_utf8(data: bytes) -> bytes:
    """One damaged byte must not cost an entry."""
    return data.decode(errors="replace").encode()


def _is_json_lines(head: bytes) -> bool:
    if _INDENTED_JSON.match(head):
        return False
    if whole_line := _WHOLE_LINE.search(head):
        # A list that is cut off after a whole line must not pass for lines.
        return whole_line.end() < len(head.rstrip()) or not _OPEN_LIST.match(head)
    return bool(_LOG_ENTRY.match(head)) and b"\n" not in head.rstrip()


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
