"""A topology in network namespaces, one for each host and each switch.

Nothing is added to this machine's own network. The controller reaches the switches, and the
hosts reach the controller, through Unix sockets. So any number of these can run at once.

An embedded switch is a kernel bridge with the switch's UDP socket on it. BMv2, and an embedded
switch that stands for a chip, take the interfaces themselves, and their P4 programs bridge.
"""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from ipaddress import IPv4Address
from pathlib import Path

from netfold.errors import InputError
from netfold.topology import Link, SpanningTree, Topology, topology_to_json
from netfold_controller.network import Endpoint, HostConfig, Network, SwitchConfig
from netfold_controller.supervisor.fabric import Fabric, SwitchOptions, embedded_switch_command
from netfold_lab.fabrics import links
from netfold_lab.fabrics.delay_line import delay_lines, missing_for_delay
from netfold_lab.fabrics.links import interface_name
from netfold_lab.fabrics.namespace import Namespace, missing_programs, new_namespace, require

_FIRST_HOST, _LAST_SWITCH = IPv4Address("10.0.0.1"), IPv4Address("10.255.255.254")
_BMV2_BPS = 250e6  # BMv2 takes in this much payload from all ranks together, on one core.


def missing_for_emulation(topology: Topology, options: SwitchOptions) -> list[str]:
    """Returns what this machine needs to emulate the topology, each with its remedy."""
    lossy = any(link.loss for link in topology.links)
    programs = ["ip", "tc", "nsenter", "unshare"]
    if lossy:
        programs.append("nft")
    if lossy or options.takes_interfaces:
        programs.append("ethtool")
    if options.kind == "bmv2":
        programs.append("simple_switch_grpc")
    is_delayed = any(link.delay_s for link in topology.links)
    return missing_programs(*programs) + (missing_for_delay() if is_delayed else [])


def _mac(endpoint: Endpoint) -> str:
    return endpoint.mac_number.to_bytes(6).hex(":")


