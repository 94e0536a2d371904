"""Regions that are shared in time, from the policy's decision to real jobs."""

import random
from dataclasses import replace

import pytest

from netfold.collective.control.messages import Needs
from netfold_controller.memory.manager import GRACE_S, MemoryManager
from netfold_controller.memory.policies import Decision
from netfold_controller.memory.replies import reply_to
from netfold_controller.store import Store
from netfold_controller.switches.targets import preset_limits
from tests.controller.memory.test_live import await_the_switch, holdings, training
from tests.controller.memory.test_manager import NETWORK, SLOTS, Memory, beat_from
from tests.harness.commands import run_netfold
from tests.harness.waiting import eventually

LEND_TO_ALL = """
from netfold_controller.memory.policies import Budget, Policy

class LendToAll(Policy):
    def decide(self, snapshot):
        budget = Budget(snapshot)
        for group in snapshot.groups:
            if group is snapshot.groups[0]:
                budget.raise_to(group, group.max_slots, "it came first")
            else:
                budget.lend(group, snapshot.groups[0], "it came later")
        return budget.decision()
"""


@pytest.fixture
def memory():
    """g0 owns a region on every switch. g1 and g2 borrow it, and g2 is under one leaf."""
    memory = Memory()
    for hosts in ([1, 2, 3, 4], [1, 2, 3, 4], [1, 2]):
        memory.arrive(hosts, jumbo=False)
    decide(memory, SLOTS, g1="g0", g2="g0")
    return memory


def decide(memory, slots, **borrows):
    snapshot = memory.manager.snapshot(memory.now_at)
    memory.manager.adopt(Decision({"g0": slots}, borrows=borrows), snapshot)
    settle(memory)


def settle(memory):
    memory.settle()
    for name in memory.held:
        memory.write(name, None)


def grants(memory):
    return {group: reply_to(memory.manager, group).lease for group in memory.beats}


def roles(memory):
    return {
        switch: sorted(e.action for e in held if getattr(e, "table", "") == "sharing.roles")
        for switch, held in memory.held.items()
    }


def test_borrowers_get_the_owners_whole_window_on_their_own_switches(memory):
    assert [(g.window, g.borrowed) for g in grants(memory).values()] == [
        (SLOTS // 2, borrowed) for borrowed in (False, True, True)
    ]
    assert sorted(map(len, roles(memory).values())) == [2, 2, 3]
    assert all(listed.count("own") == 1 for listed in roles(memory).values())


def test_an_owner_keeps_its_lease_as_borrowers_come_and_go(memory):
    before = grants(memory)
    decide(memory, SLOTS, g2="g0")
    assert grants(memory) == before | {"g1": None}
    decide(memory, SLOTS)
    assert (grants(memory)["g0"], any(roles(memory).values())) == (before["g0"], False)


def test_loans_outlive_the_controller(memory):
    before = grants(memory)
    memory.restart_controller(lose_store=False)
    settle(memory)
    assert grants(memory) == before


def test_an_owners_new_lease_waits_for_the_borrowers_of_its_old_one(memory):
    old = grants(memory)["g1"]
    memory.hear("g1", holding=old.id)
    decide(memory, SLOTS - 2, g1="g0")
    assert grants(memory)["g0"] is None
    memory.wait(GRACE_S)
    settle(memory)
    assert grants(memory)["g1"].id != old.id
    assert grants(memory)["g1"].window == grants(memory)["g0"].window == old.window - 1


def test_a_borrower_uses_no_more_than_its_own_maximum(memory):
    memory.beats["small"] = replace(memory.beats["g1"], needs=Needs(max_slots=6))
    memory.hear("small")
    decide(memory, SLOTS, small="g0")
    assert grants(memory)["small"].window == 3


def test_neither_a_released_worker_nor_a_group_on_tofino_is_asked_to_borrow():
    def can_borrow(target, heartbeat):
        manager = MemoryManager(NETWORK, preset_limits(target), Store(None), random.Random(0), 0)
        manager.record_heartbeat("g", replace(heartbeat, block_bytes=256), 0)
        return manager.groups["g"].demand(0).can_borrow

    able = replace(beat_from([1, 2]), can_borrow=True)
    assert can_borrow("v1model", able)
    assert not can_borrow("tofino", able)
    assert not can_borrow("v1model", replace(able, can_borrow=False))


def test_a_users_policy_lends_a_region_and_both_jobs_sum_in_it(own_cluster, tmp_path):
    (tmp_path / "lend.py").write_text(LEND_TO_ALL)
    cluster = own_cluster(slots=24, policy=f"{tmp_path}/lend.py:LendToAll")
    with training("owner") as owner, training("borrower") as borrower:
        await_the_switch(borrower)
        eventually(lambda: cluster.status()["groups"][1]["progress"]["turned_away"])
        status = cluster.status()
        assert holdings(cluster) == {"owner": 24}
        assert [(loan["job"], loan["slots"]) for loan in status["loans"]] == [("borrower", 24)]
        assert status["groups"][1]["borrows_from"] == status["groups"][0]["id"]
        assert "24 from owner" in run_netfold("status").stdout
        jobs = cluster.request("GET", "/v1/overview")["jobs"]
        assert [(job["slots"], job["borrowed_slots"]) for job in jobs] == [(24, 0), (0, 24)]
        assert (owner.stats().ring_bytes, borrower.stats().fallbacks) == (0, 0)
        assert borrower.stats().ring_bytes > 0
