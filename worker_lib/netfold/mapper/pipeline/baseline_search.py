"""Gives each baseline the best numbers, layout and schedule that a person could find for it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from netfold import timing
from netfold.mapper.pipeline.baselines import PIPEDREAM, ChainPartitioner
from netfold.mapper.pipeline.candidate import PlanCandidate, fastest
from netfold.mapper.pipeline.drafting import Drafter
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.mapper.pipeline.mapping_cost import layouts
from netfold.mapper.pipeline.partition import Partitioner
from netfold.mapper.pipeline.partition.down_sets import DownSets


class BaselineSearch:
    """Cuts between whole layers, and puts the stages on consecutive devices.

    A baseline runs under 1F1B or GPipe, and recomputes as many layers as it must to fit.
    """

    def __init__(self, drafter: Drafter, tries_gpipe: bool) -> None:
        self._drafter, self._network, self._tries_gpipe = drafter, drafter.network, tries_gpipe
        self._between_layers = cache(self._new_cuts)
        self._partitioner = lru_cache(maxsize=8)(self._new_partitioner)

    def best(self, method: str, shapes: Iterable[JobShape]) -> PlanCandidate | None:
        best, drafter = None, self._drafter
        for size in sorted(shapes, key=drafter.min_micro_batch_time_s):
            if best and drafter.min_micro_batch_time_s(size) > best.micro_batch_time_s:
                break
            for shape in drafter.recomputing_more(size):
                if candidates := self._candidates(method, shape):
                    lighter = map(drafter.recomputing_less, candidates)
                    best = fastest([best, *candidates, *lighter], self._tries_gpipe)
                    break
        return best

    def _candidates(self, method: str, shape: JobShape) -> list[PlanCandidate]:
        stage_of: np.ndarray | None = np.zeros(len(self._drafter.graph.operators), dtype=int)
        if shape.stages > 1:
            devices = self._network.devices[: shape.stages * shape.replicas]
            capacity_bytes = min(device.capacity_bytes for device in devices)
            copies_ties = self._drafter.copies_ties(shape)[-1]
            any_depth = replace(shape, stages=1)
            partitioner = self._partitioner(method, any_depth, copies_ties, capacity_bytes)
            stage_of = partitioner.cut(shape.stages)
        if stage_of is None:
            return []
        mappings = layouts([range(len(self._network.devices))], shape)
        return list(filter(None, (self._drafter.candidate(stage_of, shape, m) for m in mappings)))

    def _new_cuts(self, copies_ties: bool) -> DownSets:
        """In a graph that names no layers, each node is one."""
        units, layers = self._drafter.unit_graphs[copies_ties], defaultdict(list)
        for operator, unit in zip(self._drafter.graph.operators, units.unit_of, strict=True):
            if operator.layer:
                layers[operator.layer].append(int(unit))
        return Partitioner(units.merged(layers.values()), self._drafter.times_s).chain

    def _new_partitioner(
        self, method: str, shape: JobShape, copies_ties: bool, capacity_bytes: float
    ) -> ChainPartitioner:
        costs, network = self._drafter.costs_at(shape.recompute), self._network
        times_s, byte_time_s = costs.min_times_s, None
        if method == PIPEDREAM:
            pairs = itertools.pairwise(range(len(network.devices)))
            steps = (network.transfer([pair], 1) for pair in pairs)
            byte_time_s = float(np.mean([max(step.busy_s.values(), default=0.0) for step in steps]))
            if shape.replicas > 1:
                sent_bytes = costs.parameter_bytes / timing.ring_efficiency(shape.replicas)
                times_s = times_s + sent_bytes * byte_time_s / shape.micro_batches
        return ChainPartitioner(
            self._between_layers(copies_ties),
            times_s,
            byte_time_s,
            lambda later: costs.memory_bytes(replace(shape, stages=later + 1), 0, copies_ties),
            capacity_bytes - costs.reserved_bytes(shape),
            buffers=shape.buffers,
        )
