"""The embedded switch runs an unrelated router. BMv2 takes the same tests, as the reference."""

import random
from pathlib import Path

import finsy
import pytest
from finsy import P4TableAction, P4TableEntry, P4TableMatch
from finsy.proto import p4r
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from scapy.utils import checksum

from bmv2_tests.rig import PORTS, running_rig, skip_without_bmv2
from netfold_controller.switches.program import Program

ROUTER = Program(Path(__file__).with_name("programs") / "router.json")
ETHERNET = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


def route(prefix, action, **arguments):
    return P4TableEntry(
        "routes",
        match=P4TableMatch({"hdr.ipv4.destination": prefix}),
        action=P4TableAction(action, **arguments),
    )


def rule(source, action, priority, **more):
    return P4TableEntry(
        "firewall",
        match=P4TableMatch({"hdr.ipv4.source": source} | more),
        action=P4TableAction(action),
        priority=priority,
    )


def configure(rig):
    rig.marker_for = lambda port: bytes(
        ETHERNET / IP(src="0.0.0.9", dst=f"1.0.0.{port}") / b"marker"
    )
    rig.write(
        *(+route(f"1.0.0.{port}/32", "send", port=port, mac=port) for port in PORTS),
        +route("10.0.0.0/8", "send", port=1, mac=0xAA),
        +route("10.1.0.0/16", "send", port=2, mac=0xBB),
        +route("10.1.1.0/24", "tunnel", port=131, label=0xABCDE),
        +route("224.0.0.0/4", "multicast", group=7),
        +finsy.P4MulticastGroupEntry(7, replicas=[(1, 5), (2, 9)]),
        +rule("9.0.0.0/&255.0.0.0", "deny", 1),
        +rule("9.0.0.9/&255.0.0.255", "NoAction", 2, **{"hdr.ipv4.protocol": 17}),
    )
    return rig


@pytest.fixture(scope="module", params=["embedded", "bmv2"])
def router(request, sockets_folder):
    with running_rig(request.param, ROUTER, sockets_folder) as rig:
        yield configure(rig)


def send(router, target, source="8.0.0.1", **fields):
    return [
        (port, Ether(frame))
        for port, frame in router.exchange(1, ETHERNET / IP(src=source, dst=target, **fields))
    ]


def test_the_longest_prefix_wins(router):
    ((port, packet),) = send(router, "10.1.2.3", ttl=9)
    assert (port, packet.dst, packet[IP].ttl) == (2, "00:00:00:00:00:bb", 8)
    assert checksum(bytes(packet[IP])) == 0
    assert [port for port, _ in send(router, "10.2.0.1") + send(router, "11.0.0.1")] == [1]


def test_a_header_can_be_added(router):
    ((port, packet),) = send(router, "10.1.1.1", ttl=9)
    assert (port, packet.type, bytes(packet)[14:18]) == (131, 0x8847, bytes.fromhex("abcde109"))


def test_the_highest_priority_wins(router):
    passed = [
        len(send(router, "10.0.0.1", s, proto=p))
        for s, p in [("9.1.1.9", 17), ("9.1.1.9", 6), ("9.1.1.8", 17)]
    ]
    assert passed == [1, 0, 0]


def test_each_copy_goes_through_egress_on_its_own(router):
    assert [(port, p[IP].ttl) for port, p in send(router, "224.0.0.1", ttl=100)] == [
        (1, 105),
        (2, 109),
    ]


def test_entries_and_defaults_can_be_changed(router):
    default = P4TableEntry("routes", is_default_action=True)
    router.write(
        +route("12.0.0.0/8", "send", port=1, mac=1), ~route("12.0.0.0/8", "send", port=2, mac=1)
    )
    assert send(router, "12.0.0.1")[0][0] == 2
    router.write(-route("12.0.0.0/8", "send", port=2, mac=1))
    router.write(
        ~P4TableEntry(
            "routes", is_default_action=True, action=P4TableAction("send", port=131, mac=1)
        )
    )
    assert send(router, "12.0.0.1")[0][0] == 131
    router.write(~default)
    assert send(router, "12.0.0.1") == []


def test_counters_can_be_read_and_reset(router):
    router.write(~finsy.P4CounterEntry("arrivals", index=1, data=finsy.P4CounterData()))
    send(router, "10.0.0.1")
    (counter,) = router.read(finsy.P4CounterEntry("arrivals", index=1))
    assert (counter.packet_count, counter.byte_count) == (4, 34 + 3 * 40)  # with the markers


