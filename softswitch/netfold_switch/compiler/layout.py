"""Where each field of a packet's state lives in memory."""

import ctypes
import dataclasses
from dataclasses import dataclass
from typing import Any

from netfold_switch.errors import ProgramError, UnsupportedError
from netfold_switch.native import PacketStruct

Json = Any
MAX_FIELD_BITS = 2048
_MAX_STATE_BYTES = 2**20


@dataclass(frozen=True)
class Storage:
    """Describes how a value is stored.

    A wide value is more than two whole 64-bit words, and stays in network order so that moving it
    is a plain copy. Any other value is narrow, and is stored in host order.
    """

    bits: int
    signed: bool = False
    wide: bool = False

    @classmethod
    def of(cls, bits: int, signed: bool = False, on_byte: bool = True) -> "Storage":
        if not 0 < bits <= MAX_FIELD_BITS:
            raise UnsupportedError(f"a value of {bits} bits")
        return cls(bits, signed, wide=on_byte and bits > 128 and bits % 64 == 0)

    @property
    def size_bytes(self) -> int:
        if self.bits > 64:
            return 8 * words_of(self.bits)
        return next(size for size in (1, 2, 4, 8) if self.bits <= 8 * size)


def words_of(bits: int) -> int:
    """Returns how many 64-bit words hold this many bits."""
    return -(-bits // 64)


@dataclass(eq=False)
class Field:
    storage: Storage
    first_bit: int = 0  # in its header, on the wire, not counting a varbit
    offset: Any = 0  # in the state. In a stack that is indexed at run time, it is an LLVM value.


@dataclass(eq=False)
class Varbit:
    """A field of variable length, which is kept as bytes."""

    name: str
    content: Field
    size_bytes: Field


@dataclass(eq=False)
class Header:
    name: str
    is_metadata: bool
    fields: dict[str, Field]
    valid: Field
    size_bytes: int  # without the varbit
    varbit: Varbit | None = None
    # The validity of the other headers in its union.
    rivals: list[Field] = dataclasses.field(default_factory=list)

    @property
    def stored(self) -> list[Field]:
        """Lists everything that a copy of the header consists of."""
        variable = [self.varbit.content, self.varbit.size_bytes] if self.varbit else []
        return [self.valid, *self.fields.values(), *variable]

    @property
    def max_bytes(self) -> int:
        return self.size_bytes + (self.varbit.content.storage.bits // 8 if self.varbit else 0)


@dataclass
class Stack:
    """A stack of headers or of unions. Each element lists its union's headers, or its one."""

    elements: list[list[Header]]
    next_index: Field


class Layout:
    """Gives every header and metadata field an offset in one block of state.

    The state begins with C's `struct packet`. Narrow fields follow, so that they can be cleared for
    each packet without touching the wide ones.
    """

    def __init__(self, program: Json) -> None:
        types = {kind["name"]: kind for kind in program["header_types"]}
        by_id = {h["id"]: _header(h, types[h["header_type"]]) for h in program["headers"]}
        self.headers = {header.name: header for header in by_id.values()}
        unions = program.get("header_unions", [])
        members = {union["id"]: [by_id[i] for i in union["header_ids"]] for union in unions}
        self.unions = {union["name"]: members[union["id"]] for union in unions}
        for headers in members.values():
            for header in headers:
                header.rivals = [other.valid for other in headers if other is not header]
        elements = {
            stack["name"]: [[by_id[i]] for i in stack["header_ids"]]
            for stack in program.get("header_stacks", [])
        } | {
            stack["name"]: [members[i] for i in stack["header_union_ids"]]
            for stack in program.get("header_union_stacks", [])
        }
        self.stacks = {name: Stack(each, Field(Storage(32))) for name, each in elements.items()}

        fields = [stack.next_index for stack in self.stacks.values()]
        fields += [field for header in self.headers.values() for field in header.stored]
        narrow = [field for field in fields if not field.storage.wide]
        wide = [field for field in fields if field.storage.wide]
        self.packet_bytes = -(-ctypes.sizeof(PacketStruct) // 8) * 8
        self.narrow_bytes = _assign_offsets(narrow, self.packet_bytes)
        self.size_bytes = _assign_offsets(wide, self.narrow_bytes)
        if self.size_bytes > _MAX_STATE_BYTES:
            raise UnsupportedError(f"more than {_MAX_STATE_BYTES} bytes of headers")

    def field(self, header: str, name: str) -> Field:
        if self.varbit(header, name):
            raise UnsupportedError(f"computing with a varbit, such as {header}.{name}")
        found = self.headers[header]
        return found.valid if name == "$valid$" else found.fields[name]

    def varbit(self, header: str, name: str) -> Varbit | None:
        """Returns the named field if it is a varbit."""
        found = self.headers[header].varbit
        return found if found and found.name == name else None

    def standard(self, name: str) -> Field:
        return self.field("standard_metadata", name)


def packet_field(name: str) -> Field:
    """Returns a member of `struct packet`."""
    member = getattr(PacketStruct, name)
    return Field(Storage(8 * member.size), offset=member.offset)


def _header(instance: Json, kind: Json) -> Header:
    header = Header(instance["name"], instance["metadata"], {}, Field(Storage(1)), 0)
    first_bit = 0
    for name, bits, *signed in kind["fields"]:
        if bits == "*":
            if first_bit % 8 or header.varbit:
                raise UnsupportedError(f"the varbit {header.name}.{name}, which is not on a byte")
            fixed_bits = sum(field[1] for field in kind["fields"] if field[1] != "*")
            room = Storage(max(8, 8 * kind["max_length"] - fixed_bits), wide=True)
            header.varbit = Varbit(name, Field(room, first_bit), Field(Storage(32)))
        elif bits:
            storage = Storage.of(bits, any(signed), first_bit % 8 == 0)
            header.fields[name] = Field(storage, first_bit)
            first_bit += bits
    if first_bit % 8 and not header.is_metadata:
        raise ProgramError(f"the header {header.name} is not a whole number of bytes")
    header.size_bytes = first_bit // 8
    return header


def _assign_offsets(fields: list[Field], offset: int) -> int:
    """Lays the fields out from `offset`, largest first. Returns the next cache line's offset."""
    for field in sorted(fields, key=lambda field: -field.storage.size_bytes):
        field.offset = offset
        offset += field.storage.size_bytes
    return -(-offset // 64) * 64
