import pytest

from tests.controller.policies.demands import group, slots_of


def test_static_gives_equal_shares_and_leaves_the_rest_idle():
    assert slots_of("static,shares=4", 200, group("a"), group("b")) == [50, 50]


def test_static_makes_a_job_wait_when_every_share_is_held():
    groups = group("a"), group("b", slots=100), group("c", slots=100)
    assert slots_of("static,shares=2", 200, *groups) == [0, 100, 100]


def test_fcfs_fills_each_need_in_the_order_of_arrival():
    assert slots_of("fcfs", 150, group("a"), group("b"), group("c")) == [100, 50, 0]


def test_fair_shares_follow_the_weights():
    assert slots_of("fair", 120, group("a"), group("b", weight=2), group("c")) == [30, 60, 30]


def test_fair_passes_on_what_a_job_cannot_use():
    assert slots_of("fair", 120, group("a", max_slots=10), group("b"), group("c")) == [10, 55, 55]


def test_fair_is_max_min_over_a_tree():
    groups = group("wide", switches=("top", "leaf")), group("low", switches=("leaf",))
    assert slots_of("fair", {"top": 20, "leaf": 100}, *groups) == [20, 80]


@pytest.mark.parametrize("policy", ["fcfs", "fair", "jct", "deadline"])
def test_memory_that_nobody_needs_is_handed_out_all_the_same(policy):
    assert slots_of(policy, 600, group("a"), group("b")) == [300, 300]


@pytest.mark.parametrize("policy", ["fair", "jct", "deadline"])
def test_a_change_within_the_threshold_is_not_made(policy):
    groups = group("a", slots=330), group("b", slots=270)
    assert slots_of(f"{policy},threshold=0.2", 600, *groups) == [330, 270]
    assert slots_of(f"{policy},threshold=0.05", 600, *groups) == [300, 300]


def test_the_threshold_keeps_no_slots_from_a_newcomer():
    groups = [group(name, slots=20) for name in "abcdefghi"]
    assert slots_of("fair,threshold=0.5", 180, *groups, group("new")) == [18] * 10
