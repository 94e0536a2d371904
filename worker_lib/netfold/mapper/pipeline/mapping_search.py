"""Searches depth first for a mapping whose load is under a target."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netfold import timing
from netfold.mapper.network import UNSHAPED_BPS, DeviceNetwork
from netfold.mapper.pipeline.mapping_cost import DeviceMapping, MappingCostModel, stage_by_stage


class _PartialLoad(NamedTuple):
    """Lower bounds on the parts of a stage's load, from the replicas that have devices."""

    compute_s: float
    entering_s: float
    allreduce_s: float


class MappingSearch:
    """Assigns devices stage by stage and replica by replica, by branch and bound."""

    def __init__(self, model: MappingCostModel) -> None:
        self._model, self._network, self._shape = model, model.network, model.shape
        network, stages = model.network, model.staged.stages
        self._compute_s = np.array(
            [
                [
                    times.total_s if (times := model.times_on(stage, device)) else math.inf
                    for device in range(len(network.devices))
                ]
                for stage in range(len(stages))
            ]
        )
        self._symmetry_keys = _symmetry_keys(network)
        self._boundary_bytes = [max(s.forward_bytes, s.backward_bytes) for s in stages]
        between_s, inside_s = _min_byte_times_s(network)
        min_byte_time_s = min(between_s, inside_s)
        widest = max(len(host.devices) for host in network.hosts)
        fits_a_host = self._shape.replicas <= widest
        # A ring has a member for each host, unless all of it is on one.
        self._min_members = min(self._shape.replicas, max(2, -(-self._shape.replicas // widest)))
        self._leaving_s = [size and size * min_byte_time_s for size in self._boundary_bytes]
        self._initial_loads = [
            _PartialLoad(
                float(np.sort(self._compute_s[stage])[self._shape.replicas - 1]),
                self._leaving_s[stage - 1] if stage else 0.0,
                self._min_allreduce_s(stage, min_byte_time_s if fits_a_host else between_s),
            )
            for stage in range(len(stages))
        ]
        self.load_bound_s = max(
            sum(load) + leaving_s
            for load, leaving_s in zip(self._initial_loads, self._leaving_s, strict=True)
        )
        self.min_pruned_s = math.inf

    def under(self, target_s: float, deadline: float) -> DeviceMapping | None:
        """Returns a mapping whose maximum load is at most `target_s`, or None if there is none.

        After None, `min_pruned_s` is a lower bound on every mapping. Raises `TimeoutError` once
        `time.monotonic()` passes `deadline`.
        """
        self.min_pruned_s = math.inf
        self._target_s, self._deadline = target_s, deadline
        self._order: list[int] = []
        self._partial_loads: list[_PartialLoad] = []
        self._busy_s: dict[Hashable, float] = defaultdict(float)
        stack = [self._assign_next()]
        while stack:
            if not next(stack[-1], False):
                stack.pop()
            elif len(self._order) < self._shape.stages * self._shape.replicas:
                stack.append(self._assign_next())
            else:
                found = stage_by_stage(self._order, self._shape)
                if self._is_within_target(self._model.score(found)[0]):
                    return found
        return None

    def _is_within_target(self, bound_s: float) -> bool:
        if bound_s > self._target_s:
            self.min_pruned_s = min(self.min_pruned_s, bound_s)
        return bound_s <= self._target_s

    def _assign_next(self) -> Iterator[bool]:
        """Assigns the next replica to each promising device in turn, and yields after each."""
        stage, replica = divmod(len(self._order), self._shape.replicas)
        before = self._partial_loads[-1] if replica else self._initial_loads[stage]
        for device in self._candidates(stage, replica):
            if time.monotonic() > self._deadline:
                raise TimeoutError
            self._order.append(device)
            undo: list[tuple[Hashable, float]] = []
            entering_s, busiest_s = self._connect(stage, device, undo) if stage else (0.0, 0.0)
            now = _PartialLoad(
                max(before.compute_s, self._compute_s[stage, device]),
                max(before.entering_s, entering_s),
                max(before.allreduce_s, self._allreduce_s(stage, self._order[-1 - replica :])),
            )
            previous_s = sum(self._partial_loads[-1 - replica]) + now.entering_s if stage else 0.0
            if self._is_within_target(
                max(sum(now) + self._leaving_s[stage], previous_s, busiest_s)
            ):
                self._partial_loads.append(now)
                yield True
                self._partial_loads.pop()
            self._busy_s.update(reversed(undo))
            self._order.pop()

    def _candidates(self, stage: int, replica: int) -> Iterator[int]:
        """Yields the free devices, nearest first, and only one of any that are interchangeable."""
        network, order = self._network, self._order
        distance = np.zeros(len(network.devices))
        if stage:
            distance += network.hops(order[-self._shape.replicas]) * self._boundary_bytes[stage - 1]
        if replica:
            summed_bytes = self._model.staged.sums[stage].size_bytes / self._shape.micro_batches
            distance += network.hops(order[-1]) * summed_bytes
        used, used_hosts = set(order), {network.hosts[device].name for device in order}
        seen = set()
        for device in np.lexsort((self._compute_s[stage], distance)).tolist():
            if device in used:
                continue
            in_host, in_rack = self._symmetry_keys[device]
            symmetry_key = in_host if network.hosts[device].name in used_hosts else in_rack
            if symmetry_key in seen:
                continue
            seen.add(symmetry_key)
            if replica and network.devices[device].kind != network.devices[order[-1]].kind:
                continue
            # The order of the pipelines does not matter, so take the first stage in one order.
            if stage or not replica or device > order[-1]:
                yield device

    def _connect(
        self, stage: int, device: int, undo: list[tuple[Hashable, float]]
    ) -> tuple[float, float]:
        """Adds a replica's transfers, and returns the times of their boundary and busiest link."""
        feeder, sender = (
            self._order[-1 - self._shape.replicas],
            self._model.staged.stages[stage - 1],
        )
        ways = [((feeder, device), sender.forward_bytes), ((device, feeder), sender.backward_bytes)]
        boundary_s = busiest_s = 0.0
        for way, (pair, size_bytes) in enumerate(ways):
            if not size_bytes:
                continue
            route = self._network.route(*pair)
            for channel in route.channels:
                for key in (channel, (channel, stage, way)):
                    undo.append((key, self._busy_s[key]))
                    self._busy_s[key] += size_bytes * self._network.byte_time_s[channel]
                boundary_s = max(boundary_s, self._busy_s[channel, stage, way] + route.delay_s)
                busiest_s = max(busiest_s, self._busy_s[channel])
        return boundary_s, busiest_s

    def _allreduce_s(self, stage: int, devices: list[int]) -> float:
        network = self._network
        if len(devices) == self._shape.replicas:
            tree = network.aggregation_tree(devices)
            slots = min(tree.slots.values()) if tree else 0
            size_bytes = self._model.staged.sums[stage].size_bytes
            exchange = network.all_reduce(devices, size_bytes, tree, slots)
            return exchange.duration_s / self._shape.micro_batches
        if network.topology.routing != "tree":
            return 0.0
        # On a tree, the ring must cross every link between any two of its members.
        route = network.host_route(network.hosts[devices[0]].name, network.hosts[devices[-1]].name)
        slowest_s = max((network.byte_time_s[channel] for channel in route.channels), default=0.0)
        return self._min_allreduce_s(stage, slowest_s)

    def _min_allreduce_s(self, stage: int, byte_time_s: float) -> float:
        if not 0 < byte_time_s < math.inf:
            return 0.0
        size_bytes = self._model.staged.sums[stage].size_bytes / self._shape.micro_batches
        profile = timing.Profile(self._min_members, size_bytes, 0.0, 8 / byte_time_s, 1.0)
        return timing.allreduce_time_s(
            profile, math.inf if any(self._network.slots.values()) else 0
        )


def _min_byte_times_s(network: DeviceNetwork) -> tuple[float, float]:
    """Returns the minimum time to send a byte between two hosts, and within one."""
    topology = network.topology
    uplinks = [link for host in topology.hosts for link in topology.links_of(host.name)]
    between = [link.rate_bps or UNSHAPED_BPS for link in uplinks]
    inside = [link.rate_bps for host in topology.hosts for link in host.device_links]
    for host in topology.hosts:
        if len(host.device_links) < math.comb(len(host.devices), 2):
            inside.append(host.bus_bps or math.inf)
    return 8 / max(between) if between else math.inf, 8 / max(inside) if inside else math.inf


def _symmetry_keys(network: DeviceNetwork) -> list[tuple[Hashable, Hashable]]:
    """Returns two keys for each device, which show the devices that are interchangeable.

    Free devices are interchangeable if they have the same first key, or if they have the same
    second key and nothing in either's host is in use.
    """
    keys: list[tuple[Hashable, Hashable]] = []
    for host in network.topology.hosts:
        rack: Hashable = host.name
        if network.topology.routing == "tree" and (switch := network.tree.parent(host.name)):
            [link] = network.tree.path_links(host.name, switch)
            rack = (switch, link.rate_bps, link.delay_s, replace(host, name=""))
        for device in host.devices:
            kind = device if host.device_links else replace(device, name="")
            keys.append(((host.name, kind), (rack, kind)))
    numbers: dict[Hashable, int] = {}  # which are quicker to compare
    return [
        (numbers.setdefault(a, len(numbers)), numbers.setdefault(b, len(numbers))) for a, b in keys
    ]
