"""A graph as the partitioner sees it: units that are never split, in an order that stages keep."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np

from netfold.mapper.graph import Graph

Edge = tuple[int, int]


@dataclass(frozen=True)
class Workload:
    """Units are numbered so that each edge leads to a higher number."""

    unit_of: np.ndarray  # for each operator
    edges: tuple[Edge, ...]  # the first unit's stage may not come after the second's
    tensors: tuple[tuple[int, ...], ...]  # the units that make or read each one
    tensor_costs: np.ndarray

    @cached_property
    def size(self) -> int:
        return int(self.unit_of.max()) + 1

    def by_unit(self, by_operator: np.ndarray) -> np.ndarray:
        return np.bincount(self.unit_of, by_operator, self.size)

    @cached_property
    def order(self) -> "nx.DiGraph[int]":
        return _digraph(range(self.size), self.edges)

    def merged(self, sets: Iterable[Iterable[int]]) -> "Workload":
        """With each set as one unit, which takes in whatever lies between its members."""
        label = list(range(self.size))
        for members in map(list, sets):
            for member in members:
                label[member] = min(members)
        edges = [(label[a], label[b]) for a, b in self.edges]
        knots = nx.condensation(_digraph(sorted(set(label)), edges))
        # The last member places a unit, so that weights stay beside the operator that reads them.
        ordered = nx.lexicographical_topological_sort(
            knots, key=lambda knot: max(knots.nodes[knot]["members"])
        )
        number = {knot: index for index, knot in enumerate(ordered)}
        new = [number[knots.graph["mapping"][old]] for old in label]
        costs: dict[tuple[int, ...], float] = {}
        for units, cost in zip(self.tensors, self.tensor_costs, strict=True):
            if len(pins := tuple(sorted({new[unit] for unit in units}))) > 1:
                costs[pins] = costs.get(pins, 0.0) + cost
        return Workload(
            np.array(new)[self.unit_of],
            tuple(sorted((number[a], number[b]) for a, b in knots.edges)),
            tuple(costs),
            np.array(list(costs.values())),
        )


def workload_of(graph: Graph, output_costs: Sequence[float], with_ties: bool = True) -> Workload:
    """`output_costs` weighs each operator's output, in seconds or in bytes."""
    operators = graph.operators
    edges = [(a, b) for b, producers in enumerate(graph.producers) for a in producers]
    forward = [(a, b) for a, b in edges if not operators[b].is_backward]
    backward = [(a, b) for a, b in edges if operators[a].is_backward and operators[b].is_backward]
    tensors = tuple((producer, *consumers) for producer, consumers in enumerate(graph.consumers))
    # Some files point their backward edges along the forward ones. Read the wrong way round,
    # they tie the whole graph into a few units.
    readings = [[(b, a) for a, b in backward], backward] if backward else [[]]
    workloads = [
        Workload(np.arange(len(operators)), (*forward, *reading), tensors, np.array(output_costs))
        for reading in readings
    ]
    bound = graph.bound_together(with_ties)
    workload = max((each.merged(bound) for each in workloads), key=lambda each: each.size)
    return _without_free_ends(workload, graph)


def _without_free_ends(workload: Workload, graph: Graph) -> Workload:
    """A unit that costs nothing and touches one other is best beside it. Apart, each such unit
    would double the down-sets."""
    costs = [
        (op.accelerator.total_s if op.accelerator else 1)
        + (op.cpu.total_s if op.cpu else 0)
        + (op.parameter_bytes + op.saved_bytes + op.fixed_bytes + len(op.tied))
        for op in graph.operators
    ]
    peers = [set(nx.all_neighbors(workload.order, unit)) for unit in range(workload.size)]
    for units in workload.tensors:
        if len(units) == 2:
            peers[units[0]].add(units[1])
            peers[units[1]].add(units[0])
    sets: nx.utils.UnionFind[int] = nx.utils.UnionFind()
    for unit in np.flatnonzero(workload.by_unit(np.array(costs)) == 0):
        if len(peers[unit]) == 1:
            sets.union(int(unit), *peers[unit])
    return workload.merged(sets.to_sets())


def _digraph(nodes: Iterable[int], edges: Iterable[Edge]) -> "nx.DiGraph[int]":
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((a, b) for a, b in edges if a != b)
    return graph
