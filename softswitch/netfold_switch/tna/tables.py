"""Translates tables and their actions."""

from netfold_switch.compiler.layout import Json
from netfold_switch.tna.externs import ExternTranslator
from netfold_switch.tna.tree import Node, arguments_of, control_plane_name, unsupported
from netfold_switch.tna.variables import Scalar

_PROPERTIES = {"key", "actions", "default_action", "entries", "size", "counters"}
_DEFAULT_SIZE = 1024


class TableTranslator(ExternTranslator):
    def finish_action(self, name: str, parameters: Json) -> int:
        """Makes an action of the primitives so far, and returns its id."""
        actions, primitives, self.primitives = self.sections["actions"], self.primitives, []
        actions.append(
            {"id": len(actions), "name": name, "runtime_data": parameters, "primitives": primitives}
        )
        return len(actions) - 1

    def table(self, table: Node) -> Json:
        """Returns a table without its successors. The primitives for its key are left pending."""
        given = {each.name: each.value for each in table.properties.properties}
        if unknown := given.keys() - _PROPERTIES:
            raise unsupported(f"the table property {unknown.pop()}", table)
        listed = (each.expression.method.path.name for each in given["actions"].actionList)
        ids = {action: self._action(self.scope[action]) for action in listed}
        elements = given["key"].keyElements if "key" in given else []
        keys = [self.as_field(element.expression) for element in elements]
        entries = given["entries"].entries if "entries" in given else []
        return {
            "name": control_plane_name(table),
            "type": "simple",
            "max_size": self.number(given["size"].expression) if "size" in given else _DEFAULT_SIZE,
            "key": [_key(element, key) for element, key in zip(elements, keys, strict=True)],
            "action_ids": list(ids.values()),
            "default_entry": self._action_call(given["default_action"].expression, ids),
            "entries": [self._entry(entry, n, keys, ids) for n, entry in enumerate(entries)],
        }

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
        return self.finish_action(control_plane_name(action), declared)

    def _action_call(self, call: Node, ids: dict[str, int]) -> Json:
        data = [hex(self.number(argument)) for argument in arguments_of(call)]
        return {"action_id": ids[call.method.path.name], "action_data": data}

    def _entry(self, entry: Node, position: int, keys: list[Scalar], ids: dict[str, int]) -> Json:
        if getattr(entry, "priority", None) or entry.annotations:
            raise unsupported("an entry's own priority", entry)
        parts = [
            {"key": hex(value), "mask": hex(mask), "prefix_length": mask.bit_count()}
            for value, mask in self.keyset(entry.keys, [key.bits for key in keys])
        ]
        call = self._action_call(entry.action, ids)
        return {"match_key": parts, "action_entry": call, "priority": position}


def _key(element: Node, field: Scalar) -> Json:
    if (kind := element.matchType.path.name) not in ("exact", "ternary", "lpm"):
        raise unsupported(f"{kind} matches", element)
    name = control_plane_name(element)
    return {"name": name, "match_type": kind, "target": field.operand["value"]}
