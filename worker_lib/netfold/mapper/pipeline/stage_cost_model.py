"""Computes what a stage would cost on given devices, for the partitioner."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from netfold.mapper.graph import Graph
from netfold.mapper.network import DeviceNetwork
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.mapper.pipeline.mapping_cost import DeviceMapping
from netfold.mapper.pipeline.partition import DeviceChoices, StageCost
from netfold.mapper.pipeline.stages import GATHERED_BUCKETS, buckets_of
from netfold.topology import Device, DeviceKind

_MAX_STATES = 400


def operator_times_s(graph: Graph, kind: DeviceKind) -> np.ndarray:
    """Returns each operator's time on this kind of device, infinite where it cannot run."""
    return np.array([t.total_s if (t := op.times(kind)) else math.inf for op in graph.operators])


class StageCostModel:
    """Prices each operator's time and memory on the devices that a stage might get.

    The partitioner needs costs that add up over operators, so this model leaves out links that
    stages share. `MappingCostModel` counts them once the stages are known.
    """

    def __init__(self, graph: Graph, network: DeviceNetwork) -> None:
        self.graph, self._network = graph, network
        kinds: tuple[DeviceKind, ...] = ("accelerator", "cpu")
        self._times_s = {kind: operator_times_s(graph, kind) for kind in kinds}
        present = {(device.kind, device.speed) for device in network.devices}
        self.min_times_s: np.ndarray = np.min([self._times_s[k] / s for k, s in present], axis=0)
        self._totals_s = {
            kind: np.where(np.isfinite(times), times, 2 * self.min_times_s).sum()
            for kind, times in self._times_s.items()
        }
        # Each reader of a tied weight is charged for all of it, as it is if they are apart.
        self.parameter_bytes = np.array([graph.parameter_bytes([op]) for op in graph.operators])
        self._saved_bytes = np.array([op.saved_bytes for op in graph.operators])
        self._fixed_bytes = np.array([op.fixed_bytes for op in graph.operators])
        self._held_bytes = {
            True: self.parameter_bytes,
            False: _parameter_bytes_without_copies(graph),
        }
        by_layer = Counter[str | None]()
        for operator in graph.operators:
            by_layer[operator.layer] += round(operator.recomputed_bytes)
        self._recomputed_bytes = max(by_layer.values())
        self._bucket_bytes = max(bucket.size_bytes for bucket in buckets_of(graph.operators))

    def strongest_first(self, devices: Sequence[int]) -> list[int]:
        def weakness(index: int) -> tuple[float, str, float]:
            device = self._network.devices[index]
            return self._totals_s[device.kind] / device.speed, device.kind, -device.capacity_bytes

        return sorted(devices, key=weakness)

    def memory_bytes(self, shape: JobShape, stage: int, copies_ties: bool) -> np.ndarray:
        weights = self._held_bytes[copies_ties] * shape.copies_of_weights
        return np.asarray(self._fixed_bytes + weights + self._saved_bytes * shape.in_flight(stage))

    def reserved_bytes(self, shape: JobShape) -> float:
        """Returns the memory that a stage needs for one layer at a time."""
        gathered_bytes = GATHERED_BUCKETS * self._bucket_bytes if shape.sharding == "full" else 0
        return self._recomputed_bytes + gathered_bytes

    def may_fit(self, shape: JobShape, capacity_bytes: float) -> bool:
        """Returns False if the stages could not hold the model, even if it were cut anywhere."""
        needed = (self.memory_bytes(shape, stage, False).sum() for stage in range(shape.stages))
        return bool(sum(capacity_bytes / max(each, 1e-9) for each in needed) >= 1 - 1e-9)

    def on_mapping(
        self, shape: JobShape, mapping: DeviceMapping, copies_ties: bool
    ) -> DeviceChoices:
        """Ties each chunk to its stage's devices, and to the rates of their links."""
        stage_of_chunk = shape.order.stage_of_chunk
        ends_s = itertools.pairwise(self._boundaries_s(tuple(mapping[s] for s in stage_of_chunk)))
        costs = [self._stage_cost(shape, *each, copies_ties) for each in enumerate(mapping)]
        return DeviceChoices.in_sequence(
            [
                replace(costs[stage], entering_s=entering_s, leaving_s=leaving_s)
                for stage, (entering_s, leaving_s) in zip(stage_of_chunk, ends_s, strict=True)
            ]
        )

    def pools(self, shape: JobShape, devices: Sequence[int]) -> list[list[tuple[int, ...]]]:
        """Groups the devices by the number of replicas, and puts equal groups into one pool."""
        pools: dict[Device, list[tuple[int, ...]]] = {}
        for kind in self._times_s:
            order = [
                d for d in self.strongest_first(devices) if self._network.devices[d].kind == kind
            ]
            for start in range(0, len(order) - shape.replicas + 1, shape.replicas):
                group = tuple(order[start : start + shape.replicas])
                pools.setdefault(self._weakest(group), []).append(group)
        return [groups[: shape.stages] for groups in pools.values()]

    def on_pools(
        self, shape: JobShape, pools: list[list[tuple[int, ...]]], copies_ties: bool
    ) -> DeviceChoices | None:
        """Lets any stage take any pool. Returns None if that gives no choice, or too many."""
        counts = [len(groups) for groups in pools]
        states = math.prod(count + 1 for count in counts)
        is_fixed = len(pools) < 2 or shape.chunks > 1
        if is_fixed or sum(counts) < shape.stages or states > _MAX_STATES:
            return None
        typical = tuple(group for groups in pools for group in groups)[: shape.stages]
        boundaries_s = self._boundaries_s(typical)

        @cache
        def stage_cost(pool: int, stage: int) -> StageCost:
            cost = self._stage_cost(shape, stage, pools[pool][0], copies_ties)
            entering_s, leaving_s = boundaries_s[stage : stage + 2]
            return replace(cost, entering_s=entering_s, leaving_s=leaving_s, pool=pool)

        return DeviceChoices.from_pools(counts, stage_cost, shape.stages)

    def _boundaries_s(self, mapping: DeviceMapping) -> list[float]:
        """Returns the time to send a byte into each stage, and out of the last."""
        pairs = (zip(*mapping[s : s + 2], strict=True) for s in range(len(mapping) - 1))
        busy = (self._network.transfer(each, 1).busy_s.values() for each in pairs)
        return [0.0, *(max(each, default=0.0) for each in busy), 0.0]

    def _stage_cost(
        self,
        shape: JobShape,
        stage: int,
        devices: Sequence[int],
        copies_ties: bool,
    ) -> StageCost:
        tree = self._network.aggregation_tree(devices)
        slots = min(tree.slots.values()) // shape.stages if tree else 0
        sum_s = self._network.all_reduce(devices, 1, tree, slots).duration_s / shape.micro_batches
        weakest = self._weakest(devices)
        times_s = self._times_s[weakest.kind] / weakest.speed
        return StageCost(
            times_s + self._held_bytes[copies_ties] * sum_s,
            self.memory_bytes(shape, stage, copies_ties),
            (weakest.capacity_bytes - self.reserved_bytes(shape)) / shape.chunks,
            buffers=shape.buffers,
        )

    def _weakest(self, group: Sequence[int]) -> Device:
        devices = [self._network.devices[index] for index in group]
        memory_bytes = min(devices, key=lambda device: device.capacity_bytes).memory_bytes
        return Device("", devices[0].kind, memory_bytes, min(device.speed for device in devices))


def _parameter_bytes_without_copies(graph: Graph) -> np.ndarray:
    left = dict(graph.tied_bytes)
    sizes = (op.parameter_bytes + sum(left.pop(t, 0) for t in op.tied) for op in graph.operators)
    return np.array(list(sizes))
