"""Translates a control or a deparser to the JSON's graph of tables and conditions."""

import itertools

from netfold_switch.compiler.layout import Json
from netfold_switch.tna.tables import TableTranslator
from netfold_switch.tna.tree import Node, type_name, unsupported
from netfold_switch.tna.variables import constant


class ControlTranslator(TableTranslator):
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
        if self.branch_depth:
            raise unsupported("an emit under a condition", arguments[0])
        self.emitted += [header.name for header in self.record(arguments[0]).headers()]

    def _graph(self, node: Node, following: str | None) -> str | None:
        """Translates a statement, and returns the name of the graph's node at which it starts."""
        if not _applies_a_table(node):
            return self._plain([node] if node else [], following)
        match node.kind:
            case "BlockStatement":
                return self._block(node.components, following)
            case "MethodCallStatement":
                return self._table(node.methodCall, {}, following)
            case "IfStatement":
                if_true = self._graph(node.ifTrue, following)
                if_false = self._graph(getattr(node, "ifFalse", None), following)
                return self._condition(node.condition, if_true, if_false)
            case "AssignmentStatement":
                target, outcomes = self.scalar(node.left), []
                for value in (1, 0):
                    self.add("assign", target, constant(value))
                    outcomes.append(self._plain([], following))
                return self._condition(node.right, *outcomes)
        raise unsupported(f"a table in a statement of the kind {node.kind}", node)

    def _block(self, statements: list[Node], following: str | None) -> str | None:
        for applies, run in itertools.groupby(reversed(statements), _applies_a_table):
            if applies:
                for statement in run:
                    following = self._graph(statement, following)
            else:
                following = self._plain(list(run)[::-1], following)
        return following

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

    def _plain(self, statements: list[Node], following: str | None) -> str | None:
        for statement in statements:
            self.statement(statement)
        if not self.primitives:
            return following
        name = f"{self._name} statements {len(self._tables)}"
        call = {"action_id": self.finish_action(name, []), "action_data": []}
        default = call | {"action_entry_const": True}
        targets = {"next_tables": {name: following}, "base_default_next": following}
        self._tables.append({"name": name, "key": [], "default_entry": default, **targets})
        return name

    def _table(self, apply: Node, by_result: Json, following: str | None) -> str | None:
        table = self.table(self.scope[apply.method.expr.path.name])
        if any(each["name"] == table["name"] for each in self._tables):
            raise unsupported("applying a table in two places", apply)
        actions = (self.sections["actions"][id_]["name"] for id_ in table["action_ids"])
        next_tables = by_result or dict.fromkeys(actions, following)
        self._tables.append(table | {"next_tables": next_tables, "base_default_next": following})
        return self._plain([], table["name"])  # These are the primitives that compute the key.


def _applies_a_table(node: Node) -> bool:
    """Only a table still has `apply`, because the front end has inlined every control."""
    if node is None or (node.kind == "Member" and node.member == "apply"):
        return node is not None
    inner = ("methodCall", "method", "condition", "ifTrue", "ifFalse", "expr", "left", "right")
    children = [*getattr(node, "components", []), *(getattr(node, name, None) for name in inner)]
    return any(map(_applies_a_table, children))
