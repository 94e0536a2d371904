"""What a lease's slots hold, read from the registers of v1model/slots.p4."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

import finsy
from finsy.p4entity import decode_entity
from finsy.proto import p4i, p4r

from netfold.collective.wire import CELL_BYTES
from netfold.errors import InputError
from netfold_controller.switches import entries, leases
from netfold_lab.inspection.reader import SwitchReader

_REGISTERS = ("leases", "seqs", "lengths", "ranks", "exponents", "bank0")


@dataclass
class InstalledRegion:
    """A lease's region, as the entries of one switch describe it."""

    lease: int
    base: int
    starts: int  # the number of slots at which a block may start
    rank_bits: dict[int, int] = field(default_factory=dict)  # each member's bit in a slot's bitmap


@dataclass(frozen=True)
class SlotContents:
    """A slot that the lease has used. Its fields are keys of `netfold slots --json`."""

    slot: int  # counted from the start of the region
    seq: int
    counted: list[int]  # the ranks whose contributions are in the sum
    awaited: list[int]
    exponent: int
    lanes: list[int]  # of the block's first cell
    registers: dict[str, int]  # those of the user's own that were asked for


def installed_regions(reader: SwitchReader) -> dict[int, InstalledRegion]:
    p4info = reader.config.p4info
    schema, regions = finsy.P4Schema(p4info), dict[int, InstalledRegion]()
    query = finsy.P4TableEntry(entries.TableNames(p4info).full_name(leases.TABLE))
    for entity in reader.read([query.encode(schema)]):
        entry = entries.decode(leases.TABLE, decode_entity(entity, schema))
        if isinstance(entry, entries.TableEntry) and entry.action == "admit":
            key, given = dict(entry.match), dict(entry.arguments)
            region = InstalledRegion(key["lease"], given["base"], given["starts"])
            regions.setdefault(region.lease, region).rank_bits[key["rank"]] = given["own_bit"]
    return regions


def read_slots(
    reader: SwitchReader, region: InstalledRegion, slots: range, more: Sequence[str] = ()
) -> list[SlotContents]:
    """Reads those of the slots that bear the lease's tag, with the registers named in `more`.

    Packets go on arriving meanwhile, so a busy slot's values may be from different moments.
    """
    names = [*(f"slots.{name}" for name in _REGISTERS), *more]
    ids = [_register_id(reader.config.p4info, name) for name in names]
    queries = [
        p4r.Entity(
            register_entry=p4r.RegisterEntry(
                register_id=id_, index=p4r.Index(index=region.base + slot)
            )
        )
        for slot in slots
        for id_ in ids
    ]
    values = (int.from_bytes(e.register_entry.data.bitstring) for e in reader.read(queries))
    found = []
    for slot in slots:
        lease, seq, cells, bitmap, exponent, cell, *own = (next(values) for _ in ids)
        if lease == region.lease:
            counted = sorted(rank for rank, bit in region.rank_bits.items() if bitmap & bit)
            awaited = sorted(region.rank_bits.keys() - counted)
            words = struct.iter_unpack("!I", cell.to_bytes(CELL_BYTES))
            lanes = [word for (word,) in words] if cells else []
            registers = dict(zip(more, own, strict=True))
            found.append(SlotContents(slot, seq, counted, awaited, exponent, lanes, registers))
    return found


def _register_id(p4info: p4i.P4Info, name: str) -> int:
    found = [r.preamble for r in p4info.registers if f".{r.preamble.name}".endswith(f".{name}")]
    if not found and name.startswith("slots."):
        raise InputError(f"the switch's program has no register {name}, as v1model/slots.p4 has")
    if len(found) != 1:
        choices = found or [register.preamble for register in p4info.registers]
        raise InputError(
            f"--register: {name!r} is not one of {', '.join(c.alias for c in choices)}"
        )
    return found[0].id
