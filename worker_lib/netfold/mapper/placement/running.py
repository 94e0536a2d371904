"""Runs a model across devices as a placement says."""

import itertools
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import fx

from netfold.errors import InputError
from netfold.files import suggestion
from netfold.mapper.capture.devices import require_device, synchronize
from netfold.mapper.capture.matching import ExportRecipe, example_inputs, matching_program
from netfold.mapper.capture.program import (
    ExportedModel,
    arguments_on,
    owner,
)
from netfold.mapper.placement.problem import PlacementProblem
from netfold.mapper.placement.progress import MeasureLatency
from netfold.mapper.placement.result import Placement, load_placement
from netfold.topology import DeviceKind

_REPEATS = 3

TorchDevices = Mapping[str, torch.device | str]


def apply_placement(
    model: torch.nn.Module, placement: Placement | str | Path, devices: TorchDevices | None = None
) -> torch.nn.Module:
    """Returns a module that runs the model across devices, for inputs of the profiled shapes.

    The module takes inputs from any device, and leaves each output where it was computed. Its
    outputs are the model's, up to rounding. Weights that must move are copied.

    `devices` maps the placement's device names to torch's. By default a CPU is `cpu`, and
    accelerators are `cuda:0` and on. An absent device or another model raises `InputError`.
    """
    placement = placement if isinstance(placement, Placement) else load_placement(placement)
    used = set(placement.placement.values())
    present = _torch_devices(placement.devices, used, devices or {})
    what = f"the placement for {placement.graph}"
    program, _ = matching_program(
        model, [ExportRecipe(placement.inputs)], placement.fingerprint, what
    )
    if mismatched := placement.placement.keys() ^ {node.name for node in program.operators}:
        raise InputError(f"{what} and the model differ in the node {min(mismatched)!r}")
    program.require_updates_beside_reads(placement.placement, what)
    return _distribute(program, {node: present[name] for node, name in placement.placement.items()})


def latency_measurer(problem: PlacementProblem, model: torch.nn.Module) -> MeasureLatency:
    """Returns a function that runs the model as placed, and gives its best time of a few."""
    graph = problem.graph
    kinds = {name: device.kind for name, device in zip(problem.names, problem.devices, strict=True)}
    present = _torch_devices(kinds, set(kinds), {})
    as_it_is = ExportRecipe(graph.model_inputs)
    program, _ = matching_program(model, [as_it_is], graph.fingerprint, graph.name)
    inputs = example_inputs(model, graph.model_inputs)

    def latency_s(devices: Sequence[int]) -> float:
        placed = zip(graph.operators, problem.device_names(devices), strict=True)
        module = _distribute(
            program, {str(operator.id): present[name] for operator, name in placed}
        )
        timestamps_s = []
        for _ in range(1 + _REPEATS):  # the first run warms up
            with torch.no_grad():
                module(*inputs)
            for device in present.values():
                synchronize(device)
            timestamps_s.append(time.perf_counter())
        return min(after - before for before, after in itertools.pairwise(timestamps_s))

    return latency_s


def _torch_devices(
    kinds: Mapping[str, DeviceKind], used: set[str], given: TorchDevices
) -> dict[str, torch.device]:
    for name in given.keys() - kinds.keys():
        raise InputError(f"the placement has no device {name!r}; {suggestion(name, kinds)}")
    family, numbers = torch.accelerator.current_accelerator() or "cuda", itertools.count()
    default = {
        n: "cpu" if kind == "cpu" else f"{family}:{next(numbers)}" for n, kind in kinds.items()
    }
    return {
        name: require_device(given.get(name, default[name]), f", for {name},")
        for name in kinds
        if name in used
    }


def _distribute(program: ExportedModel, device_of: Mapping[str, torch.device]) -> fx.GraphModule:
    """Copies the program, moving each tensor once to each other device that reads it."""
    source, graph, root = program.module.graph, fx.Graph(), torch.nn.Module()
    graph.set_codegen(source._codegen)  # which gives the outputs their structure
    made = {node: graph.node_copy(node) for node in program.inputs}
    moved: dict[tuple[fx.Node, torch.device], fx.Node] = {}

    def on(device: torch.device, node: fx.Node) -> fx.Node:
        if node.op == "call_function" and device_of[owner(node).name] == device:
            return made[node]
        if (node, device) in moved:
            return moved[node, device]
        if node.op == "get_attr":
            name = f"{node.name}_on_{device.type}{device.index or 0}"
            _attach_state(root, name, program.state(node), device)
            moved[node, device] = graph.get_attr(name)
        else:
            moved[node, device] = graph.call_method("to", (made[node], str(device)))
        return moved[node, device]

    for node in program.calls:
        device = device_of[owner(node).name]
        made[node] = graph.node_copy(node, partial(on, device))
        made[node].kwargs = arguments_on(device, made[node].kwargs)
    graph.node_copy(source.output_node(), lambda n: made.get(n) or on(torch.device("cpu"), n))
    return fx.GraphModule(root, graph)


def _attach_state(root: torch.nn.Module, name: str, state: object, device: torch.device) -> None:
    if not isinstance(state, torch.Tensor) or state.device == device:
        setattr(root, name, state)
    elif isinstance(state, torch.nn.Parameter):
        setattr(root, name, torch.nn.Parameter(state.detach().to(device), state.requires_grad))
    else:
        root.register_buffer(name, state.to(device))
