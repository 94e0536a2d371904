"""The ranks of a host sum in shared memory first, and the host is one member of the group."""

import errno
import json
import socket
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from netfold.collective.codec.numbers import NumberFormat
from netfold.collective.protocol.layout import Layout
from netfold.collective.transport import rendezvous, shared_memory
from netfold.collective.transport.shared_memory import open_inbox, receive_memory, share_memory
from netfold_lab.load import SyntheticJob
from tests.harness.groups import team
from tests.harness.loopback_hosts import job_on_hosts
from tests.harness.sums import hard_inputs, sum_in_one_place

pytestmark = pytest.mark.usefixtures("cluster")
LAYOUTS = ["111222", "121212", "111112", "122222", "112233", "122334"]


def the_sum(group, inputs, op="sum"):
    (total,) = {result.tobytes() for result in group.all_reduce(inputs, op)}
    return total


def members_of(cluster, job):
    (group,) = (group for group in cluster.status()["groups"] if group["job"] == job)
    return group["ranks"], group["members"]


@pytest.mark.parametrize("lane_bits", [32, 16])
@pytest.mark.parametrize("path", ["switch", "ring"])
@pytest.mark.parametrize("hosts", LAYOUTS)
def test_the_bits_do_not_depend_on_how_ranks_are_spread(hosts, path, lane_bits):
    numbers, draws = NumberFormat(lane_bits=lane_bits), np.random.default_rng(0)
    cases = [draws.standard_normal((6, n), np.float32) for n in (0, 1, 1024, 1025, 2_500_001)]
    cases += [hard_inputs(6, numbers.lanes, dtype) for dtype in (np.float32, np.float16)]
    with team(6, hosts=hosts, path=path, lane_bits=lane_bits) as group:
        for inputs in cases:
            for op in ("sum", "mean"):
                assert the_sum(group, inputs, op) == sum_in_one_place(inputs, numbers, op).tobytes()
        (stats,) = {(r.stats().switch_bytes, r.stats().ring_bytes) for r in group.groups}
    assert sum(stats) == 2 * sum(inputs[0].nbytes for inputs in cases)
    assert getattr(group.stats(), f"{path}_bytes") > 0.99 * sum(stats)


def test_float64_and_integers_do_not_depend_on_it_either():
    draws = np.random.default_rng(0)
    cases = [draws.standard_normal((6, n)) for n in (7, 1_200_001)]
    cases += [draws.integers(-(2**62), 2**62, (6, n)) for n in (7, 50_001)]
    totals = set()
    for hosts in ("111111", *LAYOUTS[:3]):
        with team(6, hosts=hosts) as group:
            totals.add(tuple(the_sum(group, inputs) for inputs in cases))
    ((_, floats, *integers),) = totals
    np.testing.assert_allclose(np.frombuffer(floats), cases[1].sum(axis=0), atol=1e-14)
    assert integers == [inputs.sum(axis=0).tobytes() for inputs in cases[2:]]


def test_one_tensor_crosses_each_link(cluster):
    inputs = np.ones((6, 1_000_000), np.float32)
    with team(6, hosts="121212", path="ring") as group:
        group.all_reduce(inputs)
        sent = [rank._runtime._machine.ring.status.sent_bytes for rank in group.groups]
    assert [round(size / inputs[0].nbytes, 2) for size in sent] == [1, 1, 0, 0, 0, 0]
    with team(6, hosts="121212", path="switch", job="two hosts") as group:
        group.all_reduce(inputs)
        assert members_of(cluster, "two hosts") == (6, 2)


def test_a_short_lease_shares_a_hosts_tensor_with_the_ring():
    inputs = np.random.default_rng(0).standard_normal((6, 3_000_000), np.float32)
    with team(6, hosts="112334", max_slots=16) as group:
        assert the_sum(group, inputs) == sum_in_one_place(inputs, NumberFormat()).tobytes()
        assert min(group.stats().switch_bytes, group.stats().ring_bytes) > 0


@pytest.mark.parametrize("path", ["auto", "ring"])
@pytest.mark.parametrize("odd_rank", [0, 1, 2, 3])
def test_a_leader_or_a_follower_that_disagrees_is_named(path, odd_rank):
    inputs = np.ones((4, 9000), np.float32)
    with team(4, hosts="1122", path=path) as group:
        group.all_reduce(inputs)
        for length in (5, 9001):
            futures = group.start(
                lambda rank, length=length: rank.all_reduce(
                    np.ones(length if rank.rank == odd_rank else 9000, np.float32)
                )
            )
            (error,) = {str(future.exception()) for future in futures}
            assert f"rank {odd_rank} asked for the sum of {length} float32" in error
            assert the_sum(group, inputs) == (4 * inputs[0]).tobytes()
        assert {rank.stats().fallbacks for rank in group.groups} == {0}


