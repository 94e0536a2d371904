"""The embedded switch and BMv2 get the same seeded packets, valid and not, and must agree."""

import random
import struct
from collections import Counter

from scapy.utils import checksum

from bmv2_tests.rig import PORTS, need_bmv2, running_rig
from bmv2_tests.tenants import FIXED_ENTRIES, entries_of, envelope, make_lease
from netfold_controller.switches.connection import OUTCOMES
from netfold_controller.switches.program import Program

PACKETS = 10_000


def random_frame(dice, lease, sender, progress):
    def seldom(odd, usual):
        return odd if dice.random() < 0.03 else usual

    is_parent = sender is lease.regions[0].parent
    kind = seldom(dice.randrange(8), 3 if is_parent else seldom(2, 1))
    cells = seldom(dice.randrange(34), seldom(0, lease.cells))
    slot = seldom(dice.randrange(2**16), seldom(lease.slots, dice.randrange(2) * lease.span))
    fields = [
        0xF1,
        kind,
        cells,
        dice.getrandbits(8),
        dice.getrandbits(16),
        seldom(9, sender.rank),
        slot,
        0,
    ]
    fields += [
        seldom(0, progress),
        seldom(5, lease.id),
        seldom(5, sender.secret),
        dice.getrandbits(64),
    ]
    fields[7] = checksum(struct.pack("!4B4HI3Q", *fields))
    frame = bytearray(
        envelope(sender, struct.pack("!4B4HI3Q", *fields) + dice.randbytes(256 * cells))
    )
    frame[dice.randrange(82)] ^= seldom(1 << dice.randrange(8), seldom(0xFF, 0))
    frame[:6] = seldom(b"\xff" * 6, frame[:6])
    return bytes(seldom(frame[: dice.randrange(14, len(frame))], seldom(frame + b"tail", frame)))


def test_both_switches_emit_the_same_bytes(sockets_folder):
    need_bmv2()
    dice, program, emitted = random.Random(2026), Program.shipped(), 0
    held = [
        make_lease(2, 0, 4, 1),
        make_lease(3, 4, 4, 5),
        make_lease(2, 8, 14, 32),
        make_lease(2, 22, 4, 7, True),
    ]
    with (
        running_rig("embedded", program, sockets_folder) as ours,
        running_rig("bmv2", program, sockets_folder) as theirs,
    ):
        for rig in (ours, theirs):
            rig.call(
                rig.connection.insert(
                    FIXED_ENTRIES + [e for lease in held for e in entries_of(lease)]
                )
            )
        for batch in range(PACKETS // 4):
            port, frames = dice.choice(PORTS), []
            while len(frames) < 4:
                lease = dice.choice(held)
                sender = dice.choice([*lease.regions[0].members, lease.regions[0].parent])
                if sender and (sender.port == port or dice.random() < 0.01):
                    frames.append(random_frame(dice, lease, sender, batch // 20))
            answers = ours.exchange(port, *frames)
            assert answers == theirs.exchange(port, *frames), f"batch {batch}"
            emitted += len(answers)
        outcomes = ours.call(ours.connection.outcomes())
        assert outcomes == theirs.call(theirs.connection.outcomes())
    assert set(+Counter(outcomes)) == set(OUTCOMES)
    assert emitted > PACKETS / 2
