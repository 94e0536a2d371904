"""Compiles assignments to wide fields, whose arithmetic takes a lot of code and time."""

import hashlib
from collections.abc import Sequence

from llvmlite import ir

from netfold_switch.compiler.emitter import I8, I32, I64, POINTER, VOID, Emitter, Value
from netfold_switch.compiler.expressions import ExpressionCompiler
from netfold_switch.compiler.layout import Field, Json, Layout, Storage, words_of

_NOT_FIELDS = ("runtime_data", "local", "lookahead", "stack", "valid", "access_field")


def emit_wide_assignment(emit: Emitter, layout: Layout, target: Field, source: Json) -> bool:
    """Emits the assignment as a call, so that statements of one shape share a function.

    Returns false, and emits nothing, if the source reads more than fields.
    """
    operands: list[Field] = []

    def abstract(node: Json) -> Json:
        if not isinstance(node, dict):
            return node
        if node.get("type") == "expression":
            return abstract(node["value"])
        if node.get("type") != "field":
            return {key: abstract(value) for key, value in node.items()}
        operands.append(layout.field(*node["value"]))
        return _argument(len(operands))

    shape = abstract(source)
    if any(leaf in repr(shape) for leaf in _NOT_FIELDS):
        return False
    storages = [field.storage for field in (target, *operands)]
    name = "assign." + hashlib.sha256(repr((shape, storages)).encode()).hexdigest()
    if name not in emit.module.globals:
        _define(
            Emitter(emit.module, name, VOID, [POINTER] * len(storages)), layout, shape, storages
        )
    arguments = [emit.address_to_write(target), *map(emit.address_of, operands)]
    emit.builder.call(emit.module.globals[name], arguments)
    return True


def _argument(index: int) -> Json:
    return {"type": "argument", "value": index}


def _define(emit: Emitter, layout: Layout, shape: Json, storages: Sequence[Storage]) -> None:
    emit.function.attributes.add("noinline")
    addresses, bits = emit.function.args, storages[0].bits
    plain_sum = {
        "op": "&",
        "left": {"op": "+", "left": _argument(1), "right": _argument(2)},
        "right": {"type": "hexstr", "value": hex(2**bits - 1)},
    }
    if shape == plain_sum and len(set(storages)) == 1:
        _return_if_no_carry(emit, words_of(bits))
    readers = {"argument": lambda index: emit.read(addresses[index], storages[index])}
    emit.write(addresses[0], storages[0], ExpressionCompiler(emit, layout, readers).value(shape))
    emit.builder.ret_void()


def _return_if_no_carry(emit: Emitter, words: int) -> None:
    """Adds the words side by side in vectors. That is the sum unless one carries into the next."""
    builder, (target, *operands) = emit.builder, emit.function.args
    as_words, as_bytes = ir.VectorType(I64, words), ir.VectorType(I8, 8 * words)
    swapped = ir.VectorType(I32, 8 * words)([index ^ 7 for index in range(8 * words)])

    def swap_bytes(vector: Value) -> Value:
        vector = builder.bitcast(vector, as_bytes)
        return builder.bitcast(builder.shuffle_vector(vector, vector, swapped), as_words)

    left, right = (swap_bytes(emit.load(address, as_words)) for address in operands)
    total = builder.add(left, right)
    carries = builder.bitcast(builder.icmp_unsigned("<", total, left), ir.IntType(words))
    with builder.if_then(builder.icmp_unsigned("==", carries, carries.type(0)), likely=True):
        emit.store(target, swap_bytes(total))
        builder.ret_void()
