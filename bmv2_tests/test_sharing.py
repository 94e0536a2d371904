"""A region that is shared in time, packet by packet."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from finsy.proto import p4r

from bmv2_tests.leases import FIXED_ENTRIES, InstalledLease, entries_of, frame_from, make_lease
from bmv2_tests.rig import running_rig, skip_without_bmv2
from netfold_controller.memory.leases import Loan
from netfold_controller.switches import sharing
from netfold_controller.switches.targets import preset_limits
from netfold_lab.scapy_layer import FLAGS, KINDS, Netfold
from tests.seeded.switch import PROGRAM, compiled_switch

PROBE, RELEASE = {"kind": "probe"}, {"kind": "release", "lanes": []}
HOLD_S = 0.25


class ClockedRig:
    """The compiled program, with a clock that moves only when a test says so."""

    def __init__(self):
        self.switch = compiled_switch("shared", PROGRAM.json_path.read_bytes(), PROGRAM)
        self.switch.restart()
        self.now_s = 1.0
        self.insert(FIXED_ENTRIES)

    def insert(self, entries):
        for entry in entries:
            self.switch.write(p4r.Update.INSERT, entry)

    def exchange(self, port, frame):
        return self.switch.pipeline.inject(port, frame, self.now_s)


def shared_region(*cells, ranks=2, slots=8, parent=False):
    """Returns an owner and its borrowers, with blocks of these lengths, and all their entries."""
    owner, *others = (make_lease(ranks, 0, slots, length, parent) for length in cells)
    borrowers = [replace(each, loan=Loan(owner.id, n)) for n, each in enumerate(others, 1)]
    entries = [entry for lease in (owner, *borrowers) for entry in entries_of(lease)]
    return (owner, *borrowers), [sharing.entry(owner), *entries]


def installed(*cells, **options):
    leases, entries = shared_region(*cells, **options)
    (rig := ClockedRig()).insert(entries)
    return [InstalledLease(rig, lease) for lease in leases]


def kinds(answers):
    return [KINDS[answer[Netfold].kind] for answer in answers]


def test_tofinos_p4info_says_that_it_keeps_exclusive_leases():
    assert (preset_limits("v1model").sharing, preset_limits("tofino").sharing) == (1, 0)


def test_a_borrower_is_turned_away_until_every_member_of_the_holder_has_released():
    owner, borrower = installed(1, 1)
    results = owner.complete([1, 2])
    assert all(result[Netfold].flags & FLAGS["shared"] for result in results)
    for rank in range(2):
        assert kinds(borrower.send(0)) == kinds(borrower.send(0, **PROBE)) == ["busy"]
        assert owner.send(rank, **RELEASE) == []
    assert kinds(borrower.send(0, **PROBE)) == ["echo"]
    assert borrower.complete([10, 20])[0][Netfold].lanes[0] == 30


def test_the_owner_displaces_a_borrower_with_its_first_packet():
    owner, borrower = installed(1, 1)
    borrower.send(0, 1000)
    assert kinds(owner.send(0, **PROBE)) == ["echo"]
    assert owner.send(0, 1) == []
    (busy,) = borrower.send(1, 2000)
    assert (kinds([busy]), busy[Netfold].lanes) == (["busy"], [])
    assert owner.send(1, 2)[0][Netfold].lanes[0] == 3


def test_borrowers_do_not_displace_each_other_and_a_probe_takes_nothing():
    _, first, second = installed(1, 1, 1)
    assert kinds(second.send(0, **PROBE)) == ["echo"]
    assert first.send(0, 5) == []
    assert kinds(second.send(0)) == ["busy"]
    assert first.send(1, 6)[0][Netfold].lanes[0] == 11


def test_a_holder_whose_release_is_lost_gives_way_after_a_time():
    owner, borrower = installed(1, 1)
    owner.complete([1, 2])
    owner.rig.now_s += 0.9 * HOLD_S
    assert kinds(borrower.send(0)) == ["busy"]
    owner.rig.now_s += 0.2 * HOLD_S
    assert kinds(borrower.complete([1, 2])) == ["result"] * 2


def test_a_switch_passes_a_release_up_when_its_last_member_has_sent_one():
    owner, _ = installed(1, 1, parent=True)
    assert kinds(owner.complete([1, 2])) == ["contribution"]
    assert owner.send(0, **RELEASE) == []
    (release,) = owner.send(1, **RELEASE)
    assert (kinds([release]), release.sniffed_on) == (["release"], owner.members[-1].port)


def test_a_parent_that_is_busy_turns_away_every_member_below():
    _, borrower = installed(1, 1, parent=True)
    assert kinds(borrower.send(2, kind="busy", lanes=[])) == ["busy"] * 2


@pytest.mark.parametrize("reader_owns", [False, True])
def test_a_long_blocks_old_tag_does_not_reach_what_another_lease_wrote_behind_it(reader_owns):
    reader, writer = installed(10, 5) if reader_owns else reversed(installed(5, 10))
    for tenant, slot, value in ((reader, 0, 0), (writer, 1, 10**6)):
        assert kinds(tenant.complete([value, value], slot=slot)) == ["result"] * 2
        for rank in range(2):
            tenant.send(rank, **RELEASE)
    assert reader.send(0, 0) == []
    assert reader.send(1, 0)[0][Netfold].lanes == [2 * i for i in range(640)]


def arbitrary_fields(rng, tenant):
    """Returns the fields of any packet that a lease's member could forge."""
    return {
        "kind": rng.choice([1] * 6 + [2, 8, 8, rng.randrange(12)]),
        "slot": rng.choice([0, 0, 0, rng.randrange(tenant.lease.slots)]),
        "seq": rng.choice([0, 0, 0, 1]),
        "flags": rng.getrandbits(8),
        "lanes": [0] * 64 * rng.choice([0, 1, tenant.lease.cells, tenant.lease.cells]),
    }


