"""The load on each stage, once its replicas have devices.

A stage's load is the time that it needs for each micro-batch. It is the larger of two:

- its own work, done in turn: its slowest replica's compute, the transfers over both of its
  boundaries, and that micro-batch's share of the step's all-reduce;
- the busiest link that it uses, counting the transfers and all-reduces of every stage.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from netfold.mapper.graph import Times
from netfold.mapper.network import Channel, DeviceNetwork, Exchange
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.mapper.pipeline.stages import Bucket, StagedGraph

DeviceMapping = tuple[tuple[int, ...], ...]
"""The devices, by stage and then by replica. Replica r of a stage feeds replica r of the next."""


@dataclass(frozen=True)
class MappingCosts:
    """The times of each stage's compute and communication under one device mapping."""

    compute: list[Times]  # for each stage
    chunk_compute: list[Times]
    stalls: list[Times]  # in which each stage's passes wait for fully sharded weights
    forward: list[Exchange]  # for each boundary between chunks
    backward: list[Exchange]
    sums: list[Exchange]  # for each of the staged graph's sums. With shards, a reduce-scatter
    gathers: list[Exchange]  # for each of them too, if there are shards
    loads_s: list[float]

    @property
    def max_load_s(self) -> float:
        return max(self.loads_s)


class MappingCostModel:
    """Evaluates device mappings for fixed stages on one network."""

    def __init__(self, staged: StagedGraph, shape: JobShape, network: DeviceNetwork) -> None:
        self.staged, self.shape, self.network = staged, shape, network
        self.memory_bytes = [staged.memory_bytes(shape, stage) for stage in range(shape.stages)]

    def times_on(self, stage: int, device: int) -> Times | None:
        """Returns the stage's times on the device, or None if it cannot run or fit there."""
        if self.memory_bytes[stage] > self.network.devices[device].capacity_bytes * (1 + 1e-9):
            return None
        return self.staged.stages[stage].times_on(self.network.devices[device])

    def evaluate(self, mapping: DeviceMapping) -> MappingCosts | None:
        """Returns None if a stage cannot run on its devices, or they are of two kinds."""
        compute, slowest = [], []
        for stage, devices in enumerate(mapping):
            distinct = {self.network.devices[device]: device for device in devices}
            times = {d: t for d, index in distinct.items() if (t := self.times_on(stage, index))}
            if len(times) < len(distinct) or len({device.kind for device in distinct}) > 1:
                return None
            slowest.append(max(times, key=lambda device: times[device].total_s))
            compute.append(times[slowest[-1]])
        chunks, stage_of = self.staged.chunks, self.staged.stage_of_chunk
        forward, backward = [], []
        for sender, (here, there) in zip(chunks, itertools.pairwise(stage_of), strict=False):
            pairs = list(zip(mapping[here], mapping[there], strict=True))
            forward.append(self.network.transfer(pairs, sender.forward_bytes))
            backward.append(self.network.transfer([p[::-1] for p in pairs], sender.backward_bytes))
        groups = [[d for stage in each.stages for d in mapping[stage]] for each in self.staged.sums]
        all_reduces, sums, gathers = self._collectives(groups)
        stalls = [Times()] * len(mapping)
        if self.shape.sharding == "full":
            stalls = [self._stall(compute[0], gathers[0], all_reduces[0])]
        return MappingCosts(
            compute,
            [c.times_on(slowest[s]) or Times() for c, s in zip(chunks, stage_of, strict=True)],
            stalls,
            forward,
            backward,
            sums,
            gathers,
            self._loads(compute, stalls, forward, backward, all_reduces),
        )

    def score(self, mapping: DeviceMapping) -> tuple[float, float]:
        """Returns the maximum load and the sum of the loads. A lower score is better."""
        costs = self.evaluate(mapping)
        return (costs.max_load_s, sum(costs.loads_s)) if costs else (math.inf, math.inf)

    def _collectives(
        self, groups: list[list[int]]
    ) -> tuple[list[Exchange], list[Exchange], list[Exchange]]:
        """Returns each sum's cost as an all-reduce, and then the step's sums and its gathers."""
        all_reduces = self._all_reduces(groups)
        if self.shape.sharding == "none":
            return all_reduces, all_reduces, []
        sizes = [each.size_bytes for each in self.staged.sums]
        halves = list(map(self.network.half_all_reduce, groups, sizes))
        return all_reduces, halves, [replace(half) for half in halves]

    def _stall(self, times: Times, half: Exchange, all_reduce: Exchange) -> Times:
        """Each bucket is gathered beside the one before, and summed beside the one after.

        In a backward pass a sum and a gather run side by side, and may take an all-reduce's time.
        """
        buckets, size_bytes = self.staged.stages[0].buckets, self.staged.sums[0].size_bytes or 1
        half_s = half.duration_s / size_bytes
        paired_s = min(half_s, all_reduce.duration_s / size_bytes / 2)
        edge = Bucket(0, 0)
        forward_s, backward_s = buckets[0].size_bytes * half_s, 0.0
        for before, this, after in zip(
            (edge, *buckets), buckets, (*buckets[1:], edge), strict=False
        ):
            forward_s += max(0, after.size_bytes * half_s - this.time_share * times.forward_s)
            beside_s = (before.size_bytes + after.size_bytes) * paired_s
            backward_s += max(0, beside_s - this.time_share * times.backward_s)
        return Times(
            forward_s, backward_s + (buckets[0].size_bytes + buckets[-1].size_bytes) * half_s
        )

    def _all_reduces(self, groups: list[list[int]]) -> list[Exchange]:
        """Each switch's slots are shared among the sums that cross it, by their sizes."""
        sizes = [each.size_bytes for each in self.staged.sums]
        trees = [self.network.aggregation_tree(devices) for devices in groups]
        asked: dict[str, float] = defaultdict(float)
        for tree, size in zip(trees, sizes, strict=True):
            for switch in tree.slots if tree else ():
                asked[switch] += size
        exchanges = []
        for devices, tree, size in zip(groups, trees, sizes, strict=True):
            shares = (
                [n * (size / asked[s]) for s, n in tree.slots.items()] if tree and size else [0]
            )
            exchanges.append(self.network.all_reduce(devices, size, tree, math.floor(min(shares))))
        return exchanges

    def _loads(
        self,
        compute: Sequence[Times],
        stalls: Sequence[Times],
        forward: Sequence[Exchange],
        backward: Sequence[Exchange],
        sums: Sequence[Exchange],
    ) -> list[float]:
        work_s = [times.total_s for times in compute]
        uses: list[tuple[Sequence[int], Exchange, float]] = []
        boundaries = itertools.pairwise(self.staged.stage_of_chunk)
        for ends, *both_ways in zip(boundaries, forward, backward, strict=True):
            for stage in ends:
                work_s[stage] += max(exchange.duration_s for exchange in both_ways)
            uses += [(ends, exchange, 1.0) for exchange in both_ways]
        for each, exchange in zip(self.staged.sums, sums, strict=True):
            for stage in each.stages:
                share_s = exchange.duration_s / self.shape.micro_batches
                work_s[stage] += max(share_s, stalls[stage].total_s)
            uses.append((each.stages, exchange, 1 / self.shape.micro_batches))

        busy_s: dict[Channel, float] = defaultdict(float)
        for _, exchange, share in uses:
            for channel, seconds in exchange.busy_s.items():
                busy_s[channel] += seconds * share
        for stages, exchange, _ in uses:
            busiest_s = max((busy_s[channel] for channel in exchange.busy_s), default=0.0)
            for stage in stages:
                work_s[stage] = max(work_s[stage], busiest_s)
        return work_s


def stage_by_stage(devices: Sequence[int], shape: JobShape) -> DeviceMapping:
    """Gives consecutive devices to the replicas of a stage, which favours the all-reduce."""
    width = shape.replicas
    return tuple(tuple(devices[s * width : (s + 1) * width]) for s in range(shape.stages))


def replica_by_replica(devices: Sequence[int], shape: JobShape) -> DeviceMapping:
    """Gives consecutive devices to the stages of a pipeline, which favours the transfers."""
    used = devices[: shape.stages * shape.replicas]
    return tuple(tuple(used[stage :: shape.stages]) for stage in range(shape.stages))


def layouts(orders: Iterable[Sequence[int]], shape: JobShape) -> list[DeviceMapping]:
    """Returns the distinct mappings that take the devices of some order in either way."""
    ways = stage_by_stage, replica_by_replica
    return list(dict.fromkeys(way(order, shape) for order in orders for way in ways))
