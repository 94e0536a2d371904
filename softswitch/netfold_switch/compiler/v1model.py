"""Puts the parts of a v1model program into its functions, with the metadata that BMv2 sets."""

from netfold_switch import native
from netfold_switch.compiler.controls import ControlCompiler
from netfold_switch.compiler.deparser import emit_deparser
from netfold_switch.compiler.emitter import I32, POINTER, VOID, Emitter
from netfold_switch.compiler.expressions import ExpressionCompiler
from netfold_switch.compiler.hashes import emit_calculation
from netfold_switch.compiler.layout import Field, Layout, packet_field
from netfold_switch.compiler.parser import ParserCompiler
from netfold_switch.compiler.unit import CompilationUnit
from netfold_switch.errors import UnsupportedError
from netfold_switch.native import InstanceType

# Where the origin of each type of instance names the fields to preserve.
_PRESERVED = {
    InstanceType.INGRESS_CLONE: "clone_list",
    InstanceType.EGRESS_CLONE: "clone_list",
    InstanceType.RECIRCULATED: "recirculate_list",
    InstanceType.RESUBMITTED: "resubmit_list",
}


def emit_v1model(unit: CompilationUnit) -> native.ProgramStruct:
    """Emits the functions, and returns all else that C must know of the program."""
    _emit_inherit(unit)
    _emit_ingress(unit)
    written = _emit_egress(unit)
    emit = unit.function("deparse", I32, [POINTER])
    _emit_checksums(emit, unit, verify=False)
    emit.builder.ret(emit_deparser(emit, unit, unit.source["deparsers"][0], emit.function.args[1]))
    _emit_copy(unit, written + emit.written)
    return native.ProgramStruct()


def _emit_copy(unit: CompilationUnit, fields: list[Field]) -> None:
    """Emits the copying of these fields from one state to another."""
    emit = unit.function("copy_egress_fields", VOID, [POINTER])
    spans = {(0, unit.layout.size_bytes)}  # A stack's index may be known only at run time.
    if all(isinstance(field.offset, int) for field in fields):
        spans = {(field.offset, field.storage.size_bytes) for field in fields}
    for offset, size_bytes in sorted(spans):
        source = emit.offset(emit.function.args[1], offset)
        emit.copy(emit.offset(emit.state, offset), source, size_bytes)
    emit.builder.ret_void()


def _copy_to_metadata(emit: Emitter, layout: Layout, **members: str) -> None:
    """Sets each named field of the standard metadata to a member of `struct packet`."""
    for name, member in members.items():
        emit.set(layout.standard(name), emit.get(packet_field(member)))


def _emit_inherit(unit: CompilationUnit) -> None:
    emit, layout = unit.function("inherit", VOID), unit.layout
    builder, origin = emit.builder, emit.get_pointer(packet_field("origin"))
    for header in layout.headers.values():
        for field in header.fields.values() if header.is_metadata else ():
            emit.fill(emit.address_of(field), field.storage.size_bytes)
    list_id = I32(0)
    for instance_type, member in _PRESERVED.items():
        asked = emit.load(emit.offset(origin, packet_field(member).offset), I32)
        applies = emit.equals(emit.get_raw(packet_field("instance_type")), instance_type)
        list_id = builder.select(applies, asked, list_id)
    for field_list in unit.source["field_lists"]:
        with builder.if_then(emit.equals(list_id, field_list["id"])):
            for element in field_list["elements"]:
                if element["type"] == "field":
                    field = layout.field(*element["value"])
                    earlier = emit.offset(origin, field.offset)
                    emit.copy(emit.address_of(field), earlier, field.storage.size_bytes)
    _copy_to_metadata(emit, layout, instance_type="instance_type")
    builder.ret_void()


def _emit_ingress(unit: CompilationUnit) -> None:
    emit, layout = unit.function("ingress", I32), unit.layout
    builder = emit.builder
    first = packet_field("payload").offset
    emit.fill(emit.offset(emit.state, first), layout.narrow_bytes - first)
    for header in layout.headers.values():
        for field in header.fields.values():
            if header.is_metadata and field.storage.wide:
                emit.fill(emit.address_of(field), field.storage.size_bytes)
    _copy_to_metadata(emit, layout, ingress_port="port", ingress_global_timestamp="now_us")
    instance_type = emit.get_raw(packet_field("instance_type"))
    has_later_passes = bool(unit.source["field_lists"])
    if has_later_passes:
        with builder.if_then(emit.is_nonzero(instance_type)):
            emit.call("inherit", VOID, emit.state)
    size = emit.get_raw(packet_field("frame_bytes"))
    emit.set(packet_field("length_bytes"), size)
    emit.set(layout.standard("packet_length"), size)
    emit.set(layout.standard("parser_error"), dict(unit.source["errors"])["NoError"])
    emit.set(layout.standard("checksum_error"), 0)

    unit.trace(emit, "ingress", None)
    frame, error = emit.get_pointer(packet_field("frame")), layout.standard("parser_error")
    ParserCompiler(emit, unit, frame, size, error).parse(unit.source["parsers"][0])
    _emit_checksums(emit, unit, verify=True)
    if has_later_passes:
        with builder.if_then(emit.equals(instance_type, InstanceType.INGRESS_CLONE)):
            emit.call("inherit", VOID, emit.state)
            builder.ret(I32(1))
    ControlCompiler(emit, unit).apply(unit.named("pipelines", "ingress"))
    for member, name, bits in (("group", "mcast_grp", 16), ("egress_port", "egress_spec", 9)):
        emit.set_low_bits(packet_field(member), layout.standard(name), bits)
    builder.ret(I32(1))


def _emit_egress(unit: CompilationUnit) -> list[Field]:
    """Emits the egress function, and returns the fields that it writes."""
    emit, layout = unit.function("egress", I32), unit.layout
    _copy_to_metadata(
        emit,
        layout,
        egress_port="port",
        egress_rid="instance",
        instance_type="instance_type",
        packet_length="length_bytes",
        enq_timestamp="now_us",
        egress_global_timestamp="now_us",
    )
    emit.set(layout.standard("egress_spec"), 0)
    unit.trace(emit, "egress", None)
    ControlCompiler(emit, unit).apply(unit.named("pipelines", "egress"))
    is_dropped = emit.equals(emit.get_raw(layout.standard("egress_spec")), native.DROP_PORT)
    emit.builder.ret(emit.builder.select(is_dropped, I32(0), I32(1)))
    return emit.written


def _emit_checksums(emit: Emitter, unit: CompilationUnit, verify: bool) -> None:
    """Emits the program's checksum verifications if `verify` is true, and else its updates."""
    builder, layout = emit.builder, unit.layout
    for checksum in unit.source["checksums"]:
        if not checksum.get("verify" if verify else "update", True):
            continue
        if checksum["type"] != "generic":
            raise UnsupportedError(f"a checksum of type {checksum['type']!r}")
        header, target = layout.headers[checksum["target"][0]], layout.field(*checksum["target"])
        condition = checksum.get("if_cond") or {"type": "bool", "value": True}
        applies = ExpressionCompiler(emit, layout).truth(condition)
        if not header.is_metadata:
            applies = builder.and_(applies, emit.get_raw(header.valid))
        with builder.if_then(applies):
            calculation = unit.named("calculations", checksum["calculation"])
            expected = emit_calculation(emit, layout, calculation)
            if not verify:
                emit.set(target, emit.unsigned(expected))
                continue
            found = emit.resize(emit.get_raw(target), 64, signed=False)
            with builder.if_then(builder.icmp_unsigned("!=", found, expected)):
                emit.set(layout.standard("checksum_error"), 1)
