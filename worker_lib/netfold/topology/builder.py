"""Builds and validates a topology, for the readers of every format."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

from netfold.errors import InputError
from netfold.files import suggestion
from netfold.topology.elements import Host, Link, Switch
from netfold.topology.model import Routing, Topology

MAX_HOSTS = 4096
MAX_SWITCHES = 2048
MAX_LINKS = 32768
MAX_DEVICES = 256  # in one host

MakeError = Callable[[str], InputError]
"""A function that turns a cause into an error which names the place in the file."""

_NAME = re.compile(r"\w[\w.-]{0,63}")


class LinkEnd(NamedTuple):
    """One end of a link that is being added."""

    node: str
    port: int | None = None  # None takes the lowest free one


class _PendingLink(NamedTuple):
    a: LinkEnd
    b: LinkEnd
    rate_bps: float | None
    delay_s: float
    loss: float


def line_errors(source: str, line: int) -> MakeError:
    return lambda cause: InputError(f"{source}:{line}: {cause}")


def check_name(name: str, make_error: MakeError) -> None:
    if ".." in name:
        raise make_error(
            f"{name[:80]!r} is not a range; only its last number may change, as in h1..h4"
        )
    if not _NAME.fullmatch(name):
        raise make_error(
            f"{name[:80]!r} is not a name; use up to 64 letters, digits, '_', '.' and '-'"
        )


class TopologyBuilder:
    """Collects nodes and then links, and builds a valid topology from them.

    Each method takes `make_error`, and raises the error that it makes if the input is invalid.
    """

    def __init__(self) -> None:
        self._hosts: dict[str, Host] = {}
        self._switches: dict[str, Switch] = {}
        self._node_errors: dict[str, MakeError] = {}
        self._links: list[_PendingLink] = []
        self._taken: dict[LinkEnd, str] = {}

    def __contains__(self, node: str) -> bool:
        return node in self._node_errors

    def add_node(self, node: Host | Switch, make_error: MakeError) -> None:
        check_name(node.name, make_error)
        if node.name in self:
            raise make_error(f"the name {node.name!r} is used twice")
        self._node_errors[node.name] = make_error
        if isinstance(node, Host):
            self._hosts[node.name] = node
        else:
            self._switches[node.name] = node
        if len(self._hosts) > MAX_HOSTS or len(self._switches) > MAX_SWITCHES:
            raise make_error(f"more than the limit of {MAX_HOSTS} hosts or {MAX_SWITCHES} switches")

    def add_link(
        self,
        a: LinkEnd,
        b: LinkEnd,
        make_error: MakeError,
        rate_bps: float | None = None,
        delay_s: float = 0.0,
        loss: float = 0.0,
    ) -> None:
        for end, other in ((a, b), (b, a)):
            if end.node not in self:
                raise make_error(
                    f"unknown node {end.node!r}; {suggestion(end.node, self._node_errors)}"
                )
            if end in self._taken:
                raise make_error(
                    f"port {end.port} of {end.node} already leads to {self._taken[end]}"
                )
            if end.port is not None:
                self._taken[end] = other.node
        if a.node == b.node:
            raise make_error(f"joins {a.node} to itself")
        if a.node in self._hosts and b.node in self._hosts:
            raise make_error(f"joins two hosts, {a.node} and {b.node}; put a switch between them")
        if len(self._links) == MAX_LINKS:
            raise make_error(f"more than the limit of {MAX_LINKS} links")
        if b.node in self._hosts:
            a, b = b, a
        self._links.append(_PendingLink(a, b, rate_bps, delay_s, loss))

    def build(
        self, make_error: MakeError, routing: Routing = "tree", islands: bool = False
    ) -> Topology:
        """Assigns the ports that were left open, and checks that all nodes are connected.

        With `islands`, it is enough that each host has a switch.
        """
        if not self._hosts:
            raise make_error("the topology has no hosts")
        counters = {host: itertools.count(0) for host in self._hosts}
        counters |= {switch: itertools.count(1) for switch in self._switches}

        def port(end: LinkEnd) -> int:
            if end.port is not None:
                return end.port
            return next(n for n in counters[end.node] if LinkEnd(end.node, n) not in self._taken)

        links = [Link(c.a.node, port(c.a), c.b.node, port(c.b), *c[2:]) for c in self._links]
        hosts, switches = tuple(self._hosts.values()), tuple(self._switches.values())
        topology = Topology(hosts, switches, tuple(links), routing)
        self._check_connected(topology, islands)
        return topology

    def _check_connected(self, topology: Topology, islands: bool) -> None:
        first = topology.hosts[0].name
        start = next((link.b for link in topology.links_of(first)), first)
        reached = topology.hops_from(start)
        for node, make_error in self._node_errors.items():
            if node not in reached and not (islands and topology.links_of(node)):
                raise make_error(f"no path through switches joins {first} and {node}; add a link")
