"""From a model to its graph, with each operator measured or estimated."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import fx

from netfold.errors import InputError
from netfold.mapper.capture.counting import OperatorCounts, count_operators
from netfold.mapper.capture.devices import require_device
from netfold.mapper.capture.estimating import ESTIMATED_CPU, Roofline
from netfold.mapper.capture.layers import layer_of_each_call
from netfold.mapper.capture.measuring import measure_operators
from netfold.mapper.capture.program import ExportedModel, bytes_in, kind_of, owner
from netfold.mapper.capture.stand_ins import (
    cast,
    dtype_name,
    main_dtype,
    parse_dtype,
    standing_in,
    with_data,
    without_data,
)
from netfold.mapper.graph import Graph, ModelInput, Operator, Times


def profile_model(
    model: torch.nn.Module,
    inputs: Sequence[torch.Tensor],
    name: str | None = None,
    accelerator: str | Roofline | None = None,
    repeats: int = 5,
    dtype: torch.dtype | str | None = None,
    sizes: int = 1,
) -> Graph:
    """Returns the model's graph, with the times and sizes of each operator.

    `inputs` are one micro-batch. `accelerator` is a torch device to measure on, or a roofline to
    estimate for; with None, accelerators are taken to be like this CPU. A model on the meta device
    is never run, and all its times are estimated. With `dtype`, the model is profiled in that type,
    and is left as it is. `sizes` micro-batches are profiled, each twice the last, for the planner
    to choose from.

    Raises `InputError` if the model cannot be exported or the device is absent.
    """
    is_meta = any(tensor.is_meta for tensor in (*inputs, *model.parameters()))
    if is_meta and isinstance(accelerator, str):
        raise InputError(f"a model with no weights cannot be measured on {accelerator}")
    source = require_device(accelerator) if isinstance(accelerator, str) else accelerator
    new_dtype = parse_dtype(dtype) if dtype else None

    def profile(times: int) -> Graph:
        make = without_data("cpu") if is_meta else with_data
        repeated = [torch.cat([t] * times) if times > 1 and t.dim() else t for t in inputs]
        with standing_in(model, make, new_dtype) if is_meta or new_dtype else nullcontext():
            given = [make(tensor, cast(tensor, new_dtype)) for tensor in repeated]
            graph = _profile(model, given, source, repeats, is_meta)
        return replace(graph, name=name or graph.name)

    graph = profile(1)
    for doublings in range(1, sizes if inputs and inputs[0].dim() else 1):
        try:
            graph = replace(graph, larger=(*graph.larger, profile(2**doublings)))
        except InputError:
            note = (
                f"The model does not take micro-batches of {graph.micro_batch_size << doublings}."
            )
            return replace(graph, notes=(*graph.notes, note))
    return graph


def _profile(
    model: torch.nn.Module,
    inputs: Sequence[torch.Tensor],
    accelerator: torch.device | Roofline | None,
    repeats: int,
    is_meta: bool,
) -> Graph:
    program = ExportedModel(model, inputs)
    if not program.operators:
        raise InputError(f"{type(model).__name__} computes nothing")
    differentiable, cpu_device = program.differentiable(), torch.device("cpu")
    device = accelerator if isinstance(accelerator, torch.device) else cpu_device
    counts = count_operators(program, differentiable, device)

    def timed(source: torch.device | Roofline) -> tuple[dict[fx.Node, Times], str]:
        if isinstance(source, Roofline):
            return {node: source.times(each) for node, each in counts.items()}, str(source)
        how = f"measured on {source}"
        return measure_operators(program, inputs, differentiable, source, repeats), how

    cpu, cpu_how = timed(ESTIMATED_CPU if is_meta else cpu_device)
    source = accelerator or (Roofline() if is_meta else None)
    fast, fast_how = timed(source) if source else (cpu, "as the CPU")
    operators, tied_bytes = _describe(program, counts, differentiable, fast, cpu)
    return Graph(
        name=type(model).__name__,
        operators=operators,
        tied_bytes=tied_bytes,
        micro_batch_size=len(inputs[0]) if inputs and inputs[0].dim() else 1,
        timing=f"CPU: {cpu_how}; accelerator: {fast_how}",
        fingerprint=program.fingerprint(),
        model_inputs=tuple(
            ModelInput(shape=tuple(t.shape), dtype=dtype_name(t.dtype)) for t in inputs
        ),
        dtype=dtype_name(main_dtype(model.parameters())),
        notes=tuple(_doubts(counts)) if isinstance(source, Roofline) else (),
    )


def _doubts(counts: dict[fx.Node, OperatorCounts]) -> list[str]:
    """Says where an estimate may be far from the truth."""
    uncounted = Counter(str(node.target) for node, each in counts.items() if each.is_uncounted)
    notes = [
        f"The arithmetic of {name} ({count} in all) is unknown, so only its bytes are counted."
        for name, count in uncounted.items()
    ]
    if unfused := sum(each.keeps_scores for each in counts.values()):
        notes.append(
            f"{unfused} attention operators are counted with their score matrices, which a CPU"
            " keeps when there is dropout or a trained bias. A GPU's fused kernel may keep less."
        )
    return notes


def _describe(
    program: ExportedModel,
    counts: dict[fx.Node, OperatorCounts],
    differentiable: set[fx.Node],
    fast: dict[fx.Node, Times],
    cpu: dict[fx.Node, Times],
) -> tuple[tuple[Operator, ...], dict[str, float]]:
    updated, layers = program.updated_buffers(), layer_of_each_call(program)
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
                saved_bytes=counts[node].saved_bytes,
                fixed_bytes=_size_bytes(program, [each for each in state if each not in weights]),
                # Whatever reads a buffer that training updates must be where the update is.
                colocate=modules[0] if modules else None,
                layer=layers[node],
                flops=counts[node].flops,
            )
        )
    return tuple(operators), tied_bytes


def _size_bytes(program: ExportedModel, nodes: Sequence[fx.Node]) -> float:
    return sum(bytes_in(program.example(node)) for node in nodes)
