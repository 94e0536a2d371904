"""A step's all-reduce takes 1 s with 100 slots, and 1.5 s on the ring."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netfold import timing
from tests.controller.policies.demands import group


def profile(compute_s=0.0, **fields):
    return replace(group("job", compute_s).profile, **fields)


@pytest.mark.parametrize(
    ("overlap_s", "ring_s", "full_rate_s"), [(0, 3.5, 3), (1, 3.5, 3.2), (5, 7.3, 7.2)]
)
def test_overlapped_compute_hides_all_but_the_tail(overlap_s, ring_s, full_rate_s):
    job = profile(2, overlap_s=overlap_s, tail_share=0.2)
    assert timing.step_time_s(job, 0) == pytest.approx(ring_s)
    assert timing.step_time_s(job, 100) == pytest.approx(full_rate_s)


@given(st.floats(0, 3), st.floats(0, 1), st.floats(0.5, 6))
def test_the_slots_for_a_step_time_are_the_fewest_that_reach_it(overlap_s, tail_share, step_s):
    job = profile(0.3, overlap_s=overlap_s, tail_share=tail_share)
    slots = timing.slots_for_step_time(job, step_s)
    if slots is None:
        assert timing.step_time_s(job, 100) > step_s
    else:
        assert timing.step_time_s(job, slots) <= step_s + 1e-9
        assert not slots or timing.step_time_s(job, slots - 1) > step_s - 1e-9


def test_the_bytes_that_find_a_region_busy_take_the_ring():
    times_s = [timing.allreduce_time_s(profile(), 100, share) for share in (0, 0.6, 1)]
    assert times_s == pytest.approx([1.5, 1.2, 1])


def test_a_borrower_gets_the_owners_pause_less_the_piece_that_is_cut_short():
    piece_s = 8 * timing.PIECE_BYTES / 1e9
    assert timing.availability(profile(), 100, profile(3)) == pytest.approx((3 - piece_s / 2) / 4)


def test_a_pause_shorter_than_a_piece_is_mostly_lost():
    piece_s = 8 * timing.PIECE_BYTES / 1e9
    owner = profile(piece_s / 2, step_bytes=1)
    assert timing.availability(profile(), 100, owner) == pytest.approx(0.25, rel=1e-3)


def test_other_borrowers_take_their_part_of_the_pause():
    alone = timing.availability(profile(), 100, profile(3))
    crowded = timing.availability(profile(), 100, profile(3), [profile(2), profile(2)])
    assert crowded == pytest.approx(alone / 2)


def test_an_owner_or_a_borrower_that_never_pauses_leaves_nothing():
    assert timing.availability(profile(5), 100, profile()) == 0
    assert timing.availability(profile(5), 100, profile(5), [profile()]) == 0
