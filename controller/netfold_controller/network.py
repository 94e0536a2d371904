"""The network as the controller knows it: where each switch and host is, and what joins them."""

import ipaddress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from netfold.errors import InputError
from netfold.files import FileModel, Rate, read_json, read_yaml
from netfold.topology import (
    SpanningTree,
    Topology,
    load_topology,
    topology_from_json,
    topology_to_json,
)
from netfold_controller.switches.targets import Limits

DEFAULT_SLOTS = 4096
DEFAULT_LINK_BPS = 10e9
DATAGRAM_PORT = 1  # the number of the embedded switch's UDP socket
_MAC = r"^[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}$"


class Endpoint(FileModel):
    """A host or a switch on the network. Its MAC is by default 02:00 and then its IP address."""

    address: ipaddress.IPv4Address
    mac: str | None = Field(default=None, pattern=_MAC)

    @property
    def mac_number(self) -> int:
        return int(self.mac.replace(":", ""), 16) if self.mac else 2 << 40 | int(self.address)


class HostConfig(Endpoint):
    """Says how to reach a host, and how to enter it if it is emulated."""

    namespace: Path | None = None  # of an emulated host, as `nsenter --net` takes it
    interface: str | None = None


class SwitchTls(FileModel):
    """Names the PEM files for P4Runtime. `cert` and `key` authenticate the controller."""

    ca: Path
    cert: Path | None = None
    key: Path | None = None
    name: str = ""  # that the switch's certificate bears, if not the host of its address

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.cert) != bool(self.key):
            raise ValueError("give both cert and key, or neither")
        return self

    def beside(self, folder: Path) -> Self:
        files = {key: folder / path for key, path in self if isinstance(path, Path)}
        return self.model_copy(update=files)


class SwitchConfig(Endpoint):
    """Says how to reach a switch. Ranks send their packets to `address` and `udp_port`."""

    udp_port: int = Field(gt=0, lt=2**16)
    p4runtime: str
    device_id: int = Field(default=1, ge=0)
    slots: int = Field(default=DEFAULT_SLOTS, ge=0)
    # Whether the P4 program sees the topology's ports, and so must bridge between them. If not,
    # everything reaches it by port 1.
    bridges: bool = False
    grows_packets: bool = False  # whether it can answer a header with a whole block; BMv2 cannot
    limit_bps: Rate | None = Field(default=None, alias="limit")  # of all ranks together
    tls: SwitchTls | None = None  # for P4Runtime
    pid_file: Path | None = None


class Network(FileModel):
    """The contents of a network file. Without a topology, there is one switch that all reach."""

    version: int = 1
    switches: dict[str, SwitchConfig]
    hosts: dict[str, HostConfig] = {}  # noqa: RUF012 (pydantic copies it)
    topology: dict[str, Any] | str | None = None  # or its file, or a shape
    link_bps: Rate = Field(
        default=DEFAULT_LINK_BPS, alias="link_rate"
    )  # where the topology gives none

    @cached_property
    def shape(self) -> Topology | None:
        return topology_from_json(self.topology) if isinstance(self.topology, dict) else None

    @cached_property
    def routes(self) -> SpanningTree | None:
        return SpanningTree(self.shape) if self.shape else None

    @cached_property
    def host_at(self) -> dict[ipaddress.IPv4Address, str]:
        return {host.address: name for name, host in self.hosts.items()}

    @cached_property
    def host_names(self) -> frozenset[str]:
        return frozenset(host.name for host in self.shape.hosts) if self.shape else frozenset()

    def port_towards(self, switch: str, node: str) -> int:
        if self.routes and self.switches[switch].bridges:
            return self.routes.port_towards(switch, node)
        return DATAGRAM_PORT


def check_fit(network: Network, limits: Limits, is_chip: bool = True) -> None:
    """Raises InputError if the network asks of a switch what its program cannot do.

    Only an emulated chip can do without port numbers, because its UDP socket is one port.
    """
    for name, switch in network.switches.items():
        if switch.slots > limits.slots:
            raise InputError(
                f"switch {name}: the program has {limits.slots} slots, not {switch.slots}"
            )
        if limits.pipes == 1 or not (is_chip or switch.bridges):
            continue
        if not (switch.bridges and network.shape):
            raise InputError(
                f"switch {name}: a chip's program needs its port numbers;"
                " give --network a file with a topology, and `bridges: true`"
            )
        for link in network.shape.links:
            port = link.port_of(name) if name in (link.a, link.b) else None
            if port is not None and port % limits.ports_per_pipe == limits.recirculation_port:
                raise InputError(f"switch {name}: port {port} is kept for recirculation")


def read_network(path: Path) -> Network:
    network = (read_json if path.suffix.lower() == ".json" else read_yaml)(path).parse(Network)
    switches = {
        name: switch.model_copy(update={"tls": switch.tls and switch.tls.beside(path.parent)})
        for name, switch in network.switches.items()
    }
    network = network.model_copy(update={"switches": switches})
    if isinstance(network.topology, str):
        beside = path.parent / network.topology
        shape = load_topology(str(beside) if beside.exists() else network.topology)
        network = network.model_copy(update={"topology": topology_to_json(shape)})
    try:
        if network.shape:
            for name in network.switches:
                network.shape.switch(name)
            for name in network.hosts:
                network.shape.host(name)
        elif len(network.switches) != 1:
            raise InputError("without a topology, there is exactly one switch")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return network
