"""Translates expressions. The JSON computes exactly, so each result is wrapped to its type."""

from abc import ABC, abstractmethod
from collections import ChainMap

from netfold_switch.compiler.layout import Json
from netfold_switch.tna.tree import Node, type_name, unsupported
from netfold_switch.tna.variables import Record, Scalar, Variables, constant

_WRAPPING = {"Add": "+", "Sub": "-", "Mul": "*", "Shl": "<<"}
_EXACT = {"BAnd": "&", "BOr": "|", "BXor": "^", "Shr": ">>", "LAnd": "and", "LOr": "or"}
_SATURATING = {"AddSat": "+", "SubSat": "-"}
_COMPARISONS = {"Equ": "==", "Neq": "!=", "Lss": "<", "Leq": "<=", "Grt": ">", "Geq": ">="}
# The intrinsic metadata that compiler/tna.py sets or heeds.
_EMULATED = {
    "ingress_port",
    "ingress_mac_tstamp",
    "resubmit_flag",
    "ucast_egress_port",
    "mcast_grp_a",
    "bypass_egress",
    "egress_port",
    "egress_rid",
    "global_tstamp",
    "parser_err",
    "drop_ctl",
}


def operation(operator: str, left: Scalar | None, right: Scalar, **more: Json) -> Scalar:
    """Returns the exact result, with the type of the first operand."""
    node = {"op": operator, "left": left and left.operand, "right": right.operand, **more}
    first = left or right
    return Scalar({"type": "expression", "value": node}, first.bits, first.signed)


def truth(operator: str, left: Scalar | None, right: Scalar) -> Scalar:
    return Scalar(operation(operator, left, right).operand, 1)


def choice(condition: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
    return operation("?", if_true, if_false, cond=condition.operand)


def wrapped(value: Scalar, bits: int, signed: bool = False) -> Scalar:
    if signed:
        return Scalar(operation("two_comp_mod", value, constant(bits)).operand, bits, signed)
    return Scalar(operation("&", value, constant(2**bits - 1)).operand, bits)


class ExpressionTranslator(ABC):
    """Translates the expressions of one parser or control.

    `scope` maps each name to a variable, or to the node that declares an action, table or extern.
    """

    def __init__(self, variables: Variables, scope: dict[str, Node]) -> None:
        self.variables, self.scope = variables, ChainMap({}, scope)
        self.members_used: set[str] = set()  # of the intrinsic metadata

    @abstractmethod
    def call(self, call: Node) -> Scalar | None:
        """Translates a call, and returns its result if it has one."""

    def scalar(self, node: Node) -> Scalar:
        if not isinstance(value := self.value(node), Scalar):
            raise unsupported("computing with a whole header or struct", node)
        return value

    def record(self, node: Node) -> Record:
        if not isinstance(value := self.value(node), Record):
            raise unsupported("this use of a value that is not a header or a struct", node)
        return value

    def number(self, node: Node) -> int:
        if (operand := self.scalar(node).operand)["type"] != "hexstr":
            raise unsupported("a value that is not a constant here", node)
        return int(operand["value"], 16)

    def value(self, node: Node) -> Scalar | Record | None:
        match node.kind:
            case "PathExpression":
                variable: Scalar | Record = self.scope[node.path.name]
                return variable
            case "Member":
                return self._member(node)
            case "MethodCallExpression":
                return self.call(node)
            case "Constant" if node.type.kind == "Type_InfInt":
                return constant(int(node.value))
            case "Constant":
                return constant(int(node.value), *self.variables.width(node.type))
            case "BoolLiteral":
                return constant(int(node.value), 1)
        return self._binary(node) if hasattr(node, "left") else self._other(node)

    def _member(self, node: Node) -> Scalar | Record:
        if node.expr.kind == "TypeNameExpression":
            enum = self.variables.types[type_name(node.expr.typeName)]
            position = [member.name for member in enum.members].index(node.member)
            given = getattr(enum.members[position], "value", None)
            return constant(self.number(given) if given else position, *self.variables.width(enum))
        record = self.record(node.expr)
        if "_intrinsic_metadata_" in record.type_name:
            if node.member not in _EMULATED:
                raise unsupported(f"the intrinsic metadata {node.member}", node)
            self.members_used.add(node.member)
        return record.members[node.member]

    def _binary(self, node: Node) -> Scalar:
        if node.kind == "ArrayIndex":
            raise unsupported("header stacks", node)
        left, right = self.scalar(node.left), self.scalar(node.right)
        if node.kind in _COMPARISONS:
            return truth(_COMPARISONS[node.kind], left, right)
        if node.kind in _EXACT:
            return operation(_EXACT[node.kind], left, right)
        if node.kind in _WRAPPING:
            return wrapped(operation(_WRAPPING[node.kind], left, right), left.bits, left.signed)
        if node.kind in _SATURATING:
            exact = operation(_SATURATING[node.kind], left, right)
            return operation("sat_cast" if left.signed else "usat_cast", exact, constant(left.bits))
        if node.kind == "Concat":
            high = operation("<<", left, constant(right.bits))
            joined = operation("|", high, wrapped(right, right.bits))
            return wrapped(joined, left.bits + right.bits, left.signed)
        raise unsupported(f"the operator {node.kind}", node)

    def _other(self, node: Node) -> Scalar:
        match node.kind:
            case "LNot":
                return truth("not", None, self.scalar(node.expr))
            case "Cmpl" | "Neg":
                inner = self.scalar(node.expr)
                exact = operation("~" if node.kind == "Cmpl" else "-", None, inner)
                return wrapped(exact, inner.bits, inner.signed)
            case "Cast":
                return wrapped(self.scalar(node.expr), *self.variables.width(node.destType))
            case "Slice":
                high, low = self.number(node.e1), self.number(node.e2)
                return wrapped(operation(">>", self.scalar(node.e0), constant(low)), high - low + 1)
            case "Mux":
                return choice(*map(self.scalar, (node.e0, node.e1, node.e2)))
        raise unsupported(f"an expression of the kind {node.kind}", node)

    def keyset(self, node: Node, widths: list[int]) -> list[tuple[int, int]]:
        """Returns the value and the mask of each part of a `select` case or a table's entry."""
        parts = node.components if node.kind == "ListExpression" else [node] * len(widths)
        found = []
        for part, bits in zip(parts, widths, strict=True):
            if part.kind == "Mask":
                value, mask = self.number(part.left), self.number(part.right)
            else:
                value, mask = (
                    (0, 0) if part.kind == "DefaultExpression" else (self.number(part), -1)
                )
            found.append((value & mask % 2**bits, mask % 2**bits))
        return found
