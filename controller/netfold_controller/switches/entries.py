"""Table entries and multicast groups as plain values, which can be compared with a switch's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import finsy
from finsy.proto import p4r

_Pairs = tuple[tuple[str, int], ...]


class TableEntry(NamedTuple):
    table: str
    match: _Pairs
    action: str
    arguments: _Pairs


class MulticastGroup(NamedTuple):
    id: int
    replicas: tuple[tuple[int, int], ...]  # port and instance, sorted


Entry = TableEntry | MulticastGroup


def table_entry(table: str, match: dict[str, int], action: str, **arguments: int) -> TableEntry:
    return TableEntry(table, tuple(sorted(match.items())), action, tuple(sorted(arguments.items())))


def encode(entry: Entry, schema: finsy.P4Schema) -> p4r.Entity:
    if isinstance(entry, MulticastGroup):
        return finsy.P4MulticastGroupEntry(entry.id, replicas=entry.replicas).encode(schema)
    return finsy.P4TableEntry(
        entry.table,
        match=finsy.P4TableMatch(entry.match),
        action=finsy.P4TableAction(entry.action, **dict(entry.arguments)),
    ).encode(schema)


def decode(entity: finsy.P4TableEntry | finsy.P4MulticastGroupEntry) -> Entry:
    if isinstance(entity, finsy.P4MulticastGroupEntry):
        given: Sequence[Any] = entity.replicas  # finsy shortens instance 0 to a bare port
        replicas = ((r, 0) if isinstance(r, int) else (r.port, r.instance) for r in given)
        return MulticastGroup(entity.multicast_group_id, tuple(sorted(replicas)))
    assert isinstance(entity.action, finsy.P4TableAction)
    match = dict(entity.match or {})
    return table_entry(entity.table_id, match, entity.action.name, **entity.action.args)
