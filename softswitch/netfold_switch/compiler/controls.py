"""Compiles a control, which the JSON gives as a graph of tables and conditions."""

import ctypes
import graphlib

from llvmlite import ir

from netfold_switch import native
from netfold_switch.compiler.emitter import I1, I32, I64, POINTER, Emitter, Value, constant
from netfold_switch.compiler.expressions import ExpressionCompiler
from netfold_switch.compiler.externs import count_packet, meter_color
from netfold_switch.compiler.layout import Json, words_of
from netfold_switch.compiler.primitives import PrimitiveCompiler
from netfold_switch.compiler.unit import CompilationUnit
from netfold_switch.errors import ProgramError
from netfold_switch.tables import MatchTable


class ControlCompiler:
    """Emits a basic block for each table and condition, and inlines actions where they are used."""

    def __init__(self, emit: Emitter, unit: CompilationUnit) -> None:
        self._emit, self._unit, self._layout = emit, unit, unit.layout
        self._blocks: dict[str | None, Value] = {}

    def apply(self, control: Json) -> None:
        """Emits the control and leaves the builder at its end. A cycle raises ProgramError."""
        builder = self._emit.builder
        _reject_cycles(control)
        names = [node["name"] for node in control["tables"] + control["conditionals"]]
        self._blocks = {name: self._emit.block() for name in [*names, None]}
        builder.branch(self._blocks[control["init_table"]])
        for node in control["conditionals"]:
            builder.position_at_end(self._blocks[node["name"]])
            condition = ExpressionCompiler(self._emit, self._layout).truth(node["expression"])
            builder.cbranch(
                condition, self._blocks[node["true_next"]], self._blocks[node["false_next"]]
            )
        for node in control["tables"]:
            builder.position_at_end(self._blocks[node["name"]])
            if table := self._unit.resources.tables.get(node["name"]):
                self._apply_table(node, table)
            else:
                default = node["default_entry"]
                arguments = [constant(int(text, 16)) for text in default["action_data"]]
                self._emit_action(node, default["action_id"], arguments, hit=I1(0))
        builder.position_at_end(self._blocks[None])

    def _look_up(self, node: Json, table: MatchTable) -> Value:
        """Returns the address of the entry that the packet matches."""
        emit, builder = self._emit, self._emit.builder
        key, offset = emit.variable(I64, table.key_words + 1), 0
        for part in node["key"]:
            raw = emit.get_raw(self._layout.field(*part["target"]))
            if part.get("mask"):
                raw = builder.and_(raw, raw.type(int(part["mask"], 16)))
            words = words_of(raw.type.width)
            emit.store(emit.offset(key, offset), emit.resize(raw, 64 * words, signed=False))
            offset += 8 * words
        handle = emit.pointer(table.handle)
        if table.range_words:
            return emit.call("table_lookup_ranges", POINTER, handle, key, I64(table.range_words))
        return emit.call("table_lookup", POINTER, handle, key)

    def _apply_table(self, node: Json, table: MatchTable) -> None:
        emit, builder = self._emit, self._emit.builder
        entry = self._look_up(node, table)
        self._unit.trace(emit, "table", node, entry)
        hit = emit.resize(emit.load(emit.offset(entry, native.EntryStruct.hit.offset), I32), 1)
        if node.get("with_counters"):
            count_packet(emit, entry)
        if node.get("direct_meters"):
            meter = self._unit.named("meter_arrays", node["direct_meters"])
            with builder.if_then(hit):
                color = meter_color(emit, meter, emit.offset(entry, table.meter_offset))
                emit.set(self._layout.field(*meter["result_target"]), color)

        chosen = emit.load(emit.offset(entry, native.EntryStruct.action.offset), I32)
        choice = builder.switch(chosen, self._blocks[node["base_default_next"]])
        for action_id in node["action_ids"]:
            choice.add_case(I32(action_id), block := emit.block())
            builder.position_at_end(block)
            arguments, offset = [], ctypes.sizeof(native.EntryStruct)
            for parameter in self._unit.actions[action_id]["runtime_data"]:
                words = words_of(parameter["bitwidth"])
                stored = emit.load(emit.offset(entry, offset), ir.IntType(64 * words))
                arguments.append(emit.unsigned(emit.resize(stored, parameter["bitwidth"])))
                offset += 8 * words
            self._emit_action(node, action_id, arguments, hit, entry)

    def _emit_action(
        self, node: Json, action_id: int, arguments: list[Value], hit: Value, entry: Value = None
    ) -> None:
        builder, action = self._emit.builder, self._unit.actions[action_id]
        next_tables = node["next_tables"]
        readers = {"runtime_data": arguments.__getitem__, "local": arguments.__getitem__}
        primitives = PrimitiveCompiler(self._emit, self._unit, readers, entry)
        primitives.emit_all(action["primitives"], on_exit=self._blocks[None])
        self._unit.trace(self._emit, "action", action["name"])
        if "__HIT__" in next_tables:
            on_hit, on_miss = (self._blocks[next_tables[key]] for key in ("__HIT__", "__MISS__"))
            builder.cbranch(hit, on_hit, on_miss)
        else:
            builder.branch(self._blocks[next_tables[action["name"]]])


def _reject_cycles(control: Json) -> None:
    """Raises ProgramError for a cycle, which would hang the packet loop."""
    graph = {
        node["name"]: [node["base_default_next"], *node["next_tables"].values()]
        for node in control["tables"]
    } | {node["name"]: [node["true_next"], node["false_next"]] for node in control["conditionals"]}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        raise ProgramError(f"the control {control['name']} loops through {error.args[1]}") from None
