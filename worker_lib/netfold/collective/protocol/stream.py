"""A member's packets under one lease: stream.h, as a Python object."""

import ctypes
from enum import IntEnum

from netfold.collective import native
from netfold.collective.codec.operand import WholeOperand
from netfold.collective.native import library
from netfold.collective.protocol.messages import LeaseOffer
from netfold.collective.wire import HEADER_BYTES

SEQ_LIMIT = 2**31


class StreamState(IntEnum):
    """Mirrors `enum state` in stream.h, which says what each one means."""

    PROBING = 0
    IDLE = 1
    RUNNING = 2
    MET_NONFINITE = 3
    DAMAGED = 4
    SILENT = 5
    UNREACHABLE = 6
    REFUSED = 7
    TURNED_AWAY = 8


_SENDING = frozenset((StreamState.PROBING, StreamState.RUNNING))


class Stream:
    """Owns one C stream. `status` is a live view of its counters, and costs no call to read."""

    def __init__(self, offer: LeaseOffer, config: native.StreamConfig) -> None:
        self.offer = offer
        self.handle = native.allocate(self, "stream", config)
        self.status = library.stream_status(self.handle).contents
        self.packet_bytes = HEADER_BYTES + 4 * config.words
        self._throughput, self._samples_taken = self.status.throughput, 0

    @property
    def state(self) -> int:
        return int(self.status.state)

    @property
    def has_packets_to_send(self) -> bool:
        status = self.status
        return status.state in _SENDING or bool(status.shares_region and status.holds_region)

    def take_rate_bps(self) -> float | None:
        """Returns the rate at which blocks are being summed, if there is a new estimate."""
        meter = self._throughput
        if meter.count == self._samples_taken or not meter.alerts:
            return None
        self._samples_taken = meter.count
        return float(8 * (self.packet_bytes - HEADER_BYTES) * meter.blocks_per_s)

    def has_room_for(self, blocks: range) -> bool:
        return bool(self.status.frontier + len(blocks) + 3 * self.offer.window < SEQ_LIMIT)

    def restart(self, state: StreamState, seq: int) -> None:
        library.stream_restart(self.handle, state, seq)

    def limit_flight(self, packets: int) -> None:
        library.stream_limit_flight(self.handle, packets)

    def begin(self, feed: native.Feed, blocks: range, salt: int, now_s: float) -> None:
        library.stream_begin(self.handle, feed, blocks.start, blocks.stop, salt, now_s)

    def chain(self, operand: WholeOperand, salt: int) -> None:
        library.stream_chain(self.handle, operand.feed, len(operand.blocks), salt)

    def receive(self, packet: bytes, now_s: float) -> None:
        library.stream_receive(self.handle, packet, len(packet), now_s)

    def copy_result(self, seq: int) -> bytes:
        """Returns the result as a packet for a peer, or nothing if this rank does not hold it."""
        packet = ctypes.create_string_buffer(self.packet_bytes)
        size = library.stream_copy_result(self.handle, seq, packet)
        return packet.raw[:size]

    def apply_replay(self, packet: bytes, limit: int, now_s: float) -> None:
        library.stream_apply_replay(self.handle, packet, len(packet), limit, now_s)
