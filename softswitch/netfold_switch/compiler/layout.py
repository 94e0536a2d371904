"""Where each field of a packet's state lives in memory."""

from dataclasses import dataclass
from typing import Any

from netfold_switch.errors import ProgramError, UnsupportedError

Json = Any
MOST_FIELD_BITS = 2048
_MOST_STATE_BYTES = 2**20


@dataclass(frozen=True)
class Cell:
    """How a value is stored. A wide one keeps network order, so that moving it is a plain copy."""

    bits: int
    signed: bool = False
    wide: bool = False

    @classmethod
    def of(cls, bits: int, signed: bool = False, on_byte: bool = True) -> "Cell":
        if not 0 < bits <= MOST_FIELD_BITS:
            raise UnsupportedError(f"a value of {bits} bits")
        return cls(bits, signed, wide=on_byte and bits > 128 and bits % 64 == 0)

    @property
    def size_bytes(self) -> int:
        if self.bits > 64:
            return 8 * words_of(self.bits)
        return next(size for size in (1, 2, 4, 8) if self.bits <= 8 * size)


def words_of(bits: int) -> int:
    return -(-bits // 64)


@dataclass
class Field:
    cell: Cell
    first_bit: int = 0  # in its header, on the wire
    offset: int = 0  # in the state


@dataclass
class Header:
    name: str
    is_metadata: bool
    fields: dict[str, Field]
    valid: Field
    size_bytes: int


@dataclass
class Stack:
    headers: list[Header]
    next_index: Field


class Layout:
    """Narrow fields come first: they are all that is cleared for a packet, or saved for a copy."""

    def __init__(self, program: Json) -> None:
        types = {kind["name"]: kind["fields"] for kind in program["header_types"]}
        by_id = {h["id"]: _header(h, types[h["header_type"]]) for h in program["headers"]}
        self.headers = {header.name: header for header in by_id.values()}
        self.stacks = {
            stack["name"]: Stack([by_id[i] for i in stack["header_ids"]], Field(Cell(32)))
            for stack in program.get("header_stacks", [])
        }
        # What the parser left unread, and the length that `truncate` set, counted down from 2³².
        self.payload_address, self.payload_bytes = Field(Cell(64)), Field(Cell(32))
        self.cut = Field(Cell(32))

        fields = [self.payload_address, self.payload_bytes, self.cut]
        fields += [stack.next_index for stack in self.stacks.values()]
        for header in self.headers.values():
            fields += [header.valid, *header.fields.values()]
        self.narrow_bytes = _place([field for field in fields if not field.cell.wide], 0)
        self.size_bytes = _place([field for field in fields if field.cell.wide], self.narrow_bytes)
        if self.size_bytes > _MOST_STATE_BYTES:
            raise UnsupportedError(f"more than {_MOST_STATE_BYTES} bytes of headers")

    def field(self, header: str, name: str) -> Field:
        found = self.headers[header]
        return found.valid if name == "$valid$" else found.fields[name]

    def standard(self, name: str) -> Field:
        return self.field("standard_metadata", name)


def _header(header: Json, declarations: Json) -> Header:
    fields, first_bit = {}, 0
    for name, bits, *signed in declarations:
        if bits == "*":
            raise UnsupportedError(f"the varbit field {header['name']}.{name}")
        if bits:
            fields[name] = Field(Cell.of(bits, any(signed), first_bit % 8 == 0), first_bit)
        first_bit += bits
    if first_bit % 8 and not header["metadata"]:
        raise ProgramError(f"the header {header['name']} is not a whole number of bytes")
    return Header(header["name"], header["metadata"], fields, Field(Cell(1)), first_bit // 8)


def _place(fields: list[Field], offset: int) -> int:
    for field in sorted(fields, key=lambda field: -field.cell.size_bytes):
        field.offset = offset
        offset += field.cell.size_bytes
    return -(-offset // 64) * 64
