"""netfold's header for scapy. Once this is imported, captures decode by themselves:

from scapy.all import rdpcap
from netfold_lab.scapy_layer import Netfold

results = [p[Netfold] for p in rdpcap("h1.pcap") if Netfold in p and p[Netfold].kind == 3]
"""

from typing import Any, ClassVar

from scapy import fields
from scapy.layers.inet import UDP
from scapy.packet import Packet
from scapy.utils import checksum

from netfold.collective.wire import CELL_BYTES, HEADER_BYTES

__all__ = ["FLAGS", "KINDS", "Netfold"]

WIRE_VERSION = 0xF1
KINDS = {
    1: "contribution",
    2: "probe",
    3: "result",
    4: "waiting",
    5: "refusal",
    6: "echo",
    7: "busy",
    8: "release",
}
FLAGS = {"nonfinite": 1, "unchained": 2, "selective": 4, "asks": 8, "shared": 16}
_CHECKSUM_OFFSET = 10


class Netfold(Packet):
    """A netfold packet. `lanes` holds its payload as 32-bit words.

    `cells` and `checksum` are computed when they are left out.
    """

    name = "netfold"
    fields_desc: ClassVar[list[Any]] = [
        fields.XByteField("version", WIRE_VERSION),
        fields.ByteEnumField("kind", 1, KINDS),
        fields.FieldLenField(
            "cells", None, fmt="B", length_of="lanes", adjust=lambda _, size: size // CELL_BYTES
        ),
        fields.XByteField("flags", 0),
        fields.ShortField("exponent", 0),
        fields.ShortField("rank", 0),
        fields.ShortField("slot", 0),
        fields.XShortField("checksum", None),
        fields.IntField("seq", 0),
        fields.LongField("lease", 0),
        fields.XLongField("secret", 0),
        fields.XLongField("check", 0),
        fields.FieldListField(
            "lanes",
            [],
            fields.XIntField("", 0),
            length_from=lambda packet: packet.cells * CELL_BYTES,
            max_count=2**14,
        ),
    ]

    def post_build(self, packet: bytes, payload: bytes) -> bytes:
        if self.checksum is None:
            filled = checksum(packet[:HEADER_BYTES]).to_bytes(2)
            packet = packet[:_CHECKSUM_OFFSET] + filled + packet[_CHECKSUM_OFFSET + 2 :]
        return packet + payload

    def mysummary(self) -> str:
        return self.sprintf("netfold %kind% lease %lease% rank %rank% seq %seq% slot %slot%")


def _guess_payload(udp: UDP, payload: bytes, default: Any = UDP.guess_payload_class) -> Any:
    """A switch's port is any free one, so the packet is known by its version and its length."""
    ours = len(payload) >= HEADER_BYTES and payload[0] == WIRE_VERSION
    if ours and len(payload) == HEADER_BYTES + payload[2] * CELL_BYTES:
        return Netfold
    return default(udp, payload)


UDP.guess_payload_class = _guess_payload  # type: ignore[method-assign, assignment]
