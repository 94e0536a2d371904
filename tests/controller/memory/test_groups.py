from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from netfold.collective.control.messages import Needs, Progress, RankAddress, Registration
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.trees import Tree


def group_of(block_bytes):
    members, needs = (RankAddress(IPv4Address("127.0.0.1"), 9),) * 3, Needs(total_steps=10)
    registration = Registration(job="job", members=members, block_bytes=block_bytes, needs=needs)
    return GroupRecord("id", registration, Tree({"s1": [0, 1, 2]}, [""] * 3, [], 1e9), 0, 0)


@pytest.mark.parametrize(("now_at", "left"), [(100, 5.75), (101, 5.5), (200, 5.01)])
def test_the_steps_that_are_left_fall_between_heartbeats_and_within_a_step(now_at, left):
    group = group_of(1280)
    # A step takes 3 s of compute and 1 s of all-reduce.
    group.record_progress(
        Progress(steps=4, into_step_s=1, step_bytes=1e6, compute_s=3, rate_bps=8e6), 100
    )
    assert group.demand(now_at).steps_left == pytest.approx(left)


def test_short_blocks_may_have_as_many_bytes_in_flight_as_long_ones():
    assert [group_of(size).demand(0).max_slots for size in (1280, 256)] == [1024, 5120]


def test_a_measured_group_across_links_has_no_use_for_under_a_sixteenth_of_its_need():
    group = group_of(1280)
    group.tree = replace(group.tree, link_bps=80e6, delay_s=0.006, crosses_links=True)
    assert (group.demand(0).full_rate_slots, group.demand(0).min_useful_slots) == (180, 0)
    group.record_progress(Progress(step_bytes=1e6), 0)
    assert group.demand(0).min_useful_slots == 11
    group.tree = replace(group.tree, crosses_links=False)
    assert group.demand(0).min_useful_slots == 0
