"""Translates statements that apply no table to the JSON's primitives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from netfold_switch.compiler.layout import Json
from netfold_switch.tna.expressions import ExpressionTranslator, operation
from netfold_switch.tna.tree import Node, arguments_of, type_name, unsupported
from netfold_switch.tna.variables import Record, Scalar, Variables, constant


class StatementTranslator(ExpressionTranslator):
    """Appends primitives to `primitives`, and adds what they refer to to the JSON's `sections`."""

    def __init__(self, variables: Variables, scope: dict[str, Node], sections: Json) -> None:
        super().__init__(variables, scope)
        self.sections, self.primitives = sections, list[Json]()
        self.branch_depth = 0  # of the `if` statements around the one in hand

    def add(self, primitive: str, *parameters: Json) -> Json:
        operands = [getattr(parameter, "operand", parameter) for parameter in parameters]
        self.primitives.append({"op": primitive, "parameters": operands})
        return operands

    def statement(self, node: Node) -> None:
        match node.kind:
            case "BlockStatement":
                for component in node.components:
                    self.statement(component)
            case "AssignmentStatement":
                self._assign(node.left, node.right)
            case "MethodCallStatement":
                self.call(node.methodCall)
            case "IfStatement":
                self._branch(node)
            case "Declaration_Variable":
                self.scope[node.name] = self.variables.local(node.type)
                if initializer := getattr(node, "initializer", None):
                    self.copy(self.scope[node.name], self.value(initializer))
            case "Declaration_Instance" | "P4Action" | "P4Table":
                self.scope[node.name] = node
            case "ExitStatement":
                self.add("exit")
            case "EmptyStatement":
                pass
            case _:
                raise unsupported(f"a statement of the kind {node.kind}", node)

    def _branch(self, node: Node) -> None:
        jump = self.add("_jump_if_zero", self.scalar(node.condition), None)
        self.branch_depth += 1
        self.statement(node.ifTrue)
        if otherwise := getattr(node, "ifFalse", None):
            over = self.add("_jump", None)
            jump[-1], jump = constant(len(self.primitives)).operand, over
            self.statement(otherwise)
        self.branch_depth -= 1
        jump[-1] = constant(len(self.primitives)).operand

    def _assign(self, left: Node, right: Node) -> None:
        if right.kind == "StructExpression":
            record = self.record(left)
            values = {part.name: self.stored(part.expression) for part in right.components}
            if record.is_header:
                self.add("add_header", record)
            for name, value in values.items():
                self.add("assign", record.members[name], value)
        elif left.kind == "Slice":
            whole, low = self.scalar(left.e0), self.number(left.e2)
            mask = (2 << self.number(left.e1)) - (1 << low)
            part = operation("<<", self.scalar(right), constant(low))
            self.add("assign", whole, operation("|", operation("&", whole, constant(~mask)), part))
        else:
            self.copy(self.value(left), self.value(right))

    def copy(self, target: Node, source: Node) -> None:
        if isinstance(target, Scalar):
            self.add("assign", target, source)
        elif target.is_header:
            self.add("assign_header", target, source)
        else:
            for name, member in target.members.items():
                self.copy(member, source.members[name])

    def stored(self, node: Node) -> Scalar:
        """Returns a temporary field that holds the expression's present value."""
        return self._temporary_for(self.scalar(node))

    def _temporary_for(self, value: Scalar) -> Scalar:
        self.add("assign", temporary := self.variables.temporary(value.bits, value.signed), value)
        return temporary

    def as_field(self, node: Node) -> Scalar:
        """Returns a field that holds the expression's value, as a key or a checksum needs."""
        value = self.scalar(node)
        return value if value.operand["type"] == "field" else self._temporary_for(value)

    @contextmanager
    def bound(self, parameters: list[Node], values: list[Node]) -> Iterator[None]:
        """Gives the parameters of an action or a function their values within the block."""
        names = (parameter.name for parameter in parameters)
        self.scope = self.scope.new_child(dict(zip(names, values, strict=True)))
        yield
        self.scope = self.scope.parents

    def call(self, call: Node) -> Scalar | None:
        """The method `_OWNER_NAME` translates the method NAME of the extern or type OWNER."""
        method, arguments = call.method, arguments_of(call)
        if method.kind == "PathExpression":
            if action := self.scope.get(method.path.name):
                with self.bound(action.parameters.parameters, [*map(self.stored, arguments)]):
                    self.statement(action.body)
                return None
            owner, name, subject = "function", method.path.name, call
        else:
            subject, name = self.value(method.expr), method.member
            extern = getattr(subject, "type", subject)
            owner = "header" if isinstance(subject, Record) else type_name(extern)
        if not hasattr(self, method_name := f"_{owner}_{name}".lower()):
            raise unsupported(f"{owner}.{name} in this place".removeprefix("function."), call)
        translate: Callable[[Node, list[Node]], Scalar | None] = getattr(self, method_name)
        return translate(call if owner == "packet_in" else subject, arguments)

    def _header_isvalid(self, header: Record, _: list[Node]) -> Scalar:
        return Scalar({"type": "field", "value": [header.name, "$valid$"]}, 1)

    def _header_setvalid(self, header: Record, _: list[Node]) -> None:
        """Unlike BMv2, the chip leaves the header's fields as they were."""
        self.add("assign", self._header_isvalid(header, []), constant(1))

    def _header_setinvalid(self, header: Record, _: list[Node]) -> None:
        self.add("remove_header", header)
