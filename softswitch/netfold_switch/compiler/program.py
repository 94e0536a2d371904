"""Has LLVM compile a program to machine code."""

import ctypes
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

from netfold_switch import native
from netfold_switch.compiler.layout import Layout
from netfold_switch.compiler.source import read_source
from netfold_switch.compiler.tna import emit_tna
from netfold_switch.compiler.unit import CompilationUnit
from netfold_switch.compiler.v1model import emit_v1model
from netfold_switch.errors import ProgramError
from netfold_switch.resources import Resources

_ARCHITECTURES = {"v1model": emit_v1model, "tna": emit_tna}
_MAX_CAUSE_CHARACTERS = 200  # A cause may quote the program, and a gRPC status must be short.


class JitProgram:
    """A program as machine code, with the tables, registers and counters that it addresses.

    Compiling raises ProgramError for JSON that p4c would not write, and UnsupportedError for a
    construct that this switch lacks. `trace_hook` is as `CompilationUnit` takes it.
    """

    def __init__(self, device_config: bytes, trace_hook: int | None = None) -> None:
        try:
            source = read_source(device_config)
            layout = Layout(source)
            self.resources = Resources(source, layout)
            unit = CompilationUnit(source, layout, self.resources, ir.Module(), trace_hook)
            self.native = _ARCHITECTURES[source["architecture"]](unit)
            self._engine = _compile(unit.module)
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise ProgramError(
                f"this is not p4c's BMv2 JSON for v1model: {cause[:_MAX_CAUSE_CHARACTERS]}"
            ) from error

        self.layout, self.actions, self.trace_points = layout, unit.actions, unit.trace_points
        self.architecture: str = source["architecture"]
        for name in native.ProgramStruct.FUNCTIONS:
            if name in unit.module.globals:
                setattr(self.native, name, self._engine.get_function_address(name))
        self.native.architecture = native.ARCHITECTURES.index(self.architecture)
        self.native.state_bytes = layout.size_bytes
        self.native.growth_bytes = max(
            sum(layout.headers[name].max_bytes for name in deparser["order"])
            for deparser in source["deparsers"]
        )


def _compile(module: Any) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for function in module.functions:
        if function.is_declaration and not function.name.startswith("llvm."):
            in_c = getattr(native.library, function.name)
            llvm.add_symbol(function.name, ctypes.cast(in_c, ctypes.c_void_p).value)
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
