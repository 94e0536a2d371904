"""The P4 program, packet by packet, on both software switches and for both targets."""

from collections import Counter
from contextlib import contextmanager

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Ether

from bmv2_tests.leases import FIXED_ENTRIES, entries_of
from bmv2_tests.rig import marker_mac
from netfold_controller.switches import leases
from netfold_controller.switches.reconciler import tables_of
from netfold_lab.scapy_layer import KINDS, Netfold


def kinds(answers):
    return [KINDS[answer[Netfold].kind] for answer in answers]


def first_lanes(answers):
    return [answer[Netfold].lanes[0] for answer in answers]


@contextmanager
def expect_outcomes(rig, **expected):
    """Asserts that the packets sent in the block have exactly these outcomes."""
    before = Counter(rig.call(rig.connection.outcomes()))
    yield
    counted = Counter(rig.call(rig.connection.outcomes())) - before
    counted.pop("forwarded")  # the markers
    assert counted == expected


@pytest.mark.parametrize("cells", [1, 5, 6, 32])
def test_the_last_contribution_sends_the_sum_to_every_rank(rig, grant, cells):
    tenant = grant(cells=cells, slots=7)
    with expect_outcomes(rig, added=2, completed=1):
        assert tenant.send(0, 10, exponent=5, flags=1, check=2**40) == []
        assert tenant.send(2, 200, exponent=9, check=3) == []
        answers = tenant.send(1, 3000, exponent=7, flags=2, check=4)
    assert kinds(answers) == ["result"] * 3
    for answer, member in zip(answers, tenant.members, strict=False):
        result = answer[Netfold]
        assert result.lanes == [3210 + 3 * i for i in range(64 * tenant.lease.cells)]
        assert (result.exponent, result.flags, result.check) == (9, 3, 2**40 + 7)
        assert (result.rank, result.secret) == (member.rank, member.secret)
        assert (answer.sniffed_on, answer[UDP].dport) == (member.port, member.udp_port)
        assert (answer[IP].src, answer[IP].dst) == ("10.0.0.254", f"10.0.0.{member.port}")


def test_a_carry_crosses_a_whole_wide_cell_as_p4_defines_it(rig, grant):
    """Lanes never carry, so the embedded switch has a quicker way to add those that do not."""
    if rig.limits.max_cells == 1:
        pytest.skip("Tofino has no wide field")
    tenant = grant(ranks=2)
    tenant.send(0, lanes=[6] + [2**32 - 1] * 63)
    answers = tenant.send(1, lanes=[0] * 63 + [1])
    assert [answer[Netfold].lanes for answer in answers] == [[7] + [0] * 63] * 2


def test_a_switch_sums_as_many_ranks_as_it_states(rig, grant):
    ranks = rig.limits.max_ranks
    assert ranks >= 32
    assert first_lanes(grant(ranks=ranks).complete(range(ranks))) == [sum(range(ranks))] * ranks


def test_a_lone_member_gets_its_own_block_back(grant):
    (answer,) = grant(ranks=1).send(0, 5, exponent=3, flags=2, check=2**33 + 1)
    result = answer[Netfold]
    assert result.lanes == [5 + i for i in range(64)]
    assert (result.exponent, result.flags, result.check) == (3, 2, 2**33 + 1)


@pytest.mark.parametrize("step", [1, 2**32])
def test_leases_are_distinct_if_either_half_of_their_ids_differs(grant, step):
    old = grant(ranks=2)
    old.complete([1000, 2000])
    grant.revoke(old)
    new = grant(ranks=2, lease_id=old.lease.id + step * 1000)
    assert first_lanes(new.complete([1, 2])) == [3, 3]


def test_a_duplicate_is_not_added_and_learns_who_is_late(rig, grant):
    tenant = grant()
    tenant.send(0, 1)
    tenant.send(2, 2)
    with expect_outcomes(rig, waiting=1):
        (answer,) = tenant.send(0, 1)
    assert kinds([answer]) == ["waiting"]
    assert (answer[Netfold].check, answer[Netfold].cells) == (0b101, 0)
    assert first_lanes(tenant.send(1, 4)) == [7] * 3


def test_a_duplicate_of_a_complete_slot_gets_the_sum_again_alone(rig, grant):
    tenant = grant(cells=7, slots=2)
    first = tenant.complete([1, 2, 4], exponent=3, check=1)
    with expect_outcomes(rig, resent=1):
        (again,) = tenant.send(1, 99)
    assert bytes(again) == bytes(first[1])


def test_a_newer_packet_takes_the_slot_and_an_older_one_is_dropped(rig, grant):
    tenant = grant()
    tenant.complete([1, 2, 4], seq=8, exponent=50, flags=1)
    tenant.send(0, 10, seq=12)
    with expect_outcomes(rig, stale=1):
        assert tenant.send(1, 2, seq=8) == []
    tenant.send(1, 20, seq=12)
    answers = tenant.send(2, 40, seq=12)
    assert first_lanes(answers) == [70] * 3
    assert (answers[0][Netfold].exponent, answers[0][Netfold].flags) == (0, 0)


def test_a_new_lease_sees_nothing_that_the_last_left_in_its_slots(rig, grant):
    old = grant(cells=5)
    old.complete([1000, 2000, 4000], seq=900)
    grant.revoke(old)
    assert kinds(old.send(0, seq=900)) == ["refusal"]
    new = grant(ranks=2, cells=5)
    # A bare header claims the slot without writing its cells. Adding to them would read them.
    new.send(0, lanes=[])
    with expect_outcomes(rig, wrong_length=2):
        assert new.send(1, 0) == new.send(0, 0) == []
    assert first_lanes(new.complete([1, 2], seq=1)) == [3, 3]


