"""A partition with its devices and its schedule: one candidate for the plan."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netfold.mapper.graph import Graph
from netfold.mapper.network import DeviceNetwork
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.mapper.pipeline.mapping_cost import DeviceMapping, MappingCostModel, MappingCosts
from netfold.mapper.pipeline.simulation import StepTimeline, simulate
from netfold.mapper.pipeline.stages import StagedGraph, split_graph


@dataclass(frozen=True, eq=False)
class PlanCandidate:
    """A partition, a device mapping and a schedule that fit together, with their costs."""

    model: MappingCostModel
    mapping: DeviceMapping
    costs: MappingCosts

    @classmethod
    def of(cls, model: MappingCostModel, mapping: DeviceMapping | None) -> "PlanCandidate | None":
        """Returns the candidate with this mapping, or None if it does not fit."""
        costs = model.evaluate(mapping) if mapping else None
        return cls(model, mapping, costs) if mapping and costs else None

    @classmethod
    def from_partition(
        cls,
        graph: Graph,
        chunk_of: np.ndarray,
        shape: JobShape,
        network: DeviceNetwork,
        mapping: DeviceMapping,
    ) -> "PlanCandidate | None":
        staged = split_graph(graph, chunk_of, shape.order.stage_of_chunk)
        return cls.of(MappingCostModel(staged, shape, network), mapping)

    @property
    def shape(self) -> JobShape:
        return self.model.shape

    @property
    def staged(self) -> StagedGraph:
        return self.model.staged

    @cached_property
    def timeline(self) -> StepTimeline:
        return simulate(self.staged, self.shape, self.costs)

    @property
    def micro_batch_time_s(self) -> float:
        """The step time divided by the step's micro-batches, which compares unequal batches."""
        return self.timeline.step_time_s / (self.shape.micro_batches * self.shape.replicas)

    @property
    def sample_time_s(self) -> float:
        return self.micro_batch_time_s / self.staged.graph.micro_batch_size

    @cached_property
    def min_micro_batch_time_s(self) -> float:
        """A lower bound on `micro_batch_time_s` that needs no simulation."""
        costs, count, way_s, min_s = self.costs, self.shape.micro_batches, 0.0, 0.0
        for stage, times in enumerate(costs.compute):
            own_s = count * (times.total_s + costs.stalls[stage].total_s)
            min_s = max(min_s, way_s + own_s)
            if self.shape.sharding != "full":  # The first bucket is ready only in the last pass.
                done_s = (count - 1) * times.total_s if self.shape.chunks == 1 else 0
                min_s = max(min_s, done_s + costs.sums[stage].duration_s)
            # The first micro-batch must come this far, and a whole backward pass go back.
            first = costs.chunk_compute[stage]
            way_s += first.forward_s if self.shape.splits_backward else first.total_s
            way_s += sum(exchange.duration_s for exchange in costs.forward[stage : stage + 1])
        for exchange in (*costs.forward, *costs.backward):
            min_s = max(min_s, count * exchange.duration_s)
        return min_s / (count * self.shape.replicas)

    @cached_property
    def under_gpipe(self) -> "PlanCandidate | None":
        shape = replace(self.shape, schedule="gpipe")
        return PlanCandidate.of(
            MappingCostModel(self.staged, shape, self.model.network), self.mapping
        )


def fastest(candidates: Iterable[PlanCandidate | None], tries_gpipe: bool) -> PlanCandidate | None:
    """Returns the fastest, and simulates only those that might be. One under 1F1B may try GPipe."""
    best = None
    for candidate in sorted(filter(None, candidates), key=lambda each: each.min_micro_batch_time_s):
        if best and candidate.min_micro_batch_time_s >= best.micro_batch_time_s:
            break
        has_twin = tries_gpipe and candidate.shape.schedule == "1f1b" and candidate.shape.stages > 1
        for each in filter(None, (candidate, candidate.under_gpipe if has_twin else None)):
            if not best or each.micro_batch_time_s < best.micro_batch_time_s * (1 - 1e-9):
                best = each
    return best
