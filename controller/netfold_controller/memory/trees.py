"""Chooses the switches that sum a group, and the order of its ring."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from netfold.collective.control.messages import RankAddress, Registration
from netfold.collective.protocol.ring_order import order_by_host
from netfold.topology import Link, SpanningTree, ring_order
from netfold_controller.network import Network
from netfold_controller.switches.targets import Limits


@dataclass(frozen=True)
class Tree:
    """A group's place in the network. With no switches, `refusal` says why."""

    children: dict[str, list[int | str]]  # of each switch, root first: hosts, and switches
    hosts: Sequence[str]  # of each rank
    ring_order: list[int]
    link_bps: float
    switch_limit_bps: float = math.inf
    span: int = 1  # slots that a block takes
    refusal: str = ""
    shares_in_time: bool = False  # whether its switches can
    crosses_links: bool = False  # or else its members are all on one machine
    delay_s: float = 0  # of the links from the furthest host to the root
    links: frozenset[tuple[str, str]] = frozenset()  # that its hosts and switches use


def choose_tree(group: Registration, network: Network, limits: Limits) -> Tree:
    hosts = [network.host_at.get(rank.host) or _by_name(rank, network) for rank in group.members]
    shape, routes = network.shape, network.routes
    order, link_bps = order_by_host([rank.host for rank in group.members]), network.link_bps
    children: dict[str, list[int | str]] = {}
    links: set[Link] = set()
    if not (shape and routes):
        children = {name: [*range(len(hosts))] for name in list(network.switches)[:1]}
    elif "" in hosts:
        unknown = group.members[hosts.index("")]
        refusal = f"the topology has no host {unknown.node!r} at {unknown.host}"
        return Tree({}, hosts, order, link_bps, refusal=refusal)
    elif not routes.joins(hosts):
        return Tree({}, hosts, order, link_bps, refusal="its hosts are on different islands")
    else:
        order = ring_order(shape, hosts)
        children = _aggregate_along(routes, hosts, set(network.switches))
        ends = {*hosts, *children}
        links = {link for end in ends for link in routes.path_links(hosts[0], end)}
        link_bps = min((link.rate_bps or link_bps for link in links), default=link_bps)

    link_ends = frozenset((link.a, link.b) for link in links)
    if refusal := _refusal(group, children, network, limits):
        return Tree({}, hosts, order, link_bps, refusal=refusal, links=link_ends)
    switch_limit_bps = math.inf
    for name, below in children.items():
        each_bps = (network.switches[name].limit_bps or math.inf) / len(below)
        if network.switches[name].bridges:  # the ring goes through the same slow program
            link_bps = min(link_bps, each_bps)
        nodes = [child if isinstance(child, str) else hosts[child] for child in below]
        ports = [network.port_towards(name, node) for node in nodes]
        switch_limit_bps = min(switch_limit_bps, each_bps, limits.recirculation_limit_bps(ports))
    span = -(-group.block_bytes // limits.slot_bytes)
    return Tree(
        children,
        hosts,
        order,
        link_bps,
        switch_limit_bps,
        span,
        shares_in_time=bool(limits.sharing),
        crosses_links=len({m.host for m in group.members if not m.host.is_loopback}) > 1,
        delay_s=_delay_s(routes, hosts, next(iter(children))) if shape and routes else 0,
        links=link_ends,
    )


def _delay_s(routes: SpanningTree, hosts: Sequence[str], root: str) -> float:
    return max(sum(link.delay_s for link in routes.path_links(h, root)) for h in set(hosts))


def _refusal(
    group: Registration, children: dict[str, list[int | str]], network: Network, limits: Limits
) -> str:
    """Says why these switches could never hold the group, however many slots were free."""
    if not children:
        return "no switch on this group's paths can aggregate"
    if (widest := max(map(len, children.values()))) > limits.max_ranks:
        return f"a switch sums at most {limits.max_ranks} members, not {widest}"
    if group.block_bytes > (max_bytes := limits.max_block_bytes):
        return (
            f"the switch sums blocks of at most {max_bytes} bytes, not {group.block_bytes};"
            f" set NETFOLD_BLOCK_BYTES={max_bytes}"
        )
    slots, smallest = min((network.switches[name].slots, name) for name in children)
    if group.needs.min_slots > slots:
        return f"switch {smallest} has {slots} slots, and it asks for {group.needs.min_slots}"
    return ""


def _by_name(rank: RankAddress, network: Network) -> str:
    names = (rank.node, rank.node.split(".")[0])
    return next((name for name in names if name in network.host_names), "")


def _aggregate_along(
    routes: SpanningTree, hosts: Sequence[str], aggregating: set[str]
) -> dict[str, list[int | str]]:
    """A switch sums wherever two or more of the group's flows meet on their way to the root."""

    def summed_at(root: str) -> dict[str, list[int | str]]:
        arriving: defaultdict[str, list[int | str]] = defaultdict(list)
        onward: dict[str, tuple[int, str]] = {}  # each node's distance, and its next hop
        for rank, host in enumerate(hosts):
            arriving[host].append(rank)
            path = routes.path(root, host)
            onward |= {node: (hops, path[hops - 1]) for hops, node in enumerate(path) if hops}
        children = {}
        for node in sorted(onward, key=onward.__getitem__, reverse=True):
            flows = arriving[node]
            if node in aggregating and len(flows) > 1:
                children[node], flows = flows, [node]
            arriving[onward[node][1]] += flows
        return {root: arriving[root], **children}

    # The lowest switch above all the hosts, or else the nearest to it that can aggregate.
    on_paths = {node for host in hosts for node in routes.path(hosts[0], host)}
    top = min(on_paths, key=lambda node: routes.depth[node])
    candidates = sorted(
        (name for name in aggregating if routes.joins([top, name])),
        key=lambda name: (name not in on_paths, len(routes.path(top, name)), name),
    )
    return summed_at(candidates[0]) if candidates else {}
