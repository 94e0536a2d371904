"""The other half of forwarder.p4."""

from collections.abc import Iterator

from netfold_controller.network import Network
from netfold_controller.switches.entries import Entry, MulticastGroup, table_entry

OWN_ADDRESSES, HOSTS = "own_addresses", "hosts"
_FLOOD = 2**15 - 1  # above any region's multicast group, and the highest that BMv2 takes
_BROADCAST = 2**48 - 1


def entries(network: Network, name: str) -> Iterator[Entry]:
    switch, routes = network.switches[name], network.routes
    own = {"address": int(switch.address), "port": switch.udp_port}
    yield table_entry(OWN_ADDRESSES, own, "keep")
    if not (switch.bridges and routes):
        return
    for node, station in [*network.hosts.items(), *network.switches.items()]:
        if node != name:
            port = network.port_towards(name, node)
            yield table_entry(HOSTS, {"mac": station.mac_number}, "forward", port=port)
    ports = sorted(link.port_of(name) for link in routes.links if name in (link.a, link.b))
    yield MulticastGroup(_FLOOD, tuple((port, 0) for port in ports))
    yield table_entry(HOSTS, {"mac": _BROADCAST}, "flood", ports=_FLOOD)
