from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

import netfold
from netfold.collective.codec.numbers import NumberFormat
from netfold.collective.codec.operand import WholeOperand
from netfold.collective.native import StreamConfig
from netfold.collective.protocol import stream
from netfold.collective.protocol.messages import LeaseOffer
from netfold.collective.settings import Settings
from netfold_lab.load import SyntheticJob
from netfold_lab.ranks import RankProcesses
from netfold_lab.scapy_layer import Netfold
from tests.harness.groups import team
from tests.harness.streams import due_packets
from tests.harness.sums import assert_within_bound, hard_inputs, sum_in_one_place
from tests.harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("cluster")


def assert_all_hold(results, expected):
    assert {result.tobytes() for result in results} == {expected.tobytes()}


@pytest.mark.parametrize("path", ["switch", "ring"])
@pytest.mark.parametrize("ranks", [2, 3, 4, 5, 8])
def test_both_paths_give_the_same_bits_on_every_rank(ranks, path):
    numbers, draws = NumberFormat(), np.random.default_rng(0)
    with team(ranks, path=path) as group:
        for dtype in (np.float32, np.float16):
            plain = [draws.standard_normal((ranks, n)).astype(dtype) for n in (0, 1, 321, 200_001)]
            for inputs in (*plain, hard_inputs(ranks, numbers.lanes, dtype)):
                for op in ("sum", "mean"):
                    results = group.all_reduce(inputs, op)
                    assert_all_hold(results, sum_in_one_place(inputs, numbers, op))
                    assert_within_bound(results[0], inputs, numbers, op)
        stats = group.stats()
    # On the switch, only what follows a NaN goes round the ring.
    assert (
        stats.ring_bytes < 0.01 * stats.switch_bytes if path == "switch" else not stats.switch_bytes
    )
    assert stats.fallbacks == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"block_bytes": 256},
        {"block_bytes": 8192},
        {"lane_bits": 16},
        {"offload": "off"},
        {"max_slots": 2},
    ],
    ids=str,
)
def test_each_setting_works_on_the_switch(settings):
    numbers = NumberFormat(settings.get("block_bytes", 1280), settings.get("lane_bits", 32))
    inputs = np.random.default_rng(0).standard_normal((3, 300_007), np.float32)
    with team(3, path="switch", **settings) as group:
        assert_all_hold(group.all_reduce(inputs), sum_in_one_place(inputs, numbers))
        assert (group.stats().switch_bytes, group.stats().ring_bytes) == (inputs[0].nbytes, 0)


def test_a_group_short_of_slots_uses_both_paths_at_once():
    inputs = np.random.default_rng(0).standard_normal((4, 3_000_000), np.float32)
    with team(4, max_slots=16) as group:
        assert_all_hold(group.all_reduce(inputs), sum_in_one_place(inputs, NumberFormat()))
        assert min(group.stats().switch_bytes, group.stats().ring_bytes) > 0
        assert group.stats().fallbacks == 0


def test_a_switch_sums_64_ranks(cluster, tmp_path):
    command = SyntheticJob(20_000, steps=2, timeout_s=240).command(tmp_path / "meet")
    with RankProcesses(
        cluster, command, ["localhost"] * 64, tmp_path, {"NETFOLD_PATH": "switch"}
    ) as ranks:
        ranks.wait()
    assert '"switch_bytes": 40000' in ranks.log_path(63).read_text()


def test_one_rank_keeps_its_array():
    inputs = hard_inputs(1, 320, np.float32)
    with team(1) as group:
        assert_all_hold(group.all_reduce(inputs, "mean"), inputs[0])


def test_integers_and_float64_lose_nothing():
    draws = np.random.default_rng(0)
    with team(3) as group:
        for dtype in (np.int8, np.uint8, np.int32, np.int64):
            limits = np.iinfo(dtype)
            inputs = draws.integers(limits.min, limits.max, (3, 40_001), dtype)
            assert_all_hold(group.all_reduce(inputs), inputs.sum(axis=0, dtype=dtype))
        # Neighbours of unlike size, each with 50 bits that must all survive.
        inputs = draws.integers(2**49, 2**50, (3, 40_001)) * 2.0 ** draws.integers(
            -900, 900, 40_001
        )
        assert_all_hold(group.all_reduce(inputs), inputs.sum(axis=0))
        assert_all_hold(group.all_reduce(inputs, "mean"), inputs.sum(axis=0) / 3)


