"""Compiles the statements of actions: assignments, operations on headers, and externs."""

from collections.abc import Callable

from netfold_switch.compiler import headers
from netfold_switch.compiler.emitter import Value
from netfold_switch.compiler.externs import ExternCompiler
from netfold_switch.compiler.layout import Json, Stack, Varbit
from netfold_switch.compiler.wide import emit_wide_assignment
from netfold_switch.errors import UnsupportedError


class PrimitiveCompiler(ExternCompiler):
    """Emits the JSON's primitives. The method `_do_NAME` handles the primitive NAME.

    A primitive without such a method raises UnsupportedError.
    """

    def emit_all(self, primitives: Json, on_exit: Value) -> None:
        """Emits an action's body. The JSON gives an `if` in it as a jump to a later statement."""
        builder = self._emit.builder
        blocks = [self._emit.block() for _ in range(len(primitives) + 1)]
        builder.branch(blocks[0])
        for index, primitive in enumerate(primitives):
            builder.position_at_end(blocks[index])
            following = blocks[index + 1]
            match primitive["op"], primitive["parameters"]:
                case "exit", _:
                    builder.branch(on_exit)
                case "_jump" | "_jump_if_zero", [*_, target] if int(target["value"], 16) <= index:
                    raise UnsupportedError("loops")  # One that never ended would stop the switch.
                case "_jump", [target]:
                    builder.branch(blocks[int(target["value"], 16)])
                case "_jump_if_zero", [condition, target]:
                    is_true = self._expressions.truth(condition)
                    builder.cbranch(is_true, following, blocks[int(target["value"], 16)])
                case _:
                    self.emit_one(primitive)
                    builder.branch(following)
        builder.position_at_end(blocks[-1])

    def emit_one(self, primitive: Json) -> None:
        statement: Callable[..., None] | None = getattr(self, f"_do_{primitive['op']}", None)
        if not statement:
            raise UnsupportedError(f"the primitive {primitive['op']!r}")
        statement(*primitive["parameters"])

    def _varbit(self, node: Json) -> Varbit | None:
        return self._layout.varbit(*node["value"]) if node["type"] == "field" else None

    def _stack(self, node: Json) -> Stack:
        return self._layout.stacks[node["value"]]

    def _do_assign(self, target: Json, source: Json) -> None:
        if self._varbit(target):
            self._do_assign_VL(target, source)
            return
        field = self._expressions.field(target)
        if self._is_stored_as(source, field.storage):
            self._emit.copy_field(field, self._expressions.field(source))
        elif not (
            field.storage.wide and emit_wide_assignment(self._emit, self._layout, field, source)
        ):
            self._emit.set(field, self._expressions.value(source))

    def _do_assign_VL(self, target: Json, source: Json) -> None:  # noqa: N802
        to, origin = self._varbit(target), self._varbit(source)
        if not (to and origin and to.content.storage == origin.content.storage):
            raise UnsupportedError("an assignment between varbits of different types")
        self._emit.copy_field(to.content, origin.content)
        self._emit.copy_field(to.size_bytes, origin.size_bytes)

    def _do_add_header(self, header: Json) -> None:
        headers.add_header(self._emit, self._expressions.header(header))

    def _do_remove_header(self, header: Json) -> None:
        headers.remove_header(self._emit, self._expressions.header(header))

    def _do_assign_header(self, target: Json, source: Json) -> None:
        to, origin = self._expressions.header(target), self._expressions.header(source)
        headers.copy_headers(self._emit, [to], [origin])

    def _do_assign_union(self, target: Json, source: Json) -> None:
        unions = self._layout.unions
        headers.copy_headers(self._emit, unions[target["value"]], unions[source["value"]])

    def _do_assign_header_stack(self, target: Json, source: Json) -> None:
        headers.copy_stack(self._emit, self._stack(target), self._stack(source))

    _do_assign_union_stack = _do_assign_header_stack

    def _do_push(self, stack: Json, count: Json) -> None:
        headers.shift_stack(self._emit, self._stack(stack), int(count["value"], 16))

    def _do_pop(self, stack: Json, count: Json) -> None:
        headers.shift_stack(self._emit, self._stack(stack), -int(count["value"], 16))
