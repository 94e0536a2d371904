"""Compiles a deparser."""

from netfold_switch.compiler.emitter import I32, I64, Emitter, Value, bits_of
from netfold_switch.compiler.headers import wire_bytes
from netfold_switch.compiler.layout import Field, Header, Json, packet_field
from netfold_switch.compiler.unit import CompilationUnit
from netfold_switch.errors import UnsupportedError


def emit_deparser(emit: Emitter, unit: CompilationUnit, deparser: Json, frame: Value) -> Value:
    """Emits code that writes the valid headers and then the payload. Returns the frame's size."""
    if deparser.get("primitives"):
        raise UnsupportedError("a statement other than `emit` in a deparser")
    unit.trace(emit, "deparser", None)
    builder, cursor = emit.builder, emit.variable(I64)
    emit.store(cursor, I64(0))
    for name in deparser["order"]:
        header = unit.layout.headers[name]
        with builder.if_then(emit.get_raw(header.valid)):
            written = emit.load(cursor, I64)
            write_header(emit, header, emit.offset(frame, written))
            emit.store(cursor, builder.add(written, builder.zext(wire_bytes(emit, header), I64)))

    written = emit.load(cursor, I64)
    payload_bytes = emit.get_raw(packet_field("payload_bytes"))
    with builder.if_then(emit.is_nonzero(payload_bytes)):
        payload = emit.get_pointer(packet_field("payload"))
        emit.copy(emit.offset(frame, written), payload, payload_bytes)
    return builder.add(builder.trunc(written, I32), payload_bytes)


def field_addresses(emit: Emitter, header: Header, address: Value) -> list[tuple[Field, Value]]:
    """Pairs each fixed field with the address from which its `first_bit` counts on the wire."""
    if not (varbit := header.varbit):
        return [(field, address) for field in header.fields.values()]
    beyond = emit.offset(address, emit.get(varbit.size_bytes))
    return [
        (field, address if field.first_bit < varbit.content.first_bit else beyond)
        for field in header.fields.values()
    ]


def write_header(emit: Emitter, header: Header, start: Value) -> None:
    if varbit := header.varbit:
        target = emit.offset(start, varbit.content.first_bit // 8)
        emit.copy(target, emit.address_of(varbit.content), emit.get_raw(varbit.size_bytes))
    pending = None  # the bits of fields that have not yet reached a byte boundary
    for field, address in field_addresses(emit, header, start):
        end_bit = field.first_bit + field.storage.bits
        if field.storage.wide:
            target = emit.offset(address, field.first_bit // 8)
            emit.copy(target, emit.address_of(field), field.storage.size_bytes)
            continue
        raw = emit.get_raw(field)
        if pending is not None:
            pending = emit.resize(pending, bits_of(pending) + field.storage.bits, signed=False)
            pending = emit.builder.shl(pending, pending.type(field.storage.bits))
            raw = emit.builder.or_(pending, emit.resize(raw, bits_of(pending), signed=False))
        pending = raw
        if end_bit % 8 == 0:
            emit.write_wire(emit.offset(address, (end_bit - bits_of(pending)) // 8), pending)
            pending = None
