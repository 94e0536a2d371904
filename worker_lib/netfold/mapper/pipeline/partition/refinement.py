"""Improves a partition by moving single units across the boundaries of its stages."""

import math

import numpy as np

from netfold.mapper.pipeline.partition.stage_costs import Partition, StageCost
from netfold.mapper.pipeline.partition.unit_graph import UnitGraph

_MAX_PASSES = 20


class StageLoads:
    """Computes each stage's load for an assignment of units. An overfull stage's is infinite."""

    def __init__(self, unit_graph: UnitGraph, stage_costs: tuple[StageCost, ...]) -> None:
        self._times = np.array(
            [unit_graph.by_unit(stage_cost.times_s) for stage_cost in stage_costs]
        )
        self._memory = np.array(
            [unit_graph.by_unit(stage_cost.memory_bytes) for stage_cost in stage_costs]
        )
        self._capacity, self._entering, self._leaving, self._touching, self._buffers = np.array(
            [
                (s.capacity_bytes, s.entering_s, s.leaving_s, s.touching_s, s.buffers)
                for s in stage_costs
            ]
        ).T
        self._costs = unit_graph.tensor_costs
        pins = [(tensor, unit) for tensor, units in enumerate(unit_graph.tensors) for unit in units]
        self._pin_tensors, self._pin_units = np.array(pins, dtype=int).reshape(-1, 2).T

    def __call__(self, stage_of_unit: np.ndarray) -> np.ndarray:
        count = len(self._capacity)
        assigned = (stage_of_unit, np.arange(len(stage_of_unit)))
        uses = np.zeros((len(self._costs), count), dtype=bool)
        uses[self._pin_tensors, stage_of_unit[self._pin_units]] = True
        so_far = uses.cumsum(axis=1)
        leaving = self._costs @ ((so_far > 0) & (so_far < so_far[:, -1:]))
        loads = np.bincount(stage_of_unit, self._times[assigned], count)
        loads += self._leaving * leaving + self._entering * np.roll(leaving, 1)
        loads += self._touching * (self._costs @ (uses & (so_far[:, -1:] > 1)))
        held_bytes = np.bincount(stage_of_unit, self._memory[assigned], count)
        held_bytes += self._buffers * (leaving + np.roll(leaving, 1))
        return np.where(held_bytes <= self._capacity * (1 + 1e-9), loads, math.inf)


def stage_of_each_unit(unit_graph: UnitGraph, stage_of_operator: np.ndarray) -> np.ndarray:
    stages = np.zeros(unit_graph.size, dtype=int)
    stages[unit_graph.unit_of] = stage_of_operator
    return stages


def refine(unit_graph: UnitGraph, partition: Partition) -> Partition:
    """Moves units to neighbouring stages for as long as that lightens the busiest one changed."""
    loads = StageLoads(unit_graph, partition.stage_costs)
    stages = stage_of_each_unit(unit_graph, partition.stage_of)
    order, last = unit_graph.order, len(partition.stage_costs) - 1

    def worst_first() -> list[float]:
        return sorted(np.round(loads(stages), 12).tolist(), reverse=True)

    best = worst_first()
    for sweep in range(_MAX_PASSES):
        before = best
        for unit in range(unit_graph.size)[:: -1 if sweep % 2 else 1]:
            earliest = max((stages[peer] for peer in order.pred[unit]), default=0)
            latest = min((stages[peer] for peer in order.succ[unit]), default=last)
            for stage in (stages[unit] - 1, stages[unit] + 1):
                home = stages[unit]
                if not earliest <= stage <= latest or (stages == home).sum() == 1:
                    continue
                stages[unit] = stage
                if (trial := worst_first()) < best:
                    best = trial
                else:
                    stages[unit] = home
        if best == before:
            break
    return Partition(stages[unit_graph.unit_of], partition.stage_costs, float(loads(stages).max()))
