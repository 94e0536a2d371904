"""The real compiled pipeline, programmed through the real P4Runtime entities, without sockets."""

import ctypes
import math
from collections import Counter, defaultdict
from functools import cache

import finsy
from finsy.p4entity import decode_entity
from finsy.proto import p4r

from netfold_controller.switches import entries, leases, sharing
from netfold_controller.switches.program import Program
from netfold_controller.switches.reconciler import tables_of
from netfold_switch.compiler.program import JitProgram
from netfold_switch.p4runtime.entities import Entities
from netfold_switch.pipeline import SwitchPipeline

PROGRAM, TOFINO = Program.shipped(), Program.shipped("tofino")
MAX_SLOTS = 64


class ViolationError(AssertionError):
    """An invariant of the system does not hold."""


class InProcessSwitch:
    """Runs `json_text` under the P4Info of `program`, so that a test can plant a fault in the JSON.

    A write that lets two leases reach one slot raises ViolationError, unless they are an owner and
    its borrowers. Unless it `loops_back`, a chip's recirculated frames leave it like any others, so
    that a test can hold them back.
    """

    def __init__(self, json_text, program, loops_back=False):
        self._program, self._schema = program, finsy.P4Schema(program.p4info)
        self.pipeline, self._compiled = SwitchPipeline(), JitProgram(json_text)
        if not loops_back:
            self._compiled.native.recirculation_port = program.limits.ports_per_pipe
        self.pipeline.load(self._compiled)
        self._entities = Entities(self.pipeline, self._compiled, program.p4info)
        self._installed = set()
        self.up, self.epoch = True, 0

    def restart(self):
        for entry in list(self._installed):
            self.write(p4r.Update.DELETE, entry)
        self.forget_slots()

    def forget_slots(self):
        self.epoch += 1  # The frames between two passes are forgotten too.
        for array, _ in self._compiled.resources.registers.values():
            for first in range(0, array.size, self._program.limits.slots):  # of each pipe
                start = array.address + first * array.stride_bytes
                ctypes.memset(start, 0, MAX_SLOTS * array.stride_bytes)

    def write(self, kind, entry):
        entity = entries.encode(entry, self._program.table_names, self._schema)
        self._entities.write(p4r.Update(type=kind, entity=entity))
        if kind == p4r.Update.DELETE:
            self._installed.remove(entry)
            return
        self._installed.add(entry)
        if _admits_a_member(entry):
            self._check_isolation()

    def _check_isolation(self):
        roles = {
            dict(entry.match)["lease"]: entry.action
            for entry in self._installed
            if isinstance(entry, entries.TableEntry) and entry.table == sharing.TABLE
        }
        users = defaultdict(set)
        for entry in filter(_admits_a_member, self._installed):
            lease, region = dict(entry.match)["lease"], dict(entry.arguments)
            span = math.ceil(region["cells"] / self._program.limits.cells_per_slot)
            for slot in range(region["base"], region["base"] + region["starts"] + span - 1):
                users[slot].add((lease, region["base"]))
        for slot, reaching in users.items():
            their_roles = Counter(roles.get(lease) for lease, _ in reaching)
            is_shared = not their_roles[None] and their_roles["own"] <= 1
            if len(reaching) > 1 and not (is_shared and len({base for _, base in reaching}) == 1):
                raise ViolationError(f"two leases can reach slot {slot}")

    def read(self):
        queries = entries.queries(tables_of(self._program.limits), self._program.table_names)
        return [
            entries.decode(table, decode_entity(entity, self._schema))
            for table, query in queries.items()
            for entity in self._entities.read(query.encode(self._schema))
        ]


def _admits_a_member(entry):
    if not isinstance(entry, entries.TableEntry):
        return False
    return entry.table == leases.TABLE and entry.action == "admit"


@cache
def compiled_switch(name, json_text, program):
    """Returns one switch for each name and program. Compiling is slow, so schedules share them."""
    return InProcessSwitch(json_text, program)
