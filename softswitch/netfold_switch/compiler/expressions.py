"""Compiles the JSON's expressions to exact integers. A truth value is 0 or 1."""

from collections.abc import Callable, Mapping
from functools import reduce

from netfold_switch.compiler.emitter import Emitter, Value, bits_of, constant
from netfold_switch.compiler.headers import element_at
from netfold_switch.compiler.layout import MAX_FIELD_BITS, Field, Header, Json, Layout
from netfold_switch.errors import UnsupportedError

OperandReaders = Mapping[str, Callable[[Json], Value]]

_COMPARISONS = {"==", "!=", "<", "<=", ">", ">="}
_BITWISE = {"&": "and_", "|": "or_", "^": "xor", "and": "and_", "or": "or_"}
_MAX_SHIFT_BITS = 9  # p4c allows a variable shift of bit<8>


class ExpressionCompiler:
    """Emits the code of expressions, and raises UnsupportedError for an unknown operator.

    `readers` handles the kinds of operand that exist only in a parser, or only in an action.
    """

    def __init__(
        self, emit: Emitter, layout: Layout, readers: OperandReaders | None = None
    ) -> None:
        self._emit, self._layout, self._readers = emit, layout, readers or {}

    def truth(self, node: Json) -> Value:
        return self._emit.is_nonzero(self.value(node))

    def value(self, node: Json) -> Value:
        if "op" in node:
            return self._operation(node)
        kind, content = node["type"], node["value"]
        if kind in self._readers:
            return self._readers[kind](content)
        match kind:
            case "expression":
                return self.value(content)
            case "field":
                return self._emit.get(self._layout.field(*content))
            case "hexstr":
                return constant(int(content, 16))
            case "bool":
                return constant(int(content))
        raise UnsupportedError(f"an operand of type {kind!r}")

    def field(self, node: Json) -> Field:
        """Returns the field that an operand names, so that it can be assigned."""
        node = _unwrapped(node)
        if node.get("op") == "access_field":
            header = self.header(node["left"])
            field: Field = [*header.fields.values(), header.valid][node["right"]]
            return field
        if node.get("type") != "field":
            raise UnsupportedError(f"an assignment to {_kind_of(node)}")
        return self._layout.field(*node["value"])

    def header(self, node: Json) -> Header:
        node = _unwrapped(node)
        if node.get("op") == "dereference_header_stack":
            stack = self._layout.stacks[node["left"]["value"]]
            return element_at(self._emit, stack, self.value(node["right"]))
        if node.get("type") != "header":
            raise UnsupportedError(f"a header given as {_kind_of(node)}")
        return self._layout.headers[node["value"]]

    def _operation(self, node: Json) -> Value:
        emit, builder, operator = self._emit, self._emit.builder, node["op"]
        match operator:
            case "d2b" | "b2d":
                return emit.unsigned(self.truth(node["right"]))
            case "not":
                return emit.unsigned(builder.not_(self.truth(node["right"])))
            case "valid":
                return emit.get(self.header(node["right"]).valid)
            case "valid_union":
                members = self._layout.unions[node["right"]["value"]]
                return reduce(builder.or_, (emit.get(header.valid) for header in members))
            case "access_field":
                return emit.get(self.field(node))
            case "size_stack" | "last_stack_index":
                size = emit.get(self._layout.stacks[node["right"]["value"]].next_index)
                return self._binary("-", size, constant(int(operator == "last_stack_index")))
            case "~":
                return builder.not_(self.value(node["right"]))
            case "-" if node.get("left") is None:
                return self._binary("-", constant(0), self.value(node["right"]))
            case "?":
                choices = self._same_width(self.value(node["left"]), self.value(node["right"]))
                return builder.select(self.truth(node["cond"]), *choices)
            case "two_comp_mod" | "sat_cast" | "usat_cast":
                bits = int(node["right"]["value"], 16)
                return self._cast(operator, self.value(node["left"]), bits)
            case "<<" | ">>":
                return self._shift(operator, self.value(node["left"]), node["right"])
        if operator not in {*_COMPARISONS, *_BITWISE, "+", "-", "*"}:
            raise UnsupportedError(f"the operator {operator!r}")
        return self._binary(operator, self.value(node["left"]), self.value(node["right"]))

    def _same_width(self, left: Value, right: Value, min_bits: int = 0) -> list[Value]:
        bits = max(bits_of(left), bits_of(right), min_bits)
        if bits > 4 * MAX_FIELD_BITS:
            raise UnsupportedError(f"an intermediate value of {bits} bits")
        return [self._emit.resize(left, bits), self._emit.resize(right, bits)]

    def _binary(self, operator: str, left: Value, right: Value) -> Value:
        builder = self._emit.builder
        if operator in _COMPARISONS:
            operands = self._same_width(left, right)
            return self._emit.unsigned(builder.icmp_signed(operator, *operands))
        if operator == "*":
            return builder.mul(*self._same_width(left, right, bits_of(left) + bits_of(right)))
        if operator in "+-":
            operands = self._same_width(left, right, max(bits_of(left), bits_of(right)) + 1)
            return (builder.add if operator == "+" else builder.sub)(*operands)
        result = getattr(builder, _BITWISE[operator])(*self._same_width(left, right))
        is_mask = operator == "&" and getattr(right, "constant", -1) >= 0
        return self._emit.resize(result, bits_of(right)) if is_mask else result

    def _shift(self, operator: str, value: Value, amount_node: Json) -> Value:
        builder, amount = self._emit.builder, self.value(amount_node)
        if operator == ">>":
            value, amount = self._same_width(value, amount, 16)
            max_shift = amount.type(bits_of(value) - 1)
            too_far = builder.icmp_unsigned(">", amount, max_shift)
            return builder.ashr(value, builder.select(too_far, max_shift, amount))
        if amount_node["type"] != "hexstr" and bits_of(amount) > _MAX_SHIFT_BITS:
            # The amount is a bit<8>, but it may be the masked result of wider arithmetic.
            amount = self._cast("usat_cast", amount, _MAX_SHIFT_BITS - 1)
            amount = self._emit.resize(amount, _MAX_SHIFT_BITS)
        max_shift = getattr(amount, "constant", 2 ** (bits_of(amount) - 1))
        return builder.shl(*self._same_width(value, amount, bits_of(value) + max_shift))

    def _cast(self, operator: str, value: Value, bits: int) -> Value:
        if not 0 < bits <= MAX_FIELD_BITS:
            raise UnsupportedError(f"a value of {bits} bits")
        if operator == "two_comp_mod":
            return self._emit.resize(value, bits)
        half = 2 ** (bits - 1)
        minimum, maximum = (-half, half - 1) if operator == "sat_cast" else (0, 2 * half - 1)
        for comparison, bound in (("<", minimum), (">", maximum)):
            value, limit = self._same_width(value, constant(bound))
            beyond = self._emit.builder.icmp_signed(comparison, value, limit)
            value = self._emit.builder.select(beyond, limit, value)
        return value


def _unwrapped(node: Json) -> Json:
    while node.get("type") == "expression":
        node = node["value"]
    return node


def _kind_of(node: Json) -> str:
    return (
        f"the operator {node['op']!r}" if "op" in node else f"an operand of type {node['type']!r}"
    )
