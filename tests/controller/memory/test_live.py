"""Real jobs, a real switch and a real controller."""

import math
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from netfold.collective.codec.numbers import NumberFormat
from netfold.controller_client import RefusedError
from netfold_lab.load import SyntheticJob
from netfold_lab.ranks import RankProcesses
from tests.harness.commands import run_netfold
from tests.harness.groups import team
from tests.harness.sums import sum_in_one_place
from tests.harness.waiting import eventually

INPUTS = np.random.default_rng(0).standard_normal((3, 60_000), np.float32)
SUM = sum_in_one_place(INPUTS, NumberFormat()).tobytes()
POLICIES = """
from netfold_controller.memory.policies import Decision, Policy

class Each(Policy):
    slots: int
    def decide(self, snapshot):
        return Decision({group.id: self.slots for group in snapshot.groups})

class Raises(Policy):
    def decide(self, snapshot):
        return 1 / 0

class Hangs(Policy):
    def decide(self, snapshot):
        while True:
            pass
"""


@contextmanager
def training(job, **settings):
    """A group that sums without pause, and checks every bit."""
    stopping = threading.Event()

    def train():
        while not stopping.wait(0.005):
            assert {result.tobytes() for result in group.all_reduce(INPUTS)} == {SUM}

    with team(3, job=job, **settings) as group, ThreadPoolExecutor(1) as trainer:
        done = trainer.submit(train)
        try:
            yield group
        finally:
            stopping.set()
            done.result()


def holdings(cluster):
    return {lease["job"]: lease["slots"] for lease in cluster.status()["leases"]}


def lease_ids(cluster):
    return {lease["id"] for lease in cluster.status()["leases"]}


def await_the_switch(group):
    before = group.stats().switch_bytes
    eventually(
        lambda: group.stats().switch_bytes > before + 10 * INPUTS[0].nbytes, "the switch path"
    )


def test_memory_follows_the_jobs_that_come_and_go(own_cluster, tmp_path):
    cluster = own_cluster(slots=24, policy="fair,threshold=0")
    with training("first") as first:
        assert holdings(cluster) == {"first": 24}
        with training("second", weight=2) as second:
            assert holdings(cluster) == {"first": 8, "second": 16}
            assert "its fair share" in run_netfold("status").stdout
            for shares in [2, 3, 4] * 10:
                before = lease_ids(cluster)
                cluster.request(
                    "PUT", "/v1/policy", {"name": "static", "parameters": {"shares": shares}}
                )
                eventually(lambda: lease_ids(cluster).isdisjoint(before))  # noqa: B023
            await_the_switch(second)
        assert list(holdings(cluster)) == ["first"]

        # A job that is stopped loses its slots to another, and later finishes correctly.
        cluster.request("PUT", "/v1/policy", {"name": "fair", "parameters": {"lend": False}})
        command = SyntheticJob(2**18, steps=300, compute_s=0.01).command(tmp_path / "meet")
        with RankProcesses(
            cluster, command, ["localhost"] * 3, tmp_path, {"NETFOLD_JOB": "stopped"}
        ) as ranks:
            eventually(
                lambda: any(s["job"] == "stopped" and s["packets"] > 999 for s in _counted(cluster))
            )
            ranks.send_signal(signal.SIGSTOP)
            eventually(lambda: holdings(cluster) == {"first": 24})
            await_the_switch(first)
            ranks.send_signal(signal.SIGCONT)
            ranks.wait()
        assert first.stats().failed_checks == 0


def _counted(cluster):
    return [lease for lease in cluster.status(counters=True)["leases"] if lease["packets"]]


def test_jobs_keep_the_switch_while_the_controller_is_down_and_survive_a_lost_store(
    own_cluster, home
):
    cluster = own_cluster(policy="static")
    with training("job") as group:
        before = lease_ids(cluster)
        cluster.kill("controller", down_s=math.inf)
        await_the_switch(group)
        cluster.restart_now("controller")
        cluster.wait_until_ready()
        await_the_switch(group)
        assert (lease_ids(cluster), group.stats().ring_bytes) == (before, 0)
        assert cluster.status()["policy"]["name"] == "static"

        cluster.kill("controller", down_s=math.inf)
        for file in home.glob("store.sqlite*"):
            file.unlink()
        cluster.restart_now("controller")
        cluster.wait_until_ready()
        assert min(eventually(lambda: lease_ids(cluster))) > max(before)
        await_the_switch(group)

    second = run_netfold("controller", "--network", home / "network.json")
    assert (second.returncode, "another controller is using" in second.stderr) == (2, True)


def test_a_bad_policy_is_reported_by_name_and_the_last_good_allocation_stands(
    own_cluster, tmp_path
):
    cluster, file = own_cluster(slots=64), tmp_path / "mine.py"
    file.write_text(POLICIES)
    with training("job") as group:
        assert run_netfold("policy", f"{file}:Each,slots=10").returncode == 0
        eventually(lambda: holdings(cluster) == {"job": 10})
        before = lease_ids(cluster)
        for name, parameters, complaint in (
            ("Raises", {}, "Raises failed: ZeroDivisionError"),
            ("Each", {"slots": 65}, "Each gave out 65 slots on s1, of 64"),
            ("Hangs", {}, "Hangs hung"),
        ):
            cluster.request(
                "PUT", "/v1/policy", {"name": f"{file}:{name}", "parameters": parameters}
            )
            eventually(lambda: complaint in str(cluster.status()["problems"]), complaint)  # noqa: B023
            await_the_switch(group)
        with pytest.raises(RefusedError, match="slots: expected a whole number"):
            cluster.request(
                "PUT", "/v1/policy", {"name": f"{file}:Each", "parameters": {"slots": "x"}}
            )
        assert lease_ids(cluster) == before


def test_a_job_whose_collectives_never_overlap_is_told_why_it_uses_the_ring(cluster, tmp_path):
    load = SyntheticJob(2**18, steps=10**6, compute_s=0.01, collectives=["reduce_scatter"])
    command, settings = load.command(tmp_path / "meet"), {"NETFOLD_JOB": "sharded"}

    def row():
        lines = run_netfold("status").stdout.splitlines()
        return next((line for line in lines if line.startswith("sharded")), "")

    with RankProcesses(cluster, command, ["localhost"] * 3, tmp_path, settings):
        eventually(lambda: row().endswith("its collectives are as quick on the ring"), "a reason")
        assert " none " in row()
