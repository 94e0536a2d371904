"""The deparser: the valid headers in order, then what the parser left unread."""

from netfold_switch.compiler.emitter import I32, I64, POINTER, Emitter, Value, bits_of
from netfold_switch.compiler.layout import Header, Json, Layout
from netfold_switch.errors import UnsupportedError


def deparse(emit: Emitter, layout: Layout, deparser: Json, frame: Value) -> Value:
    """Returns the frame's size."""
    if deparser.get("primitives"):
        raise UnsupportedError("a statement other than `emit` in a deparser")
    builder, cursor = emit.builder, emit.variable(I64)
    emit.store(cursor, I64(0))
    for name in deparser["order"]:
        header = layout.headers[name]
        with builder.if_then(emit.get_raw(header.valid)):
            written = emit.load(cursor, I64)
            _write_header(emit, header, emit.step(frame, written))
            emit.store(cursor, builder.add(written, I64(header.size_bytes)))

    written = emit.load(cursor, I64)
    payload_bytes = builder.zext(emit.get_raw(layout.payload_bytes), I64)
    with builder.if_then(builder.icmp_unsigned("!=", payload_bytes, I64(0))):
        payload = emit.load(emit.place(layout.payload_address), POINTER)
        emit.copy(emit.step(frame, written), payload, payload_bytes)
    size = builder.trunc(builder.add(written, payload_bytes), I32)
    most = builder.not_(emit.get_raw(layout.cut))
    return builder.select(builder.icmp_unsigned("<", most, size), most, size)


def _write_header(emit: Emitter, header: Header, address: Value) -> None:
    run = None  # of fields that share bytes
    for field in header.fields.values():
        end_bit = field.first_bit + field.cell.bits
        if field.cell.wide:
            target = emit.step(address, field.first_bit // 8)
            emit.copy(target, emit.place(field), field.cell.size_bytes)
            continue
        raw = emit.get_raw(field)
        if run is not None:
            run = emit.resize(run, bits_of(run) + field.cell.bits, signed=False)
            run = emit.builder.shl(run, run.type(field.cell.bits))
            raw = emit.builder.or_(run, emit.resize(raw, bits_of(run), signed=False))
        run = raw
        if end_bit % 8 == 0:
            emit.write_wire(emit.step(address, (end_bit - bits_of(run)) // 8), run)
            run = None
