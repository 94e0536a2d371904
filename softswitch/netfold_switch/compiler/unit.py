"""What every part of the compiler needs to know about the program that it compiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from llvmlite import ir

from netfold_switch.compiler.emitter import I32, POINTER, VOID, Emitter, Value
from netfold_switch.compiler.layout import Json, Layout
from netfold_switch.resources import Resources


class TracePoint(NamedTuple):
    """A place at which a traced program reports. `node` is its part of the JSON, or a name."""

    kind: str
    node: Json


@dataclass
class CompilationUnit:
    """A program's JSON, with the memory that it addresses and the LLVM module that it becomes."""

    source: Json
    layout: Layout
    resources: Resources
    module: Any
    trace_hook: int | None = None  # the address of a C function, as `trace` calls it

    def __post_init__(self) -> None:
        self.trace_points: list[TracePoint] = []

    @cached_property
    def actions(self) -> dict[int, Json]:
        return {action["id"]: action for action in self.source["actions"]}

    def named(self, section: str, name: str) -> Json:
        return {item["name"]: item for item in self.source[section]}[name]

    def function(self, name: str, result: Any, more_arguments: Sequence[Any] = ()) -> Emitter:
        """Begins a function of `struct program`, whose first argument is the packet's state."""
        emit = Emitter(self.module, name, result, [POINTER, *more_arguments])
        emit.state.add_attribute("noalias")
        return emit

    def trace(self, emit: Emitter, kind: str, node: Json, entry: Value = None) -> None:
        """Emits a call of the hook, if any, with the point, the state and a table's entry."""
        if self.trace_hook is None:
            return
        hook_type = ir.FunctionType(VOID, [I32, POINTER, POINTER]).as_pointer()
        hook = emit.builder.inttoptr(ir.IntType(64)(self.trace_hook), hook_type)
        emit.builder.call(hook, [I32(len(self.trace_points)), emit.state, entry or POINTER(None)])
        self.trace_points.append(TracePoint(kind, node))
