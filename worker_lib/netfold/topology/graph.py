"""A topology's nodes and links, indexed for look-up."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from netfold.errors import InputError
from netfold.files import suggestion
from netfold.topology.elements import Host, Link, Switch


@dataclass(frozen=True)
class TopologyGraph:
    """The part of a `Topology` that routing is computed from: what is linked to what."""

    hosts: tuple[Host, ...]
    switches: tuple[Switch, ...]
    links: tuple[Link, ...]

    def host(self, name: str) -> Host:
        """Returns the host of this name, or raises `InputError`."""
        if name not in self._hosts:
            raise InputError(f"the topology has no host {name!r}; {suggestion(name, self._hosts)}")
        return self._hosts[name]

    def switch(self, name: str) -> Switch:
        """Returns the switch of this name, or raises `InputError`."""
        if name not in self._switches:
            hint = suggestion(name, self._switches)
            raise InputError(f"the topology has no switch {name!r}; {hint}")
        return self._switches[name]

    def is_switch(self, node: str) -> bool:
        return node in self._switches

    def links_of(self, node: str) -> tuple[Link, ...]:
        """Returns the node's links, in the order of its ports."""
        return self._links[node]

    def hops_from(self, start: str) -> dict[str, int]:
        """Returns the minimum number of links to each node, on paths through switches alone."""
        peers, switches = self._peers, self._switches
        hops, frontier = {start: 0}, [start]
        for node in frontier:
            for peer in peers[node]:
                if peer not in hops:
                    hops[peer] = hops[node] + 1
                    if peer in switches:
                        frontier.append(peer)
        return hops

    @cached_property
    def islands(self) -> tuple[Self, ...]:
        """The parts that no switch joins. A host with a link to several is on the first."""
        found: list[set[str]] = []
        seen: set[str] = set()
        for switch in self._switches:
            if switch not in seen:
                found.append(self.hops_from(switch).keys() - seen)
                seen |= found[-1]
        return tuple(map(self._part, found)) if len(found) > 1 else (self,)

    @property
    def largest_island(self) -> Self:
        return max(self.islands, key=lambda island: sum(len(h.devices) for h in island.hosts))

    def _part(self, nodes: set[str]) -> Self:
        return replace(
            self,
            hosts=tuple(host for host in self.hosts if host.name in nodes),
            switches=tuple(switch for switch in self.switches if switch.name in nodes),
            links=tuple(link for link in self.links if link.a in nodes and link.b in nodes),
        )

    @cached_property
    def _peers(self) -> dict[str, list[str]]:
        return {n: [link.other_end(n) for link in links] for n, links in self._links.items()}

    @cached_property
    def _hosts(self) -> dict[str, Host]:
        return {host.name: host for host in self.hosts}

    @cached_property
    def _switches(self) -> dict[str, Switch]:
        return {switch.name: switch for switch in self.switches}

    @cached_property
    def _links(self) -> dict[str, tuple[Link, ...]]:
        ports: dict[str, dict[int, Link]] = {node: {} for node in (*self._hosts, *self._switches)}
        for link in self.links:
            ports[link.a][link.a_port] = ports[link.b][link.b_port] = link
        return {node: tuple(at[port] for port in sorted(at)) for node, at in ports.items()}
