"""Damaged frames through the embedded switch's compiled programs."""

import ctypes
import mmap
from functools import cache

from finsy.proto import p4r

from bmv2_tests.leases import FIXED_ENTRIES, entries_of, frame_from, make_lease
from netfold_lab.scapy_layer import Netfold
from netfold_switch.native import library
from tests.fuzz.mutations import forge_packet, mangle
from tests.seeded.switch import PROGRAM, InProcessSwitch

_BUFFER_BYTES, _OUTPUT_BYTES = 2**17, 2**18
# One region ends where the registers do.
LEASES = [make_lease(2, 0, 4, 1), make_lease(2, PROGRAM.limits.slots - 7, 7, 32, parent=True)]


@cache
def _guarded_buffer():
    """Maps memory that ends at a guard page, because the sanitizer cannot see generated code."""
    memory = mmap.mmap(-1, _BUFFER_BYTES + mmap.PAGESIZE)
    end = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + _BUFFER_BYTES
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), mmap.PAGESIZE, 0) == 0
    return memory, end, ctypes.create_string_buffer(_OUTPUT_BYTES)


def inject(pipeline, port, frame):
    """Runs a frame that ends at the guard page, and returns how many bytes came out."""
    memory, end, output = _guarded_buffer()
    memory[_BUFFER_BYTES - len(frame) : _BUFFER_BYTES] = frame
    start = end - len(frame)
    return library.pipeline_inject(
        pipeline.handle, start, len(frame), port, 0, output, _OUTPUT_BYTES
    )


@cache
def programmed_switch():
    switch = InProcessSwitch(PROGRAM.json_path.read_bytes(), PROGRAM)
    for entry in FIXED_ENTRIES + [entry for lease in LEASES for entry in entries_of(lease)]:
        switch.write(p4r.Update.INSERT, entry)
    return switch


@cache
def valid_packet(lease, sender, seq):
    given = {"lease": lease.id, "rank": sender.rank, "secret": sender.secret, "seq": seq}
    return bytes(Netfold(**given, lanes=[1] * 64 * lease.cells))


def random_frame(rng):
    lease = rng.choice(LEASES)
    sender = rng.choice(lease.regions[0].members)
    packet = valid_packet(lease, sender, rng.randrange(3))
    frame = frame_from(sender, forge_packet(rng, packet)[:60_000] if rng.random() < 0.6 else packet)
    return sender.port, mangle(rng, frame) if rng.random() < 0.4 else frame


def one_case(rng):
    pipeline = programmed_switch().pipeline
    return ["answered" if inject(pipeline, *random_frame(rng)) else "silent" for _ in range(500)]
