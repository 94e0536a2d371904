import subprocess
import sys

import numpy as np
import pytest

import netfold
from netfold.collective import stream
from netfold.collective.numbers import NumberFormat
from netfold_lab.load import Load
from netfold_lab.ranks import Ranks
from tests.harness.groups import team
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
    command = Load(20_000, steps=2, timeout_s=240).command(tmp_path / "meet")
    with Ranks(cluster, command, ["localhost"] * 64, tmp_path, {"NETFOLD_PATH": "switch"}) as ranks:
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


def test_a_block_that_is_zero_on_every_rank_is_not_sent(cluster):
    def sent_bytes(inputs):
        with open("/sys/class/net/lo/statistics/tx_bytes") as counter:  # noqa: PTH123
            before = int(counter.read())
            results = group.all_reduce(inputs)
            counter.seek(0)
            after = int(counter.read())
        assert_all_hold(results, sum_in_one_place(inputs, NumberFormat()))
        return after - before

    dense = np.ones((2, 20_000, 320), np.float32)
    sparse = dense.copy()
    sparse[:, np.arange(20_000) % 10 > 0] = 0
    for path in ("switch", "ring"):
        with team(2, path=path) as group:
            assert sent_bytes(sparse.reshape(2, -1)) < 0.4 * sent_bytes(dense.reshape(2, -1))


def test_a_lease_is_renewed_before_its_sequence_numbers_run_out(cluster, monkeypatch):
    monkeypatch.setattr(stream, "SEQ_LIMIT", 20_000)
    monkeypatch.setattr("netfold.collective.leasing.SEQ_LIMIT", 20_000)
    inputs, leases = np.ones((2, 300_000), np.float32), set()

    def renewed_twice():
        assert_all_hold(group.all_reduce(inputs), 2 * inputs[0])
        assert group.groups[0]._driver._member.access.counts()["failed_checks"] == 0
        leases.update(lease["id"] for lease in cluster.status()["leases"] if lease["job"] == "old")
        return len(leases) > 2

    with team(2, job="old") as group:
        eventually(renewed_twice)
        assert group.stats().switch_bytes > 20_000 * 1280


def test_a_tensor_of_256_mib_has_the_same_bits_on_both_paths(cluster, tmp_path):
    logs = []
    for path in ("switch", "ring"):
        command, folder = Load(2**28, steps=1).command(tmp_path / "meet"), tmp_path / path
        with Ranks(cluster, command, ["localhost"] * 2, folder, {"NETFOLD_PATH": path}) as ranks:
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


def test_a_worker_loads_neither_torch_nor_grpc():
    code = "import sys, netfold; netfold.Group; print({'torch', 'grpc'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
