"""Follows one frame through a program: its parser states, tables, changes and copies."""

import ctypes
from collections.abc import Iterator

from netfold_switch.compiler.layout import Field, Json, words_of
from netfold_switch.compiler.program import JitProgram
from netfold_switch.native import EntryStruct, InstanceType, PacketStruct
from netfold_switch.pipeline import SwitchPipeline

_Hook = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)
_INSTANCE_TYPES: dict[int, str] = {
    InstanceType.INGRESS_CLONE: "a clone",
    InstanceType.EGRESS_CLONE: "a clone",
    InstanceType.RECIRCULATED: "recirculated",
    InstanceType.RESUBMITTED: "resubmitted",
}
_MAX_DIGITS = 16


class PacketTracer:
    """A switch without ports, whose program reports each step that a frame takes.

    Write its entries through `Entities(tracer.pipeline, tracer.program, p4info)`.
    """

    def __init__(self, device_config: bytes) -> None:
        self._hook = _Hook(self._report)
        self.program = JitProgram(device_config, ctypes.cast(self._hook, ctypes.c_void_p).value)
        self.pipeline = SwitchPipeline()
        self.pipeline.load(self.program)
        self._lines: list[str] = []
        self._values: dict[str, int] = {}

    def trace(self, port: int, frame: bytes) -> list[str]:
        """Processes a frame, and returns a line for each step, and for each frame that leaves."""
        self._lines = []
        leaving = self.pipeline.inject(port, frame)
        ends = [f"out of port {out}: {len(sent)} bytes" for out, sent in leaving]
        return self._lines + (ends or ["nothing leaves the switch"])

    def _report(self, point: int, state: int, entry: int) -> None:
        kind, node = self.program.trace_points[point]
        earlier, self._values = self._values, dict(self._read_fields(state))
        if kind in ("ingress", "egress"):
            self._lines.append(_heading(kind, PacketStruct.from_address(state)))
            return
        if kind == "extract":
            self._lines.append(f"    extract {node}")
            return
        self._lines += [
            f"    {name} = {_number(value)}"
            for name, value in self._values.items()
            if earlier.get(name) != value
        ]
        if kind == "table":
            self._lines.append(f"  table {node['name']}{self._lookup(node, state, entry)}")
        elif kind == "deparser":
            self._lines.append("  deparser")
        elif kind != "action":
            self._lines.append(f"  {kind} {node}")

    def _read_fields(self, state: int) -> Iterator[tuple[str, int]]:
        """Yields what the program declares, without p4c's temporaries and invalid headers."""
        for header in self.program.layout.headers.values():
            if header.name.startswith("scalars."):
                continue
            is_valid = header.is_metadata or _read(state, header.valid)
            if not header.is_metadata:
                yield f"{header.name}.isValid()", is_valid
            for name, field in header.fields.items() if is_valid else ():
                if header.name != "scalars":
                    yield f"{header.name}.{name}", _read(state, field)
                elif "." in name:  # p4c keeps the user's metadata here, under its type's name.
                    yield f"meta.{name.partition('.')[2]}", _read(state, field)

    def _lookup(self, table: Json, state: int, address: int) -> str:
        layout, entry = self.program.layout, EntryStruct.from_address(address)
        keys = []
        for part in table["key"]:
            value = _read(state, layout.field(*part["target"]))
            keys.append(f"{part.get('name', part['target'][1])}={_number(value)}")
        call = "no action"
        if action := self.program.actions.get(entry.action):
            arguments, address = [], address + ctypes.sizeof(entry)
            for parameter in action["runtime_data"]:
                size_bytes = 8 * words_of(parameter["bitwidth"])
                value = int.from_bytes(ctypes.string_at(address, size_bytes), "little")
                arguments.append(f"{parameter['name']}={_number(value)}")
                address += size_bytes
            call = f"{action['name'].rpartition('.')[2]}({', '.join(arguments)})"
        return f"[{', '.join(keys)}]: {'hit' if entry.hit else 'miss'}, {call}"


def _heading(gress: str, packet: PacketStruct) -> str:
    origin = _INSTANCE_TYPES.get(packet.instance_type)
    place = f"from port {packet.port}" if gress == "ingress" else f"to port {packet.port}"
    return f"{gress} {place}" + (f", {origin}" if origin else "")


def _read(state: int, field: Field) -> int:
    storage = field.storage
    stored = ctypes.string_at(state + field.offset, storage.size_bytes)
    return int.from_bytes(stored, "big" if storage.wide else "little") & (1 << storage.bits) - 1


def _number(value: int) -> str:
    if value < 2**16:
        return str(value)
    digits = f"{value:x}"
    return f"0x{digits[:_MAX_DIGITS]}" + ("…" if len(digits) > _MAX_DIGITS else "")
