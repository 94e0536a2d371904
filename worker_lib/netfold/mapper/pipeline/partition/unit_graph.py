"""A graph as the partitioner sees it: units that are never split, in an order that stages keep."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np

from netfold.mapper.graph import Graph

Edge = tuple[int, int]


@dataclass(frozen=True)
class UnitGraph:
    """A graph whose nodes are units: sets of operators that always share a stage.

    Units are numbered so that each edge leads to a higher number.
    """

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

    def merged(self, sets: Iterable[Iterable[int]]) -> "UnitGraph":
        """Returns the graph with each set as one unit, along with all between its members."""
        joined = nx.utils.UnionFind(range(self.size))
        for members in sets:
            joined.union(*members)
        label = list(range(self.size))
        for together in joined.to_sets():
            lowest = int(min(together))
            for member in together:
                label[member] = lowest
        edges = [(label[a], label[b]) for a, b in self.edges]
        components = nx.condensation(_digraph(sorted(set(label)), edges))
        # The last member places a unit, so that weights stay beside the operator that reads them.
        ordered = nx.lexicographical_topological_sort(
            components, key=lambda component: max(components.nodes[component]["members"])
        )
        number = {component: index for index, component in enumerate(ordered)}
        new = [number[components.graph["mapping"][old]] for old in label]
        costs: dict[tuple[int, ...], float] = {}
        for units, cost in zip(self.tensors, self.tensor_costs, strict=True):
            if len(pins := tuple(sorted({new[unit] for unit in units}))) > 1:
                costs[pins] = costs.get(pins, 0.0) + cost
        return UnitGraph(
            np.array(new)[self.unit_of],
            tuple(sorted((number[a], number[b]) for a, b in components.edges)),
            tuple(costs),
            np.array(list(costs.values())),
        )


def build_unit_graph(
    graph: Graph, output_costs: Sequence[float], with_ties: bool = True
) -> UnitGraph:
    """Groups the graph's operators into units.

    `output_costs` weighs each operator's output, in seconds or in bytes.
    """
    operators = graph.operators
    edges = [(a, b) for b, producers in enumerate(graph.producers) for a in producers]
    forward = [(a, b) for a, b in edges if not operators[b].is_backward]
    backward = [(a, b) for a, b in edges if operators[a].is_backward and operators[b].is_backward]
    tensors = tuple((producer, *consumers) for producer, consumers in enumerate(graph.consumers))
    # Some files point their backward edges along the forward ones. Read the wrong way round,
    # they tie the whole graph into a few units.
    readings = [[(b, a) for a, b in backward], backward] if backward else [[]]
    unit_graphs = [
        UnitGraph(np.arange(len(operators)), (*forward, *reading), tensors, np.array(output_costs))
        for reading in readings
    ]
    bound = graph.bound_together(with_ties)
    unit_graph = max((each.merged(bound) for each in unit_graphs), key=lambda each: each.size)
    return _merge_free_leaves(unit_graph, graph)


def _merge_free_leaves(unit_graph: UnitGraph, graph: Graph) -> UnitGraph:
    """Merges each unit that costs nothing and has one neighbour into that neighbour.

    No partition gains by separating them, and each such unit would double the down-sets.
    """
    costs = [
        (op.accelerator.total_s if op.accelerator else 1)
        + (op.cpu.total_s if op.cpu else 0)
        + (op.parameter_bytes + op.saved_bytes + op.fixed_bytes + len(op.tied))
        for op in graph.operators
    ]
    peers = [set(nx.all_neighbors(unit_graph.order, unit)) for unit in range(unit_graph.size)]
    for units in unit_graph.tensors:
        if len(units) == 2:
            peers[units[0]].add(units[1])
            peers[units[1]].add(units[0])
    sets: nx.utils.UnionFind[int] = nx.utils.UnionFind()
    for unit in np.flatnonzero(unit_graph.by_unit(np.array(costs)) == 0):
        if len(peers[unit]) == 1:
            sets.union(int(unit), *peers[unit])
    return unit_graph.merged(sets.to_sets())


def _digraph(nodes: Iterable[int], edges: Iterable[Edge]) -> "nx.DiGraph[int]":
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((a, b) for a, b in edges if a != b)
    return graph