def test_whatever_a_borrower_sends_it_reads_nothing_and_never_keeps_the_owner_waiting():
    rng, answered = random.Random(19), Counter()
    owner, borrower = installed(5, 12)

    def meddle():
        """The borrower sends only zeros, so anything else in an answer is the owner's."""
        for _ in range(rng.randrange(12)):
            answers = borrower.send(rng.randrange(2), **arbitrary_fields(rng, borrower))
            for answer in (answer[Netfold] for answer in answers):
                assert (answer.lease, any(answer.lanes), answer.exponent) == (
                    borrower.lease.id,
                    0,
                    0,
                )
                assert answer.check == 0 or KINDS[answer.kind] == "waiting"
            answered.update(kinds(answers))

    for seq in range(100):
        fields = {"seq": seq, "slot": seq % 4, "exponent": 7, "check": 2**40}
        assert owner.send(0, 100, **fields) == []
        meddle()
        results = owner.send(1, 200, **fields)
        assert [result[Netfold].lanes[0] for result in results] == [300, 300]
        for rank in range(2):
            owner.send(rank, **RELEASE)
            meddle()
    assert min(answered[kind] for kind in ("result", "waiting", "busy", "echo")) > 0


def test_both_switches_share_a_region_alike(sockets_folder):
    skip_without_bmv2()
    rng = random.Random(4)
    leases, entries = shared_region(2, 7, 2, ranks=4)
    tenants = [InstalledLease(None, lease) for lease in leases]

    def frame(tenant, **fields):
        rank = rng.choice([0, 3])  # These two are on one port, so their frames keep their order.
        return frame_from(tenant.members[rank], bytes(tenant.packet(rank, **fields)))

    with (
        running_rig("embedded", PROGRAM, sockets_folder) as embedded,
        running_rig("bmv2", PROGRAM, sockets_folder) as bmv2,
    ):
        for rig in (embedded, bmv2):
            rig.call(rig.connection.insert(FIXED_ENTRIES + entries))
        for batch in range(150):
            # The owner goes first, so that no hold is old enough to have timed out.
            others = (frame(t, **arbitrary_fields(rng, t)) for t in rng.choices(tenants, k=7))
            frames = [frame(tenants[0]), *others]
            assert embedded.exchange(1, *frames) == bmv2.exchange(1, *frames), f"batch {batch}"
        outcomes = embedded.call(embedded.connection.outcomes())
        assert outcomes == bmv2.call(bmv2.connection.outcomes())
    assert min(outcomes["busy"], outcomes["released"]) > 0
