"""Measures each operator of a model, or estimates it from its counts of operations and bytes."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch.utils.flop_counter import FlopCounterMode

from netfold.errors import InputError
from netfold.mapper.capture.devices import require_device, synchronize
from netfold.mapper.capture.program import Program, arguments_on, kind_of, owner, tensors_in
from netfold.mapper.graph import Graph, ModelInput, Operator, Times


@dataclass(frozen=True, slots=True)
class Roofline:
    """A device that is as slow as its arithmetic or its memory, whichever takes longer."""

    flops: float = 20e12
    memory_bytes_a_second: float = 1e12
    launch_s: float = 5e-6

    def __str__(self) -> str:
        memory = f"{self.memory_bytes_a_second / 1e9:g} GB/s"
        return f"estimated for {self.flops / 1e12:g} TFLOP/s and {memory}"

    def times(self, counts: "_Counts") -> Times:
        if counts.is_view:
            return Times()
        busy_s = max(counts.flops / self.flops, counts.moved_bytes / self.memory_bytes_a_second)
        # Backward takes a gradient for the input and one for the weights.
        return Times(self.launch_s + busy_s, (self.launch_s + 2 * busy_s) * counts.has_backward)


_ESTIMATED_CPU = Roofline(100e9, 20e9, 2e-6)


@dataclass(frozen=True, slots=True)
class _Counts:
    flops: float
    moved_bytes: float
    is_view: bool
    has_backward: bool
    saved_bytes: dict[fx.Node | None, float]  # by whose value it is; None for its own workings


def profile_model(
    model: torch.nn.Module,
    inputs: Sequence[torch.Tensor],
    name: str | None = None,
    accelerator: str | Roofline | None = None,
    repeats: int = 5,
) -> Graph:
    """`inputs` are one micro-batch. `accelerator` is a torch device to measure on, or a roofline
    to estimate for; with None, accelerators are taken to be like this CPU.

    A model on the meta device is never run, and all its times are estimated.
    """
    is_absent = any(tensor.is_meta for tensor in (*inputs, *model.parameters()))
    if is_absent and isinstance(accelerator, str):
        raise InputError(f"a model with no weights cannot be measured on {accelerator}")
    device = require_device(accelerator) if isinstance(accelerator, str) else None
    program = Program(model, inputs)
    if not program.operators:
        raise InputError(f"{type(model).__name__} computes nothing")
    differentiable = program.differentiable()
    counts = {node: _count(program, node, differentiable) for node in program.operators}

    def timed(source: torch.device | Roofline) -> tuple[dict[fx.Node, Times], str]:
        if isinstance(source, Roofline):
            return {node: source.times(each) for node, each in counts.items()}, str(source)
        how = f"measured on {source}"
        return _measure(program, inputs, differentiable, source, repeats), how

    cpu, cpu_how = timed(_ESTIMATED_CPU if is_absent else torch.device("cpu"))
    estimate = accelerator if isinstance(accelerator, Roofline) else None
    source = device or estimate or (Roofline() if is_absent else None)
    fast, fast_how = timed(source) if source else (cpu, "as the CPU")
    operators, tied_bytes = _describe(program, counts, differentiable, fast, cpu)
    return Graph(
        name=name or type(model).__name__,
        operators=operators,
        tied_bytes=tied_bytes,
        micro_batch_size=len(inputs[0]) if inputs and inputs[0].dim() else 1,
        timing=f"CPU: {cpu_how}; accelerator: {fast_how}",
        fingerprint=program.fingerprint(),
        model_inputs=tuple(
            ModelInput(shape=tuple(t.shape), dtype=str(t.dtype).removeprefix("torch."))
            for t in inputs
        ),
    )


def _describe(
    program: Program,
    counts: dict[fx.Node, _Counts],
    differentiable: set[fx.Node],
    fast: dict[fx.Node, Times],
    cpu: dict[fx.Node, Times],
) -> tuple[tuple[Operator, ...], dict[str, float]]:
    # A value that several operators keep for their backward passes is held once.
    saved: dict[fx.Node, dict[fx.Node | None, float]] = defaultdict(dict)
    for node, each in counts.items():
        for value, size in each.saved_bytes.items():
            saved[owner(value) if value and value.op == "call_function" else node][value] = size
    updated = {n.all_input_nodes[0] for n in program.calls if kind_of(n) == "copy_"}
    operators = []
    tied_bytes: dict[str, float] = {}
    for node in program.operators:
        results = [user for user in node.users if owner(user) is node] or [node]
        state = [each for each in node.all_input_nodes if each.op == "get_attr"]
        weights = [each for each in state if each in differentiable]
        tied = {str(w.target): _size_bytes(program, [w]) for w in weights if len(w.users) > 1}
        tied_bytes |= tied
        modules = [str(each.target).rpartition(".")[0] for each in state if each in updated]
        reads = (each for each in node.all_input_nodes if each.op == "call_function")
        operators.append(
            Operator(
                id=node.name,
                inputs=tuple(dict.fromkeys(owner(each).name for each in reads)),
                kind=kind_of(node),
                accelerator=fast[node],
                cpu=cpu[node],
                shape=tuple(getattr(program.example(results[0]), "shape", ())),
                output_bytes=_size_bytes(program, results),
                gradient_bytes=_size_bytes(program, [r for r in results if r in differentiable]),
                parameter_bytes=_size_bytes(program, weights) - sum(tied.values()),
                tied=tuple(tied),
                saved_bytes=sum(saved[node].values()),
                fixed_bytes=_size_bytes(program, [each for each in state if each not in weights]),
                # Whatever reads a buffer that training updates must be where the update is.
                colocate=modules[0] if modules else None,
            )
        )
    return tuple(operators), tied_bytes


def _size_bytes(program: Program, nodes: Sequence[fx.Node]) -> float:
    return sum(_bytes_in(program.example(node)) for node in nodes)


def _bytes_in(value: object) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))


def _call(node: fx.Node, values: dict[fx.Node, Any], device: torch.device) -> Callable[[], Any]:
    args, kwargs = fx.map_arg(arguments_on(device, (node.args, node.kwargs)), values.__getitem__)
    function: Any = node.target
    return lambda: function(*args, **kwargs)


def _as_leaves(value: Any, has_gradient: bool, make: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    return pytree.tree_map_only(
        torch.Tensor,
        lambda t: make(t).requires_grad_(has_gradient and t.is_floating_point()),
        value,
    )


def _count(program: Program, node: fx.Node, differentiable: set[fx.Node]) -> _Counts:
    """Runs the operator on the meta device, where tensors have shapes and no data."""
    meta = torch.device("meta")

    def hollow(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=meta)

    values = {
        each: _as_leaves(program.example(each), each in differentiable, hollow)
        for each in node.all_input_nodes
    }
    kept: list[torch.Tensor] = []
    with (
        FlopCounterMode(display=False) as counter,
        torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: torch.empty(0)),
    ):
        result = _call(node, values, meta)()

    whose: dict[torch.UntypedStorage, fx.Node] = {
        tensor.untyped_storage(): each
        for each, value in {node: result, **values}.items()
        for tensor in tensors_in(value)
    }
    saved: dict[fx.Node | None, float] = defaultdict(float)
    for storage, tensor in {tensor.untyped_storage(): tensor for tensor in kept}.items():
        if (value := whose.get(storage)) is None or value.op != "get_attr":
            saved[value] += _bytes_in(tensor)
    is_view = all(whose[tensor.untyped_storage()] is not node for tensor in tensors_in(result))
    # A lookup reads only the rows that it returns.
    read = result if kind_of(node) in ("embedding", "index", "gather") else list(values.values())
    moved_bytes = _bytes_in([read, result])
    return _Counts(counter.get_total_flops(), moved_bytes, is_view, node in differentiable, saved)


def _measure(
    program: Program,
    inputs: Sequence[torch.Tensor],
    differentiable: set[fx.Node],
    device: torch.device,
    repeats: int,
) -> dict[fx.Node, Times]:
    """Runs the program once, and times each operator that is unlike those before it."""
    values: dict[fx.Node, Any] = dict(zip(program.inputs, inputs, strict=True))
    unread = {node: len(node.users) for node in program.module.graph.nodes}
    known: dict[str, Times] = {}
    times = {}
    for node in program.calls:
        given = {
            each: _as_leaves(
                program.state(each) if each.op == "get_attr" else values[each],
                {node, each} <= differentiable,
                partial(_detached, device=device, copy=kind_of(node) == "copy_"),
            )
            for each in node.all_input_nodes
        }
        call = _call(node, given, device)
        values[node] = call()  # and warms it up
        leaves = tensors_in(list(given.values()))
        layouts = [(t.shape, t.stride(), t.dtype, t.requires_grad) for t in leaves]
        signature = f"{node.target} {fx.map_arg((node.args, node.kwargs), lambda _: 0)} {layouts}"
        if owner(node) is node:
            if signature not in known:
                known[signature] = _time(
                    call, [t for t in leaves if t.requires_grad], device, repeats
                )
            times[node] = known[signature]
        for each in node.all_input_nodes:
            unread[each] -= 1
            if not unread[each]:
                values.pop(each, None)
    return times


def _detached(tensor: torch.Tensor, device: torch.device, copy: bool) -> torch.Tensor:
    """An update of a copy leaves the model's buffer as it was."""
    return tensor.detach().to(device, copy=copy)


def _time(
    call: Callable[[], Any], leaves: list[torch.Tensor], device: torch.device, repeats: int
) -> Times:
    def now_s() -> float:
        synchronize(device)
        return time.perf_counter()

    forward_s, backward_s = [], []
    for _ in range(repeats):
        start_s = now_s()
        result = call()
        forward_s.append(now_s() - start_s)
        if results := [tensor for tensor in tensors_in(result) if tensor.requires_grad]:
            gradients = [torch.ones_like(tensor) for tensor in results]
            start_s = now_s()
            torch.autograd.grad(results, leaves, gradients, allow_unused=True)
            backward_s.append(now_s() - start_s)
    # The least, since whatever else the machine does can only add time.
    return Times(min(forward_s), min(backward_s, default=0.0))
