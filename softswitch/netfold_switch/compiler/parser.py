"""Compiles a parser."""

from collections.abc import Callable

from netfold_switch.compiler.deparser import field_addresses
from netfold_switch.compiler.emitter import I32, I64, Emitter, Value, bits_of, constant
from netfold_switch.compiler.expressions import ExpressionCompiler
from netfold_switch.compiler.headers import mark_valid, wire_bytes
from netfold_switch.compiler.layout import MAX_FIELD_BITS, Field, Header, Json, Stack, packet_field
from netfold_switch.compiler.primitives import PrimitiveCompiler
from netfold_switch.compiler.unit import CompilationUnit
from netfold_switch.errors import UnsupportedError

_MAX_STATES = 1024  # a packet that visits more gets the error ParserTimeout


class ParserCompiler:
    """Emits a basic block for each state of a parser, which reads `size` bytes at `frame`.

    A parser error sets the field `error` and ends parsing. The architecture decides what follows.
    """

    def __init__(
        self, emit: Emitter, unit: CompilationUnit, frame: Value, size: Value, error: Field
    ) -> None:
        self._emit, self._unit, self._layout = emit, unit, unit.layout
        self._error, self._error_codes = error, dict(unit.source["errors"])
        readers = {"lookahead": self._lookahead, "stack_field": self._read_last}
        self._expressions = ExpressionCompiler(emit, unit.layout, readers)
        self._primitives = PrimitiveCompiler(emit, unit, readers)
        self._frame, self._size = frame, emit.builder.zext(size, I64)
        self._cursor = emit.variable(I64)
        self._end = emit.block()

    def parse(self, parser: Json) -> None:
        emit, builder = self._emit, self._emit.builder
        blocks = {state["name"]: emit.block() for state in parser["parse_states"]}
        blocks[None] = self._end
        visits = emit.variable(I32)
        emit.store(visits, I32(0))
        emit.store(self._cursor, I64(0))
        builder.branch(blocks[parser["init_state"]])
        for state in parser["parse_states"]:
            builder.position_at_end(blocks[state["name"]])
            self._unit.trace(emit, "state", state["name"])
            emit.store(visits, count := builder.add(emit.load(visits, I32), I32(1)))
            self._require(builder.icmp_unsigned("<=", count, I32(_MAX_STATES)), "ParserTimeout")
            for operation in state["parser_ops"]:
                self._emit_operation(operation["op"], operation["parameters"])
            self._select(state, blocks)

        builder.position_at_end(self._end)
        parsed = emit.load(self._cursor, I64)
        emit.store(emit.address_of(packet_field("payload")), emit.offset(self._frame, parsed))
        emit.set(packet_field("payload_bytes"), builder.sub(self._size, parsed))

    def _require(self, condition: Value, error: str | Value) -> None:
        emit = self._emit
        emit.builder.cbranch(condition, onward := emit.block(), failed := emit.block())
        emit.builder.position_at_end(failed)
        emit.set(self._error, self._error_codes[error] if isinstance(error, str) else error)
        self._unit.trace(emit, "parser error", error if isinstance(error, str) else "verify fails")
        emit.builder.branch(self._end)
        emit.builder.position_at_end(onward)

    def _peek(self, size_bytes: Value) -> Value:
        """Returns the address of the next bytes. If the frame is too short, parsing ends."""
        builder, cursor = self._emit.builder, self._emit.load(self._cursor, I64)
        fits = builder.icmp_unsigned("<=", builder.add(cursor, size_bytes), self._size)
        self._require(fits, "PacketTooShort")
        return self._emit.offset(self._frame, cursor)

    def _lookahead(self, span: Json) -> Value:
        first_bit, bits = span
        if not (0 <= first_bit < 2**20 and 0 < bits <= MAX_FIELD_BITS):
            raise UnsupportedError(f"a lookahead of {bits} bits at bit {first_bit}")
        address = self._peek(I64(-(-(first_bit + bits) // 8)))
        return self._emit.unsigned(self._emit.read_wire(address, first_bit, bits))

    def _skip(self, size_bytes: Value) -> None:
        emit = self._emit
        emit.store(self._cursor, emit.builder.add(emit.load(self._cursor, I64), size_bytes))

    def _whole_bytes(self, bits_node: Json) -> Value:
        """Returns a number of bits in bytes. If they are not whole, parsing ends."""
        emit, builder = self._emit, self._emit.builder
        bits = builder.zext(emit.resize(self._expressions.value(bits_node), 32), I64)
        self._require(emit.equals(builder.urem(bits, I64(8)), 0), "ParserInvalidArgument")
        return builder.udiv(bits, I64(8))

    def _emit_operation(self, operation: str, parameters: Json) -> None:
        match operation, parameters:
            case "extract" | "extract_VL", [{"type": "regular", "value": name}, *bits]:
                self._extract(self._layout.headers[name], *bits)
            case "extract" | "extract_VL", [{"type": "stack", "value": name}, *bits]:
                self._extract_next(self._layout.stacks[name], 0, bits)
            case "extract" | "extract_VL", [{"type": "union_stack", "value": names}, *bits]:
                stack = self._layout.stacks[names[0]]
                members = [header.name.rpartition(".")[2] for header in stack.elements[0]]
                self._extract_next(stack, members.index(names[1]), bits)
            case "advance", [bits]:
                self._peek(size_bytes := self._whole_bytes(bits))
                self._skip(size_bytes)
            case "set", _:
                self._primitives.emit_one({"op": "assign", "parameters": parameters})
            case "primitive", [primitive]:
                self._primitives.emit_one(primitive)
            case "verify", [condition, error]:
                self._require(self._expressions.truth(condition), self._expressions.value(error))
            case _:
                kinds = ", ".join(str(parameter.get("type")) for parameter in parameters)
                raise UnsupportedError(f"the parser operation {operation!r} on {kinds}")

    def _extract(self, header: Header, varbit_bits: Json = None) -> None:
        emit, builder = self._emit, self._emit.builder
        if varbit := header.varbit:
            variable_bytes = self._whole_bytes(varbit_bits)
            start = self._peek(size := builder.add(variable_bytes, I64(header.size_bytes)))
            self._require(
                builder.icmp_unsigned("<=", size, I64(header.max_bytes)), "HeaderTooShort"
            )
            emit.set(varbit.size_bytes, variable_bytes)
            source = emit.offset(start, varbit.content.first_bit // 8)
            emit.copy(emit.address_of(varbit.content), source, variable_bytes)
        else:
            start = self._peek(I64(header.size_bytes))
        for field, address in field_addresses(emit, header, start):
            if field.storage.wide:
                source = emit.offset(address, field.first_bit // 8)
                emit.copy(emit.address_of(field), source, field.storage.size_bytes)
            else:
                emit.set(field, emit.read_wire(address, field.first_bit, field.storage.bits))
        mark_valid(emit, header)
        self._skip(builder.zext(wire_bytes(emit, header), I64))
        self._unit.trace(emit, "extract", header.name)

    def _extract_next(self, stack: Stack, member: int, bits: Json) -> None:
        self._on_element(stack, 0, lambda element: self._extract(element[member], *bits))
        index = self._emit.get_raw(stack.next_index)
        self._emit.set(stack.next_index, self._emit.builder.add(index, I32(1)))

    def _on_element(self, stack: Stack, back: int, use: Callable[[list[Header]], None]) -> None:
        """Emits `use` for the element that is `back` places before the stack's next index."""
        emit, builder = self._emit, self._emit.builder
        index = builder.sub(emit.get_raw(stack.next_index), I32(back))
        self._require(
            builder.icmp_unsigned("<", index, I32(len(stack.elements))), "StackOutOfBounds"
        )
        choice = builder.switch(index, joined := emit.block())
        for position, element in enumerate(stack.elements):
            choice.add_case(I32(position), block := emit.block())
            builder.position_at_end(block)
            use(element)
            builder.branch(joined)
        builder.position_at_end(joined)

    def _read_last(self, reference: Json) -> Value:
        emit, stack, name = self._emit, self._layout.stacks[reference[0]], reference[1]
        kind = emit.get(stack.elements[0][0].fields[name]).type
        result = emit.variable(kind)
        self._on_element(stack, 1, lambda last: emit.store(result, emit.get(last[0].fields[name])))
        return emit.load(result, kind)

    def _key_bits(self, part: Json) -> int:
        match part["type"], part["value"]:
            case "field", reference:
                return self._layout.field(*reference).storage.bits
            case "stack_field", [stack, name]:
                return self._layout.stacks[stack].elements[0][0].fields[name].storage.bits
            case "lookahead", [_, bits]:
                return int(bits)
        raise UnsupportedError(f"a select on an operand of type {part['type']!r}")

    def _select(self, state: Json, blocks: dict[str | None, Value]) -> None:
        emit, builder = self._emit, self._emit.builder
        key = constant(0)
        for part in state["transition_key"]:  # each part is padded to whole bytes
            bits = self._key_bits(part)
            padded_bits = -(-bits // 8) * 8
            key = emit.resize(key, bits_of(key) + padded_bits, signed=False)
            raw = emit.resize(self._expressions.value(part), bits)
            shifted = builder.shl(key, key.type(padded_bits))
            key = builder.or_(shifted, emit.resize(raw, bits_of(key), signed=False))
        for transition in state["transitions"]:
            target = blocks[transition["next_state"]]
            if "default" in (transition.get("type"), transition["value"]):
                builder.branch(target)
                return
            if transition.get("type", "hexstr") != "hexstr":
                raise UnsupportedError(f"a transition of type {transition['type']!r}")
            mask = int(transition["mask"], 16) if transition["mask"] else -1
            wanted = key.type(int(transition["value"], 16) & mask)
            matches = builder.icmp_unsigned("==", builder.and_(key, key.type(mask)), wanted)
            builder.cbranch(matches, target, otherwise := emit.block())
            builder.position_at_end(otherwise)
        builder.branch(self._end)  # BMv2 accepts a packet that matches nothing.
