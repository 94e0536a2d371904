"""Loop-free forwarding: all traffic follows one tree, the same wherever it is computed."""

import itertools
import math
from collections.abc import Iterable
from functools import cached_property

from netfold.errors import InputError
from netfold.topology.elements import Link
from netfold.topology.graph import TopologyGraph


class SpanningTree:
    """The links that carry a topology's traffic, as a tree.

    The root is the switch nearest to all hosts, and each node is at its minimum depth. Of the links
    that lead one level up, a node takes the fastest, and then the lowest port. Hosts do not
    forward, so they are leaves. `Topology.tree` builds the tree once.

    Each island has a tree of its own. `roots` lists their roots, and `root` is the first.
    """

    def __init__(self, topology: TopologyGraph) -> None:
        self._topology = topology
        self.roots = [_centre(island) for island in topology.islands]
        self.root = self.roots[0]
        self.depth: dict[str, int] = {}
        self._roots: dict[str, str] = {}
        self._uplinks: dict[str, Link] = {}
        for island, root in zip(topology.islands, self.roots, strict=True):
            self._grow(island, root)
        used = set(self._uplinks.values())
        self.links = tuple(link for link in topology.links if link in used)

    def _grow(self, island: TopologyGraph, root: str) -> None:
        self.depth |= (depths := island.hops_from(root))
        self._roots |= dict.fromkeys(depths, root)
        for node, depth in depths.items():
            upwards = [
                link
                for link in island.links_of(node)
                if depths[peer := link.other_end(node)] < depth and island.is_switch(peer)
            ]
            if upwards:
                self._uplinks[node] = max(upwards, key=lambda link: link.rate_bps or math.inf)

    def root_of(self, node: str) -> str:
        return self._roots[node]

    def joins(self, nodes: Iterable[str]) -> bool:
        """Says whether these nodes are all in the topology, and on one island."""
        roots = set(map(self._roots.get, nodes))
        return len(roots) <= 1 and None not in roots

    def parent(self, node: str) -> str | None:
        return self._uplinks[node].other_end(node) if self.depth[node] else None

    def children(self, node: str) -> list[str]:
        """Returns the nodes one level down, in the order of this node's ports."""
        peers = ((link.other_end(node), link) for link in self._topology.links_of(node))
        return [peer for peer, link in peers if self._uplinks.get(peer) is link]

    def depth_first(self) -> list[str]:
        order, stack = [], self.roots[::-1]
        while stack:
            order.append(node := stack.pop())
            stack += reversed(self.children(node))
        return order

    @cached_property
    def place(self) -> dict[str, int]:
        """Maps each node to its position in the depth-first order."""
        return {node: index for index, node in enumerate(self.depth_first())}

    def path(self, source: str, target: str) -> list[str]:
        """Returns the nodes from `source` to `target`, including both.

        Raises `InputError` if they are on different islands.
        """
        if self._roots[source] != self._roots[target]:
            raise InputError(f"{source} and {target} are on islands that no switch joins")
        up, down = [source], [target]
        while up[-1] != down[-1]:
            deeper = up if self.depth[up[-1]] >= self.depth[down[-1]] else down
            deeper.append(self._uplinks[deeper[-1]].other_end(deeper[-1]))
        return up + down[-2::-1]

    def path_links(self, source: str, target: str) -> list[Link]:
        hops = itertools.pairwise(self.path(source, target))
        return [self._uplinks[max(hop, key=self.depth.__getitem__)] for hop in hops]

    def port_towards(self, node: str, target: str) -> int:
        """Returns the port by which `node` sends to another host or switch."""
        return self.path_links(node, target)[0].port_of(node)


def _centre(topology: TopologyGraph) -> str:
    def remoteness(switch: str) -> tuple[int, int]:
        hops = topology.hops_from(switch)
        to_hosts = [hops[host.name] for host in topology.hosts]
        return max(to_hosts, default=0), sum(to_hosts)

    switches = [switch.name for switch in topology.switches]
    return min(switches, key=remoteness) if switches else topology.hosts[0].name
