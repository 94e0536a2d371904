"""A topology's devices, numbered, and what it costs to move bytes between them."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from netfold import timing
from netfold.topology import Link, Topology, ring_order

UNSHAPED_BPS = 100e9  # taken for a link that states no rate
HOST_ROUND_TRIP_S = 50e-6  # through a host's network stack, on top of the links' delays

Channel = int
"""One direction of a link, or of a device's connection inside its host."""


@dataclass(frozen=True, slots=True)
class Route:
    """The channels that a transfer crosses, and the sum of their propagation delays."""

    channels: tuple[Channel, ...]
    delay_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Exchange:
    """The cost of simultaneous transfers, or of one all-reduce, on an otherwise idle network."""

    duration_s: float = 0.0
    busy_s: dict[Channel, float] = field(default_factory=dict)
    slots: int = 0  # on each switch of its tree
    slots_wanted: int = 0  # past which more would not help


@dataclass(frozen=True, slots=True)
class AggregationTree:
    """The switches that can aggregate for a group of devices, and its streams on each channel."""

    slots: dict[str, int]  # of each switch that aggregates
    streams: Counter[Channel]
    round_trip_s: float


class DeviceNetwork:
    """Gives the time that transfers and all-reduces take between a topology's devices.

    Devices are numbered in the order of the topology's file.
    """

    def __init__(self, topology: Topology, default_slots: int = 0) -> None:
        self.topology = topology
        self.tree = topology.tree
        self.hosts = [host for host in topology.hosts for _ in host.devices]
        self.devices = [device for host in topology.hosts for device in host.devices]
        self.names = [f"{h.name}/{d.name}" for h, d in zip(self.hosts, self.devices, strict=True)]
        ring = ring_order(topology, [host.name for host in self.hosts])
        self._ring_place = {device: place for place, device in enumerate(ring)}
        self.slots = {
            switch.name: default_slots if switch.slots is None else switch.slots
            for switch in topology.switches
            if switch.aggregates
        }
        self.byte_time_s: list[float] = []  # the time to send one byte, for each channel
        self._channels: dict[Hashable, Channel] = {}
        self._links: set[Channel] = set()  # those between hosts, where packets have headers
        self.route = cache(self._route)
        self.host_route = cache(self._host_route)
        self.hops = cache(self._hops)
        self._hops_from = cache(topology.hops_from)

    def in_ring_order(self, devices: Iterable[int]) -> list[int]:
        return sorted(devices, key=self._ring_place.__getitem__)

    def transfer(self, pairs: Iterable[tuple[int, int]], size_bytes: float) -> Exchange:
        """Returns the cost of sending `size_bytes` from the first of each pair to the second."""
        if not size_bytes:
            return Exchange()
        routes = [self.route(source, target) for source, target in pairs]
        busy_s = {
            channel: size_bytes * each_s / (timing.LINK_EFFICIENCY if channel in self._links else 1)
            for channel, each_s in self._byte_times_s(routes).items()
        }
        delay_s = max(route.delay_s for route in routes)
        return Exchange(max(busy_s.values(), default=0.0) + delay_s, busy_s)

    def _byte_times_s(self, routes: Iterable[Route]) -> dict[Channel, float]:
        streams = Counter(channel for route in routes for channel in route.channels)
        return {channel: n * self.byte_time_s[channel] for channel, n in streams.items()}

    def all_reduce(
        self, devices: Sequence[int], size_bytes: float, tree: AggregationTree | None, slots: int
    ) -> Exchange:
        """Returns the cost of an all-reduce among these devices.

        It uses `slots` on each switch of `tree` beside the ring, unless the ring alone is faster.
        """
        members, ring_byte_s = self._ring(devices)
        if not ring_byte_s or not size_bytes:
            return Exchange()
        best = _all_reduce(members, size_bytes, ring_byte_s, {}, HOST_ROUND_TRIP_S, 0)
        if tree:
            tree_byte_s = {link: n * self.byte_time_s[link] for link, n in tree.streams.items()}
            shared = (members, size_bytes, ring_byte_s, tree_byte_s, tree.round_trip_s)
            at_best, helped = _all_reduce(*shared, math.inf), _all_reduce(*shared, slots)
            if helped.duration_s < best.duration_s * (1 - 1e-9):
                best = helped
            elif at_best.duration_s < best.duration_s * (1 - 1e-9):
                best = replace(best, slots_wanted=at_best.slots)
        return self._with_buses(best, devices, size_bytes)

    def half_all_reduce(self, devices: Sequence[int], size_bytes: float) -> Exchange:
        """Returns the cost of a reduce-scatter or an all-gather, each of which is one lap."""
        members, ring_byte_s = self._ring(devices)
        if not ring_byte_s or not size_bytes:
            return Exchange()
        lap = _all_reduce(members, size_bytes / 2, ring_byte_s, {}, HOST_ROUND_TRIP_S, 0)
        return self._with_buses(lap, devices, size_bytes)

    def _ring(self, devices: Sequence[int]) -> tuple[int, dict[Channel, float]]:
        """Returns a ring's members and its channels. A host sums its own devices first."""
        ring = self.in_ring_order(devices)
        if len(hosts := list(dict.fromkeys(self.hosts[device].name for device in ring))) > 1:
            steps = map(self.host_route, hosts, [*hosts[1:], hosts[0]])
            return len(hosts), self._byte_times_s(steps)
        return len(ring), self._byte_times_s(map(self.route, ring, [*ring[1:], ring[0]]))

    def _with_buses(self, between: Exchange, devices: Sequence[int], size_bytes: float) -> Exchange:
        """Between hosts, each device's tensor also goes to its host and back, piece by piece."""
        if len({self.hosts[device].name for device in devices}) == 1:
            return between
        busy_s = {
            self._channel((device, way), bus_bps): 8 * size_bytes / bus_bps
            for device in devices
            if (bus_bps := self.hosts[device].bus_bps)
            for way in ("in", "out")
        }
        duration_s = max([between.duration_s, *busy_s.values()])
        return replace(between, duration_s=duration_s, busy_s=between.busy_s | busy_s)

    def aggregation_tree(self, devices: Sequence[int]) -> AggregationTree | None:
        """Returns the tree up to where the hosts' paths meet, or None if no switch can help."""
        sending = Counter({self.hosts[device].name for device in devices})
        if len(sending) < 3 or not self.slots:
            return None
        streams: Counter[Channel] = Counter()
        slots, delay_s = {}, defaultdict[str, float](float)
        while len(sending) > 1:
            depth = max(self.tree.depth[node] for node in sending)
            for node in sorted(node for node in sending if self.tree.depth[node] == depth):
                parent = self.tree.parent(node) or node
                [link] = self.tree.path_links(node, parent)
                count = sending.pop(node)
                if node in self.slots:
                    slots[node], count = self.slots[node], 1
                streams.update({self._along(link, node): count, self._along(link, parent): count})
                sending[parent] += count
                delay_s[parent] = max(delay_s[parent], delay_s[node] + link.delay_s)
        [root] = sending
        if root not in self.slots:
            return None
        slots[root] = self.slots[root]
        return AggregationTree(slots, streams, HOST_ROUND_TRIP_S + 2 * delay_s[root])

    def _route(self, source: int, target: int) -> Route:
        if source == target:
            return Route(())
        host, other = self.hosts[source], self.hosts[target]
        names = {self.devices[source].name, self.devices[target].name}
        for link in host.device_links if host is other else ():
            if {link.a, link.b} == names:
                return Route((self._channel((source, target), link.rate_bps),))
        between = self.host_route(host.name, other.name)
        leaving = [self._channel((source, "out"), host.bus_bps)] if host.bus_bps else []
        entering = [self._channel((target, "in"), other.bus_bps)] if other.bus_bps else []
        return Route((*leaving, *between.channels, *entering), between.delay_s)

    def _host_route(self, node: str, target: str) -> Route:
        channels, delay_s = [], 0.0
        for link in self._links_between(node, target):
            channels.append(self._along(link, node))
            delay_s += link.delay_s
            node = link.other_end(node)
        return Route(tuple(channels), delay_s)

    def _links_between(self, node: str, target: str) -> list[Link]:
        if self.topology.routing == "tree":
            return self.tree.path_links(node, target)
        # Take the lowest port that leads nearer. In a mesh or a torus, that is dimension order.
        hops, links = self._hops_from(target), []
        while node != target:
            for link in self.topology.links_of(node):
                peer = link.other_end(node)
                if hops[peer] < hops[node] and (peer == target or self.topology.is_switch(peer)):
                    break
            links.append(link)
            node = peer
        return links

    def _hops(self, device: int) -> np.ndarray:
        hops = self._hops_from(self.hosts[device].name)
        return np.array([hops[host.name] for host in self.hosts])

    def _along(self, link: Link, sender: str) -> Channel:
        channel = self._channel((sender, link.port_of(sender)), link.rate_bps or UNSHAPED_BPS)
        self._links.add(channel)
        return channel

    def _channel(self, key: Hashable, rate_bps: float) -> Channel:
        if key not in self._channels:
            self._channels[key] = len(self.byte_time_s)
            self.byte_time_s.append(8 / rate_bps)
        return self._channels[key]


def _all_reduce(
    ranks: int,
    size_bytes: float,
    ring_byte_s: dict[Channel, float],
    tree_byte_s: dict[Channel, float],
    round_trip_s: float,
    slots: float,
) -> Exchange:
    slowest_bps = 8 / max(*ring_byte_s.values(), *tree_byte_s.values(), 0.0)
    profile = timing.Profile(ranks, size_bytes, 0.0, slowest_bps, round_trip_s)
    wanted = timing.full_rate_slots(profile) if tree_byte_s else 0
    duration_s = timing.allreduce_time_s(profile, slots)
    switch_bps, ring_bps = timing.path_rates_bps(profile, slots)
    busy_s: dict[Channel, float] = defaultdict(float)
    for byte_time_s, sent_bps in (
        (tree_byte_s, switch_bps),
        (ring_byte_s, ring_bps / timing.ring_efficiency(ranks)),
    ):
        for channel, each_s in byte_time_s.items():
            busy_s[channel] += each_s * sent_bps / 8 * duration_s / timing.LINK_EFFICIENCY
    return Exchange(duration_s, dict(busy_s), int(min(slots, wanted)), wanted)