class EmulatedFabric(Fabric):
    """Addresses, bridges and shapes namespaces that veth pairs or delay lines already join.

    `interfaces` and `endpoints` describe a network that a user has named, addressed and shaped.
    Raises InputError if the topology has no switch, and NetfoldError if a command fails.
    """

    def __init__(
        self,
        topology: Topology,
        options: SwitchOptions,
        namespaces: Mapping[str, Namespace],
        sockets: Path,
        interfaces: Mapping[tuple[str, int], str] | None = None,
        endpoints: Mapping[str, Endpoint] | None = None,
    ) -> None:
        if not topology.switches:
            raise InputError("the topology has no switch to join its hosts")
        if len(topology.islands) > 1:
            raise InputError("the lab builds one network; join the islands, or keep one")
        self.topology, self.namespaces, self._kind = topology, namespaces, options.kind
        self._interfaces, self._loss = interfaces or {}, options.loss
        self._takes_interfaces = options.takes_interfaces
        self._routes = SpanningTree(topology)
        self.hosts = [host.name for host in topology.hosts]
        self.controller_socket = sockets / "controller"

        given = endpoints or {}
        hosts = {
            name: HostConfig(
                **dict(given.get(name) or Endpoint(address=_FIRST_HOST + index)),
                namespace=namespaces[name].path,
                interface=self._used_ends(name)[0].interface,
            )
            for index, name in enumerate(self.hosts)
        }
        switches = {
            switch.name: SwitchConfig(
                **dict(given.get(switch.name) or Endpoint(address=_LAST_SWITCH - index)),
                udp_port=20046,
                p4runtime=f"unix:{sockets}/switch{index}",
                slots=options.slots if switch.slots is None else switch.slots,
                bridges=self._takes_interfaces,
                grows_packets=self._kind != "bmv2",
            ).model_copy(update={"limit_bps": _BMV2_BPS if self._kind == "bmv2" else None})
            for index, switch in enumerate(topology.switches)
            if switch.aggregates
        }
        self.network = Network(
            switches=switches, hosts=hosts, topology=topology_to_json(topology)
        ).model_copy(update={"link_bps": options.link_bps})

        for name in self.hosts:
            self._configure_host(name, addressed=name in given)
        for switch in topology.switches:
            self._configure_switch(switch.name)
        if not interfaces:  # A user's own Mininet script has shaped its links already.
            self._shape_links(options.priority)

    def _shape_links(self, priority: bool) -> None:
        for link in self.topology.links:
            if link.rate_bps:
                for end in self.ends(link):
                    links.limit_rate(end, link.rate_bps, priority)
            if link.loss:
                self.set_loss(link, link.loss)

    def _bridges_in_p4(self, node: str) -> bool:
        is_switch = self.topology.is_switch(node)
        return self._takes_interfaces and is_switch and self.topology.switch(node).aggregates

    def _end(self, node: str, link: Link) -> links.LinkInterface:
        port = link.port_of(node)
        interface = self._interfaces.get((node, port), interface_name(port))
        return links.LinkInterface(
            self.namespaces[node], interface, packet_socket=self._bridges_in_p4(node)
        )

    def ends(self, link: Link) -> tuple[links.LinkInterface, links.LinkInterface]:
        return self._end(link.a, link), self._end(link.b, link)

    def _used_links(self, node: str) -> list[Link]:
        return [link for link in self.topology.links_of(node) if link in self._routes.links]

    def _used_ends(self, node: str) -> list[links.LinkInterface]:
        return [self._end(node, link) for link in self._used_links(node)]

    def _bring_up(self, node: str, *more: str) -> None:
        ends = self._used_ends(node)
        # Without addresses, IPv6 stays quiet.
        quiet = [f"link set {end.interface} addrgenmode none" for end in ends]
        if Path("/proc/sys/net/ipv6").exists():
            self.namespaces[node].ip(*quiet)
        self.namespaces[node].ip(
            *more, "link set lo up", *(f"link set {e.interface} up" for e in ends)
        )
        # BMv2's own ends need this too, or libpcap's buffer holds only a few dozen frames.
        if self._takes_interfaces:
            for end in ends:
                links.disable_offloads(end, fill_checksums=True)

    def _configure_host(self, name: str, addressed: bool) -> None:
        host = self.network.hosts[name]
        own = [
            f"link set {host.interface} address {_mac(host)}",
            f"address replace {host.address}/8 dev {host.interface}",
        ]
        self._bring_up(name, *([] if addressed else own))
        # A P4 program does not answer ARP.
        self.namespaces[name].ip(
            *(
                line
                for switch in self.network.switches.values()
                for line in (
                    f"route replace {switch.address} dev {host.interface}",
                    f"neigh replace {switch.address} lladdr {_mac(switch)} dev {host.interface}",
                )
            )
        )

    def _configure_switch(self, name: str) -> None:
        if self._bridges_in_p4(name):
            self._bring_up(name)
            return
        bridge = ["link add bridge0 type bridge mcast_snooping 0"]
        bridge += [f"link set {end.interface} master bridge0" for end in self._used_ends(name)]
        if switch := self.network.switches.get(name):
            bridge += [
                f"link set bridge0 address {_mac(switch)}",
                f"address add {switch.address}/32 dev bridge0",
            ]
        bridge += ["link set bridge0 up", *(["route add default dev bridge0"] if switch else [])]
        self._bring_up(name, *bridge)

    def switch_command(self, name: str) -> list[str]:
        switch = self.network.switches[name]
        taken = self._used_links(name) if self._takes_interfaces else []
        ports = [f"{link.port_of(name)}@{self._end(name, link).interface}" for link in taken]
        if self._kind == "bmv2":
            return self.namespaces[name].command(*bmv2_command(ports, switch.p4runtime))
        return self.namespaces[name].command(*embedded_switch_command(switch, self._loss, ports))

    def address_of(self, host: str) -> str:
        return str(self.network.hosts[host].address)

    def set_loss(self, link: Link, loss: float) -> None:
        a, b = self.ends(link)
        links.set_loss(a, b, loss)
        links.set_loss(b, a, loss)

    def sent_bytes(self) -> dict[tuple[str, str], int]:
        """Returns the bytes sent so far, by (sender, receiver), on each link in use."""
        counters = {
            node: dict(_sent_bytes(namespace)) for node, namespace in self.namespaces.items()
        }
        return {
            (node, link.other_end(node)): counters[node][self._end(node, link).interface]
            for link in self._routes.links
            for node in (link.a, link.b)
        }


def _sent_bytes(namespace: Namespace) -> Iterator[tuple[str, int]]:
    """psutil reports only the caller's own namespace, so this reads the other's counters."""
    for line in Path(f"/proc/{namespace.pid}/net/dev").read_text().splitlines()[2:]:
        interface, _, numbers = line.partition(":")
        yield interface.strip(), int(numbers.split()[8])


def bmv2_command(ports: list[str], p4runtime: str) -> list[str]:
    """Returns the command that runs BMv2 with no program. Each port is NUMBER@INTERFACE."""
    interfaces = [word for port in ports for word in ("-i", port)]
    command = ["simple_switch_grpc", "--no-p4", "--device-id", "1", "-L", "warn", *interfaces]
    # Without this option, BMv2 would listen on every address.
    return [*command, "--", "--grpc-server-addr", p4runtime]


@contextmanager
def in_namespaces(topology: Topology, options: SwitchOptions) -> Iterator[EmulatedFabric]:
    """Builds the network with iproute2 alone. Raises NetfoldError if this machine cannot."""
    require(missing_for_emulation(topology, options))
    with ExitStack() as stack:
        sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netfold-")))
        nodes = [host.name for host in topology.hosts] + [s.name for s in topology.switches]
        namespaces = {node: stack.enter_context(new_namespace()) for node in nodes}
        for link in topology.links:
            peer = f"peer name {interface_name(link.b_port)} netns {namespaces[link.b].pid}"
            namespaces[link.a].ip(f"link add name {interface_name(link.a_port)} type veth {peer}")
        stack.enter_context(delay_lines(topology, namespaces))
        yield EmulatedFabric(topology, options, namespaces, sockets)