@pytest.mark.parametrize("attempt", ["lease", "secret", "rank", "port", "slot", "span", "length"])
def test_a_packet_outside_its_lease_reads_and_changes_nothing(rig, grant, attempt):
    intruder, victim = grant(base=0, slots=4, cells=10), grant(base=4, slots=4, cells=5)
    victim.complete([1, 2, 4], slot=1)
    victim.send(0, 10)
    if attempt in ("span", "length") and rig.limits.max_cells == 1:
        pytest.skip("every block of this program has one cell, in one slot")
    lanes = [9] * 64 * victim.lease.cells
    theirs = {"lease": victim.lease.id, "secret": victim.members[0].secret, "lanes": lanes}
    fields, outcome = {
        "lease": (theirs | {"secret": intruder.members[0].secret}, "no_lease"),
        "secret": (theirs | {"secret": victim.members[0].secret ^ 1}, "no_lease"),
        "rank": (theirs | {"rank": 1}, "no_lease"),
        "port": (theirs, "no_lease"),
        "slot": ({"slot": 4}, "out_of_range"),
        "span": ({"slot": 3}, "out_of_range"),
        "length": ({"slot": 2, "lanes": [9] * 64 * 11}, "out_of_range"),
    }[attempt]
    with expect_outcomes(rig, **{outcome: 1}):
        packet = bytes(intruder.packet(0, seq=7, **fields))
        (answer,) = intruder.send_bytes(0, packet, port=2 if attempt == "port" else None)
    assert (kinds([answer]), answer[Netfold].lanes, answer[Netfold].check) == (["refusal"], [], 0)
    victim.send(1, 20)
    assert first_lanes(victim.send(2, 40) + victim.send(0, slot=1)) == [70, 70, 70, 7]


def test_a_short_damaged_or_foreign_packet_is_counted_and_changes_no_sum(rig, grant):
    tenant = grant(ranks=2)
    tenant.send(0, 1)
    good = bytes(tenant.packet(1, 1000))
    damaged = good[:4] + b"\x01" + good[5:]
    wrong_kind = bytes(tenant.packet(1, kind=3))
    too_many = bytes(tenant.packet(1, lanes=[0] * 64 * (rig.limits.max_cells + 1)))
    with expect_outcomes(rig, malformed=6, damaged=1, foreign=1):
        for packet in (
            b"",
            good[:39],
            good[:-1],
            good + b"x",
            b"\0" + good[1:],
            too_many,
            damaged,
            wrong_kind,
        ):
            assert tenant.send_bytes(1, packet) == []
    assert first_lanes(tenant.send(1, 2)) == [3, 3]


def test_a_probe_is_echoed_and_touches_no_slot(grant):
    tenant = grant(ranks=2)
    assert kinds(tenant.send(0, 50, kind="probe")) == ["echo"]
    assert first_lanes(tenant.complete([1, 2])) == [3, 3]


def test_a_leaf_sends_its_sum_up_and_only_its_parents_answer_down(rig, grant):
    leaf = grant(ranks=2, parent=True)
    parent = leaf.members[2]
    with expect_outcomes(rig, added=1, sent_up=3):
        (partial,), (again,) = leaf.complete([1, 2]), leaf.send(0, 1)
        assert kinds(leaf.send(0, kind="probe")) == ["probe"]
    assert bytes(partial) == bytes(again)
    assert kinds([partial]) == ["contribution"]
    assert (first_lanes([partial]), partial.sniffed_on) == ([3], parent.port)
    assert (partial[Netfold].rank, partial[Netfold].secret) == (parent.rank, parent.secret)
    with expect_outcomes(rig, sent_down=2, foreign=2):
        assert first_lanes(leaf.send(2, 77, kind="result")) == [77, 77]
        assert kinds(leaf.send(2, kind="refusal", lanes=[])) == ["refusal"] * 2
        assert leaf.send(2, kind="result", secret=5) == leaf.send(2) == []


def test_other_traffic_is_forwarded_untouched(rig, grant):
    host = marker_mac(131).to_bytes(6).hex(":")
    head = Ether(src="02:00:00:00:00:01", dst=host) / IP(src="10.0.0.1", dst="10.0.0.3") / UDP()
    for frame in map(bytes, (head / grant().packet(0, checksum=1), head / b"\xf1\x01\x09", head)):
        assert rig.exchange(1, frame) == [(131, rig.padded(frame))]
    arp_request = bytes(
        Ether(src="02:00:00:00:00:01", dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=host, psrc="10.0.0.1")
    )
    assert rig.exchange(2, arp_request) == [(port, rig.padded(arp_request)) for port in (1, 131)]
    with expect_outcomes(rig, no_route=1):
        assert rig.exchange(1, bytes(6) + arp_request[6:]) == []


def test_each_lease_has_its_own_counter(rig, grant):
    one, other = grant(), grant(base=4)
    one.complete([1, 2, 3])
    other.send(0)
    # Tofino counts passes: one more from the last port to the lease's pipe, one for the result.
    assert rig.call(rig.connection.packets_by_lease(leases.TABLE)) == {
        one.lease.id: 3 if rig.limits.pipes == 1 else 5,
        other.lease.id: 1,
    }


def test_the_controller_reads_back_what_it_wrote(rig, grant):
    lease = grant(ranks=5, parent=True).lease
    written = {*FIXED_ENTRIES, *entries_of(lease, rig.limits, rig.grows_packets)}
    assert set(rig.call(rig.connection.read(tables_of(rig.limits)))) == written
