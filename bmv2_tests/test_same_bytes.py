"""The embedded switch and BMv2 get the same seeded packets, valid and not, and must agree."""

import random
import struct
from collections import Counter

from scapy.utils import checksum

from bmv2_tests.leases import FIXED_ENTRIES, entries_of, frame_from, make_lease
from bmv2_tests.rig import PORTS, running_rig, skip_without_bmv2
from netfold_controller.switches.connection import OUTCOMES
from netfold_controller.switches.program import Program

PACKETS = 10_000
HEADER = struct.Struct("!4B4HI3Q")


def random_frame(rng, lease, sender, current_seq):
    def rarely(unusual, normal):
        return unusual if rng.random() < 0.03 else normal

    is_parent = sender is lease.regions[0].parent
    kind = rarely(rng.randrange(10), 3 if is_parent else rarely(2, 1))
    cells = rarely(rng.randrange(34), rarely(0, lease.cells))
    slot = rarely(rng.randrange(2**16), rarely(lease.slots, rng.randrange(2) * lease.span))
    header = {
        "version": 0xF1,
        "kind": kind,
        "cells": cells,
        "flags": rng.getrandbits(8),
        "exponent": rng.getrandbits(16),
        "rank": rarely(9, sender.rank),
        "slot": slot,
        "checksum": 0,
        "seq": rarely(0, current_seq),
        "lease": rarely(5, lease.id),
        "secret": rarely(5, sender.secret),
        "check": rng.getrandbits(64),
    }
    header["checksum"] = checksum(HEADER.pack(*header.values()))
    payload = HEADER.pack(*header.values()) + rng.randbytes(256 * cells)
    frame = bytearray(frame_from(sender, payload))
    frame[rng.randrange(82)] ^= rarely(1 << rng.randrange(8), rarely(0xFF, 0))
    frame[:6] = rarely(b"\xff" * 6, frame[:6])
    return bytes(rarely(frame[: rng.randrange(14, len(frame))], rarely(frame + b"tail", frame)))


def test_both_switches_emit_the_same_bytes(sockets_folder):
    skip_without_bmv2()
    rng, program, emitted = random.Random(2026), Program.shipped(), 0
    leases = [
        make_lease(2, 0, 4, 1),
        make_lease(3, 4, 4, 5),
        make_lease(2, 8, 14, 32),
        make_lease(2, 22, 4, 7, parent=True),
    ]
    with (
        running_rig("embedded", program, sockets_folder) as embedded,
        running_rig("bmv2", program, sockets_folder) as bmv2,
    ):
        entries = FIXED_ENTRIES + [entry for lease in leases for entry in entries_of(lease)]
        for rig in (embedded, bmv2):
            rig.call(rig.connection.insert(entries))
        for batch in range(PACKETS // 4):
            port, frames = rng.choice(PORTS), []
            while len(frames) < 4:
                lease = rng.choice(leases)
                sender = rng.choice([*lease.regions[0].members, lease.regions[0].parent])
                if sender and (sender.port == port or rng.random() < 0.01):
                    frames.append(random_frame(rng, lease, sender, batch // 20))
            answers = embedded.exchange(port, *frames)
            assert answers == bmv2.exchange(port, *frames), f"batch {batch}"
            emitted += len(answers)
        outcomes = embedded.call(embedded.connection.outcomes())
        assert outcomes == bmv2.call(bmv2.connection.outcomes())
    assert set(+Counter(outcomes)) == set(OUTCOMES) - {"busy"}  # test_sharing.py has that one
    assert emitted > PACKETS / 2
