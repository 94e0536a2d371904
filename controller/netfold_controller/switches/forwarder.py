"""The entries of forwarder.p4: the switch's own address, and its bridging table."""

from collections.abc import Iterator

from netfold_controller.network import Network
from netfold_controller.switches.entries import MulticastGroup, SwitchEntry, table_entry

OWN_ADDRESSES, HOSTS = "own_addresses", "hosts"
_FLOOD_GROUP = 2**15 - 1  # above any region's multicast group, and the highest that BMv2 takes
_BROADCAST_MAC = 2**48 - 1


def entries(network: Network, name: str) -> Iterator[SwitchEntry]:
    """Yields the entries that the switch `name` needs whatever leases it holds."""
    switch, routes = network.switches[name], network.routes
    own = {"address": int(switch.address), "port": switch.udp_port}
    yield table_entry(OWN_ADDRESSES, own, "keep")
    if not (switch.bridges and routes):
        return
    for node, endpoint in [*network.hosts.items(), *network.switches.items()]:
        if node != name and routes.joins([name, node]):
            port = network.port_towards(name, node)
            yield table_entry(HOSTS, {"mac": endpoint.mac_number}, "forward", port=port)
    ports = sorted(link.port_of(name) for link in routes.links if name in (link.a, link.b))
    yield MulticastGroup(_FLOOD_GROUP, tuple((port, 0) for port in ports))
    yield table_entry(HOSTS, {"mac": _BROADCAST_MAC}, "flood", ports=_FLOOD_GROUP)
