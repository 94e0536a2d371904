"""Counts each operator's arithmetic and bytes, by running the program on tensors with no data."""

import math
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from netfold.mapper.capture.calling import as_leaves, bound_call
from netfold.mapper.capture.program import ExportedModel, bytes_in, kind_of, owner, tensors_in

# torch has a formula for a few operators. Of its others, these may do far more arithmetic than
# they move bytes.
_ARITHMETIC = re.compile(
    r"(^|_|add|b)mm|matmul|mv$|dot$|convolution|conv_|attention|rnn|lstm|gru|fft|linalg|dist"
    r"|^_?(bi|tri)?linear|solve|cholesky|ctc"
)


@dataclass(frozen=True, slots=True)
class OperatorCounts:
    """The arithmetic and the memory traffic of one operator, and what it saves for backward."""

    flops: float
    moved_bytes: float
    is_view: bool
    has_backward: bool
    saved_bytes: float  # that no earlier operator saves too
    is_uncounted: bool  # whether it may do arithmetic that `flops` leaves out
    keeps_scores: bool  # whether it is an attention with no fused kernel on this device


class _KernelCounter(TorchDispatchMode):
    """Adds up the arithmetic of the kernels that one operator launches."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops, self.is_uncounted, self.names = 0.0, False, set[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        self.names.add(name)
        if "grouped_mm" in name and (args[0].dim(), args[1].dim()) == (2, 3):
            # Each row meets the matrix of the one expert that it was sent to.
            self.flops += 2 * args[0].numel() * args[1].shape[-1]
        elif name.startswith("_scaled_dot_product"):
            query, key, value = args[:3]
            scores = math.prod(query.shape[:-1]) * key.shape[-2]
            self.flops += 2 * scores * (query.shape[-1] + value.shape[-1])
        elif formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        elif func.namespace not in ("aten", "prim", "prims") or _ARITHMETIC.search(name):
            self.is_uncounted = True
        return result


def count_operators(
    program: ExportedModel, differentiable: set[fx.Node], device: torch.device
) -> dict[fx.Node, OperatorCounts]:
    """Runs on fake tensors, for which torch chooses the kernels that it would on the device.

    A saved tensor keeps its whole storage alive, and storage that several keep counts once.
    """

    def fake(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)

    counts, kept = {}, list[torch.Tensor]()
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: torch.empty(0)),
    ):
        state = program.module.graph.find_nodes(op="get_attr")
        values = {
            node: as_leaves(program.example(node), node in differentiable, fake)
            for node in (*program.inputs, *state)
        }
        held = _storages([values[node] for node in state])
        for node in program.calls:
            kept.clear()
            with _KernelCounter() as kernels:
                values[node] = result = bound_call(node, values, device)()
            if owner(node) is not node:
                continue
            given = [values[each] for each in node.all_input_nodes]
            saved = _storages(kept) - held
            held |= saved
            # A lookup reads only the rows that it returns.
            read = result if kind_of(node) in ("embedding", "index", "gather") else given
            counts[node] = OperatorCounts(
                flops=kernels.flops,
                moved_bytes=bytes_in([read, result]),
                is_view=_storages(result) <= _storages(given),
                has_backward=node in differentiable,
                saved_bytes=sum(storage.nbytes() for storage in saved),
                is_uncounted=kernels.is_uncounted,
                keeps_scores="attention" in kind_of(node)
                and "bmm" in kernels.names
                and bool(saved),
            )
    return counts


def _storages(value: object) -> set[torch.UntypedStorage]:
    return {tensor.untyped_storage() for tensor in tensors_in(value)}
