"""Writes one LLVM function: loads, stores and integers of any width.

BMv2 computes on unbounded integers, and p4c masks each result. Here every value is a signed LLVM
integer wide enough to be exact. LLVM then narrows what the masks make narrow.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from netfold_switch.compiler.layout import Field, Storage

Value = Any
POINTER, VOID = ir.PointerType(), ir.VoidType()
I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))


def constant(number: int) -> Value:
    return ir.IntType(number.bit_length() + 1)(number)


def bits_of(value: Value) -> int:
    return int(value.type.width)


class Emitter:
    """Builds one LLVM function, whose first argument points to the packet's state.

    A "raw" value has exactly the bits of its field. Any other value is signed, and has one more bit
    if its field is unsigned.
    """

    def __init__(self, module: Any, name: str, result: Any, arguments: Sequence[Any]) -> None:
        self.module = module
        self.function = ir.Function(module, ir.FunctionType(result, arguments), name)
        self.state = self.function.args[0]
        self._variables = ir.IRBuilder(self.block())
        start = self.block()
        self._variables.position_before(self._variables.branch(start))
        self.builder = ir.IRBuilder(start)
        self.written: list[Field] = []

    def block(self) -> Any:
        return self.function.append_basic_block()

    def variable(self, kind: Any, count: int = 1) -> Value:
        """Returns the address of a new stack variable."""
        address = self._variables.alloca(kind, count)
        address.type = POINTER
        return address

    def pointer(self, number: int) -> Value:
        return self.builder.inttoptr(I64(number), POINTER)

    def offset(self, address: Value, offset: int | Value) -> Value:
        index = I64(offset) if isinstance(offset, int) else offset
        return self.builder.gep(address, [self.resize(index, 64)], source_etype=I8)

    def address_of(self, field: Field) -> Value:
        return self.offset(self.state, field.offset)

    def copy(self, target: Value, source: Value, size: int | Value) -> None:
        """The two spans must be the same or apart."""
        size = I64(size) if isinstance(size, int) else self.resize(size, 64, signed=False)
        self.call("llvm.memcpy.p0.p0.i64", VOID, target, source, size, I1(0))

    def fill(self, target: Value, size_bytes: int, byte: int = 0) -> None:
        self.call("llvm.memset.p0.i64", VOID, target, I8(byte), I64(size_bytes), I1(0))

    def call(self, name: str, result: Any, *arguments: Value) -> Value:
        """Calls a function of this module, of LLVM or of the switch's C library."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        declared = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return self.builder.call(declared, arguments)

    def resize(self, value: Value, bits: int, signed: bool = True) -> Value:
        if bits <= bits_of(value):
            return self.builder.trunc(value, ir.IntType(bits))
        return (self.builder.sext if signed else self.builder.zext)(value, ir.IntType(bits))

    def equals(self, value: Value, number: int) -> Value:
        return self.builder.icmp_unsigned("==", value, value.type(int(number)))

    def is_nonzero(self, value: Value) -> Value:
        return self.builder.icmp_unsigned("!=", value, value.type(0))

    def unsigned(self, raw: Value) -> Value:
        """Returns raw bits as a value that is never negative."""
        return self.resize(raw, bits_of(raw) + 1, signed=False)

    def _reverse_bytes(self, raw: Value) -> Value:
        bits = bits_of(raw)
        if bits % 16 == 0:
            return self.builder.bswap(raw)
        padded = self.builder.bswap(self.resize(raw, bits + 8, signed=False))
        return self.resize(self.builder.lshr(padded, padded.type(8)), bits)

    def load(self, address: Value, kind: Any) -> Value:
        return self.builder.load(address, typ=kind, align=1)

    def store(self, address: Value, raw: Value) -> None:
        self.builder.store(raw, address, align=1)

    def read_wire(self, address: Value, first_bit: int, bits: int) -> Value:
        """Reads raw bits in network order, from any bit offset."""
        span_bits = -(-(first_bit % 8 + bits) // 8) * 8
        span = self.load(self.offset(address, first_bit // 8), ir.IntType(span_bits))
        spare_bits = span.type(span_bits - first_bit % 8 - bits)
        return self.resize(self.builder.lshr(self._reverse_bytes(span), spare_bits), bits)

    def write_wire(self, address: Value, raw: Value) -> None:
        self.store(address, self._reverse_bytes(raw))

    def read_raw(self, address: Value, storage: Storage) -> Value:
        if storage.wide:
            return self.read_wire(address, 0, storage.bits)
        return self.resize(self.load(address, ir.IntType(8 * storage.size_bytes)), storage.bits)

    def read(self, address: Value, storage: Storage) -> Value:
        raw = self.read_raw(address, storage)
        return raw if storage.signed else self.unsigned(raw)

    def write(self, address: Value, storage: Storage, value: Value) -> None:
        raw = self.resize(value, storage.bits)
        if storage.wide:
            self.write_wire(address, raw)
        else:
            self.store(address, self.resize(raw, 8 * storage.size_bytes, signed=False))

    def get_raw(self, field: Field) -> Value:
        return self.read_raw(self.address_of(field), field.storage)

    def get(self, field: Field) -> Value:
        return self.read(self.address_of(field), field.storage)

    def get_pointer(self, field: Field) -> Value:
        return self.load(self.address_of(field), POINTER)

    def set(self, field: Field, value: int | Value) -> None:
        value = constant(value) if isinstance(value, int) else value
        self.write(self.address_to_write(field), field.storage, value)

    def set_low_bits(self, target: Field, source: Field, bits: int) -> None:
        """Sets a field to the lowest bits of another, so that C can rely on its range."""
        self.set(target, self.unsigned(self.resize(self.get(source), bits)))

    def copy_field(self, target: Field, source: Field) -> None:
        """Copies the bytes of one field to another that is stored in the same way."""
        self.copy(self.address_to_write(target), self.address_of(source), target.storage.size_bytes)

    def address_to_write(self, field: Field) -> Value:
        """Returns a field's address, and records that this function writes the field."""
        self.written.append(field)
        return self.address_of(field)
