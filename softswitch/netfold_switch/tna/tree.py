"""Reads p4c's syntax tree."""

import json
from types import SimpleNamespace
from typing import Any

from netfold_switch.errors import UnsupportedError

# A node has p4c's own attributes, and its class in `kind`. A vector of nodes is a list.
Node = Any


def read_tree(text: bytes) -> Node:
    """p4c writes a node in full the first time, and after that only its id."""
    nodes: dict[int, Node] = {}

    def node_of(members: dict[str, Any]) -> Node:
        if "Node_Type" in members:
            plain = members.get("vec")
            node = SimpleNamespace(kind=members["Node_Type"], **members) if plain is None else plain
            nodes[members["Node_ID"]] = node
        return nodes[members["Node_ID"]] if "Node_ID" in members else members

    return json.loads(text, object_hook=node_of)


def control_plane_name(node: Node) -> str:
    """Returns the name that a P4Info gives a table, a key, an action or an extern."""
    names = (each.body["value"][0].value for each in node.annotations if each.name == "name")
    return str(next(names, getattr(node, "name", ""))).removeprefix(".")


def arguments_of(call: Node) -> list[Node]:
    return [argument.expression for argument in call.arguments]


def type_name(type_node: Node) -> str:
    """Returns the name by which a type is referred to, without its type arguments."""
    base: Node = getattr(type_node, "baseType", type_node)
    return str(base.path.name if base.kind == "Type_Name" else getattr(base, "name", base.kind))


def unsupported(construct: str, node: Node) -> UnsupportedError:
    source = getattr(node, "Source_Info", None)
    place = f" ({source['filename']}:{source['line']})" if source else ""
    return UnsupportedError(f"{construct} on Tofino{place}", remedy="")
