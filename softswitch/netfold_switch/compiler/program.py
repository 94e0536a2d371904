"""Puts the parts of a program into its two functions, and has LLVM compile them."""

import ctypes
import json
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

from netfold_switch import native
from netfold_switch.compiler.checksums import emit_checksums
from netfold_switch.compiler.controls import ControlCompiler
from netfold_switch.compiler.deparser import emit_deparser
from netfold_switch.compiler.emitter import I32, I64, POINTER, Emitter
from netfold_switch.compiler.layout import Json, Layout
from netfold_switch.compiler.parser import ParserCompiler
from netfold_switch.errors import ProgramError, UnsupportedError
from netfold_switch.resources import Resources, ZeroedArray

_REPLICATION = 5  # v1model's instance_type of a multicast copy
_UNSUPPORTED_SECTIONS = {
    "header_unions": "header unions",
    "header_union_stacks": "stacks of header unions",
    "parse_vsets": "parser value sets",
    "meter_arrays": "meters",
    "learn_lists": "digests",
    "extern_instances": "user-defined externs",
}
_UNSET_METADATA = (
    "enq_timestamp",
    "enq_qdepth",
    "deq_timedelta",
    "deq_qdepth",
    "egress_global_timestamp",
)


class JitProgram:
    """A program as machine code, with the tables, registers and counters that it addresses.

    Compiling raises ProgramError for JSON that p4c would not write, and UnsupportedError for a
    construct that this switch lacks.
    """

    def __init__(self, text: bytes) -> None:
        try:
            source = json.loads(text)
            _reject_unsupported(source)
            layout = Layout(source)
            self.resources = Resources(source, layout)
            module = ir.Module()
            _emit_ingress(module, source, layout, self.resources)
            egress_writes_wide = _emit_egress(module, source, layout, self.resources)
            self._engine = _compile(module)
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise ProgramError(f"this is not p4c's BMv2 JSON for v1model ({error!r})") from error

        self._states = [ZeroedArray("state", 1, layout.size_bytes) for _ in range(2)]
        emitted = [layout.headers[name] for name in source["deparsers"][0]["order"]]
        self.native = native.ProgramStruct(
            self._engine.get_function_address("ingress"),
            self._engine.get_function_address("egress"),
            *(state.address for state in self._states),
            layout.size_bytes if egress_writes_wide else layout.narrow_bytes,
            sum(header.size_bytes for header in emitted),
        )


def _reject_unsupported(source: Json) -> None:
    for section, construct in _UNSUPPORTED_SECTIONS.items():
        if source.get(section):
            raise UnsupportedError(f"{construct}, such as {source[section][0]['name']}")
    code = json.dumps([source["actions"], source["pipelines"], source["parsers"]])
    for name in _UNSET_METADATA:
        if json.dumps(["standard_metadata", name]) in code:
            raise UnsupportedError(f"standard_metadata.{name}")


def _control(source: Json, name: str) -> Json:
    return {control["name"]: control for control in source["pipelines"]}[name]


def _emit_ingress(module: Any, source: Json, layout: Layout, resources: Resources) -> None:
    emit = Emitter(module, "ingress", I32, [POINTER, POINTER, I32, I32, I64])
    state, _, size, port, now_us = emit.function.args
    state.add_attribute("noalias")
    emit.clear(state, layout.narrow_bytes)
    for header in layout.headers.values():
        for field in header.fields.values():
            if header.is_metadata and field.storage.wide:
                emit.clear(emit.address_of(field), field.storage.size_bytes)
    emit.set(layout.standard("ingress_port"), port)
    emit.set(layout.standard("packet_length"), size)
    emit.set(layout.standard("ingress_global_timestamp"), now_us)
    emit.set(layout.standard("parser_error"), dict(source["errors"])["NoError"])

    ParserCompiler(emit, layout, resources, source).parse(source["parsers"][0])
    emit_checksums(emit, layout, source, verify=True)
    ControlCompiler(emit, layout, resources, source).apply(_control(source, "ingress"))
    group, spec = (
        emit.resize(emit.get(layout.standard(n)), 32) for n in ("mcast_grp", "egress_spec")
    )
    emit.builder.ret(emit.builder.or_(emit.builder.shl(group, I32(16)), spec))


def _emit_egress(module: Any, source: Json, layout: Layout, resources: Resources) -> bool:
    """Emits the egress function, and returns whether it writes a wide field."""
    emit = Emitter(module, "egress", I32, [POINTER, I32, I32, I32, POINTER])
    builder = emit.builder
    state, port, instance, is_replica, frame = emit.function.args
    state.add_attribute("noalias")
    emit.set(layout.standard("egress_port"), port)
    emit.set(layout.standard("egress_rid"), instance)
    emit.set(layout.standard("instance_type"), builder.mul(is_replica, I32(_REPLICATION)))
    emit.set(layout.standard("egress_spec"), 0)

    ControlCompiler(emit, layout, resources, source).apply(_control(source, "egress"))
    spec = emit.get_raw(layout.standard("egress_spec"))
    with builder.if_then(builder.icmp_unsigned("==", spec, spec.type(native.DROP_PORT))):
        builder.ret(I32(0))
    emit_checksums(emit, layout, source, verify=False)
    builder.ret(emit_deparser(emit, layout, source["deparsers"][0], frame))
    return emit.wrote_wide_field


def _compile(module: Any) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.add_symbol("table_lookup", ctypes.cast(native.library.table_lookup, ctypes.c_void_p).value)
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
    )
    module.triple, module.data_layout = llvm.get_process_triple(), str(machine.target_data)
    compiled = llvm.parse_assembly(str(module))
    compiled.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(compiled, passes)
    engine = llvm.create_mcjit_compiler(compiled, machine)
    engine.finalize_object()
    return engine
