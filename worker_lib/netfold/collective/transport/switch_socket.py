"""A rank's UDP socket for the switch: udp.h, as a Python object."""

import socket
import struct
from contextlib import suppress

from netfold.collective.native import library
from netfold.collective.protocol.messages import Route
from netfold.collective.protocol.stream import Stream
from netfold.collective.transport.addresses import is_loopback, route_towards

SOCKET_BUFFER_BYTES = 4 * 2**20  # the kernel caps it at net.core.rmem_max
_SEND_TIMEOUT = struct.pack("ll", 0, 100_000)
_IP_MTU_DISCOVER, _IP_PMTUDISC_DO = 10, 2


class SwitchSocket:
    """Starts on the rank's own address, and unless pinned moves to the one facing the switch."""

    def __init__(self, udp: socket.socket, offload: bool, pinned: bool, dscp: int) -> None:
        self._offload, self._pinned, self._dscp = offload, pinned, dscp
        self._adopt(udp)

    def _adopt(self, udp: socket.socket) -> None:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BUFFER_BYTES)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _SEND_TIMEOUT)
        # A switch cannot sum a fragment.
        udp.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _IP_PMTUDISC_DO)
        # A window-limited stream slows down behind the ring's queue, so it has its own class.
        udp.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, self._dscp << 2)
        self._udp = udp
        self._switch: tuple[str, int] | None = None
        self._handle: int = library.udp_new(udp.fileno(), self._offload)

    def face(self, stream: Stream) -> tuple[Route, bool]:
        """Returns this socket's route to the switch, and whether the socket had to move for it."""
        own_host = self._udp.getsockname()[0]
        route = route_towards(stream.offer.host, own_host if self._pinned else "")
        if route and route.source != own_host and not is_loopback(route.source):
            replacement = socket.socket(type=socket.SOCK_DGRAM)
            replacement.bind((route.source, 0))
            self.close()
            self._adopt(replacement)
        stream.limit_flight(self._buffered_packets(stream.packet_bytes))
        host, port = self._udp.getsockname()
        return Route(host, port, route.mtu if route else 0), host != own_host

    def _buffered_packets(self, packet_bytes: int) -> int:
        """The kernel charges a packet for the power of two that holds it and its bookkeeping.

        It also goes on charging for up to a quarter of the buffer after that has been read.
        """
        usable_bytes = self._udp.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) * 3 // 4
        return max(1, usable_bytes // (2 ** (packet_bytes + 400).bit_length() + 256))

    def handle_for(self, stream: Stream) -> int:
        """Connects the socket to this stream's switch, and returns its handle."""
        switch = stream.offer.host, stream.offer.port
        if switch != self._switch:
            with suppress(OSError):  # with no route, the probe goes unanswered
                self._udp.connect(switch)
                self._switch = switch
        return self._handle

    def close(self) -> None:
        self._udp.close()
        library.udp_free(self._handle)
        self._handle = 0
