"""Compiles the JSON's calculations, which are the hashes and checksums of lists of fields."""

from functools import reduce

from netfold_switch.compiler.emitter import I1, I32, I64, POINTER, VOID, Emitter, Value, bits_of
from netfold_switch.compiler.expressions import ExpressionCompiler
from netfold_switch.compiler.layout import Json, Layout, packet_field
from netfold_switch.errors import UnsupportedError
from netfold_switch.native import HASH_ALGORITHMS, HASH_BYTES


def emit_calculation(emit: Emitter, layout: Layout, calculation: Json) -> Value:
    """Returns the hash as 64 bits. As in BMv2, it leaves out the fields of invalid headers."""
    # Only BMv2's Thrift interface can give a custom CRC other parameters than the standard ones.
    algorithm, parts = calculation["algo"].removesuffix("_custom"), calculation["input"]
    if algorithm not in HASH_ALGORITHMS:
        raise UnsupportedError(f"the hash algorithm {calculation['algo']!r}")
    headers = {layout.headers[p["value"][0]]: None for p in parts if p["type"] == "field"}
    has_fixed_size = all(p["type"] != "payload" for p in parts) and not any(
        header.varbit for header in headers
    )
    if not (algorithm == "csum16" and has_fixed_size):
        return _hash_in_c(emit, layout, algorithm, parts)

    builder, result = emit.builder, emit.variable(I64)
    validities = (emit.get_raw(header.valid) for header in headers if not header.is_metadata)
    with builder.if_else(reduce(builder.and_, validities, I1(1)), True) as (whole, partial):
        with whole:
            raws = [_raw(emit, layout, part) for part in parts]
            emit.store(result, _internet_checksum(emit, raws))
        with partial:
            emit.store(result, _hash_in_c(emit, layout, algorithm, parts))
    return emit.load(result, I64)


def _raw(emit: Emitter, layout: Layout, part: Json) -> Value:
    if part["type"] == "field":
        return emit.get_raw(layout.field(*part["value"]))
    if part["type"] == "hexstr":
        return emit.resize(ExpressionCompiler(emit, layout).value(part), part["bitwidth"])
    raise UnsupportedError(f"a hash over an operand of type {part['type']!r}")


def _internet_checksum(emit: Emitter, raws: list[Value]) -> Value:
    """Emits the sum inline, because programs verify and renew checksums on every packet."""
    builder, total, end_bit = emit.builder, I64(0), 0
    for raw in raws:
        # Align the field with its 16-bit words. In a one's complement sum, 2¹⁶ counts as 1.
        end_bit += bits_of(raw)
        wide = emit.resize(raw, bits_of(raw) + 16, signed=False)
        wide = builder.shl(wide, wide.type(-end_bit % 16))
        for first_bit in range(0, bits_of(wide), 32):
            word = emit.resize(builder.lshr(wide, wide.type(first_bit)), 32, signed=False)
            total = builder.add(total, builder.zext(word, I64))
    for _ in range(4):
        total = builder.add(builder.and_(total, I64(0xFFFF)), builder.lshr(total, I64(16)))
    return builder.xor(total, I64(0xFFFF))


def _hash_in_c(emit: Emitter, layout: Layout, algorithm: str, parts: Json) -> Value:
    state = emit.variable(I64, HASH_BYTES // 8)
    emit.fill(state, HASH_BYTES)
    emit.store(state, I32(HASH_ALGORITHMS.index(algorithm)))
    payload = POINTER(None), I32(0)
    for part in parts:
        if part["type"] == "payload":
            address = emit.get_pointer(packet_field("payload"))
            payload = address, emit.get_raw(packet_field("payload_bytes"))
        elif part["type"] != "field":
            _hash_bits(emit, state, _raw(emit, layout, part))
        else:
            header = layout.headers[part["value"][0]]
            with emit.builder.if_then(I1(1) if header.is_metadata else emit.get_raw(header.valid)):
                if varbit := layout.varbit(*part["value"]):
                    size = emit.get_raw(varbit.size_bytes)
                    emit.call("hash_bytes", VOID, state, emit.address_of(varbit.content), size)
                else:
                    _hash_bits(emit, state, _raw(emit, layout, part))
    return emit.call("hash_result", I64, state, *payload)


def _hash_bits(emit: Emitter, state: Value, raw: Value) -> None:
    for left in range(bits_of(raw), 0, -32):
        count = min(32, left)
        piece = emit.resize(emit.builder.lshr(raw, raw.type(left - count)), count)
        emit.call("hash_bits", VOID, state, emit.resize(piece, 32, signed=False), I32(count))
