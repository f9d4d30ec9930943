"""How both runners store a machine's records: as MessagePack, under each record's `stored_as`."""

from datetime import datetime

import msgspec

from pipeline.core.model.record import Record
from pipeline.core.state.driver import Retry
from pipeline.core.state.machine import Machine
from pipeline.core.state.memory import Address, Memory
from pipeline.core.state.upgrade import OBSOLETE, UPGRADES, Stored

VERSION = 1

_encode = msgspec.msgpack.Encoder().encode


class Change(msgspec.Struct, array_like=True):
    kind: str
    name: str
    wake: datetime | None = None  # None: the record was removed
    parent: str = ""
    record: msgspec.Raw = msgspec.Raw(b"\xc0")


def change_of(memory: Memory, address: Address) -> Change:
    cell = memory.cells.get(address)
    if cell is None:
        return Change(*address)
    return Change(*address, cell.wake, cell.parent, msgspec.Raw(_encode(cell.record)))


def stored_types(machine: Machine) -> dict[str, type[Record]]:
    return {kind.stored_as: kind for kind in machine.stores} | {Retry.stored_as: Retry}


def restore(memory: Memory, change: Change, types: dict[str, type[Record]]) -> None:
    """Raises `msgspec.DecodeError` for a record that this release cannot read."""
    if change.wake is None or change.kind in OBSOLETE:
        return
    if change.kind not in types:
        raise msgspec.DecodeError(f"no record is stored as {change.kind[:40]!r}")
    data, parent = bytes(change.record), change.parent
    if upgrade := UPGRADES.get(change.kind):
        old = Stored(change.name, parent, msgspec.msgpack.decode(data, type=dict))
        upgrade(old)
        data, parent = _encode(old.fields), old.parent
    memory.put(change.name, msgspec.msgpack.decode(data, type=types[change.kind]), change.wake, parent)
