"""The Tofino program runs on the embedded switch, and these tests would notice if it were wrong."""

import json
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from finsy.proto import p4r

from bmv2_tests.leases import FIXED_ENTRIES, InstalledLease, entries_of, frame_from, make_lease
from bmv2_tests.rig import running_rig
from netfold_controller.switches.program import Program
from netfold_lab.scapy_layer import FLAGS, Netfold
from tests.seeded.switch import InProcessSwitch

PACKETS = 1500


def random_frame(rng, lease, sender, current_seq):
    """Returns a contribution whose lanes and check word leave room for a sum, as a rank's do."""
    bits = 32 - (len(lease.regions[0].members) - 1).bit_length()
    packet = Netfold(
        lease=lease.id,
        rank=sender.rank,
        secret=sender.secret,
        slot=rng.choice([0] * 9 + [1, lease.slots]),
        seq=max(0, current_seq - 1) if rng.random() < 0.1 else current_seq,
        exponent=rng.getrandbits(16),
        flags=rng.getrandbits(8) & ~FLAGS["selective"],
        check=rng.getrandbits(bits) << 32 | rng.getrandbits(bits),
        lanes=[rng.getrandbits(bits) for _ in range(64 if rng.random() < 0.9 else 0)],
    )
    return frame_from(sender, bytes(packet))


@pytest.mark.parametrize(
    "program", [Program.shipped("tofino"), Program.narrow()], ids=["tna", "narrow"]
)
def test_tofinos_program_emits_the_v1model_programs_bytes(program, sockets_folder):
    rng = random.Random(64)
    # Two of them overlap, so that they keep taking a slot from each other.
    leases = [make_lease(2, 0), make_lease(4, 4), make_lease(3, 5), make_lease(2, 9, parent=True)]
    with (
        running_rig("embedded", Program.shipped(), sockets_folder) as v1model,
        running_rig("embedded", program, sockets_folder) as tofino,
    ):
        for rig in (v1model, tofino):
            entries = [entry for lease in leases for entry in entries_of(lease, rig.limits)]
            rig.call(rig.connection.insert(FIXED_ENTRIES + entries))
        for number in range(PACKETS):
            lease = rng.choice(leases)
            sender = rng.choice(lease.regions[0].members)
            frame = random_frame(rng, lease, sender, number // 40)
            assert tofino.exchange(sender.port, frame) == v1model.exchange(sender.port, frame), (
                number
            )
        outcomes = tofino.call(tofino.connection.outcomes())
        assert outcomes == v1model.call(v1model.connection.outcomes())
    expected = "added completed resent waiting sent_up out_of_range stale wrong_length"
    assert set(expected.split()) <= set(+Counter(outcomes))


def named(items, name):
    (found,) = (item for item in items if item["name"].endswith(name))
    return found


def without(items, word):
    """Removes the first of a list's statements that mentions the word."""
    items.remove(next(item for item in items if word in json.dumps(item)))


def parser_state(program, gress, name):
    return named(named(program["parsers"], gress)["parse_states"], name)["parser_ops"]


def action(program, name):
    return named(program["actions"], name)["primitives"]


def check_the_second_pass(program):
    """The header's checksum is stale by then, so this drops every result."""
    conditions = named(program["pipelines"], "ingress")["conditionals"]
    (check,) = (node for node in conditions if "damaged" in json.dumps(node))
    check["expression"] = {"type": "field", "value": ["meta", "damaged"]}


PLANTED_FAULTS = {
    "none": lambda p: None,
    "the parser reads the port's metadata": lambda p: without(
        parser_state(p, "ingress", "start"), "advance"
    ),
    "the parser leaves metadata undefined": lambda p: without(
        parser_state(p, "ingress", "start"), "recirculating"
    ),
    "the second pass is checked": check_the_second_pass,
    "a second pass goes through egress": lambda p: without(
        action(p, "replies.recirculate"), "bypass_egress"
    ),
    "a result keeps its kind": lambda p: without(action(p, "replies.multicast_result"), "kind"),
    "egress leaves the bridged header on": lambda p: without(
        parser_state(p, "egress", "start"), "bridged"
    ),
    "egress gives a rank another's secret": lambda p: without(action(p, "deliver"), "secret"),
    "egress leaves a checksum stale": lambda p: action(p, "egress_deparser statements 0").pop(),
}


def sums_correctly(rig, lease):
    tenant = InstalledLease(rig, lease)
    try:
        results = [answer[Netfold] for answer in tenant.complete([1, 2, 4], check=2**32 + 1)]
    except (AssertionError, IndexError):  # A checksum is wrong, or the frame is not netfold's.
        return False
    lanes = [7 + 3 * lane for lane in range(64)]
    expected = [(3, member.secret, lanes) for member in lease.regions[0].members]
    return [(result.kind, result.secret, result.lanes) for result in results] == expected


@pytest.mark.parametrize("fault", PLANTED_FAULTS)
def test_a_fault_planted_in_the_parser_the_replies_or_egress_is_caught(fault):
    shipped, lease = Program.shipped("tofino"), make_lease()
    PLANTED_FAULTS[fault](program := json.loads(shipped.json_path.read_text()))
    switch = InProcessSwitch(json.dumps(program).encode(), shipped, loops_back=True)
    for entry in FIXED_ENTRIES + entries_of(lease, shipped.limits):
        switch.write(p4r.Update.INSERT, entry)
    rig = SimpleNamespace(exchange=switch.pipeline.inject)
    assert sums_correctly(rig, lease) == (fault == "none")


def test_each_pipe_has_registers_of_its_own():
    """Were they shared, a member that skipped its lease's pipe would still complete the sum."""
    shipped, lease = Program.shipped("tofino"), make_lease()
    switch = InProcessSwitch(shipped.json_path.read_bytes(), shipped, loops_back=True)
    for entry in FIXED_ENTRIES + entries_of(lease, shipped.limits):
        if getattr(entry, "action", "") == "admit" and dict(entry.match)["port"] == 131:
            entry = entry._replace(arguments=(*(dict(entry.arguments) | {"home": 196}).items(),))
        switch.write(p4r.Update.INSERT, entry)
    tenant = InstalledLease(SimpleNamespace(exchange=switch.pipeline.inject), lease)
    assert tenant.complete([1, 2, 4]) == []
    assert [answer[Netfold].check for rank in (0, 2) for answer in tenant.send(rank)] == [3, 4]
