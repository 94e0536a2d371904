"""A tenant that sends a switch well-formed packets as fast as it can. Run it as a module."""

import socket
import sys
from contextlib import suppress

from netfold_lab.scapy_layer import Netfold

_UDP_SEGMENT = 103  # Python's socket module lacks this name.
_SEGMENTS = 64  # Every kernel with segmentation offload takes this many in one send.


def flood(host: str, port: int, dscp: int) -> None:
    """Never returns. Short packets cost the switch the most for each system call of the sender."""
    packet = bytes(Netfold(lease=1))
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2)
        udp.setsockopt(socket.SOL_UDP, _UDP_SEGMENT, len(packet))
        udp.connect((host, port))
        while True:
            with suppress(ConnectionRefusedError):
                udp.send(packet * _SEGMENTS)


if __name__ == "__main__":
    flood(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
