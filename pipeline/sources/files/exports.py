"""Reads exported log entries and Compute operations, in whichever form they were saved."""

import base64
from collections.abc import Iterator
from typing import Any

import msgspec

from pipeline.core.errors import InputError
from pipeline.core.parse.entries import MAX_ENTRY_BYTES
from pipeline.sources.files.formats import Unreadable
from pipeline.sources.files.items import BROKEN, LOG_ENTRY, ItemReader, open_items
from pipeline.sources.fleet.instances import resource_kind

CHUNK_ENTRIES = 2000
_CHUNK_BYTES = 8 << 20
_ENTRY_FIELDS = {"protoPayload", "jsonPayload", "textPayload", "logName", "insertId", "operationType"}
_ENTRY_FIELDS |= {"proto_payload", "protopayload_auditlog", "log_name", "insert_id", "operation_type"}
# Each line that is no entry becomes a dead letter. Past this many, and nine in ten, the file is no export.
_MAX_STRANGERS = 10_000
_MESSAGE_FIELDS = {"messageId", "message_id", "publishTime", "publish_time", "attributes"}
_CLOSING_BRACE = ord("}")
_REMEDY = (
    'Make an export with: gcloud logging read \'resource.type="gce_instance" AND logName:"cloudaudit"\''
    " --freshness=30d --format=json > events.json"
)


class Chunk(msgspec.Struct):
    """Some entries of one source, so that a file of any size is read in little memory."""

    source: str
    entries: list[bytes] = []  # each the JSON of one LogEntry or Operation, unless it is broken
    positions: list[int] = []  # of each entry: its line in JSON Lines, or else its item number
    bytes_read: int = 0  # of the file as stored; the chunks of a file add up to its size
    remarks: list[str] = []  # for the summary


def read_export(path: str) -> Iterator[Chunk]:
    """At least one chunk, the last of which may have no entries."""
    with open_items(path, MAX_ENTRY_BYTES, _REMEDY) as reader:
        chunk, held, reported = Chunk(reader.name), 0, 0
        for position, entry in _entries(reader):
            if len(chunk.entries) == CHUNK_ENTRIES or held > _CHUNK_BYTES:
                chunk.bytes_read = reader.content.stored_bytes_read() - reported
                reported += chunk.bytes_read
                yield chunk
                chunk, held = Chunk(reader.name), 0
            chunk.entries.append(entry)
            chunk.positions.append(position)
            held += len(entry)
        chunk.bytes_read = reader.content.stored_size - reported
        chunk.remarks = reader.remarks()
        yield chunk


def _entries(reader: ItemReader) -> Iterator[tuple[int, bytes]]:
    count = strangers = broken = 0
    for count, (position, value, source) in enumerate(reader, 1):
        if value is LOG_ENTRY and source and source[-1] == _CLOSING_BRACE:
            yield position, source
            continue
        if value is LOG_ENTRY or value is BROKEN:
            broken += 1
        elif not isinstance(value, dict) or _ENTRY_FIELDS.isdisjoint(value):
            if resource_kind(value):
                raise InputError(
                    f"{reader.name}: this is an inventory, not a log export; pass it with --inventory"
                )
            if (data := _message_data(value)) is not None:
                yield position, data
                continue
            strangers += 1
        if (useless := broken + strangers) > _MAX_STRANGERS and useless > 0.9 * count:
            raise Unreadable(f"{useless:,} of its first {count:,} items are broken, or are no log entries")
        yield position, source or msgspec.json.encode(value)
    if count and strangers == count:
        raise Unreadable("holds no log entries or Compute operations")


def _message_data(value: Any) -> bytes | None:
    """The body of a Pub/Sub message, bare or in a pull or push envelope."""
    match value:
        case {"message": {"data": str(data)}}:
            pass
        case {"data": str(data)} if not _MESSAGE_FIELDS.isdisjoint(value):
            pass
        case _:
            return None
    try:
        # gcloud prints the URL-safe alphabet, and the API the standard one.
        return base64.b64decode(data.rstrip("=") + "=" * (-len(data.rstrip("=")) % 4), b"-_", validate=True)
    except ValueError:  # gcloud can decode it already
        return data.encode(errors="replace")
