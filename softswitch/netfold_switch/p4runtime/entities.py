"""Reads and writes the entities of a loaded program. It knows nothing of gRPC."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from finsy.proto import p4i, p4r

from netfold_switch.compiler.program import JitProgram
from netfold_switch.p4runtime.arrays import (
    ArrayEntries,
    CounterEntries,
    MeterEntries,
    RegisterEntries,
)
from netfold_switch.p4runtime.replication import ReplicationEntries
from netfold_switch.p4runtime.status import invalid, unimplemented
from netfold_switch.p4runtime.table_entries import TableEntries
from netfold_switch.pipeline import SwitchPipeline

_Item = TypeVar("_Item")


class Entities:
    """Passes each update and query to the table, array or replication entries that it concerns.

    Each method raises P4RuntimeError with the specification's status code.
    """

    def __init__(self, pipeline: SwitchPipeline, program: JitProgram, info: p4i.P4Info) -> None:
        self._pipeline, self._replication = pipeline, ReplicationEntries(pipeline)
        actions = {action.preamble.id: action for action in info.actions}
        resources = program.resources
        try:
            self._tables = {
                t.preamble.id: TableEntries(pipeline, resources.tables[t.preamble.name], t, actions)
                for t in info.tables
                if t.match_fields or t.preamble.name in resources.tables
            }
            self._arrays: dict[str, dict[int, ArrayEntries]] = {
                "counter": {
                    p.id: CounterEntries(p.id, resources.counters[p.name])
                    for p in (counter.preamble for counter in info.counters)
                },
                "meter": {
                    p.id: MeterEntries(p.id, resources.meters[p.name])
                    for p in (meter.preamble for meter in info.meters)
                },
            }
            # P4Runtime has no way to name the pipe of a chip's register.
            if program.architecture == "v1model":
                self._arrays["register"] = {
                    p.id: RegisterEntries(p.id, *resources.registers[p.name])
                    for p in (register.preamble for register in info.registers)
                }
        except KeyError as error:
            raise invalid(f"the P4Info names {error}, which the JSON lacks") from None

    def write(self, update: p4r.Update) -> None:
        if update.type not in (p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE):
            raise invalid("an update is an insert, a modify or a delete")
        kind = _kind_of(update.entity)
        entry = getattr(update.entity, f"{kind}_entry")
        if kind == "table":
            self._table(entry.table_id).write(update.type, entry)
        elif kind == "packet_replication_engine":
            self._replication.write(update.type, entry)
        elif kind not in (*self._arrays, "direct_counter", "direct_meter"):
            raise unimplemented(f"{kind}_entry")
        elif update.type != p4r.Update.MODIFY:
            raise invalid(f"a {kind.replace('_', ' ')} can only be modified")
        elif kind in self._arrays:
            array = _by_id(self._arrays[kind], getattr(entry, f"{kind}_id"), kind)
            with self._pipeline.locked():
                array.write(entry)
        else:
            self._table(entry.table_entry.table_id).write_direct(entry)

    def read(self, query: p4r.Entity) -> Iterator[p4r.Entity]:
        """Yields the entities that match a query, in which an id of 0 is a wildcard."""
        kind = _kind_of(query)
        entry = getattr(query, f"{kind}_entry")
        if kind == "table":
            if entry.match and not entry.table_id:
                raise invalid("a read of every table has no match fields")
            for table_id in [entry.table_id] if entry.table_id else self._tables:
                yield from self._table(table_id).read(entry)
        elif kind == "packet_replication_engine":
            yield from self._replication.read(entry)
        elif kind in self._arrays:
            wanted, arrays = getattr(entry, f"{kind}_id"), self._arrays[kind]
            for array_id in [wanted] if wanted else arrays:
                yield from _by_id(arrays, array_id, kind).read(entry)
        elif kind in ("direct_counter", "direct_meter"):
            wanted = entry.table_entry.table_id
            having = [i for i, table in self._tables.items() if kind in table.direct_resources]
            for table_id in [wanted] if wanted else having:
                yield from self._table(table_id).read_direct(entry)
        else:
            raise unimplemented(f"{kind}_entry")

    def _table(self, table_id: int) -> TableEntries:
        return _by_id(self._tables, table_id, "table")


def _kind_of(entity: p4r.Entity) -> str:
    """Returns what kind of entry an entity is, such as "table" for a `table_entry`."""
    if not (field := entity.WhichOneof("entity")):
        raise invalid("the request has no entity")
    if not field.endswith("_entry"):
        raise unimplemented(field)
    return field.removesuffix("_entry")


def _by_id(items: Mapping[int, _Item], item_id: int, kind: str) -> _Item:
    if item_id not in items:
        raise invalid(f"there is no {kind} with the id {item_id}")
    return items[item_id]
