"""How rank 0 divides the work between the paths, given what it has measured."""

import pytest

from netfold.collective.protocol.balance import PathAdvice, PathBalancer, PathSplit

LINK_BPS, RING_BPS = 90e6, 60e6  # A ring of four sums two thirds of what it sends.
FULL = PathAdvice(0, LINK_BPS, RING_BPS, round_trip_s=1e-3)
HALF = PathAdvice(0.4, LINK_BPS / 2, RING_BPS, round_trip_s=1e-3)


def advised(advice):
    balancer = PathBalancer(members=4)
    balancer.advise(1, advice)
    return balancer


def both_for_a_second(balancer, switch_bps, link_bps=LINK_BPS):
    balancer.note_both((link_bps - switch_bps) / 8, 1, switch_bps / 8, 1)


def test_a_switch_that_fills_the_link_works_alone():
    balancer = advised(FULL)
    balancer.note_switch(0.95 * LINK_BPS)
    assert (balancer.split, balancer.shuns_switch) == (PathSplit(), False)


def test_a_whole_lease_is_used_alone_for_as_long_as_it_keeps_up_with_the_ring():
    balancer = advised(FULL)
    balancer.note_switch(RING_BPS)
    assert balancer.split == PathSplit()
    balancer.note_switch(RING_BPS / 2)
    assert balancer.split.ring_share > 0.5


def test_the_rings_share_follows_what_the_switch_really_sums():
    balancer = advised(HALF)
    assert balancer.split.ring_share == pytest.approx(0.4, abs=0.03)
    both_for_a_second(balancer, LINK_BPS / 8)
    assert balancer.split.ring_share == pytest.approx(14 / 17, abs=0.03)


def test_a_slower_switch_leaves_smaller_tensors_to_the_ring():
    fast, slow = advised(HALF), advised(HALF)
    slow.note_switch(LINK_BPS / 8)
    assert slow.split.min_bytes < fast.split.min_bytes / 4


def test_a_flooded_switch_is_tried_again_less_and_less_often():
    balancer, tried_s = advised(FULL), []
    for now_s in range(240):
        balancer.advance(now_s)
        if not balancer.shuns_switch:
            tried_s.append(now_s)
            balancer.note_switch(LINK_BPS / 100)
    assert tried_s == [0, 10, 30, 70, 150, 230]


def test_a_switch_is_shunned_once_it_has_fallen_silent_twice_with_no_work_between():
    balancer = advised(FULL)
    balancer.note_silence()
    balancer.note_switch(LINK_BPS)
    balancer.note_silence()
    assert not balancer.shuns_switch
    balancer.note_silence()
    assert balancer.shuns_switch


def test_a_new_lease_is_tried_at_once():
    balancer = advised(FULL)
    balancer.note_switch(LINK_BPS / 100)
    balancer.advise(1, FULL)
    assert balancer.shuns_switch
    balancer.advise(2, FULL)
    assert not balancer.shuns_switch


def test_paths_that_take_the_processor_from_each_other_give_way_to_the_ring():
    balancer = advised(HALF)
    balancer.note_ring(LINK_BPS / 8, 1)
    for is_sure in (False, True):
        both_for_a_second(balancer, LINK_BPS / 4, link_bps=LINK_BPS / 2)
        assert balancer.shuns_switch == is_sure


def test_links_that_are_slower_than_the_controller_thinks_are_found_out():
    balancer = advised(PathAdvice(0, 10 * LINK_BPS, 10 * RING_BPS, 1e-3))
    balancer.note_switch(LINK_BPS)
    for _ in range(2):
        both_for_a_second(balancer, 0.9 * LINK_BPS)
    assert balancer.shuns_switch
    balancer.note_ring(LINK_BPS / 8, 1)
    assert (balancer.split, balancer.shuns_switch) == (PathSplit(), False)


def test_one_segment_in_which_a_peer_paused_changes_nothing():
    balancer = advised(HALF)
    balancer.note_ring(LINK_BPS / 8, 1)
    before = balancer.split
    balancer.note_ring(LINK_BPS / 8, 5)
    assert balancer.split == before


def test_advice_without_rates_is_final():
    balancer = advised(PathAdvice(ring_share=0.3))
    balancer.note_switch(1)
    assert (balancer.split, balancer.shuns_switch) == (PathSplit(0.3, 2**20), False)
