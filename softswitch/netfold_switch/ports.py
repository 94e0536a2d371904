"""The switch's ports, and the thread that moves packets between them and the pipeline."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from netfold_switch import native
from netfold_switch.loop_thread import loop_thread
from netfold_switch.pipeline import SwitchPipeline

_BUFFER_BYTES = 16 * 2**20
# Python's socket module lacks these names.
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_UDP_SEGMENT, _UDP_GRO = 103, 104
_SOL_PACKET, _PACKET_AUXDATA, _PACKET_IGNORE_OUTGOING, _ETH_P_ALL = 263, 8, 23, 3


@dataclass(frozen=True)
class SwitchPort:
    """A numbered port of the switch, with the socket that carries its packets."""

    number: int
    socket: socket.socket
    datagrams: bool = False  # or else the socket carries whole Ethernet frames
    offload: bool = False  # whether the socket uses UDP GSO and GRO
    loss: float = 0  # the fraction of packets dropped at random, in each direction


def _enlarge_buffers(port: socket.socket) -> None:
    """Asks for large socket buffers. The kernel caps them at net.core.rmem_max, except for root."""
    for forced, plain in ((_SO_RCVBUFFORCE, socket.SO_RCVBUF), (_SO_SNDBUFFORCE, socket.SO_SNDBUF)):
        try:
            port.setsockopt(socket.SOL_SOCKET, forced, _BUFFER_BYTES)
        except PermissionError:
            port.setsockopt(socket.SOL_SOCKET, plain, _BUFFER_BYTES)


def datagram_port(number: int, address: tuple[str, int], offload: bool = True) -> SwitchPort:
    """Opens a port on a UDP socket, or raises OSError if the address cannot be bound.

    The program sees each datagram with Ethernet, IPv4 and UDP headers.
    """
    port = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    port.bind(address)
    port.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
    _enlarge_buffers(port)
    if offload:
        with suppress(OSError):  # A kernel older than 5.0 has no UDP offload.
            port.setsockopt(socket.SOL_UDP, _UDP_SEGMENT, 0)
            port.setsockopt(socket.SOL_UDP, _UDP_GRO, 1)
            return SwitchPort(number, port, datagrams=True, offload=True)
    return SwitchPort(number, port, datagrams=True)


def parse_interface(text: str) -> tuple[int, str]:
    """Splits NUMBER@INTERFACE, or raises ValueError."""
    number, _, name = text.partition("@")
    if not (number.isdecimal() and int(number) < native.DROP_PORT and name):
        raise ValueError(f"{text!r} is not a port from 0 to 510 and a name, as 1@eth0")
    return int(number), name


def interface_port(number: int, interface: str) -> SwitchPort:
    """Opens a port on a network interface, as BMv2 does. Without root, it raises OSError."""
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    port.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
    port.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)  # It tells of unfinished checksums.
    port.bind((interface, _ETH_P_ALL))
    _enlarge_buffers(port)
    return SwitchPort(number, port)


@contextmanager
def forwarding(pipeline: SwitchPipeline, ports: Sequence[SwitchPort]) -> Iterator[None]:
    """Runs the packet loop in a thread of its own until the block ends.

    It raises ValueError if a port's number is out of range.
    """
    if not all(0 <= port.number < native.DROP_PORT for port in ports):
        raise ValueError(f"a port's number is from 0 to {native.DROP_PORT - 1}")
    structs = (native.PortStruct * len(ports))(
        *(
            native.PortStruct(p.number, p.socket.fileno(), p.datagrams, p.offload, p.loss)
            for p in ports
        )
    )

    def run(stop: int) -> None:
        if error := native.library.run_ports(pipeline.handle, structs, len(ports), stop):
            raise OSError(error, os.strerror(error))

    with loop_thread("packets", run):
        yield
