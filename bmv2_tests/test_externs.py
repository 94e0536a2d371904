"""What an edit of the program may reach for. BMv2 takes the same tests, as the reference."""

import binascii
import struct
from pathlib import Path
from typing import NamedTuple

import finsy
import pytest
from scapy.utils import checksum

from bmv2_tests.rig import running_rig
from netfold_controller.switches.program import Program
from tests.harness.waiting import eventually

EXTERNS = Program(Path(__file__).with_name("programs") / "externs.json")
OPERATIONS = """none crc16 crc32 csum16 xor16 identity random time meter direct_meter clone_ingress
    clone_egress resubmit recirculate push pop swap checksum truncate_and_multicast loop"""
ETHERNET = bytes(5) + b"\x01" + bytes(6) + b"\x88\xb6"  # The answer leaves by port 1.
REQUEST = struct.Struct("!BBIQBBBBH")
REQUEST_BYTES = len(ETHERNET) + REQUEST.size
GREEN, YELLOW, RED = range(3)


class Answer(NamedTuple):
    port: int
    op: int
    tags: int
    a: int  # with the nibble above it
    answer: int
    instance_type: int
    kept: int
    lost: int
    checksum_error: int
    length: int
    rest: bytes


@pytest.fixture(scope="module", params=["embedded", "bmv2"])
def switch(request, sockets_folder):
    with running_rig(request.param, EXTERNS, sockets_folder) as rig:
        rig.write(
            +finsy.P4CloneSessionEntry(5, replicas=[(2, 0)]),
            +finsy.P4MulticastGroupEntry(1, replicas=[(1, 0), (2, 0)]),
        )
        yield rig


def ask(switch, op, a=0, answer=0, tags=(), payload=b"", expected=1):
    """Returns the answers in the order of their ports. On BMv2, a later pass may come late."""
    request = REQUEST.pack(OPERATIONS.split().index(op), len(tags), a, answer, 0, 0, 0, 0, 0)
    frames = switch.exchange(1, ETHERNET + request + struct.pack(f"!{len(tags)}H", *tags) + payload)
    eventually(lambda: frames.extend(switch.exchange(1)) or len(frames) >= expected)
    assert len(frames) == expected
    return [
        Answer(port, *REQUEST.unpack_from(frame, len(ETHERNET)), frame[REQUEST_BYTES:])
        for port, frame in sorted(frames)
    ]


def crc16(data):
    remainder = int.from_bytes(data, "little")
    for _ in range(8 * len(data)):
        remainder = remainder >> 1 ^ (0xA001 if remainder & 1 else 0)
    return remainder


def xor16(data):
    total = 0
    for start in range(0, len(data), 2):
        total ^= int.from_bytes(data[start : start + 2].ljust(2, b"\0"))
    return total


HASHES = {
    "crc16": crc16,
    "crc32": binascii.crc32,
    "csum16": checksum,
    "xor16": xor16,
    "identity": lambda data: int.from_bytes(data[:8]),
}


@pytest.mark.parametrize("algorithm", HASHES)
def test_a_hash_is_of_the_fields_bits_padded_to_bytes(switch, algorithm):
    (found,) = ask(switch, algorithm, 0x1234567, tags=(0xABCD, 0xEF01))
    assert found.answer == 5 + HASHES[algorithm](bytes.fromhex("1234567abcdef015a0"))


def test_a_checksum_leaves_out_invalid_headers_and_may_cover_the_payload(switch):
    (found,) = ask(switch, "checksum", 0x1234567, tags=[0xABCD], payload=b"odd")
    assert found.length == checksum(bytes.fromhex("1234567abcd5a0"))
    assert int.from_bytes(found.rest[:2]) == checksum(bytes.fromhex("12345670") + b"odd")


def test_a_checksum_whose_target_is_invalid_is_not_verified(switch):
    assert ask(switch, "none")[0].checksum_error == 0


def test_a_random_number_takes_every_value_between_its_bounds(switch):
    assert {ask(switch, "random")[0].answer for _ in range(60)} == {10, 11, 12}


def test_timestamps_advance_and_egress_is_not_before_ingress(switch):
    (first,), (second,) = ask(switch, "time"), ask(switch, "time")
    assert 0 < first.answer < second.answer
    assert first.a < 2**27


