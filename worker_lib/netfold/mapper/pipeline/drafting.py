"""Turns a job shape into candidates: it cuts the graph for some devices, and checks the fit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Literal

import numpy as np

from netfold.mapper.graph import Graph
from netfold.mapper.network import DeviceNetwork
from netfold.mapper.pipeline.candidate import PlanCandidate
from netfold.mapper.pipeline.feasibility import require_runnable
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.mapper.pipeline.mapping_cost import DeviceMapping, layouts
from netfold.mapper.pipeline.options import PlanOptions
from netfold.mapper.pipeline.partition import (
    DeviceChoices,
    Partition,
    Partitioner,
    build_unit_graph,
)
from netfold.mapper.pipeline.recomputation import evenly_spread, recomputing, savings_by_layer
from netfold.mapper.pipeline.stage_cost_model import StageCostModel

Effort = Literal["quick", "along chain", "thorough"]

_EXACT_STEPS = 2e7


class Drafter:
    """Holds what the drafts for one graph and one network share."""

    def __init__(self, graph: Graph, network: DeviceNetwork, options: PlanOptions) -> None:
        self.graph, self.network, self._options = graph, network, options
        self.costs_at = cache(self._costs_at)
        self.times_s = self.costs_at(0).min_times_s
        require_runnable(graph, self.times_s)
        sizes = [max(op.output_bytes, op.gradient_bytes) for op in graph.operators]
        self.unit_graphs = {
            copies: build_unit_graph(graph, sizes, with_ties=not copies)
            for copies in ([False, True] if graph.tied_bytes and options.copy_ties else [False])
        }
        self.partitioners = {
            copies: Partitioner(units, self.times_s) for copies, units in self.unit_graphs.items()
        }
        self.in_ring_order = network.in_ring_order(range(len(network.devices)))
        self._max_capacity_bytes = max(device.capacity_bytes for device in network.devices)

    @cached_property
    def savings(self) -> dict[str, float]:
        return savings_by_layer(self.graph)

    @property
    def max_chunks(self) -> int:
        return max(each.unit_graph.size for each in self.partitioners.values())

    def _costs_at(self, recompute: float) -> StageCostModel:
        layers = evenly_spread(self.savings, recompute) if recompute else ()
        return StageCostModel(recomputing(self.graph, layers), self.network)

    def recomputing_more(self, shape: JobShape) -> Iterator[JobShape]:
        """Yields the shape with ever more of its layers recomputed, from the first that may fit."""
        can_recompute = self.savings and not shape.splits_backward
        for share in self._options.recomputed_shares if can_recompute else (0,):
            trial, costs = replace(shape, recompute=share), self.costs_at(share)
            if costs.may_fit(trial, self._max_capacity_bytes):
                yield trial

    def min_micro_batch_time_s(self, shape: JobShape) -> float:
        """Returns a lower bound for any candidate of this shape."""
        times_s, count = self.costs_at(shape.recompute).min_times_s, shape.micro_batches
        slowest_s = max(self.times_s.sum() / shape.stages, times_s.max())
        return float(max(self.times_s.sum(), count * slowest_s) / (count * shape.replicas))

    def copies_ties(self, shape: JobShape) -> list[bool]:
        """Says whether to try keeping a tied weight's readers together (False), apart, or both.

        Readers that share a chunk take all that lies between them along. If that is more than a
        chunk's share of the work, as with a language model's embedding, copies are tried too.
        """
        together, chunks = self.partitioners[False].unit_graph, shape.stages * shape.chunks
        heaviest_s = together.by_unit(self.times_s).max()
        if together.size >= chunks and heaviest_s <= self.times_s.sum() / chunks * 1.001:
            return [False]
        return list(self.partitioners)

    def drafts(
        self, shape: JobShape, effort: Effort, mapping: DeviceMapping | None = None
    ) -> list[PlanCandidate]:
        """Returns those that fit. Without a mapping, it tries the usual ones."""
        found = []
        for copies_ties, choices, fixed in self._device_choices(shape, mapping):
            if partition := self._partition(shape, choices, copies_ties, effort):
                devices = fixed or self._devices_from_pools(shape, partition)
                found.append(self.candidate(partition.stage_of, shape, devices))
        return list(filter(None, found))

    def tightest_fits(self, shape: JobShape) -> Iterator[tuple[float, float]]:
        """Yields the bytes that the fullest device needs and holds, for each way to cut."""
        reserved_bytes = self.costs_at(shape.recompute).reserved_bytes(shape)
        for copies_ties, choices, _ in self._device_choices(shape, None):
            if fit := self.partitioners[copies_ties].tightest_fit(choices):
                needed, held = (shape.chunks * each + reserved_bytes for each in fit)
                yield needed, held

    def candidate(
        self, chunk_of: np.ndarray, shape: JobShape, mapping: DeviceMapping
    ) -> PlanCandidate | None:
        graph = self.costs_at(shape.recompute).graph
        return PlanCandidate.from_partition(graph, chunk_of, shape, self.network, mapping)

    def recomputing_less(self, candidate: PlanCandidate) -> PlanCandidate | None:
        """Stops recomputing the layers for which their stages turn out to have room."""
        staged, shape = candidate.staged, candidate.shape
        if not shape.recompute or self._options.recompute:
            return None
        holders: dict[str, set[int]] = {}
        for operator, chunk in zip(staged.graph.operators, staged.chunk_of.tolist(), strict=True):
            if operator.layer and operator.recomputed_bytes:
                holders.setdefault(operator.layer, set()).add(staged.stage_of_chunk[chunk])
        room = [
            min(self.network.devices[device].capacity_bytes for device in devices) - needed
            for devices, needed in zip(candidate.mapping, candidate.model.memory_bytes, strict=True)
        ]
        for layer, stages in list(holders.items()):
            needs = {stage: self.savings[layer] * shape.in_flight(stage) for stage in stages}
            if all(needed <= room[stage] for stage, needed in needs.items()):
                del holders[layer]
                for stage, needed in needs.items():
                    room[stage] -= needed
        graph = recomputing(self.graph, holders)
        return PlanCandidate.from_partition(
            graph, staged.chunk_of, shape, self.network, candidate.mapping
        )

    def _device_choices(
        self, shape: JobShape, mapping: DeviceMapping | None
    ) -> Iterator[tuple[bool, DeviceChoices, DeviceMapping | None]]:
        costs = self.costs_at(shape.recompute)
        usual = layouts([costs.strongest_first(self.in_ring_order)], shape)
        pools = costs.pools(shape, self.in_ring_order)
        for copies_ties in self.copies_ties(shape):
            for fixed in [mapping] if mapping else usual:
                yield copies_ties, costs.on_mapping(shape, fixed, copies_ties), fixed
            if not mapping and (choices := costs.on_pools(shape, pools, copies_ties)):
                yield copies_ties, choices, None

    def _devices_from_pools(self, shape: JobShape, partition: Partition) -> DeviceMapping:
        groups = self.costs_at(shape.recompute).pools(shape, self.in_ring_order)
        pools = [*map(iter, groups)]
        return tuple(next(pools[stage_cost.pool]) for stage_cost in partition.stage_costs)

    def _partition(
        self, shape: JobShape, choices: DeviceChoices, copies_ties: bool, effort: Effort
    ) -> Partition | None:
        partitioner, chunks = self.partitioners[copies_ties], shape.stages * shape.chunks
        if effort == "thorough":
            return partitioner.thorough(choices, chunks, _EXACT_STEPS)
        search = partitioner.quick if effort == "quick" else partitioner.along_chain
        return search(choices, chunks)