def statuses(router, *updates):
    """Writes a batch that must fail, and returns each failed update's code by its index."""
    with pytest.raises(finsy.P4ClientError) as refusal:
        router.write(*updates)
    assert refusal.value.code.name == "UNKNOWN"
    return {index: detail.canonical_code.name for index, detail in refusal.value.details.items()}


def test_a_batch_is_not_atomic_and_each_update_has_its_status(router):
    new, absent = (route(f"{n}.0.0.0/8", "send", port=1, mac=1) for n in (20, 21))
    again = route("20.0.0.0/8", "send", port=2, mac=1)
    assert statuses(router, +new, +again, -absent) == {1: "ALREADY_EXISTS", 2: "NOT_FOUND"}
    assert send(router, "20.0.0.1")[0][0] == 1


def _faults_of(entry):
    return {
        "too wide": lambda: setattr(entry.action.action.params[0], "value", b"\x02\x00"),
        "bits past the prefix": lambda: setattr(entry.match[0].lpm, "value", b"\x1e\0\0\1"),
        "a priority": lambda: setattr(entry, "priority", 3),
        "a missing parameter": entry.action.action.params.pop,
        "an unknown table": lambda: setattr(entry, "table_id", 0x02000001),
        "an unknown field": lambda: setattr(entry.match[0], "field_id", 9),
    }


# The mark keeps only the names. protobuf crashes on a repeated field that outlives its module.
@pytest.mark.parametrize("fault", list(_faults_of(p4r.TableEntry())))
def test_a_wrong_entry_is_refused_with_the_specifications_code(router, fault):
    entity = route("30.0.0.0/8", "send", port=1, mac=1).encode(router.connection.switch.p4info)
    _faults_of(entity.table_entry)[fault]()
    # Section 8.4 asks for OUT_OF_RANGE here. BMv2 departs from it.
    too_wide = fault == "too wide" and router.kind == "embedded"
    found = statuses(router, p4r.Update(type=p4r.Update.INSERT, entity=entity))
    assert found == {0: "OUT_OF_RANGE" if too_wide else "INVALID_ARGUMENT"}


def test_what_the_program_forbids_is_refused(router):
    constant = P4TableEntry(
        "classes",
        match=P4TableMatch({"hdr.ipv4.class": 1}),
        action=P4TableAction("set_bias", bias=1),
        priority=1,
    )
    # BMv2 has no specific status code for a constant table or a full one.
    on_bmv2 = router.kind == "bmv2"
    found = statuses(router, +route("31.0.0.0/8", "deny"), +constant)
    assert found == {0: "PERMISSION_DENIED", 1: "UNKNOWN" if on_bmv2 else "PERMISSION_DENIED"}
    rules = [+rule(f"7.0.0.{n}", "deny", 5) for n in range(3)]
    assert statuses(router, *rules) == {2: "UNKNOWN" if on_bmv2 else "RESOURCE_EXHAUSTED"}


def test_both_switches_route_random_packets_alike(tmp_path_factory):
    skip_without_bmv2()
    rng, folder = random.Random(0), tmp_path_factory.mktemp("r")
    with (
        running_rig("embedded", ROUTER, folder) as embedded,
        running_rig("bmv2", ROUTER, folder) as bmv2,
    ):
        configure(embedded)
        configure(bmv2)
        for _ in range(600):
            header = bytearray(b"\x45" + rng.randbytes(19))
            header[10:13] = 0, 0, rng.choice([8, 8, 9])
            header[16:19] = rng.choice([(10, 0, 0), (10, 1, 0), (10, 1, 1), (224, 0, 0), (3, 3, 3)])
            header[10:12] = checksum(bytes(header)).to_bytes(2)
            header[0] ^= rng.choice([0] * 9 + [0x10])
            labels = rng.choice([b"", b"", b"\0\0\1\1", b"\0\0\0\1\0\0\1\1", bytes(12)])
            frame = bytes(12) + (b"\x88\x47" if labels else b"\x08\0") + labels + header + b"data"
            frame = frame[: rng.choice([99] * 9 + [rng.randrange(14, 34)])]
            port = rng.choice(PORTS)
            assert embedded.exchange(port, frame) == bmv2.exchange(port, frame)
