"""Translates TNA's externs: registers, counters, checksums and a few functions."""

from netfold_switch.compiler.layout import Json
from netfold_switch.compiler.tna import PIPE_FIELD, PIPES
from netfold_switch.native import DROP_PORT
from netfold_switch.tna.expressions import choice, operation, truth
from netfold_switch.tna.statements import StatementTranslator
from netfold_switch.tna.tree import Node, arguments_of, control_plane_name, unsupported
from netfold_switch.tna.variables import Record, Scalar, constant

# What the traffic manager takes for a field that is not valid.
_INVALID = {"ucast_egress_port": DROP_PORT, "mcast_grp_a": 0}


class ExternTranslator(StatementTranslator):
    """Has the methods that `call` looks for, for the externs that any block may use."""

    def _function_max(self, _: Node, arguments: list[Node]) -> Scalar:
        first, second = map(self.scalar, arguments)
        return choice(truth(">", first, second), first, second)

    def _function_min(self, _: Node, arguments: list[Node]) -> Scalar:
        first, second = map(self.scalar, arguments)
        return choice(truth("<", first, second), first, second)

    def _function_invalidate(self, call: Node, arguments: list[Node]) -> None:
        if (name := getattr(arguments[0], "member", "")) not in _INVALID:
            raise unsupported(f"invalidating any field but {' and '.join(_INVALID)}", call)
        self.add("assign", self.scalar(arguments[0]), constant(_INVALID[name]))

    def declared(self, section: str, name: str, **properties: Json) -> Json:
        """Makes sure that a section of the JSON has this item, and returns an operand for it."""
        if not any(item["name"] == name for item in self.sections[section]):
            self.sections[section].append({"name": name, **properties})
        return {"type": section.removesuffix("s"), "value": name}

    def _counter_count(self, counter: Node, arguments: list[Node]) -> None:
        self.add("count", self.counter(counter), self.scalar(arguments[0]))

    def counter(self, counter: Node) -> Json:
        name, size = control_plane_name(counter), self.number(arguments_of(counter)[0])
        return self.declared("counter_arrays", name, size=size, is_direct=False)

    def _directcounter_count(self, _: Node, __: list[Node]) -> None:
        self.add("count_direct")

    def _row(self, index: Scalar, size: int) -> Scalar:
        """Returns where an index is in an array that has each pipe's register after the last's."""
        pipe = Scalar({"type": "field", "value": PIPE_FIELD}, 2)
        in_pipe = operation("+", operation("*", pipe, constant(size)), index)
        row, is_inside = self.variables.temporary(32), truth("<", index, constant(size))
        self.add("assign", row, choice(is_inside, in_pipe, constant(PIPES * size)))
        return row

    def _registeraction_execute(self, action: Node, arguments: list[Node]) -> Scalar | None:
        """Reads the value from this pipe's register, runs the action on it, and writes it back."""
        register = self.scope[arguments_of(action)[0].path.name]
        if len(register.arguments) > 1:
            raise unsupported("a register's initial value", register)
        name, size = control_plane_name(register), self.number(arguments_of(register)[0])
        row = self._row(self.scalar(arguments[0]), size)
        (function,) = action.initializer.components
        parameters = function.type.parameters.parameters
        value, *results = (self.variables.local(parameter.type) for parameter in parameters)
        words = value.scalars() if isinstance(value, Record) else [value]
        arrays = [
            self.declared("register_arrays", f"{name}.{n}", size=PIPES * size, bitwidth=word.bits)
            for n, word in enumerate(words)
        ]
        for word, array in zip(words, arrays, strict=True):
            self.add("register_read", word, array, row)
        for result in results:
            self.add("assign", result, constant(0))
        with self.bound(parameters, [value, *results]):
            self.statement(function.body)
        for word, array in zip(words, arrays, strict=True):
            self.add("register_write", array, row, word)
        return next((result for result in results if isinstance(result, Scalar)), None)

    def fields_of(self, data: Node) -> list[Scalar]:
        """Returns the fields of a header, or of a list of headers and values."""
        fields = []
        for part in getattr(data, "components", [data]):
            node = getattr(part, "expression", part)
            value = self.value(node)
            fields += value.scalars() if isinstance(value, Record) else [self.as_field(node)]
        return fields

    def checksum_of(self, fields: list[Scalar]) -> Scalar:
        name, inputs = f"checksum{len(self.sections['calculations'])}", [f.operand for f in fields]
        calculation = self.declared("calculations", name, algo="csum16", input=inputs)
        result, hashing = self.variables.temporary(16), "modify_field_with_hash_based_offset"
        self.add(hashing, result, constant(0), calculation, constant(2**16))
        return result

    def _checksum_update(self, checksum: Node, arguments: list[Node]) -> Scalar:
        if len(arguments) > 1:
            raise unsupported("a checksum with zeros_as_ones", checksum)
        return self.checksum_of(self.fields_of(arguments[0]))
