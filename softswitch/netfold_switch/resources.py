"""A program's state that outlives a packet: registers, counters and tables."""

import ctypes
import mmap

from netfold_switch.compiler.layout import Cell, Json, Layout
from netfold_switch.errors import UnsupportedError
from netfold_switch.tables import Table

_MOST_ARRAY_BYTES = 2**32
_COUNTER_BYTES = 16


class Array:
    """Zeroed memory that costs nothing until it is touched."""

    def __init__(self, name: str, size: int, stride_bytes: int) -> None:
        if not 0 < size * stride_bytes <= _MOST_ARRAY_BYTES:
            raise UnsupportedError(f"an array of {size} values, as {name} is")
        self.size, self.stride_bytes = size, stride_bytes
        memory = mmap.mmap(-1, -(-size * stride_bytes // 8) * 8, mmap.MAP_PRIVATE)
        self.words = (ctypes.c_uint64 * (len(memory) // 8)).from_buffer(memory)
        self.address = ctypes.addressof(self.words)


class Resources:
    def __init__(self, program: Json, layout: Layout) -> None:
        self.registers: dict[str, tuple[Array, Cell]] = {}
        for register in program.get("register_arrays", []):
            cell, name = Cell.of(register["bitwidth"]), register["name"]
            self.registers[name] = Array(name, register["size"], cell.size_bytes), cell
        self.counters = {
            counter["name"]: Array(counter["name"], counter["size"], _COUNTER_BYTES)
            for counter in program.get("counter_arrays", [])
            if not counter["is_direct"]
        }
        actions = {action["id"]: action for action in program["actions"]}
        self.tables = {
            table["name"]: Table(table, actions, layout)
            for control in program["pipelines"]
            for table in control["tables"]
            if not _is_plain_call(table)
        }


def _is_plain_call(table: Json) -> bool:
    """p4c wraps each run of statements in a table that has no key and one fixed action."""
    default = table.get("default_entry", {})
    return not (table["key"] or table["with_counters"]) and default.get("action_entry_const", False)
