"""A program's state that outlives a packet: registers, counters, meters and tables."""

import ctypes
import mmap

from netfold_switch.compiler.layout import Json, Layout, Storage
from netfold_switch.errors import UnsupportedError
from netfold_switch.native import MeterStruct
from netfold_switch.tables import MatchTable

_MAX_ARRAY_BYTES = 2**32
_COUNTER_BYTES = 16


class ZeroedArray:
    """The memory of a register, counter or meter. Its pages cost nothing until they are used."""

    def __init__(self, name: str, size: int, stride_bytes: int) -> None:
        if not 0 < size * stride_bytes <= _MAX_ARRAY_BYTES:
            raise UnsupportedError(f"an array of {size} values, as {name} is")
        self.size, self.stride_bytes = size, stride_bytes
        memory = mmap.mmap(-1, -(-size * stride_bytes // 8) * 8, mmap.MAP_PRIVATE)
        self.words = (ctypes.c_uint64 * (len(memory) // 8)).from_buffer(memory)
        self.address = ctypes.addressof(self.words)


class Resources:
    """Allocates a program's registers, tables, and indirect counters and meters, by name."""

    def __init__(self, program: Json, layout: Layout) -> None:
        self.registers: dict[str, tuple[ZeroedArray, Storage]] = {}
        for register in program.get("register_arrays", []):
            storage, name = Storage.of(register["bitwidth"]), register["name"]
            self.registers[name] = ZeroedArray(name, register["size"], storage.size_bytes), storage
        self.counters = {
            counter["name"]: ZeroedArray(counter["name"], counter["size"], _COUNTER_BYTES)
            for counter in program.get("counter_arrays", [])
            if not counter["is_direct"]
        }
        self.meters = {
            meter["name"]: ZeroedArray(meter["name"], meter["size"], ctypes.sizeof(MeterStruct))
            for meter in program["meter_arrays"]
            if not meter.get("is_direct")
        }
        actions = {action["id"]: action for action in program["actions"]}
        self.tables = {
            table["name"]: MatchTable(table, actions, layout)
            for control in program["pipelines"]
            for table in control["tables"]
            if not _is_plain_call(table)
        }


def _is_plain_call(table: Json) -> bool:
    """Tells whether this is a table that p4c made to wrap statements: no key, one fixed action."""
    default = table.get("default_entry", {})
    has_state = table["key"] or table.get("with_counters") or table.get("direct_meters")
    return not has_state and default.get("action_entry_const", False)
