"""Compiles the primitives that stand for v1model's externs."""

from collections.abc import Callable

from netfold_switch.compiler.emitter import I32, I64, Emitter, Value, bits_of
from netfold_switch.compiler.expressions import ExpressionCompiler, OperandReaders
from netfold_switch.compiler.hashes import emit_calculation
from netfold_switch.compiler.layout import Json, Storage, packet_field
from netfold_switch.compiler.unit import CompilationUnit
from netfold_switch.native import CLONE_SESSIONS, DROP_PORT
from netfold_switch.resources import ZeroedArray


class ExternCompiler:
    """Has a method `_do_NAME` for each extern's primitive NAME.

    `entry` is the address of the table entry whose action is being compiled.
    """

    def __init__(
        self, emit: Emitter, unit: CompilationUnit, readers: OperandReaders, entry: Value = None
    ) -> None:
        self._emit, self._unit, self._entry = emit, unit, entry
        self._layout, self._resources = unit.layout, unit.resources
        self._expressions = ExpressionCompiler(emit, unit.layout, readers)

    def _number(self, node: Json, bits: int) -> Value:
        return self._emit.resize(self._expressions.value(node), bits)

    def _is_stored_as(self, node: Json, storage: Storage) -> bool:
        return node["type"] == "field" and self._expressions.field(node).storage == storage

    def _at_index(self, array: ZeroedArray, index: Json, access: Callable[[Value], None]) -> None:
        """Emits `access` for an element of the array. An index out of range does nothing."""
        emit, builder = self._emit, self._emit.builder
        position = self._expressions.value(index)
        position = emit.resize(position, max(64, bits_of(position)))
        with builder.if_then(builder.icmp_unsigned("<", position, position.type(array.size)), True):
            offset = builder.mul(emit.resize(position, 64), I64(array.stride_bytes))
            access(emit.offset(emit.pointer(array.address), offset))

    def _do_register_read(self, target: Json, name: Json, index: Json) -> None:
        array, storage = self._resources.registers[name["value"]]
        emit, field = self._emit, self._expressions.field(target)

        def read(address: Value) -> None:
            if field.storage == storage:
                emit.copy(emit.address_to_write(field), address, storage.size_bytes)
            else:
                emit.set(field, emit.read(address, storage))

        self._at_index(array, index, read)

    def _do_register_write(self, name: Json, index: Json, source: Json) -> None:
        array, storage = self._resources.registers[name["value"]]

        def write(address: Value) -> None:
            if self._is_stored_as(source, storage):
                origin = self._emit.address_of(self._expressions.field(source))
                self._emit.copy(address, origin, storage.size_bytes)
            else:
                self._emit.write(address, storage, self._expressions.value(source))

        self._at_index(array, index, write)

    def _do_count(self, name: Json, index: Json) -> None:
        array = self._resources.counters[name["value"]]
        self._at_index(array, index, lambda address: count_packet(self._emit, address))

    def _do_count_direct(self) -> None:
        """Only TNA has this primitive. On v1model, the table counts whatever its action does."""
        count_packet(self._emit, self._entry)

    def _do_execute_meter(self, name: Json, index: Json, target: Json) -> None:
        emit, field = self._emit, self._expressions.field(target)
        meter = self._unit.named("meter_arrays", name["value"])
        array = self._resources.meters[name["value"]]
        self._at_index(array, index, lambda at: emit.set(field, meter_color(emit, meter, at)))

    def _do_modify_field_with_hash_based_offset(
        self, target: Json, base: Json, calculation: Json, size: Json
    ) -> None:
        emit, builder = self._emit, self._emit.builder
        hashed = emit_calculation(
            emit, self._layout, self._unit.named("calculations", calculation["value"])
        )
        modulus = emit.call("llvm.umax.i64", I64, self._number(size, 64), I64(1))
        result = builder.add(self._number(base, 64), builder.urem(hashed, modulus))
        emit.set(self._expressions.field(target), emit.unsigned(result))

    def _do_modify_field_rng_uniform(self, target: Json, low: Json, high: Json) -> None:
        emit, bounds = self._emit, (self._number(low, 64), self._number(high, 64))
        with emit.builder.if_then(emit.builder.icmp_unsigned("<=", *bounds)):
            drawn = emit.call("random_between", I64, *bounds)
            emit.set(self._expressions.field(target), emit.unsigned(drawn))

    def _do_mark_to_drop(self, *_: Json) -> None:
        self._emit.set(self._layout.standard("egress_spec"), DROP_PORT)
        self._emit.set(self._layout.standard("mcast_grp"), 0)

    _do_drop = _do_mark_to_drop  # as p4c wrote it until 2019

    def _do_truncate(self, length: Json) -> None:
        emit, field = self._emit, packet_field("truncation")
        truncation = emit.builder.not_(self._number(length, 32))
        emit.set(field, emit.call("llvm.umax.i32", I32, truncation, emit.get_raw(field)))

    def _do_clone_ingress_pkt_to_egress(self, session: Json, field_list: Json) -> None:
        builder = self._emit.builder
        session_id = builder.urem(self._number(session, 32), I32(CLONE_SESSIONS))
        self._emit.set(packet_field("clone_session"), builder.add(session_id, I32(1)))
        self._emit.set(packet_field("clone_list"), self._number(field_list, 32))

    _do_clone_egress_pkt_to_egress = _do_clone_ingress_pkt_to_egress

    def _do_resubmit(self, field_list: Json) -> None:
        self._emit.set(packet_field("resubmit_list"), self._number(field_list, 32))

    def _do_recirculate(self, field_list: Json) -> None:
        self._emit.set(packet_field("recirculate_list"), self._number(field_list, 32))

    def _do_log_msg(self, *_: Json) -> None:
        """The switch keeps no log of packets. `netfold trace` shows one instead."""


def count_packet(emit: Emitter, address: Value) -> None:
    """Emits an increment of the counter at `address`: two 64-bit words, packets then bytes."""
    size = emit.resize(emit.get(packet_field("frame_bytes")), 64)
    for word, amount in ((address, I64(1)), (emit.offset(address, 8), size)):
        emit.store(word, emit.builder.add(emit.load(word, I64), amount))


def meter_color(emit: Emitter, meter: Json, address: Value) -> Value:
    """Emits the metering of the packet by the `struct meter` at `address`."""
    amount = I32(1) if meter["type"] == "packets" else emit.get_raw(packet_field("frame_bytes"))
    return emit.call("meter_execute", I32, address, emit.get_raw(packet_field("now_us")), amount)
