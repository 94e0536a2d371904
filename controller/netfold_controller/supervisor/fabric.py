"""A fabric is a network's switches, with the command that starts each one."""

import socket
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal

from netfold.errors import InputError
from netfold_controller.network import DEFAULT_LINK_BPS, DEFAULT_SLOTS, Network, SwitchConfig
from netfold_controller.processes import free_port, python_module

SwitchKind = Literal["embedded", "bmv2"]


@dataclass(frozen=True)
class SwitchOptions:
    """The settings that all switches of a fabric share."""

    kind: SwitchKind = "embedded"
    slots: int = DEFAULT_SLOTS  # A topology may give a switch its own number.
    link_bps: float = DEFAULT_LINK_BPS  # The policy assumes this rate for an unshaped link.
    loss: float = 0  # An embedded switch drops this share of packets at its own port.
    priority: bool = True  # Shaped links serve the class of the switch's packets first.
    target: str = "v1model"

    @property
    def takes_interfaces(self) -> bool:
        """Whether the P4 program has the links as its ports, as BMv2 and a chip's pipes need."""
        return self.kind == "bmv2" or self.target == "tofino"


class Fabric(ABC):
    """What a cluster needs from a network. `Loopback` is one, and the lab emulates others."""

    network: Network
    # Hosts in other network namespaces cannot reach the controller's port, so they use this socket.
    controller_socket: Path | None = None

    @abstractmethod
    def switch_command(self, name: str) -> list[str]:
        """Returns the command that runs the named switch in the foreground."""


def embedded_switch_command(
    switch: SwitchConfig, loss: float, ports: Sequence[str] = ()
) -> list[str]:
    """Each of `ports` is NUMBER@INTERFACE. Without any, the switch has one UDP port."""
    where = [f"--interface={port}" for port in ports]
    where = where or [f"--host={switch.address}", f"--port={switch.udp_port}"]
    return python_module("netfold_switch", *where, "--p4runtime", switch.p4runtime, "--loss", loss)


def resolve_switch_address(host: str) -> str:
    """Returns the one IPv4 address on which a switch listens, or raises InputError.

    A switch must answer from the address that ranks send to, so 0.0.0.0 becomes the address of
    this machine's host name.
    """
    try:
        return socket.gethostbyname(socket.gethostname() if host == "0.0.0.0" else host)
    except (OSError, ValueError) as error:
        raise InputError(f"--host: cannot find the IPv4 address of {host!r}: {error}") from None


class Loopback(Fabric):
    """One embedded switch on this machine's own network. It needs no root."""

    def __init__(self, options: SwitchOptions, host: str = "127.0.0.1", name: str = "s1") -> None:
        address, self._loss = resolve_switch_address(host), options.loss
        # Whoever reaches P4Runtime owns the switch, so other users of this machine must not.
        self._private_folder = tempfile.TemporaryDirectory(prefix="netfold-")
        switch = SwitchConfig(
            address=IPv4Address(address),
            udp_port=free_port(address),
            p4runtime=f"unix:{self._private_folder.name}/switch",
            slots=options.slots,
            grows_packets=True,
        )
        self.network = Network(switches={name: switch}).model_copy(
            update={"link_bps": options.link_bps}
        )

    def switch_command(self, name: str) -> list[str]:
        return embedded_switch_command(self.network.switches[name], self._loss)
