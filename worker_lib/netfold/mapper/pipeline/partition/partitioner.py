"""Chooses how hard to search: on clusters, along one order, or over every down-set."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from netfold.mapper.pipeline.partition.coarsening import coarsen
from netfold.mapper.pipeline.partition.down_sets import DownSets, all_down_sets, prefixes
from netfold.mapper.pipeline.partition.dynamic_programming import TooMuchWorkError, best_partition
from netfold.mapper.pipeline.partition.refinement import StageLoads, refine, stage_of_each_unit
from netfold.mapper.pipeline.partition.stage_costs import DeviceChoices, Partition, StageCost
from netfold.mapper.pipeline.partition.unit_graph import UnitGraph

_MAX_UNITS = 1500
_CLUSTERS = 48
_QUICK_CUTS = 300
_EXACT_CUTS = 50_000
_EXACT_CELLS = 4_000_000  # cuts times states


class Partitioner:
    """Partitions one graph for many choices of devices, and keeps the cuts that they share.

    Each search returns None if no partition fits the devices.
    """

    def __init__(self, unit_graph: UnitGraph, operator_weights: np.ndarray) -> None:
        self._is_whole = unit_graph.size <= _MAX_UNITS
        if not self._is_whole:
            unit_graph = coarsen(unit_graph, operator_weights, _MAX_UNITS)
        if unit_graph.size > _MAX_UNITS:  # too few edges to merge along
            unit_graph = unit_graph.merged(np.array_split(range(unit_graph.size), _MAX_UNITS))
        self.unit_graph = unit_graph
        self._weights = operator_weights
        self._clustered: dict[int, DownSets] = {}

    @cached_property
    def chain(self) -> DownSets:
        return prefixes(self.unit_graph)

    @cached_property
    def _thin_chain(self) -> DownSets:
        """Keeps the cheapest cut in each equal part of the work."""
        work = np.cumsum([0, *self.unit_graph.by_unit(self._weights)])
        parts = (work * _QUICK_CUTS / (work[-1] or 1)).astype(int)
        cheapest_first = np.lexsort((self.chain.crossing, parts))
        firsts = cheapest_first[np.unique(parts[cheapest_first], return_index=True)[1]]
        return DownSets(self.unit_graph, self.chain.members[np.union1d(firsts, [0, len(work) - 1])])

    def quick(self, choices: DeviceChoices, stages: int) -> Partition | None:
        """Searches over a few dozen clusters, or over more if there are many stages."""
        clusters = _CLUSTERS * math.ceil(3 * stages / _CLUSTERS)
        if clusters not in self._clustered:
            self._clustered[clusters] = self._cuts_between_clusters(clusters)
        return best_partition(self._clustered[clusters], choices)

    def along_chain(self, choices: DeviceChoices, stages: int) -> Partition | None:
        """Improves on the quick partition, with finer cuts along the operators' own order."""
        quick = self.quick(choices, stages)
        ceiling_s = quick.max_load_s if quick else math.inf
        return best_partition(self._thin_chain, choices, ceiling_s) or quick

    def thorough(self, choices: DeviceChoices, stages: int, exact_steps: float) -> Partition | None:
        """Refines the quick partition, and then searches every down-set.

        If that search ends within `exact_steps`, the result is optimal and is marked so.
        """
        best = self.quick(choices, stages) or best_partition(self.chain, choices)
        ceiling_s = math.inf
        while best and best.max_load_s < ceiling_s * (1 - 1e-9):
            ceiling_s = best.max_load_s
            best = refine(self.unit_graph, best)
            order = np.argsort(stage_of_each_unit(self.unit_graph, best.stage_of), kind="stable")
            for cuts in (prefixes(self.unit_graph, order), self.chain):
                best = best_partition(cuts, choices, best.max_load_s) or best
        if (every := self._every_cut) and len(every) * len(choices.is_final) <= _EXACT_CELLS:
            with suppress(TooMuchWorkError):
                if exact := best_partition(every, choices, ceiling_s, exact_steps):
                    return replace(exact, is_optimal=self._is_whole)
        return best

    def tightest_fit(self, choices: DeviceChoices) -> tuple[float, float] | None:
        """Balances memory alone, and returns the bytes that the fullest device needs and has."""
        originals = {_fullness(stage_cost): stage_cost for stage_cost in choices.stage_costs}
        if not (fit := best_partition(self.chain, replace(choices, stage_costs=tuple(originals)))):
            return None
        shares = StageLoads(self.unit_graph, fit.stage_costs)(
            stage_of_each_unit(self.unit_graph, fit.stage_of)
        )
        held_bytes = originals[fit.stage_costs[int(shares.argmax())]].capacity_bytes
        return float(shares.max()) * max(held_bytes, 1), held_bytes

    @cached_property
    def _every_cut(self) -> DownSets | None:
        return all_down_sets(self.unit_graph, _EXACT_CUTS)

    def _cuts_between_clusters(self, clusters: int) -> DownSets:
        if cuts := all_down_sets(self.unit_graph, _QUICK_CUTS):
            return cuts
        coarse = coarsen(self.unit_graph, self._weights, clusters)
        return all_down_sets(coarse, _QUICK_CUTS) or prefixes(coarse)


def _fullness(stage_cost: StageCost) -> StageCost:
    """Returns a cost whose load is the share of the device's memory that a stage takes."""
    scale = 1 / max(stage_cost.capacity_bytes, 1)
    shares = np.where(np.isfinite(stage_cost.times_s), scale * stage_cost.memory_bytes, np.inf)
    buffered = scale * stage_cost.buffers
    return StageCost(shares, stage_cost.memory_bytes, entering_s=buffered, leaving_s=buffered)
