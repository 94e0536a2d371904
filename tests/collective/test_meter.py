"""What the step meter makes of collectives that start and finish at given times."""

from types import SimpleNamespace

import pytest

from netfold import timing
from netfold.collective.control.meter import StepMeter


def all_reduce(size_bytes):
    return SimpleNamespace(sums=True, is_all_reduce=True, paired_share=0, size_bytes=size_bytes)


_BROADCAST = SimpleNamespace(sums=False, is_all_reduce=False, paired_share=0, size_bytes=500)


def report_of(step_s, *collectives):
    """Each collective is its operand, and the times at which it starts and finishes in a step."""
    meter = StepMeter(0)
    meter.mark_step(0, 1)
    events = [(start_s, None) for _, start_s, _ in collectives]
    events += [(finish_s, operand) for operand, _, finish_s in collectives]
    for step in range(3):
        for at_s, operand in sorted(events, key=lambda event: event[0]):
            if operand:
                meter.finish(operand, step * step_s + at_s)
            else:
                meter.start(step * step_s + at_s)
        meter.mark_step((step + 1) * step_s, step + 2)
    report = meter.report(3 * step_s)
    return report.compute_s, report.overlap_s, report.tail_share


def test_blocking_sums_overlap_nothing():
    assert report_of(10, (all_reduce(100), 2, 4), (all_reduce(100), 5, 9)) == (4, 0, 1)


def test_buckets_that_start_during_the_backward_pass_overlap_it_but_for_the_last():
    buckets = (all_reduce(300), 2, 5), (all_reduce(300), 4, 8), (all_reduce(200), 6, 10)
    assert report_of(10, *buckets) == (2, 4, 0.25)


def test_each_burst_of_a_step_has_its_own_tail():
    bursts = [(all_reduce(100), start_s, start_s + 2) for start_s in (0, 1, 5, 6)]
    assert report_of(10, *bursts) == (4, 2, 0.5)


def test_compute_beside_a_broadcast_is_not_counted_twice():
    assert report_of(10, (_BROADCAST, 0, 5), (all_reduce(100), 3, 7)) == (8, 0, 1)


def test_the_model_gives_back_the_step_that_was_measured():
    buckets = (all_reduce(100), 1, 3), (all_reduce(100), 2.5, 5), (all_reduce(100), 4.5, 7)
    compute_s, overlap_s, tail_share = report_of(8, *buckets)
    profile = timing.Profile(4, 300, compute_s, 1, 1, overlap_s=overlap_s, tail_share=tail_share)
    assert timing.step_time_with_s(profile, 6) == pytest.approx(8)
