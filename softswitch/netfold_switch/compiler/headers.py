"""Compiles the operations on whole headers, on unions and on stacks."""

from collections.abc import Sequence
from dataclasses import replace

from netfold_switch.compiler.emitter import I32, I64, Emitter, Value, bits_of
from netfold_switch.compiler.layout import Field, Header, Stack, packet_field
from netfold_switch.errors import UnsupportedError


def wire_bytes(emit: Emitter, header: Header) -> Value:
    """Returns the size that the header has when it is valid."""
    variable = emit.get_raw(header.varbit.size_bytes) if header.varbit else I32(0)
    return emit.builder.add(variable, I32(header.size_bytes))


def mark_valid(emit: Emitter, header: Header) -> None:
    emit.set(header.valid, 1)
    for rival in header.rivals:
        emit.set(rival, 0)


def add_header(emit: Emitter, header: Header) -> None:
    """Emits `setValid` as BMv2 has it, which zeroes the header and counts it in `packet_length`."""
    builder, length = emit.builder, packet_field("length_bytes")
    with builder.if_then(builder.not_(emit.get_raw(header.valid))):
        for field in [*header.fields.values(), *([header.varbit.content] if header.varbit else [])]:
            emit.fill(emit.address_to_write(field), field.storage.size_bytes)
        mark_valid(emit, header)
        emit.set(length, builder.add(emit.get_raw(length), wire_bytes(emit, header)))


def remove_header(emit: Emitter, header: Header) -> None:
    builder, length = emit.builder, packet_field("length_bytes")
    removed = builder.select(emit.get_raw(header.valid), wire_bytes(emit, header), I32(0))
    emit.set(length, builder.sub(emit.get_raw(length), removed))
    emit.set(header.valid, 0)


def copy_headers(emit: Emitter, targets: Sequence[Header], sources: Sequence[Header]) -> None:
    for target, source in zip(targets, sources, strict=True):
        if [f.storage for f in target.stored] != [f.storage for f in source.stored]:
            raise UnsupportedError(f"a copy of {source.name} to {target.name}, of another type")
        for to, origin in zip(target.stored, source.stored, strict=True):
            emit.copy_field(to, origin)
        if target.rivals:
            with emit.builder.if_then(emit.get_raw(target.valid)):
                mark_valid(emit, target)


def copy_stack(emit: Emitter, target: Stack, source: Stack) -> None:
    emit.copy_field(target.next_index, source.next_index)
    for to, origin in zip(target.elements, source.elements, strict=True):
        copy_headers(emit, to, origin)


def shift_stack(emit: Emitter, stack: Stack, places: int) -> None:
    """Emits `push_front(places)`, or `pop_front(-places)`. The vacated elements become invalid."""
    builder, size = emit.builder, len(stack.elements)
    for position in reversed(range(size)) if places > 0 else range(size):
        if 0 <= position - places < size:
            copy_headers(emit, stack.elements[position], stack.elements[position - places])
        else:
            for header in stack.elements[position]:
                emit.set(header.valid, 0)
    moved = builder.add(emit.get_raw(stack.next_index), I32(max(-size, min(places, size))))
    moved = emit.call("llvm.smax.i32", I32, moved, I32(0))
    emit.set(stack.next_index, emit.call("llvm.smin.i32", I32, moved, I32(size)))


def element_at(emit: Emitter, stack: Stack, index: Value) -> Header:
    """Returns the header at an index that is known only at run time. Any beyond is the last."""
    builder, headers = emit.builder, [header for (header,) in stack.elements]
    index = emit.resize(index, max(64, bits_of(index)))
    last = index.type(len(headers) - 1)
    index = emit.resize(builder.select(builder.icmp_unsigned("<", index, last), index, last), 64)

    def indexed(fields: list[Field]) -> Field:
        stride = fields[1].offset - fields[0].offset if len(fields) > 1 else 0
        if any(f.offset != fields[0].offset + n * stride for n, f in enumerate(fields)):
            raise UnsupportedError(f"a variable index into the scattered stack {headers[0].name}")
        offset = builder.add(I64(fields[0].offset), builder.mul(index, I64(stride)))
        return replace(fields[0], offset=offset)

    if headers[0].varbit:
        raise UnsupportedError(f"a variable index into {headers[0].name}, which has a varbit")
    fields = {name: indexed([h.fields[name] for h in headers]) for name in headers[0].fields}
    return replace(headers[0], fields=fields, valid=indexed([h.valid for h in headers]))
