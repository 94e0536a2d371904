"""Our own graph file. `netfold profile` writes it as JSON, and people may write it as YAML."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from netfold.errors import InputError
from netfold.files import ANY_CASE, Document, Duration, FileModel, Size, suggestion, write_json
from netfold.mapper.graph import (
    MAX_SIZES,
    Graph,
    MakeError,
    ModelInput,
    NodeId,
    Operator,
    TensorShape,
    Times,
    in_dependency_order,
    node_errors,
)
from netfold.topology import DeviceKind

_Time = Annotated[Duration, Field(le=1e6)]


def _listed(value: object) -> object:
    """`inputs: a` is short for `inputs: [a]`."""
    return [value] if isinstance(value, str | int) else value


class _NodeSpec(FileModel):
    id: NodeId
    kind: str = ""
    inputs: Annotated[tuple[NodeId, ...], BeforeValidator(_listed)] = ()
    forward_s: _Time
    backward_s: _Time = 0.0
    cpu_forward_s: _Time | None = None
    cpu_backward_s: _Time | None = None
    only_on: Annotated[DeviceKind, ANY_CASE] | None = None
    shape: TensorShape = ()
    output_bytes: Size = 0
    gradient_bytes: Size | None = None
    saved_bytes: Size | None = None
    parameter_bytes: Size = 0
    fixed_bytes: Size = 0
    tied: tuple[str, ...] = ()
    colocate: str | None = None
    layer: str | None = None
    flops: float = Field(default=0, ge=0)


class _Profile(FileModel):
    """The part of a graph that depends on the size of a micro-batch."""

    fingerprint: str | None = None
    micro_batch_size: int = Field(default=1, ge=1, le=2**31)
    inputs: tuple[ModelInput, ...] = ()
    tied_bytes: dict[str, Size] = Field(default_factory=dict)
    nodes: list[_NodeSpec] = Field(fail_fast=True)


class _GraphFile(_Profile):
    version: int = 2
    name: str | None = None
    timing: str = Graph.timing
    dtype: str | None = None
    notes: tuple[str, ...] = ()
    larger: list[_Profile] = Field(default_factory=list, max_length=MAX_SIZES - 1)


def graph_from_document(document: Document, name: str) -> Graph:
    if isinstance(document.data, dict) and "stages" in document.data:
        raise document.error((), "this is a plan; give the graph that it was made from")
    file = document.parse(_GraphFile)
    graph = Graph(file.name or name, (), timing=file.timing, dtype=file.dtype, notes=file.notes)
    larger = [
        _with_profile(graph, profile, node_errors(document, "larger", index))
        for index, profile in enumerate(file.larger)
    ]
    return replace(_with_profile(graph, file, node_errors(document)), larger=tuple(larger))


def _with_profile(graph: Graph, profile: _Profile, make_error: MakeError) -> Graph:
    for index, node in enumerate(profile.nodes):
        for tie in node.tied:
            if tie not in profile.tied_bytes:
                hint = suggestion(tie, profile.tied_bytes)
                raise make_error(index, f"{tie!r} is not in tied_bytes; {hint}")
    return replace(
        graph,
        operators=in_dependency_order([_operator(node) for node in profile.nodes], make_error),
        tied_bytes=dict(profile.tied_bytes),
        micro_batch_size=profile.micro_batch_size,
        fingerprint=profile.fingerprint,
        model_inputs=profile.inputs,
    )


def _operator(node: _NodeSpec) -> Operator:
    cpu = Times(
        node.forward_s if node.cpu_forward_s is None else node.cpu_forward_s,
        node.backward_s if node.cpu_backward_s is None else node.cpu_backward_s,
    )
    trained_bytes = node.output_bytes if node.backward_s else 0
    return Operator(
        id=node.id,
        inputs=node.inputs,
        kind=node.kind,
        accelerator=None if node.only_on == "cpu" else Times(node.forward_s, node.backward_s),
        cpu=None if node.only_on == "accelerator" else cpu,
        shape=node.shape,
        output_bytes=node.output_bytes,
        gradient_bytes=trained_bytes if node.gradient_bytes is None else node.gradient_bytes,
        parameter_bytes=node.parameter_bytes,
        tied=node.tied,
        saved_bytes=trained_bytes if node.saved_bytes is None else node.saved_bytes,
        fixed_bytes=node.fixed_bytes,
        colocate=node.colocate,
        layer=node.layer,
        flops=node.flops,
    )


def save_graph(graph: Graph, path: str | Path) -> None:
    """Writes the graph as JSON. A graph with its own devices raises `InputError`."""
    if graph.own_devices:
        raise InputError(f"{graph.name} has a cost model of its own, which our file cannot hold")
    file = _GraphFile(
        name=graph.name,
        timing=graph.timing,
        dtype=graph.dtype,
        notes=graph.notes,
        **_profile_fields(graph),
        larger=[_Profile(**_profile_fields(other)) for other in graph.larger],
    )
    fields = {"version": file.version} | file.model_dump(exclude_defaults=True)
    write_json(path, dict(sorted(fields.items(), key=lambda item: item[0] in ("nodes", "larger"))))


def _profile_fields(graph: Graph) -> dict[str, Any]:
    return {
        "fingerprint": graph.fingerprint,
        "micro_batch_size": graph.micro_batch_size,
        "inputs": graph.model_inputs,
        "tied_bytes": {name: round(size) for name, size in graph.tied_bytes.items()},
        "nodes": [_node(operator) for operator in graph.operators],
    }


def _node(operator: Operator) -> _NodeSpec:
    accelerator, cpu = operator.accelerator or Times(), operator.cpu or Times()
    return _NodeSpec(
        id=operator.id,
        kind=operator.kind,
        inputs=operator.inputs,
        forward_s=accelerator.forward_s,
        backward_s=accelerator.backward_s,
        cpu_forward_s=cpu.forward_s,
        cpu_backward_s=cpu.backward_s,
        only_on="cpu" if not operator.accelerator else None if operator.cpu else "accelerator",
        shape=operator.shape,
        output_bytes=round(operator.output_bytes),
        gradient_bytes=round(operator.gradient_bytes),
        saved_bytes=round(operator.saved_bytes),
        parameter_bytes=round(operator.parameter_bytes),
        fixed_bytes=round(operator.fixed_bytes),
        tied=operator.tied,
        colocate=operator.colocate,
        layer=operator.layer,
        flops=operator.flops,
    )
