"""A graph on a set of devices, and the latency of any placement of it.

A device runs one operator at a time, and devices run side by side. A tensor reaches another
device some time after it is made; transfers slow neither each other nor the devices.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netfold.errors import InputError
from netfold.mapper.graph import Graph, Operator
from netfold.mapper.network import DeviceNetwork
from netfold.topology import Device, Topology, topology_from_json

MAX_DEVICES = 128

_A_CPU_AND_TWO_ACCELERATORS = {
    "hosts": {"h1": {"devices": {"cpu": {"kind": "cpu"}, "acc0..acc1": {}}, "bus": "16GB/s"}}
}


Assignment = tuple[list[int], list[int]]
"""A device for each bundle, and the order of the operators."""


@dataclass(frozen=True)
class Solution:
    """An assignment of devices and an order of operators, with their latency."""

    devices: Sequence[int]  # for each bundle
    order: Sequence[int]  # in which the devices take up the operators
    latency_s: float


class PlacementProblem:
    """Holds the times and sizes of a graph on some devices, and simulates any placement.

    The unit of placement is a bundle: an operator with all that must share its device. The
    constructor raises `InputError` for more than `MAX_DEVICES` devices.
    """

    def __init__(self, graph: Graph, topology: Topology | None = None) -> None:
        self.graph = graph
        # Moving an operator's output takes `amounts[operator] * unit_s + delay_s`. An amount is in
        # bytes on a topology, and in seconds on a graph's own devices.
        operators = graph.operators
        if topology is None and graph.own_devices:
            self.devices = list(graph.own_devices)
            self.names = [device.name for device in self.devices]
            self.amounts = [operator.transfer_s for operator in operators]
            self.unit_s, self.delay_s = _through_host_memory(self.devices)
        else:
            topology = topology or topology_from_json(_A_CPU_AND_TWO_ACCELERATORS)
            network = DeviceNetwork(topology.largest_island)
            self.devices, self.names = network.devices, network.names
            self.amounts = [operator.output_bytes for operator in operators]
            self.unit_s, self.delay_s = _through_links(network)
        self.times_s = np.array([[_time_s(op, d) for d in self.devices] for op in operators])
        self.capacity_bytes = np.array([device.capacity_bytes for device in self.devices])

        self.bundles = graph.bound_together()
        self.bundle_of = [0] * len(operators)
        for bundle, members in enumerate(self.bundles):
            for member in members:
                self.bundle_of[member] = bundle
        self.bundle_times_s = np.array([self.times_s[each].sum(axis=0) for each in self.bundles])
        self.bundle_bytes = np.array([_memory_bytes(graph, each) for each in self.bundles])
        self.order = self.by_upward_rank(self.times_s.min(axis=1), np.zeros(len(operators)))
        # The simulation runs on lists, which are quicker than arrays to read one value from.
        self._lists = (self.times_s.tolist(), self.unit_s.tolist(), self.delay_s.tolist())

    def device_names(self, devices: Sequence[int]) -> list[str]:
        """Returns the name of each operator's device, given the device of each bundle."""
        return [self.names[devices[bundle]] for bundle in self.bundle_of]

    def transfer_times_s(self, operator: int) -> np.ndarray:
        """Returns the time to move the operator's output. The axes are [from, to]."""
        return np.asarray(self.amounts[operator] * self.unit_s + self.delay_s)

    def by_upward_rank(self, times_s: np.ndarray, transfer_times_s: np.ndarray) -> list[int]:
        """Sorts the operators by their longest path to the end, which is a topological order."""
        distance_s = times_s.tolist()
        for index, consumers in reversed(list(enumerate(self.graph.consumers))):
            distance_s[index] += max(
                (transfer_times_s[index] + distance_s[c] for c in consumers), default=0
            )
        return sorted(range(len(distance_s)), key=lambda index: -distance_s[index])

    def bundles_in_order(self) -> list[int]:
        """Sorts the bundles by when the longest operator of each one runs."""
        turn, times_s = np.argsort(self.order), self.times_s.min(axis=1)
        turns = [turn[max(each, key=lambda op: (times_s[op], op))] for each in self.bundles]
        return sorted(range(len(turns)), key=turns.__getitem__)

    def allows(self, devices: Sequence[int]) -> bool:
        """Says whether every bundle can run on its device, and no device's memory overflows."""
        used = np.bincount(devices, self.bundle_bytes, len(self.devices))
        times_s = self.bundle_times_s[np.arange(len(devices)), devices]
        return bool((used <= self.capacity_bytes).all() and np.isfinite(times_s).all())

    def finish_times_s(self, devices: Sequence[int], order: Sequence[int]) -> list[float]:
        """Simulates one pass, and returns the time at which each operator finishes."""
        times_s, unit_s, delay_s = self._lists
        amounts, producers = self.amounts, self.graph.producers
        where = [devices[bundle] for bundle in self.bundle_of]
        finish_s, free_s = [0.0] * len(where), [0.0] * len(self.devices)
        for operator in order:
            here, now_s = where[operator], 0.0
            for producer in producers[operator]:
                arrival_s = finish_s[producer]
                if (there := where[producer]) != here:
                    arrival_s += amounts[producer] * unit_s[there][here] + delay_s[there][here]
                if arrival_s > now_s:
                    now_s = arrival_s
            if time_s := times_s[operator][here]:  # what takes no time needs no turn
                now_s = free_s[here] = max(now_s, free_s[here]) + time_s
            finish_s[operator] = now_s
        return finish_s

    def solution(self, devices: Sequence[int], order: Sequence[int] | None = None) -> Solution:
        """Simulates a placement. The latency is infinite if the placement breaks a limit."""
        order = order or self.order
        latency_s = max(self.finish_times_s(devices, order)) if self.allows(devices) else math.inf
        return Solution(devices, order, latency_s)


def _time_s(operator: Operator, device: Device) -> float:
    if (times := operator.times(device.kind)) is None:
        return math.inf
    return (times.backward_s if operator.is_backward else times.forward_s) / device.speed


def _memory_bytes(graph: Graph, members: list[int]) -> float:
    operators = [graph.operators[index] for index in members]
    size_bytes = graph.parameter_bytes(operators) + sum(op.fixed_bytes for op in operators)
    # The sizes in a file with its own devices count the outputs already.
    return size_bytes + (0 if graph.own_devices else sum(op.output_bytes for op in operators))


def _through_host_memory(devices: list[Device]) -> tuple[np.ndarray, np.ndarray]:
    """An output's cost is paid once to leave an accelerator, and once to enter one."""
    pays = np.array([float(device.kind == "accelerator") for device in devices])
    unit_s = (pays[:, None] + pays) * (1 - np.eye(len(devices)))
    return unit_s, np.zeros_like(unit_s)


def _through_links(network: DeviceNetwork) -> tuple[np.ndarray, np.ndarray]:
    if (count := len(network.devices)) > MAX_DEVICES:
        raise InputError(f"placement takes {MAX_DEVICES} devices at most, not {count}")
    routes = [[network.route(a, b) for b in range(count)] for a in range(count)]
    slowest = [
        [max((network.byte_time_s[c] for c in r.channels), default=0.0) for r in row]
        for row in routes
    ]
    return np.array(slowest), np.array([[route.delay_s for route in row] for row in routes])
