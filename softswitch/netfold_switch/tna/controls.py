"""Translates a control or a deparser to the JSON's graph of tables and conditions."""

import itertools

from netfold_switch.compiler.layout import Json
from netfold_switch.tna.externs import ExternTranslator
from netfold_switch.tna.tree import Node, arguments_of, control_plane_name, type_name, unsupported
from netfold_switch.tna.variables import Scalar, constant

_DEFAULT_TABLE_SIZE = 1024


class ControlTranslator(ExternTranslator):
    """Works from a control's end to its start, so that each node knows the one that follows it.

    Statements between tables become the one action of a table that has no key, as in p4c's JSON.
    """

    def control(self, name: str, control: Node) -> Json:
        self._name, self._tables, self._conditionals = name, list[Json](), list[Json]()
        self.emitted: list[str] = []  # the headers of a deparser, in order
        for local in control.controlLocals:
            self.statement(local)
            if local.kind == "Declaration_Instance" and type_name(local.type) == "Counter":
                self.counter(local)
        first = self._graph(control.body, None)
        graph = {"tables": self._tables, "conditionals": self._conditionals}
        return {"name": name, "init_table": first, **graph}

    def _packet_out_emit(self, _: Node, arguments: list[Node]) -> None:
        self.emitted += [header.name for header in self.record(arguments[0]).headers()]

    def _graph(self, node: Node, following: str | None) -> str | None:
        """Translates a statement, and returns the name of the graph's node at which it starts."""
        if not _applies_a_table(node):
            return self._plain([node] if node else [], following)
        match node.kind:
            case "BlockStatement":
                runs = [
                    (k, list(run))
                    for k, run in itertools.groupby(node.components, _applies_a_table)
                ]
                for applies, run in reversed(runs):
                    for part in reversed(run) if applies else ():
                        following = self._graph(part, following)
                    following = self._plain([] if applies else run, following)
                return following
            case "MethodCallStatement":
                return self._table(node.methodCall, {}, following)
            case "IfStatement":
                branches = node.ifTrue, getattr(node, "ifFalse", None)
                return self._condition(
                    node.condition, *(self._graph(b, following) for b in branches)
                )
            case "AssignmentStatement":
                target, outcomes = self.scalar(node.left), []
                for value in (1, 0):
                    self.add("assign", target, constant(value))
                    outcomes.append(self._plain([], following))
                return self._condition(node.right, *outcomes)
        raise unsupported(f"a table in a statement of the kind {node.kind}", node)

    def _condition(self, node: Node, if_true: str | None, if_false: str | None) -> str | None:
        if not _applies_a_table(node):
            expression = self.scalar(node).operand
            name = f"{self._name} condition {len(self._conditionals)}"
            targets = {"true_next": if_true, "false_next": if_false}
            self._conditionals.append({"name": name, "expression": expression, **targets})
            return self._plain([], name)
        if node.kind == "LNot":
            return self._condition(node.expr, if_false, if_true)
        if node.kind != "Member":
            raise unsupported("a table's result within an expression", node)
        on_hit, on_miss = (if_true, if_false) if node.member == "hit" else (if_false, if_true)
        return self._table(node.expr, {"__HIT__": on_hit, "__MISS__": on_miss}, on_miss)

    def _add_action(self, name: str, parameters: Json) -> int:
        """Makes an action of the primitives so far, and returns its id."""
        actions, primitives, self.primitives = self.sections["actions"], self.primitives, []
        actions.append(
            {"id": len(actions), "name": name, "runtime_data": parameters, "primitives": primitives}
        )
        return len(actions) - 1

    def _plain(self, statements: list[Node], following: str | None) -> str | None:
        for statement in statements:
            self.statement(statement)
        if not self.primitives:
            return following
        name = f"{self._name} statements {len(self._tables)}"
        call = {"action_id": self._add_action(name, []), "action_data": []}
        default = call | {"action_entry_const": True}
        targets = {"next_tables": {name: following}, "base_default_next": following}
        self._tables.append({"name": name, "key": [], "default_entry": default, **targets})
        return name

    def _action(self, action: Node) -> int:
        parameters = action.parameters.parameters
        widths = [self.variables.width(parameter.type) for parameter in parameters]
        if any(signed for _, signed in widths):
            raise unsupported("an action's signed parameter", action)
        values = [Scalar({"type": "runtime_data", "value": n}, *w) for n, w in enumerate(widths)]
        with self.bound(parameters, values):
            self.statement(action.body)
        declared = [
            {"name": control_plane_name(parameter), "bitwidth": value.bits}
            for parameter, value in zip(parameters, values, strict=True)
        ]
        return self._add_action(control_plane_name(action), declared)

    def _table(self, apply: Node, by_result: Json, following: str | None) -> str | None:
        table = self.scope[apply.method.expr.path.name]
        name, given = (
            control_plane_name(table),
            {p.name: p.value for p in table.properties.properties},
        )
        if unknown := given.keys() - {
            "key",
            "actions",
            "default_action",
            "entries",
            "size",
            "counters",
        }:
            raise unsupported(f"the table property {unknown.pop()}", table)
        if any(each["name"] == name for each in self._tables):
            raise unsupported("applying a table in two places", apply)
        listed = [each.expression.method.path.name for each in given["actions"].actionList]
        ids = {action: self._action(self.scope[action]) for action in listed}

        def action_call(call: Node) -> Json:
            data = [hex(self.number(argument)) for argument in arguments_of(call)]
            return {"action_id": ids[call.method.path.name], "action_data": data}

        elements = given["key"].keyElements if "key" in given else []
        keys = [self.as_field(element.expression) for element in elements]
        entries = []
        for position, entry in enumerate(given["entries"].entries if "entries" in given else []):
            parts = [
                {"key": hex(value), "mask": hex(mask), "prefix_length": mask.bit_count()}
                for value, mask in self.keyset(entry.keys, [key.bits for key in keys])
            ]
            call = action_call(entry.action)
            entries.append({"match_key": parts, "action_entry": call, "priority": position})
        names = (control_plane_name(self.scope[action]) for action in listed)
        size = self.number(given["size"].expression) if "size" in given else _DEFAULT_TABLE_SIZE
        self._tables.append(
            {
                "name": name,
                "type": "simple",
                "max_size": size,
                "key": [
                    {
                        "name": control_plane_name(element),
                        "match_type": element.matchType.path.name,
                        "target": key.operand["value"],
                    }
                    for element, key in zip(elements, keys, strict=True)
                ],
                "action_ids": list(ids.values()),
                "default_entry": action_call(given["default_action"].expression),
                "entries": entries,
                "next_tables": by_result or dict.fromkeys(names, following),
                "base_default_next": following,
            }
        )
        return self._plain([], name)  # These are the primitives that compute the key.


def _applies_a_table(node: Node) -> bool:
    """Only a table still has `apply`, because the front end has inlined every control."""
    if node is None or (node.kind == "Member" and node.member == "apply"):
        return node is not None
    inner = ("methodCall", "method", "condition", "ifTrue", "ifFalse", "expr", "left", "right")
    children = [*getattr(node, "components", []), *(getattr(node, name, None) for name in inner)]
    return any(map(_applies_a_table, children))