def test_a_view_is_summed_in_place_and_its_neighbours_are_left_alone():
    def sum_columns(group):
        matrix = np.full((50, 4), group.rank + 1, np.float32)
        group.all_reduce(matrix[:, ::2])
        return matrix

    with team(2) as group:
        assert [matrix[49].tolist() for matrix in group.each(sum_columns)] == [
            [3, 1, 3, 1],
            [3, 2, 3, 2],
        ]


def test_all_reduces_that_are_started_together_finish_in_order():
    def many(group):
        arrays = [np.full(n * 997, n, np.int32 if n % 5 == 0 else np.float32) for n in range(30)]
        for future in [group.start_all_reduce(array) for array in arrays]:
            future.result()
        return [set(array.tolist()) for array in arrays[1:]]

    with team(3) as group:
        assert group.each(many) == [[{3 * n} for n in range(1, 30)]] * 3


def packets_summed(cluster):
    """Counts each packet of a group once, however many ranks sent it, and however often."""
    return cluster.status(counters=True)["switches"][0]["packets"]["completed"]


def test_a_small_tensor_takes_one_round_trip_and_has_the_rings_bits(cluster):
    draws = np.random.default_rng(0)
    for lane_bits, dtype in ((32, np.float32), (32, np.float16), (16, np.float32)):
        inputs = draws.standard_normal((4, 641)).astype(dtype)
        inputs[1, 7], inputs[2, 400] = np.inf, np.nan
        with team(4, path="switch", lane_bits=lane_bits) as group:
            before = packets_summed(cluster)
            group.all_reduce(np.ones((4, 1), dtype))
            assert packets_summed(cluster) == before + 1
            assert_all_hold(
                group.all_reduce(inputs, "mean"),
                sum_in_one_place(inputs, NumberFormat(lane_bits=lane_bits), "mean"),
            )
            # Each packet held lanes, so none was there only to agree on exponents.
            packets = -(-4 * 4 * -(-inputs[0].nbytes // 4) // 1280)
            assert (packets_summed(cluster), group.stats().ring_bytes) == (before + 1 + packets, 0)


def test_only_the_first_of_several_buckets_waits_for_its_exponents(cluster):
    inputs = np.random.default_rng(0).standard_normal((3, 4, 320 * 2000), np.float32)
    buckets = inputs.copy()

    def start_all(rank):
        return [rank.start_all_reduce(bucket) for bucket in buckets[rank.rank]]

    with team(3, path="switch", max_slots=32) as group:
        before = packets_summed(cluster)
        # Nothing can finish before the last rank begins, and its first bucket is a long one.
        futures = [future for rank in group.groups for future in start_all(rank)]
        assert [future.result() for future in futures] == [None] * 12
        assert packets_summed(cluster) - before < 4 * (2000 + 16)
    assert_all_hold(buckets, sum_in_one_place(inputs.reshape(3, -1), NumberFormat()))


def test_an_array_that_is_summed_twice_in_a_row_is_not_read_early():
    def twice(rank):
        array = np.ones(320 * 20, np.float32)
        for future in [rank.start_all_reduce(array) for _ in range(6)]:
            future.result()
        return set(array.tolist())

    with team(3, path="switch", max_slots=32) as group:
        assert group.each(twice) == [{3**6}] * 3


def test_a_block_that_is_zero_on_every_rank_is_not_sent():
    inputs = np.ones((2, 2000, 320), np.float32)
    inputs[:, np.arange(2000) % 10 > 0] = 0
    inputs, total = inputs.reshape(2, -1), 2 * inputs[0].reshape(-1)
    with team(2, path="ring") as group:
        assert_all_hold(group.all_reduce(inputs), total)
        sent = sum(rank._runtime._machine.ring.status.sent_bytes for rank in group.groups)
        assert 0.1 * inputs.nbytes <= sent < 0.11 * inputs.nbytes
    with team(2, path="switch") as group:
        assert_all_hold(group.all_reduce(inputs), total)


def test_a_block_that_is_zero_on_every_rank_crosses_the_switch_as_a_header():
    array, config = np.ones((2000, 320), np.float32), StreamConfig(1, 2, 3, 0, 1, 320, 8, 8, 16, 1)
    array[np.arange(2000) % 10 > 0] = 0
    operand = WholeOperand(array.reshape(-1), "float32", "sum", NumberFormat(), 0, 1)
    alone, sizes = stream.Stream(LeaseOffer(1, window=8), config), Counter()
    alone.restart(stream.StreamState.IDLE, 0)
    alone.begin(operand.feed, operand.blocks, salt=0, now_s=0)
    while packets := due_packets(alone, now_s=0):
        for packet in packets:
            sizes[len(packet)] += 1
            # With one rank, the switch's result is that rank's own contribution.
            result = Netfold(packet)
            result.kind, result.checksum = "result", None
            alone.receive(bytes(result), now_s=0)
    assert sizes == {40 + 1280: 200, 40: 1800 + 8}


def test_a_lease_is_renewed_before_its_sequence_numbers_run_out(cluster, monkeypatch):
    monkeypatch.setattr(stream, "SEQ_LIMIT", 20_000)
    inputs, leases = np.ones((2, 300_000), np.float32), set()

    def renewed_twice():
        assert_all_hold(group.all_reduce(inputs), 2 * inputs[0])
        assert group.stats().failed_checks == 0
        leases.update(lease["id"] for lease in cluster.status()["leases"] if lease["job"] == "old")
        return len(leases) > 2

    with team(2, job="old") as group:
        eventually(renewed_twice)
        assert group.stats().switch_bytes > 20_000 * 1280


def test_a_tensor_of_256_mib_has_the_same_bits_on_both_paths(cluster, tmp_path):
    logs = []
    for path in ("switch", "ring"):
        command, folder = SyntheticJob(2**28, steps=1).command(tmp_path / "meet"), tmp_path / path
        with RankProcesses(
            cluster, command, ["localhost"] * 2, folder, {"NETFOLD_PATH": path}
        ) as ranks:
            ranks.wait()
        logs += [ranks.log_path(rank).read_text() for rank in range(2)]
        assert f'"{path}_bytes": {2**28}' in logs[-1]
    assert len({log.split('"digest": ')[1][:18] for log in logs}) == 1


@pytest.mark.parametrize(
    ("array", "op", "complaint"),
    [
        (np.zeros(3, np.complex64), "sum", "cannot sum complex64"),
        (np.zeros(3, ">f4"), "sum", "cannot sum >f4"),
        (np.zeros(3, np.int32), "mean", "the mean of int32 is not exact"),
        (np.zeros(3), "max", "not 'max'"),
        (np.broadcast_to(np.float32(1), 3), "sum", "writeable"),
        ([1.0], "sum", "NumPy array"),
    ],
)
def test_what_cannot_be_summed_is_refused(array, op, complaint):
    with team(1) as group, pytest.raises(netfold.InputError, match=complaint):
        group.groups[0].all_reduce(array, op)


def test_no_more_packets_are_in_flight_than_the_sockets_buffer_holds(cluster, monkeypatch):
    monkeypatch.setattr("netfold.collective.transport.switch_socket.SOCKET_BUFFER_BYTES", 2**15)
    with team(3, path="switch", min_slots=1024, offload="off") as group:
        group.all_reduce(np.ones((3, 2_000_000), np.float32))
        ports = {f"{own.laddr.port:04X}" for own in psutil.Process().net_connections("udp4")}
        rows = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()[1:]]
    assert [row[-1] for row in rows if row[1][-4:] in ports] == ["0"] * 3  # the kernel's drops


@pytest.mark.parametrize("text", ["64", "-1", "AF22"])
def test_a_traffic_class_that_does_not_fit_its_six_bits_is_refused(monkeypatch, text):
    monkeypatch.setenv("NETFOLD_DSCP", text)
    with pytest.raises(netfold.InputError, match=f"NETFOLD_DSCP: '{text}' is not a"):
        Settings.from_environment()
