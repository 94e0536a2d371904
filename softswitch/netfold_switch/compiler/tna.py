"""Puts the parts of a Tofino program into its functions, with the chip's intrinsic metadata.

`netfold_switch.tna` writes the JSON. It names each of TNA's intrinsic headers after its type, so
this file can find them. docs/tofino.md lists what the emulation assumes.
"""

from netfold_switch import native
from netfold_switch.compiler.controls import ControlCompiler
from netfold_switch.compiler.deparser import emit_deparser, write_header
from netfold_switch.compiler.emitter import I1, I32, I64, POINTER, Emitter, Value
from netfold_switch.compiler.layout import Field, Layout, packet_field
from netfold_switch.compiler.parser import ParserCompiler
from netfold_switch.compiler.unit import CompilationUnit
from netfold_switch.errors import ProgramError

PORTS_PER_PIPE, PIPES, RECIRCULATION_PORT = 128, 4, 68
# A field of this header holds the number of the pipe that the packet is in.
PIPE_FIELD = ("chip", "pipe")
NO_MATCH = 1  # in `parser_err`

_HEADROOM_BYTES = 64  # before a frame, as in tna.c
_PORT_METADATA_BYTES = 8
_UNDEFINED_BYTE = 0xA5  # The chip does not clear metadata, so a program must not need zeros.
_FOR_TM = "ingress_intrinsic_metadata_for_tm_t"


def emit_tna(unit: CompilationUnit) -> native.ProgramStruct:
    """Emits the functions, and returns all else that C must know of the program."""
    _emit_ingress(unit)
    _emit_egress(unit)
    for function, name in (("deparse_ingress", "ingress_deparser"), ("deparse", "egress_deparser")):
        emit = unit.function(function, I32, [POINTER])
        ControlCompiler(emit, unit).apply(unit.named("pipelines", name))
        deparser = unit.named("deparsers", name)
        emit.builder.ret(emit_deparser(emit, unit, deparser, emit.function.args[1]))
    return native.ProgramStruct(
        ports_per_pipe=PORTS_PER_PIPE, recirculation_port=RECIRCULATION_PORT
    )


def _emit_ingress(unit: CompilationUnit) -> None:
    emit, layout = unit.function("ingress", I32), unit.layout
    builder = emit.builder
    _reset(emit, layout, "ingress")
    emit.set(layout.field(_FOR_TM, "ucast_egress_port"), native.DROP_PORT)
    intrinsic = {
        "ingress_port": emit.get(packet_field("port")),
        "ingress_mac_tstamp": _now_ns(emit),
    }
    error = _parse(emit, unit, "ingress", intrinsic, _PORT_METADATA_BYTES)
    # The chip drops a packet that fails to parse, unless the program looks at the error.
    fatal = NO_MATCH if unit.source["ingress_reads_parser_err"] else -1
    raw_error = emit.get_raw(error)
    with builder.if_then(emit.is_nonzero(builder.and_(raw_error, raw_error.type(fatal)))):
        builder.ret(I32(0))

    ControlCompiler(emit, unit).apply(unit.named("pipelines", "ingress"))
    for member, name, bits in (
        ("egress_port", "ucast_egress_port", 9),
        ("group", "mcast_grp_a", 16),
        ("bypass_egress", "bypass_egress", 1),
    ):
        emit.set_low_bits(packet_field(member), layout.field(_FOR_TM, name), bits)
    _return_unless_dropped(emit, layout, "ingress")


def _emit_egress(unit: CompilationUnit) -> None:
    emit = unit.function("egress", I32)
    _reset(emit, unit.layout, "egress")
    intrinsic = {
        "egress_port": emit.get(packet_field("port")),
        "egress_rid": emit.get(packet_field("instance")),
    }
    _parse(emit, unit, "egress", intrinsic, 0)
    ControlCompiler(emit, unit).apply(unit.named("pipelines", "egress"))
    _return_unless_dropped(emit, unit.layout, "egress")


def _now_ns(emit: Emitter) -> Value:
    return emit.builder.mul(emit.get_raw(packet_field("now_us")), I64(1000))


def _reset(emit: Emitter, layout: Layout, gress: str) -> None:
    """Leaves every header invalid, the intrinsic metadata zero, and all else undefined."""
    first, fields = packet_field("payload").offset, layout.packet_bytes
    emit.fill(emit.offset(emit.state, first), fields - first)
    emit.fill(emit.offset(emit.state, fields), layout.size_bytes - fields, _UNDEFINED_BYTE)
    for header in layout.headers.values():
        is_intrinsic = header.name.startswith(f"{gress}_intrinsic_metadata")
        for field in header.stored if is_intrinsic else [header.valid]:
            emit.set(field, 0)
    port = emit.get_raw(packet_field("port"))
    emit.set(layout.field(*PIPE_FIELD), emit.builder.udiv(port, I32(PORTS_PER_PIPE)))
    emit.set(
        layout.field(f"{gress}_intrinsic_metadata_from_parser_t", "global_tstamp"), _now_ns(emit)
    )


def _parse(
    emit: Emitter, unit: CompilationUnit, gress: str, intrinsic: dict[str, Value], gap_bytes: int
) -> Field:
    """Emits a parser, and returns its error field.

    The parser reads the intrinsic header, `gap_bytes` of zeros and the frame, so it has to extract
    the one and skip the other, as on the chip.
    """
    builder, header = emit.builder, unit.layout.headers[f"{gress}_intrinsic_metadata_t"]
    prefix_bytes = header.size_bytes + gap_bytes
    if header.varbit or prefix_bytes > _HEADROOM_BYTES:
        raise ProgramError(f"{header.name} is not the header that tna.p4 declares")
    start = emit.offset(emit.get_pointer(packet_field("frame")), -prefix_bytes)
    emit.fill(start, prefix_bytes)
    for name, value in intrinsic.items():
        emit.set(header.fields[name], value)
    write_header(emit, header, start)
    for field in header.fields.values():
        emit.fill(emit.address_of(field), field.storage.size_bytes, _UNDEFINED_BYTE)

    unit.trace(emit, gress, None)
    size = builder.add(emit.get_raw(packet_field("frame_bytes")), I32(prefix_bytes))
    error = unit.layout.field(f"{gress}_intrinsic_metadata_from_parser_t", "parser_err")
    ParserCompiler(emit, unit, start, size, error).parse(unit.named("parsers", gress))
    return error


def _return_unless_dropped(emit: Emitter, layout: Layout, gress: str) -> None:
    drop_ctl = emit.get_raw(layout.field(f"{gress}_intrinsic_metadata_for_deparser_t", "drop_ctl"))
    emit.builder.ret(emit.builder.select(emit.builder.trunc(drop_ctl, I1), I32(0), I32(1)))