def test_a_meter_turns_yellow_and_then_red_as_its_buckets_empty(switch):
    config = finsy.P4MeterConfig(cir=0, cburst=1, pir=0, pburst=3)
    switch.write(finsy.P4MeterEntry("rates", index=2, config=config))
    assert [ask(switch, "meter", 2)[0].answer for _ in range(4)] == [GREEN, YELLOW, YELLOW, RED]
    assert ask(switch, "meter", 1, answer=7)[0].answer == GREEN
    assert switch.read(finsy.P4MeterEntry("rates", index=2))[0].config == config


def test_a_direct_meter_counts_the_bytes_of_its_range_of_keys(switch):
    size = REQUEST_BYTES
    entry = finsy.P4TableEntry(
        "flows",
        match=finsy.P4TableMatch({"hdr.request.a": "10...20"}),
        action=finsy.P4TableAction("mark", kept=4),
        priority=1,
        meter_config=finsy.P4MeterConfig(cir=0, cburst=size, pir=0, pburst=2 * size + 1),
    )
    switch.write(+entry)
    answers = [ask(switch, "direct_meter", a, answer=7)[0] for a in (9, 10, 15, 20, 21)]
    expected = [(9, 7), (4, GREEN), (4, YELLOW), (4, RED), (9, 7)]
    assert [(found.kept, found.answer) for found in answers] == expected
    (read,) = switch.read(finsy.P4DirectMeterEntry(table_entry=entry))
    assert read.config == entry.meter_config


def test_a_default_entry_reads_back_with_its_action(switch):
    (default,) = switch.read(finsy.P4TableEntry("flows", is_default_action=True))
    assert (default.action.name, default.action.args) == ("unmarked", {"kept": 9})


@pytest.mark.parametrize(
    ("op", "kind", "answer"), [("clone_ingress", 1, 0), ("clone_egress", 2, 77)]
)
def test_a_clone_has_the_headers_of_its_moment_and_only_the_preserved_metadata(
    switch, op, kind, answer
):
    original, clone = ask(switch, op, payload=b"rest", expected=2)
    assert original[4:8] == (77, 0, 1, 1)
    assert clone[4:8] == (answer, kind, 1, 0)
    assert (clone.port, clone.length, clone.rest) == (2, REQUEST_BYTES + 4, b"rest")


@pytest.mark.parametrize(("op", "kind", "nibble"), [("resubmit", 6, 0), ("recirculate", 4, 7)])
def test_a_later_pass_sees_the_frame_of_its_moment_and_only_the_preserved_metadata(
    switch, op, kind, nibble
):
    (found,) = ask(switch, op)
    assert (found.a >> 28, found.answer, found.kept, found.lost) == (nibble, kind << 16, 1, 0)


def test_a_frame_that_would_circle_for_ever_is_dropped(switch):
    if switch.kind == "bmv2":
        pytest.skip("BMv2 lets it circle")
    assert ask(switch, "loop", expected=0) == []


@pytest.mark.parametrize(
    ("op", "left", "length_change"), [("push", (0xFFFF, 1, 2), 2), ("pop", (2,), -2)]
)
def test_a_stack_shifts_and_the_length_follows_what_is_set_valid_or_invalid(
    switch, op, left, length_change
):
    (found,) = ask(switch, op, tags=(1, 2, 3))
    assert found.rest == struct.pack(f"!{len(left)}H", *left)
    assert found.length == REQUEST_BYTES + 6 + length_change


def test_a_multicast_copy_is_not_truncated_by_ingress(switch):
    assert [a.rest for a in ask(switch, "truncate_and_multicast", payload=b"x", expected=2)] == [
        b"x"
    ] * 2


def test_the_control_plane_and_packets_see_each_others_writes_to_a_register(switch):
    if switch.kind == "bmv2":
        pytest.skip("BMv2's P4Runtime server has no registers")
    switch.write(
        finsy.P4RegisterEntry("words", data=5),
        finsy.P4RegisterEntry("wide_words", index=3, data=2**200 + 1),
    )
    assert ask(switch, "swap", 3, answer=2**40)[0].answer == 5
    assert [e.data for e in switch.read(finsy.P4RegisterEntry("words"))] == [5, 5, 5, 2**40]
    assert switch.read(finsy.P4RegisterEntry("wide_words", index=3))[0].data == 2**200 + 2**40 + 1
    with pytest.raises(finsy.P4ClientError, match="no index 4"):
        switch.read(finsy.P4RegisterEntry("words", index=4))