@pytest.mark.parametrize("step", ["share_memory", "receive_memory"])
def test_ranks_that_cannot_share_memory_work_apart_and_say_so_once(
    cluster, monkeypatch, warnings, step
):
    usual = getattr(rendezvous, step)

    def failing(*arguments):
        is_large_host = len(arguments[0]) == 2 if step == "share_memory" else arguments[2] == 3
        if is_large_host:
            raise OSError(errno.ENOSPC, "full")
        return usual(*arguments)

    monkeypatch.setattr(rendezvous, step, failing)
    inputs = np.random.default_rng(0).standard_normal((5, 100_000), np.float32)
    for job in ("first", "second"):
        with team(5, hosts="11222", job=job) as group:
            assert the_sum(group, inputs) == sum_in_one_place(inputs, NumberFormat()).tobytes()
            assert members_of(cluster, job) == (5, 4)
    assert warnings() == [
        "netfold: ranks 2, 3 and 4 cannot share memory (No space left on device),"
        " so each sends its own copy of every tensor"
    ]


def test_a_follower_takes_memory_only_from_its_leader():
    with shared_memory.open_inbox() as inbox, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as s:
        s.sendto(b"", inbox.getsockname())
        made = [shared_memory.share_memory({inbox.getsockname(): p}) for p in (b"wrong", b"right")]
        made[1].memory[:2] = b"ok"
        taken = shared_memory.receive_memory(inbox, b"right", seats=2)
        assert taken.memory[:2] == b"ok"
        for each in (*made, taken):
            each.close()


def segments():
    """Counts this process's descriptors of shared memory, by their permissions and their names."""
    found = Counter()
    for link in Path("/proc/self/fd").iterdir():
        if link.exists() and "memfd:netfold" in str(link.readlink()):
            found[link.stat().st_mode & 0o777, link.stat().st_nlink] += 1
    return found


def test_the_memory_has_no_name_is_the_users_own_and_goes_with_the_group():
    with team(4, hosts="1122") as group:
        group.all_reduce(np.ones((4, 9000), np.float32))
        assert segments() == {(0o600, 0): 4}
    assert not segments()


def test_a_group_on_one_host_is_flat_and_a_member_has_at_most_64_ranks():
    assert Layout.by_host("aaa").hosts == [[0], [1], [2]]
    assert list(map(len, Layout.by_host("a" * 130 + "b").hosts)) == [64, 64, 2, 1]


def test_a_switch_sums_128_ranks_on_four_hosts(cluster, tmp_path):
    job = SyntheticJob(200_000, steps=2, timeout_s=400)
    with job_on_hosts(cluster, job, "1234" * 32, tmp_path, path="switch") as ranks:
        ranks.wait()
    reports = [json.loads(ranks.log_path(rank).read_text()) for rank in range(128)]
    assert len({report["digest"] for report in reports}) == 1
    assert {(report["switch_bytes"], report["ring_bytes"]) for report in reports} == {(400_000, 0)}


def test_ranks_in_separate_containers_work_apart_and_say_so_once(cluster, monkeypatch, warnings):
    place, containers = rendezvous.process_place(), iter("abc")

    def in_a_container():
        name = next(containers)
        return place._replace(network=name, processes=name)

    monkeypatch.setattr(rendezvous, "process_place", in_a_container)
    monkeypatch.setattr(rendezvous, "reachable_address", lambda own, _: own)
    with team(3, job="containers") as group:
        assert the_sum(group, np.ones((3, 9000), np.float32)) == np.float32(3).tobytes() * 9000
        assert members_of(cluster, "containers") == (3, 3)
    assert warnings() == [
        "netfold: ranks 0 and 1 are in separate containers on one machine,"
        " so each sends its own copy of every tensor"
    ]


def test_ranks_share_memory_on_a_python_that_lacks_memfd_create(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    with open_inbox() as inbox:
        leaders = share_memory({inbox.getsockname(): b"proof"})
        followers = receive_memory(inbox, b"proof", seats=2)
    with closing(leaders), closing(followers):
        leaders.memory[:5] = b"block"
        assert followers.memory[:5] == b"block"
