"""Takes a stream's packets as bytes. On real sockets, transport/udp.c does this."""

import ctypes
from functools import cache

from netfold.collective import native
from netfold.collective.native import library
from netfold.collective.wire import HEADER_BYTES

_BATCH_PACKETS = 32


@cache
def _batch_for(packet_bytes):
    """Streams of one packet size share these buffers, since making them is most of the work."""
    sizes = HEADER_BYTES, packet_bytes
    buffers = [ctypes.create_string_buffer(_BATCH_PACKETS * size) for size in sizes]
    batch = native.Batch(*((ctypes.addressof(buffer), _BATCH_PACKETS, 0) for buffer in buffers))
    return batch, [*zip((batch.header_only, batch.full), buffers, sizes, strict=True)]


def due_packets(stream, now_s):
    batch, parts = _batch_for(stream.packet_bytes)
    packets = []
    while True:
        library.stream_emit(stream.handle, now_s, batch)
        if not (batch.header_only.count or batch.full.count):
            return packets
        for part, buffer, size in parts:
            packets += (buffer[at : at + size] for at in range(0, part.count * size, size))
            part.count = 0
