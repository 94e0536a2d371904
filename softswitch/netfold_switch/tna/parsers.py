"""Translates a parser."""

from netfold_switch.compiler.layout import Json
from netfold_switch.compiler.tna import NO_MATCH
from netfold_switch.tna.expressions import operation, truth, wrapped
from netfold_switch.tna.externs import ExternTranslator
from netfold_switch.tna.tree import Node, type_name, unsupported
from netfold_switch.tna.variables import Scalar, constant

_PARSER_OPERATIONS = ("extract", "advance", "verify")
_NO_MATCH_STATE = "no match"
_FAIL = {"op": "verify", "parameters": [constant(0).operand, constant(NO_MATCH).operand]}
_WORD_MASK = constant(0xFFFF)


class ParserTranslator(ExternTranslator):
    def parser(self, name: str, parser: Node) -> Json:
        self._sums: dict[str, Scalar] = {}  # of what each checksum has been given so far
        for local in parser.parserLocals:
            self.statement(local)
            if local.kind == "Declaration_Instance" and type_name(local.type) == "Checksum":
                self._sums[local.name] = self.variables.temporary(16)
                self.add("assign", self._sums[local.name], constant(0))
        # The start state goes first, and so takes the primitives above.
        states = sorted(parser.states, key=lambda state: state.name != "start")
        translated = [self._state(s) for s in states if s.name not in ("accept", "reject")]
        failing = {"parser_ops": [_FAIL], "transition_key": [], "transitions": []}
        translated.append({"name": _NO_MATCH_STATE, **failing})
        return {"name": name, "init_state": "start", "parse_states": translated}

    def _state(self, state: Node) -> Json:
        for component in state.components:
            self.statement(component)
        select, keys = state.selectExpression, []
        if select.kind == "SelectExpression":
            keys = [self.as_field(part) for part in select.select.components]
            transitions = [self._transition(case, keys) for case in select.selectCases]
            transitions.append({"value": "default", "next_state": _NO_MATCH_STATE})
        else:
            transitions = [{"value": "default", "next_state": _next_state(select)}]
        primitives, self.primitives = self.primitives, []
        return {
            "name": state.name,
            "parser_ops": [
                each
                if each["op"] in _PARSER_OPERATIONS
                else {"op": "primitive", "parameters": [each]}
                for each in primitives
            ],
            "transition_key": [key.operand for key in keys],
            "transitions": transitions,
        }

    def _transition(self, case: Node, keys: list[Scalar]) -> Json:
        """The JSON joins the parts of a key, each padded to whole bytes."""
        value = mask = 0
        widths = [key.bits for key in keys]
        for (part, part_mask), bits in zip(self.keyset(case.keyset, widths), widths, strict=True):
            padded_bits = -(-bits // 8) * 8
            value, mask = value << padded_bits | part, mask << padded_bits | part_mask
        return {"value": hex(value), "mask": hex(mask), "next_state": _next_state(case.state)}

    def _packet_in_extract(self, _: Node, arguments: list[Node]) -> None:
        self.add("extract", {"type": "regular", "value": self.record(arguments[0]).name})

    def _packet_in_advance(self, _: Node, arguments: list[Node]) -> None:
        self.add("advance", self.scalar(arguments[0]))

    def _packet_in_lookahead(self, call: Node, _: list[Node]) -> Scalar:
        bits, signed = self.variables.width(call.typeArguments[0])
        return wrapped(Scalar({"type": "lookahead", "value": [0, bits]}, bits), bits, signed)

    def _checksum_add(self, checksum: Node, arguments: list[Node]) -> None:
        fields, total = self.fields_of(arguments[0]), self._sums[checksum.name]
        if sum(field.bits for field in fields) % 16:
            raise unsupported("adding part of a 16-bit word to a checksum", arguments[0])
        exact = operation("+", total, operation("^", self.checksum_of(fields), _WORD_MASK))
        self.add("assign", total, operation("+", exact, operation(">>", exact, constant(16))))

    def _checksum_verify(self, checksum: Node, _: list[Node]) -> Scalar:
        """The result is true if the checksum is wrong, though tna.p4's comment says otherwise."""
        return truth("!=", self._sums[checksum.name], _WORD_MASK)


def _next_state(target: Node) -> str | None:
    if target.path.name == "reject":
        raise unsupported("a transition to reject", target)
    return None if target.path.name == "accept" else str(target.path.name)
