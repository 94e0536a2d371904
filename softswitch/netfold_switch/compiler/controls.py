"""A control: a graph of tables and conditions, with each action compiled where it is used."""

import ctypes
import graphlib

from llvmlite import ir

from netfold_switch import native
from netfold_switch.compiler.emitter import I32, I64, POINTER, Emitter, Value, constant
from netfold_switch.compiler.expressions import Expressions
from netfold_switch.compiler.layout import Json, Layout, words_of
from netfold_switch.compiler.primitives import Primitives, count_packet
from netfold_switch.errors import ProgramError
from netfold_switch.resources import Resources
from netfold_switch.tables import Table


class Control:
    def __init__(self, emit: Emitter, layout: Layout, resources: Resources, program: Json) -> None:
        self._emit, self._layout, self._resources = emit, layout, resources
        self._actions = {action["id"]: action for action in program["actions"]}
        self._blocks: dict[str | None, Value] = {}

    def apply(self, control: Json) -> None:
        """Leaves the builder at the control's end."""
        builder = self._emit.builder
        _refuse_cycles(control)
        names = [node["name"] for node in control["tables"] + control["conditionals"]]
        self._blocks = {name: self._emit.block() for name in [*names, None]}
        builder.branch(self._blocks[control["init_table"]])
        for node in control["conditionals"]:
            builder.position_at_end(self._blocks[node["name"]])
            holds = Expressions(self._emit, self._layout).truth(node["expression"])
            builder.cbranch(
                holds, self._blocks[node["true_next"]], self._blocks[node["false_next"]]
            )
        for node in control["tables"]:
            builder.position_at_end(self._blocks[node["name"]])
            if node["name"] in self._resources.tables:
                self._look_up(node, self._resources.tables[node["name"]])
            else:
                default = node["default_entry"]
                arguments = [constant(int(text, 16)) for text in default["action_data"]]
                self._run(node, default["action_id"], arguments, hit=ir.IntType(1)(0))
        builder.position_at_end(self._blocks[None])

    def _look_up(self, node: Json, table: Table) -> None:
        emit, builder = self._emit, self._emit.builder
        key = emit.variable(ir.ArrayType(I64, table.key_words + 1))
        offset = 0
        for part in node["key"]:
            raw = emit.get_raw(self._layout.field(*part["target"]))
            if part.get("mask"):
                raw = builder.and_(raw, raw.type(int(part["mask"], 16)))
            words = words_of(raw.type.width)
            emit.store(emit.step(key, offset), emit.resize(raw, 64 * words, signed=False))
            offset += 8 * words
        lookup = emit.module.globals.get("table_lookup") or ir.Function(
            emit.module, ir.FunctionType(POINTER, [POINTER, POINTER]), "table_lookup"
        )
        entry = builder.call(lookup, [emit.address(table.handle), key])
        hit = emit.resize(emit.load(emit.step(entry, native.Entry.hit.offset), I32), 1)
        if node["with_counters"]:
            count_packet(emit, self._layout, entry)

        chosen = emit.load(emit.step(entry, native.Entry.action.offset), I32)
        choice = builder.switch(chosen, self._blocks[node["base_default_next"]])
        for action_id in node["action_ids"]:
            choice.add_case(I32(action_id), block := emit.block())
            builder.position_at_end(block)
            arguments, offset = [], ctypes.sizeof(native.Entry)
            for parameter in self._actions[action_id]["runtime_data"]:
                words = words_of(parameter["bitwidth"])
                stored = emit.load(emit.step(entry, offset), ir.IntType(64 * words))
                arguments.append(emit.unsigned(emit.resize(stored, parameter["bitwidth"])))
                offset += 8 * words
            self._run(node, action_id, arguments, hit)

    def _run(self, node: Json, action_id: int, arguments: list[Value], hit: Value) -> None:
        builder, action, following = (
            self._emit.builder,
            self._actions[action_id],
            node["next_tables"],
        )
        leaves = {"runtime_data": arguments.__getitem__, "local": arguments.__getitem__}
        primitives = Primitives(self._emit, self._layout, self._resources, leaves)
        primitives.run_all(action["primitives"], on_exit=self._blocks[None])
        if "__HIT__" in following:
            builder.cbranch(hit, *(self._blocks[following[way]] for way in ("__HIT__", "__MISS__")))
        else:
            builder.branch(self._blocks[following[action["name"]]])


def _refuse_cycles(control: Json) -> None:
    """A cycle would hold the packet loop for ever."""
    graph = {
        node["name"]: [node["base_default_next"], *node["next_tables"].values()]
        for node in control["tables"]
    } | {node["name"]: [node["true_next"], node["false_next"]] for node in control["conditionals"]}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        raise ProgramError(f"the control {control['name']} loops through {error.args[1]}") from None
