"""The real compiled pipeline, programmed through the real P4Runtime entities, without sockets."""

import ctypes
import struct
from functools import cache

import finsy
from finsy.p4entity import decode_entity
from finsy.proto import p4r

from netfold_controller.switches import entries, leases
from netfold_controller.switches.mirror import TABLES
from netfold_controller.switches.program import Program as Shipped
from netfold_switch.compiler.program import Program
from netfold_switch.p4runtime.entities import Entities
from netfold_switch.pipeline import Pipeline

PROGRAM = Shipped.shipped()
MOST_SLOTS = 64
_ENVELOPE = struct.Struct("!12xHBxH4xBB2xIIHHH2x")


class ViolationError(AssertionError):
    """A promise was broken."""


class Switch:
    def __init__(self, json_text):
        self._pipeline, self._program = Pipeline(), Program(json_text)
        self._pipeline.load(self._program)
        self._entities = Entities(self._pipeline, self._program, PROGRAM.p4info)
        self._held = set()
        self.up = True

    def restart(self):
        for entry in list(self._held):
            self.write(p4r.Update.DELETE, entry)
        self.forget_slots()

    def forget_slots(self):
        for array, _ in self._program.resources.registers.values():
            ctypes.memset(array.address, 0, MOST_SLOTS * array.stride_bytes)

    def write(self, kind, entry):
        self._entities.write(p4r.Update(type=kind, entity=entries.encode(entry, PROGRAM.schema)))
        self._held ^= {entry}
        if kind == p4r.Update.INSERT and getattr(entry, "action", "") == "admit":
            self._check_walls()

    def _check_walls(self):
        owners = {}
        for entry in self._held:
            if getattr(entry, "table", "") == leases.TABLE and entry.action == "admit":
                lease, given = dict(entry.match)["lease"], dict(entry.arguments)
                span = -(-given["cells"] // PROGRAM.limits.cells_per_slot)
                for slot in range(given["base"], given["base"] + given["starts"] + span - 1):
                    if owners.setdefault(slot, lease) != lease:
                        raise ViolationError(f"two leases can reach slot {slot}")

    def read(self):
        queries = [*map(finsy.P4TableEntry, TABLES), finsy.P4MulticastGroupEntry()]
        found = (e for query in queries for e in self._entities.read(query.encode(PROGRAM.schema)))
        return [entries.decode(decode_entity(entity, PROGRAM.schema)) for entity in found]

    def process(self, source, target, payload):
        """Addresses are pairs of numbers. Yields the target and the payload of what leaves."""
        sizes = 28 + len(payload), 8 + len(payload)
        head = _ENVELOPE.pack(
            0x800, 0x45, sizes[0], 64, 17, source[0], target[0], source[1], target[1], sizes[1]
        )
        for _, frame in self._pipeline.inject(1, head + payload):
            fields = _ENVELOPE.unpack_from(frame)
            yield (fields[6], fields[8]), frame[_ENVELOPE.size :]


@cache
def compiled_switch(name, json_text):
    """Compiling takes a second, so schedules share switches and restart them."""
    return Switch(json_text)
