"""The plan file. Loads and their bound are in milliseconds; other keys carry their units."""

import itertools
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from netfold.errors import InputError
from netfold.files import ANY_CASE, FileModel, read_json, write_json
from netfold.mapper.graph import Graph, ModelInput, NodeId
from netfold.mapper.pipeline.job_shape import Sharding
from netfold.mapper.pipeline.schedules import Schedule, chunks_of, why_not
from netfold.topology import DeviceKind

_Count = Annotated[int, Field(ge=1, lt=2**31)]


class PlannedStage(FileModel):
    """One stage of a plan: its operators, its devices and its predicted costs."""

    nodes: tuple[NodeId, ...] = Field(min_length=1)
    devices: tuple[str, ...] = Field(min_length=1)  # for each replica
    device_kind: Annotated[DeviceKind, ANY_CASE]
    load: float
    ranks: tuple[int, ...] = ()  # for each replica
    memory_bytes: int = 0
    transfer_s: float = 0.0  # of one micro-batch to the next stage
    allreduce_s: float = 0.0
    slots: int = 0
    slots_wanted: int = 0
    chunk_sizes: tuple[_Count, ...] = ()  # in nodes, if it has several chunks
    recomputed: tuple[str, ...] = ()  # layers
    forward_s: float | None = None  # for one micro-batch
    backward_s: float | None = None
    sum_wait_s: float | None = None  # after its last pass


class BaselineResult(FileModel):
    """How a conventional way to cut the model does on the same devices."""

    stages: int
    replicas: int = 1
    micro_batches: int = 1
    max_load: float
    step_time_s: float | None = None
    samples_a_second: float | None = None
    micro_batch_size: int = 1
    schedule: Schedule | None = None
    recomputed_layers: int = 0


class Plan(FileModel):
    """The stages, devices and schedule of a pipeline, with its predicted step time.

    This is the content of a plan file, whose keys docs/mapper.md lists.
    """

    version: int = 2
    graph: str
    max_load: float
    lower_bound: float
    step_time_s: float | None = None  # None for a graph on its own devices
    samples_a_second: float | None = None
    step_time_lower_bound_s: float | None = None
    bubble: float | None = None
    schedule: Annotated[Schedule, ANY_CASE] | None = None
    replicas: _Count = 1
    micro_batches: _Count = 1
    micro_batch_size: _Count = 1
    sharding: Annotated[Sharding, ANY_CASE] = "none"
    dtype: str | None = None  # in which the passes run
    master_weights: bool = False  # whether the optimizer has the weights in float32
    fingerprint: str | None = None
    inputs: tuple[ModelInput, ...] = ()
    notes: tuple[str, ...] = ()
    usual: dict[str, BaselineResult | None] = Field(default_factory=dict)  # the baselines
    stages: tuple[PlannedStage, ...] = Field(min_length=1)

    @property
    def batch_size(self) -> int:
        return self.replicas * self.micro_batches * self.micro_batch_size

    @property
    def world_size(self) -> int:
        return len(self.stages) * self.replicas

    @property
    def chunks(self) -> int:
        """The number of the model's chunks on each stage."""
        return len(self.stages[0].chunk_sizes) or 1

    def chunks_on(self, stage: int) -> list[int]:
        return chunks_of(self.schedule or "1f1b", len(self.stages), self.chunks, stage)

    def nodes_by_chunk(self) -> list[tuple[NodeId, ...]]:
        """Returns the nodes of each chunk, in the order in which a micro-batch meets them."""
        found = {}
        for index, stage in enumerate(self.stages):
            nodes, sizes = iter(stage.nodes), stage.chunk_sizes or [len(stage.nodes)]
            for chunk, size in zip(self.chunks_on(index), sizes, strict=True):
                found[chunk] = tuple(itertools.islice(nodes, size))
        return [found[chunk] for chunk in sorted(found)]

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def save(self, path: str | Path) -> None:
        write_json(path, self.to_json())


def load_plan(path: str | Path) -> Plan:
    """Reads a plan file, and raises `InputError` if it is malformed or contradicts itself."""
    document = read_json(path)
    if isinstance(document.data, dict) and "nodes" in document.data:
        raise document.error((), "this is a graph; make a plan from it with `netfold plan`")
    plan = document.parse(Plan)
    [(node, count)] = Counter(n for stage in plan.stages for n in stage.nodes).most_common(1)
    if count > 1:
        raise document.error(("stages",), f"the node {node!r} is listed twice")
    if plan.schedule is None:
        return plan
    for index, stage in enumerate(plan.stages):
        if not len(stage.ranks) == len(stage.devices) == plan.replicas:
            cause = f"needs a rank and a device for each of {plan.replicas} replicas"
            raise document.error(("stages", index), cause)
        sizes = stage.chunk_sizes or [len(stage.nodes)]
        if (len(sizes), sum(sizes)) != (plan.chunks, len(stage.nodes)):
            cause = f"chunk_sizes must be {plan.chunks} numbers that add up to its nodes"
            raise document.error(("stages", index), cause)
    if sorted(r for stage in plan.stages for r in stage.ranks) != list(range(plan.world_size)):
        raise document.error(("stages",), f"must hold each rank below {plan.world_size} once")
    [(device, count)] = Counter(d for stage in plan.stages for d in stage.devices).most_common(1)
    if count > 1:
        raise document.error(("stages",), f"the device {device!r} is given to {count} ranks")
    if cause := why_not(plan.schedule, len(plan.stages), plan.chunks, plan.micro_batches):
        raise document.error(("schedule",), cause)
    if plan.sharding == "full" and len(plan.stages) > 1:
        raise document.error(("sharding",), "full sharding is for one stage")
    return plan


def host_of_each_rank(path: str | Path) -> list[str]:
    """Returns the host on which a launcher must start each rank of a plan file.

    The ranks of one host are consecutive. A plan that was made without a topology names no hosts,
    and raises `InputError`.
    """
    plan = load_plan(path)
    if plan.schedule is None:
        raise InputError(f"{path}: the plan names no hosts; make it again with --topology")
    by_rank = sorted(pair for s in plan.stages for pair in zip(s.ranks, s.devices, strict=True))
    return [device.partition("/")[0] for _, device in by_rank]


def nodes_by_stage(graph: Graph, stage_of: np.ndarray) -> list[tuple[NodeId, ...]]:
    stages = (np.flatnonzero(stage_of == stage) for stage in range(stage_of.max() + 1))
    return [tuple(graph.operators[index].id for index in stage) for stage in stages]
