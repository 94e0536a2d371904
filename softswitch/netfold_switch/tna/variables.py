"""Gives a program's variables their places among the JSON's headers."""

from dataclasses import dataclass, field
from typing import Any

from netfold_switch.compiler.layout import Json
from netfold_switch.tna.tree import Node, unsupported

LOCALS = "scalars"  # as p4c's own JSON names the header that holds them


@dataclass(frozen=True)
class Scalar:
    """An operand of the JSON, with its type. A bool is one bit."""

    operand: Json
    bits: int
    signed: bool = False


@dataclass
class Record:
    """A header or a struct. The JSON keeps a struct's scalars in a header that is metadata."""

    name: str
    type_name: str
    is_header: bool
    members: dict[str, "Scalar | Record"] = field(default_factory=dict)

    @property
    def operand(self) -> Json:
        return {"type": "header", "value": self.name}

    def headers(self) -> list["Record"]:
        """Lists the headers that `emit` would write, in order."""
        inner = (member for member in self.members.values() if isinstance(member, Record))
        return [self] if self.is_header else [h for record in inner for h in record.headers()]

    def scalars(self) -> list[Scalar]:
        members = self.members.values()
        return [s for m in members for s in (m.scalars() if isinstance(m, Record) else [m])]


def constant(number: int, bits: int = 0, signed: bool = False) -> Scalar:
    return Scalar({"type": "hexstr", "value": hex(number)}, bits, signed)


class Variables:
    """Knows a program's types, and declares a header of the JSON for each record."""

    def __init__(self, declarations: list[Node]) -> None:
        self.types = {d.name: d for d in declarations if d.kind.startswith("Type_")}
        self._headers: dict[str, tuple[bool, list[Any]]] = {LOCALS: (False, [])}

    def resolve(self, type_node: Node) -> Node:
        while type_node.kind in ("Type_Name", "Type_Typedef", "Type_Newtype"):
            is_name = type_node.kind == "Type_Name"
            type_node = self.types[type_node.path.name] if is_name else type_node.type
        return type_node

    def width(self, type_node: Node) -> tuple[int, bool]:
        """Returns the bits of a scalar type, and whether it is signed."""
        match (resolved := self.resolve(type_node)).kind:
            case "Type_Bits":
                return resolved.size, resolved.isSigned
            case "Type_Boolean":
                return 1, False
            case "Type_SerEnum":
                return self.width(resolved.type)
            case "Type_Enum":
                return len(resolved.members).bit_length(), False
        raise unsupported(f"a value of the kind {resolved.kind}", type_node)

    def declare(self, name: str, type_node: Node) -> Record:
        """Declares a header or a struct, with all the records in it."""
        resolved = self.resolve(type_node)
        record = Record(name, resolved.name, resolved.kind == "Type_Header")
        self._headers[name] = record.is_header, []
        for member in resolved.fields:
            if not self._is_record(member.type):
                record.members[member.name] = self.add(name, member.name, *self.width(member.type))
            elif record.is_header:
                raise unsupported("a struct in a header", member)
            else:
                record.members[member.name] = self.declare(f"{name}.{member.name}", member.type)
        return record

    def local(self, type_node: Node) -> Scalar | Record:
        if self._is_record(type_node):
            return self.declare(f"{LOCALS}.{len(self._headers)}", type_node)
        return self.temporary(*self.width(type_node))

    def temporary(self, bits: int, signed: bool = False) -> Scalar:
        return self.add(LOCALS, f"local{len(self._headers[LOCALS][1])}", bits, signed)

    def add(self, header: str, name: str, bits: int, signed: bool = False) -> Scalar:
        self._headers.setdefault(header, (False, []))[1].append([name, bits, signed])
        return Scalar({"type": "field", "value": [header, name]}, bits, signed)

    def _is_record(self, type_node: Node) -> bool:
        return self.resolve(type_node).kind in ("Type_Header", "Type_Struct")

    def sections(self) -> dict[str, Json]:
        """Returns the JSON's declarations. Each header has a type of its own, under its name."""
        return {
            "header_types": [{"name": n, "fields": f} for n, (_, f) in self._headers.items()],
            "headers": [
                {"id": number, "name": name, "header_type": name, "metadata": not is_header}
                for number, (name, (is_header, _)) in enumerate(self._headers.items())
            ],
        }
