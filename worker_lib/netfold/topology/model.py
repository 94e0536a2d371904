"""The one model of a cluster, for the lab, the controller, the ring and the mapper."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from netfold.topology.elements import Link
from netfold.topology.graph import TopologyGraph
from netfold.topology.spanning_tree import SpanningTree

Routing = Literal["tree", "shortest"]


@dataclass(frozen=True)
class Topology(TopologyGraph):
    """A cluster's hosts, switches and links, and the way that traffic is routed over them.

    In a topology from `load_topology`, names and ports are unique and all nodes are connected,
    unless its file allows islands. The constructor itself checks nothing.
    """

    routing: Routing = "tree"  # what the mapper assumes; the lab always uses the spanning tree

    @cached_property
    def tree(self) -> SpanningTree:
        return SpanningTree(self)

    @cached_property
    def idle_links(self) -> set[Link]:
        """The links that carry no traffic, because the spanning tree leaves them out."""
        return set(self.links) - set(self.tree.links) if self.routing == "tree" else set()
